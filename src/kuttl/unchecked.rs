//! Finds what in a case's folder looks like a check, but is never checked.

use std::path::Path;

use super::{kinds::TestStep, step::Step};
use crate::output::Warning;

/// Warns of a file that no step reads. `references` is the text of the TestSteps and TestAsserts.
pub(super) fn of_unread_file(file: &Path, references: &str) -> Option<Warning> {
    let name = file.file_name()?.to_string_lossy();
    if name.starts_with("chainsaw-test.") {
        return Some(Warning::serious(format!(
            "{name} is a chainsaw test, and is not read; only the numbered files run, by kuttl's rules"
        )));
    }
    let is_yaml = file.extension().is_some_and(|ending| ending == "yaml" || ending == "yml");
    let looks_like_a_check =
        is_yaml && ["assert", "errors"].iter().any(|word| name.to_lowercase().starts_with(word));
    let looks_like_a_step = looks_like_a_check || name.starts_with(|c: char| c.is_ascii_digit());
    (looks_like_a_step && !references.contains(&*name)).then(|| {
        Warning::serious(format!("{name} is passed over, by kuttl too; a step's file is named NN-WORDS.yaml"))
    })
}

pub(super) fn of_steps(steps: &[Step]) -> Vec<Warning> {
    if !steps.iter().any(Step::asserts_something) {
        return vec![Warning::serious(
            "it asserts nothing, so it passes whatever the operator does; add an NN-assert.yaml",
        )];
    }
    let idle = steps.iter().filter(|step| step.assert_place.is_some() && !step.asserts_something());
    idle.map(|step| Warning::serious(format!("step {} has a TestAssert, and nothing to check", step.title)))
        .collect()
}

pub(super) fn of_deletions(settings: &TestStep) -> impl Iterator<Item = Warning> {
    let sweeping = settings.delete.iter().filter(|target| target.name.is_empty() && target.labels.is_empty());
    sweeping.map(|target| {
        Warning::minor(format!(
            "an entry of `delete` has no `name` and no `labels`, so it means every {}",
            target.kind
        ))
    })
}
