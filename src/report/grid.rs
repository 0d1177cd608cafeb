//! The grid of cases by versions.

use std::{collections::BTreeSet, fmt::Write};

use crate::output::{CaseResult, RunResult, shorten};

pub(super) fn plain(runs: &[RunResult]) -> String {
    let rows = rows(runs);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..=runs.len()).map(width).collect();
    let mut text = String::new();
    for row in &rows {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        let _ = writeln!(text, "{}", cells.join("  ").trim_end());
    }
    notes(runs).fold(text, |text, note| format!("{text}{note}\n"))
}

pub(super) fn markdown(runs: &[RunResult]) -> String {
    let mut text = String::new();
    for (index, row) in rows(runs).iter().enumerate() {
        let cells: Vec<_> = row.iter().map(|cell| escaped(cell)).collect();
        let _ = writeln!(text, "| {} |", cells.join(" | "));
        if index == 0 {
            let _ = writeln!(text, "{}|", "|---".repeat(row.len()));
        }
    }
    notes(runs)
        .chain(failures(runs))
        .chain(runs.iter().flat_map(super::judged::lines))
        .fold(text, |text, note| format!("{text}\n{}\n", escaped(&note)))
}

/// The reasons of the first 50 failed cases, so that a CI job's summary says why it failed.
fn failures(runs: &[RunResult]) -> impl Iterator<Item = String> {
    let of_run = |run: &RunResult| {
        let failed = run.cases.iter().filter(|case| case.rerun.is_some());
        let line = |case: &CaseResult| {
            format!(
                "FAILED {} on {}: {}",
                case.name,
                run.title(),
                shorten(case.reason.as_deref().unwrap_or_default(), 500)
            )
        };
        failed.map(line).collect::<Vec<_>>()
    };
    runs.iter().flat_map(of_run).take(50)
}

pub(super) fn case_names(runs: &[RunResult]) -> BTreeSet<&str> {
    runs.iter().flat_map(|run| &run.cases).map(|case| case.name.as_str()).collect()
}

fn rows(runs: &[RunResult]) -> Vec<Vec<String>> {
    let header = std::iter::once("case".to_owned()).chain(runs.iter().map(RunResult::title)).collect();
    let row = |name: &str| {
        let cells = runs.iter().map(|run| run.cases.iter().find(|case| case.name == name).map_or("-", cell));
        std::iter::once(name).chain(cells).map(str::to_owned).collect()
    };
    std::iter::once(header).chain(case_names(runs).into_iter().map(row)).collect()
}

pub(super) fn cell(case: &CaseResult) -> &'static str {
    if case.audited == Some(false) { "skipped (not audited)" } else { case.outcome.name() }
}

/// A line for each run's error, and for each warning of a run or a case.
fn notes(runs: &[RunResult]) -> impl Iterator<Item = String> {
    runs.iter().flat_map(|run| {
        let note = |label: &str, text: &str| {
            format!("{label} on {}: {}", run.title(), text.lines().next().unwrap_or_default())
        };
        let mut notes: Vec<_> = run.error.iter().map(|error| note("ERROR", error)).collect();
        for (text, fails) in run.own_warnings() {
            notes.push(note(if fails { "FAILED" } else { "WARNING" }, &text));
        }
        for case in &run.cases {
            notes.extend(case.warnings.iter().map(|text| note(&format!("WARNING of {}", case.name), text)));
        }
        notes
    })
}

/// Escapes Markdown. Underscores stay: they mean nothing inside words, and case names are full of them.
fn escaped(text: &str) -> String {
    let escape = |c: char| if "\\`*[]<>|&~".contains(c) { format!("\\{c}") } else { c.to_string() };
    super::printable(&text.replace(['\n', '\r'], " ")).chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::Outcome;

    fn runs() -> [RunResult; 2] {
        let run = |version: &str, cases| RunResult {
            provider: "bare".into(),
            requested_version: Some(version.into()),
            cases,
            ..RunResult::default()
        };
        let case = |name, outcome| CaseResult::new(name, outcome, None);
        let mut failed = run("1.99", vec![case("s::a", Outcome::Failed)]);
        failed.add_error("no <such> | version\nmore");
        [run("1.15.0", vec![case("s::b", Outcome::GateConfirmed), case("s::a", Outcome::Passed)]), failed]
    }

    #[test]
    fn the_grid_has_a_row_for_each_case_and_a_column_for_each_version() {
        let expected = "\
case  bare 1.15.0     bare 1.99
s::a  passed          failed
s::b  gate_confirmed  -
ERROR on bare 1.99: no <such> | version
";
        assert_eq!(plain(&runs()), expected);
    }

    #[test]
    fn markdown_keeps_text_as_text() {
        let expected = r"| case | bare 1.15.0 | bare 1.99 |
|---|---|---|
| s::a | passed | failed |
| s::b | gate_confirmed | - |

ERROR on bare 1.99: no \<such\> \| version

2 of 2 judged on bare 1.15.0

0 of 1 judged on bare 1.99
";
        assert_eq!(markdown(&runs()), expected);
    }
}
