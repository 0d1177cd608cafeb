//! Annotations for GitHub Actions.

use super::Report;
use crate::{
    output::{Outcome, RunResult, progress},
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
        report.runs.iter().for_each(annotate_run);
    }
}

impl Drop for Workflow {
    fn drop(&mut self) {
        progress::verbatim(format_args!("::{}::", self.token));
    }
}

fn annotate_run(run: &RunResult) {
    let print = |level: &str, title: &str, message: &str| progress::verbatim(command(level, title, message));
    run.error.iter().for_each(|error| print("error", &run.title(), error));
    for (text, fails) in run.own_warnings() {
        print(if fails { "error" } else { "warning" }, &run.title(), &text);
    }
    for case in &run.cases {
        let title = format!("{} on {}", case.name, run.title());
        let reason = case.reason.as_deref().unwrap_or_default();
        case.warnings.iter().for_each(|text| print("warning", &title, text));
        // A failed case with no rerun command never ran. The run's error, printed above, says why.
        match (&case.rerun, case.outcome) {
            (Some(rerun), _) => print("error", &title, &format!("{reason}\nRerun: {rerun}")),
            (None, Outcome::Flaky) => print("warning", &title, &format!("flaky: {reason}")),
            _ => {}
        }
    }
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
