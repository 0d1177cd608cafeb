//! kind-e2e.toml in a case's folder, which holds its gates and locks. kuttl ignores a file of that name.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::step::Step;
use crate::config::{CaseSettings, FaultKind, read_toml};

pub(super) const NAME: &str = "kind-e2e.toml";

pub(super) fn read(dir: &Path, steps: &[Step]) -> Result<CaseSettings> {
    let path = dir.join(NAME);
    let file: CaseSettings = if path.exists() { read_toml(path)? } else { CaseSettings::default() };
    ensure!(file.filter.is_none(), "{NAME} is for the case in its folder; remove `match`");
    let disturbance = file.disturb_operator.as_ref();
    for (key, index) in [
        ("kill_operator", file.kill_operator.as_ref().map(|kill| kill.step)),
        ("disturb_operator", disturbance.map(|it| it.step)),
        ("until", disturbance.and_then(|it| it.until)),
    ] {
        if let Some(index) = index {
            ensure!(
                steps.iter().any(|step| step.index == index),
                "`{key}` in {NAME} names step {index}, and there is none"
            );
        }
    }
    ensure!(
        disturbance.is_none() || file.kill_operator.is_none(),
        "{NAME} has both `kill_operator` and `disturb_operator`; a case takes one of them"
    );
    ensure!(
        disturbance
            .is_none_or(|it| (it.fault == FaultKind::Pause) == it.until.is_some_and(|until| until > it.step)),
        "in `disturb_operator` of {NAME}, the fault \"pause\" needs a later step as `until`, and no other takes one"
    );
    for bug in &file.broken_on {
        let index =
            bug.step.with_context(|| format!("`broken_on` in {NAME} needs the `step` that the bug fails"))?;
        ensure!(
            steps.iter().any(|step| step.index == index && step.asserts_something()),
            "`broken_on` in {NAME} names step {index}, which asserts nothing; name the step that the bug fails"
        );
    }
    Ok(file)
}
