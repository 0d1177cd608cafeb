//! `[[tests]]`: suites that another framework runs.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{CaseSettings, CommandLine, Project};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum FrameworkName {
    Go,
    Ginkgo,
    Chainsaw,
    Pytest,
    Command,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Tests {
    /// The suite's name. Its cases are `NAME::…`.
    pub name: String,
    pub framework: FrameworkName,
    /// The command that runs all of the tests.
    pub command: CommandLine,
    /// The folder in which the command runs. The default is the project's.
    #[serde(default)]
    pub dir: PathBuf,
    /// More variables for the command.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Whether the operator is deployed first. The default is true if the file has the table `operator`.
    pub needs_operator: Option<bool>,
    /// For the framework `command`, the JUnit file that it writes, relative to `dir`.
    pub junit: Option<PathBuf>,
    #[serde(default)]
    pub gates: Vec<CaseSettings>,
}

impl Tests {
    /// Validates the entry, and makes `dir` absolute.
    pub(super) fn load(mut self, project: &Project) -> Result<Self> {
        self.dir = project.dir().join(&self.dir);
        ensure!(self.dir.is_dir(), "{} is not a folder; correct `dir`", self.dir.display());
        ensure!(is_plain_name(&self.name), "its name must consist of letters, digits, `_`, `-` and `.`");
        ensure!(
            self.junit.is_none() || self.framework == FrameworkName::Command,
            "`junit` is for the framework `command`; remove it"
        );
        for gate in &self.gates {
            ensure!(
                !gate.must_not_panic
                    && !gate.must_reconcile
                    && gate.kill_operator.is_none()
                    && gate.disturb_operator.is_none(),
                "`must_not_panic`, `must_reconcile`, `kill_operator` and `disturb_operator` are for kuttl cases; remove them"
            );
            ensure!(gate.filter.is_some(), "a gate has no `match`; write match = \"\" for all of the tests");
            ensure!(
                gate.broken_on.iter().all(|bug| bug.step.is_none()),
                "`step` is for kuttl cases; remove it"
            );
        }
        Ok(self)
    }
}

/// Whether a suite or a case may have this name.
pub(crate) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}
