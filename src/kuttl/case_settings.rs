//! kind-e2e.toml in a case's folder, which holds its gates and locks. kuttl ignores a file of that name.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::step::Step;
use crate::config::{CaseSettings, read_toml};

pub(super) const NAME: &str = "kind-e2e.toml";

pub(super) fn read(dir: &Path, steps: &[Step]) -> Result<CaseSettings> {
    let path = dir.join(NAME);
    let file: CaseSettings = if path.exists() { read_toml(path)? } else { CaseSettings::default() };
    ensure!(file.filter.is_none(), "{NAME} is for the case in its folder; remove `match`");
    if let Some(kill) = &file.kill_operator {
        ensure!(
            steps.iter().any(|step| step.index == kill.step),
            "`kill_operator` in {NAME} names step {}, and there is none",
            kill.step
        );
    }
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
