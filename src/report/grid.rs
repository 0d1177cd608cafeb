//! The grid of cases by versions.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::output::{CaseResult, RunResult};

pub(super) fn plain(runs: &[RunResult]) -> String {
    let rows = rows(runs);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..=runs.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).join("  ");
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).chain(notes(runs)).join("\n") + "\n"
}

pub(super) fn case_names(runs: &[RunResult]) -> BTreeSet<&str> {
    runs.iter().flat_map(|run| &run.cases).map(|case| case.name.as_str()).collect()
}

pub(super) fn rows(runs: &[RunResult]) -> Vec<Vec<String>> {
    let header = std::iter::once("case".to_owned()).chain(runs.iter().map(RunResult::title)).collect();
    let row = |name: &str| {
        let cell_of =
            |run: &RunResult| run.cases.iter().find(|case| case.name == name).map_or("-".to_owned(), cell);
        std::iter::once(name.to_owned()).chain(runs.iter().map(cell_of)).collect()
    };
    std::iter::once(header).chain(case_names(runs).into_iter().map(row)).collect()
}

pub(super) fn cell(case: &CaseResult) -> String {
    if case.audited == Some(false) { "skipped (not audited)".to_owned() } else { case.outcome.to_string() }
}

/// A line for each run's error, and for each warning of a run or a case.
pub(super) fn notes(runs: &[RunResult]) -> impl Iterator<Item = String> {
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
}
