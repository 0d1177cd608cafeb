//! Annotations for GitHub Actions.

use super::Report;
use crate::{
    output::{Outcome, progress},
    tools::cache,
};

/// Disables workflow commands until it is dropped, so that no output of a case or the operator runs as one.
pub(crate) struct Workflow {
    token: String,
}

impl Workflow {
    pub fn detect() -> Option<Self> {
        std::env::var_os("GITHUB_ACTIONS").filter(|value| value == "true")?;
        let token =
            cache::fingerprint([format!("{} {:?}", std::process::id(), std::time::SystemTime::now())]);
        progress::verbatim(format_args!("::stop-commands::{token}"));
        Some(Self { token })
    }

    pub fn annotate(self, report: &Report) {
        drop(self);
        annotations(report).iter().for_each(progress::verbatim);
    }
}

impl Drop for Workflow {
    fn drop(&mut self) {
        progress::verbatim(format_args!("::{}::", self.token));
    }
}

fn annotations(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for run in &report.runs {
        lines.extend(run.error.iter().map(|error| command("error", &run.title(), error)));
        for (text, fails) in run.own_warnings() {
            lines.push(command(if fails { "error" } else { "warning" }, &run.title(), &text));
        }
        for case in &run.cases {
            let (title, reason) =
                (format!("{} on {}", case.name, run.title()), case.reason.as_deref().unwrap_or_default());
            lines.extend(case.warnings.iter().map(|text| command("warning", &title, text)));
            // A failed case with no rerun command never ran. The run's error, added above, says why.
            match (&case.rerun, case.outcome) {
                (Some(rerun), _) => {
                    lines.push(command("error", &title, &format!("{reason}\nRerun: {rerun}")))
                }
                (None, Outcome::Flaky) => lines.push(command("warning", &title, &format!("flaky: {reason}"))),
                _ => {}
            }
        }
    }
    lines
}

fn command(level: &str, title: &str, message: &str) -> String {
    let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    format!("::{level} title={}::{}", escape(title).replace(':', "%3A").replace(',', "%2C"), escape(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_inside_one_command() {
        let line = command("error", "a::b, c", "100%\r\n::warning::x");
        assert_eq!(line, "::error title=a%3A%3Ab%2C c::100%25%0D%0A::warning::x");
    }
}
