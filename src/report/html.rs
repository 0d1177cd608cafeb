//! report.html: one file, with no script and nothing to fetch.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Environment, context};

use super::{bundle::is_bundle, grid, picture::Picture, printable};
use crate::output::{Finding, RunResult};

pub(super) fn render(runs: &[RunResult]) -> Result<String> {
    let mut engine = Environment::new();
    engine.set_trim_blocks(true);
    engine.set_lstrip_blocks(true);
    engine.add_test("bundle", |path: Option<&str>| path.is_some_and(is_bundle));
    engine.add_filter("plain", |text: &str| printable(text));
    engine.add_filter("link", |path: &str| path.replace('%', "%25").replace('#', "%23").replace('?', "%3F"));
    engine.add_filter("seconds", |seconds: f64| format!("{seconds:.1} s"));

    let row = |name: &str| {
        let cell = |run: &RunResult| {
            let (index, case) = run.cases.iter().find_position(|case| case.name == name)?;
            let has_warnings = !case.warnings.is_empty();
            Some(context! { index, outcome => case.outcome, text => grid::cell(case), has_warnings })
        };
        context! { name, cells => runs.iter().map(cell).collect::<Vec<_>>() }
    };
    let rows: Vec<_> = grid::case_names(runs).into_iter().map(row).collect();
    let titles: Vec<_> = runs.iter().map(RunResult::title).collect();
    let warnings: Vec<_> = runs.iter().map(RunResult::own_warnings).collect();
    let pictures: Vec<Vec<_>> = runs.iter().map(|run| run.cases.iter().map(Picture::of).collect()).collect();
    let findings: Vec<_> = runs.iter().map(|run| Finding::grouped(&run.cases)).collect();
    let checks: Vec<BTreeSet<_>> =
        runs.iter().map(|run| run.cases.iter().flat_map(|case| case.checks.keys()).collect()).collect();
    let changes: Vec<_> = runs.iter().flat_map(RunResult::changes).unique().collect();
    let is_red = runs.iter().any(RunResult::is_red);
    let values = context! { runs, titles, rows, warnings, pictures, findings, checks, changes, is_red };
    // minijinja escapes HTML because the template's name ends in `.html`.
    Ok(engine.render_named_str("report.html", include_str!("report.html"), values)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::{CaseResult, FailedAttempt, Outcome, Source, TimelineEntry};

    #[test]
    fn a_users_text_stays_text_in_every_field() {
        let text = || "\u{1b}[31mred\u{1b}[0m \0 \"><script>".to_owned();
        let case = CaseResult {
            output: text(),
            timeline: vec![TimelineEntry { seconds: 1.0, source: Source::Operator, text: text() }],
            failed_attempts: vec![FailedAttempt {
                reason: text(),
                seconds: 1.0,
                output: text(),
                bundle: Some(text()),
            }],
            bundle: Some("javascript:alert(1)".to_owned()),
            rerun: Some(text()),
            ..CaseResult::new(&text(), Outcome::Failed, Some(text()))
        };
        let html = render(&[RunResult {
            provider: text(),
            error: Some(text()),
            cases: vec![case],
            ..RunResult::default()
        }])
        .unwrap();
        assert!(html.contains("red \u{fffd} &quot;&gt;&lt;script&gt;"), "{html}");
        assert!(
            !html.contains(['\0', '\u{1b}']) && !html.contains("<script") && !html.contains("javascript:"),
            "{html}"
        );
    }
}
