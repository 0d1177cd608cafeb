//! kind-e2e.toml in a case's folder, which holds its gates and locks. kuttl ignores a file of that name.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::step::Step;
use crate::{case::Case, config::read_toml};

const NAME: &str = "kind-e2e.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CaseSettings {
    about: String,
    needs_version: Option<String>,
    needs_api: Vec<Api>,
    needs_workers: usize,
    broken_on: Vec<Bug>,
    locks: Vec<String>,
    alone: bool,
    slow: bool,
    cluster_wide: bool,
    restarts_operator: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Api {
    api_version: String,
    kind: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Bug {
    versions: String,
    bug: String,
    /// The index of the step whose assertions the bug breaks.
    step: u32,
}

impl CaseSettings {
    pub fn read(dir: &Path, steps: &[Step]) -> Result<Self> {
        let path = dir.join(NAME);
        let file: Self = if path.exists() { read_toml(path)? } else { Self::default() };
        for index in file.symptom_steps() {
            let asserts = steps.iter().any(|step| step.index == index && step.asserts_something());
            ensure!(
                asserts,
                "`broken_on` in {NAME} names step {index}, which asserts nothing; name the step that the bug fails"
            );
        }
        Ok(file)
    }

    pub fn symptom_steps(&self) -> Vec<u32> {
        self.broken_on.iter().map(|bug| bug.step).collect()
    }

    pub fn apply(&self, case: Case) -> Result<Case> {
        let case = self.needs_version.iter().fold(case, |case, range| case.needs_version(range));
        let case = self.needs_api.iter().fold(case, |case, api| case.needs_api(&api.api_version, &api.kind));
        let case = self.broken_on.iter().fold(case, |case, bug| case.broken_on(&bug.versions, &bug.bug));
        let case = self.locks.iter().fold(case, |case, lock| case.lock(lock));
        let marks = [
            (self.alone, Case::alone as fn(Case) -> Case),
            (self.slow, Case::slow),
            (self.cluster_wide, Case::cluster_wide),
            (self.restarts_operator, Case::restarts_operator),
        ];
        let marks = marks.into_iter().filter_map(|(is_set, mark)| is_set.then_some(mark));
        let mut case =
            marks.fold(case, |case, mark| mark(case)).about(&self.about).needs_workers(self.needs_workers);
        case.mistakes.pop().map_or(Ok(case), Err).with_context(|| format!("in {NAME}"))
    }
}
