//! The selected cases as a Markdown page, made from their definitions.

use std::fmt::Write;

use super::plan::Plan;
use crate::case::Case;

pub(super) fn markdown(plan: &Plan) -> String {
    let mut text = "# Cases\n\n`kind-e2e run --describe` prints this page from the code.\n".to_owned();
    let suite_of = |case: &Case| case.name.split("::").next().unwrap_or_default().to_owned();
    for cases in plan.cases.chunk_by(|a, b| suite_of(a) == suite_of(b)) {
        let suite = suite_of(&cases[0]);
        let _ = write!(text, "\n## {suite}\n\n| case | checks that | gates |\n|---|---|---|\n");
        for case in cases {
            let marks = [(case.alone, "runs alone"), (case.slow, "slow")];
            let marks = marks.into_iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| mark.to_owned());
            let gates = case.gates.describe().into_iter().chain(marks).collect::<Vec<_>>().join("; ");
            let name = &case.name[suite.len() + 2..];
            let _ = writeln!(text, "| `{name}` | {} | {} |", cell(&case.about), cell(&gates));
        }
    }
    text
}

fn cell(text: &str) -> String {
    text.replace('|', "\\|").replace('\n', " ")
}
