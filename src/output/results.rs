//! The results stored in report.json. To keep old reports readable, only add fields, each with a default.

use std::collections::{BTreeMap, BTreeSet};

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Checked, Finding, Warning, secrets::scrub};

#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Passed,
    #[default]
    Failed,
    Skipped,
    Flaky,
    GateConfirmed,
    GateStale,
}

impl Outcome {
    pub fn fails_the_run(self) -> bool {
        matches!(self, Self::Failed | Self::GateStale)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CaseResult {
    pub name: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// Whether `--audit-gates` tested the `broken_on` gate that covers this server. `None` outside an audit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audited: Option<bool>,
    /// Earlier attempts that failed and were repeated because of `--retries`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_attempts: Vec<FailedAttempt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<TimelineEntry>,
    /// Problems in the case's files, and those at run time that its policy lets pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The case tests the operator of e2e.toml.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_operator: bool,
    /// `needs_version` or `broken_on` has skipped the case on this server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skipped_by_version: bool,
    /// The folder of a failure's evidence, relative to the report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
    /// The command that runs a failed case again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
    /// The namespace that `--keep-failed` kept for debugging.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// The result of each check, for a case that makes several.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checks: BTreeMap<String, Checked>,
    /// Why each of those checks that is skipped could not be judged.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub not_judged: BTreeMap<String, String>,
    /// The differences between the previous build and the current one that fail nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
}

/// One entry of a case's timeline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TimelineEntry {
    /// Seconds since the case started.
    pub seconds: f64,
    pub source: Source,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub(crate) enum Source {
    Step,
    Change,
    Event,
    Operator,
    Failure,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FailedAttempt {
    pub reason: String,
    pub seconds: f64,
    pub output: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
}

impl CaseResult {
    pub fn new(name: &str, outcome: Outcome, reason: Option<String>) -> Self {
        Self { name: name.to_owned(), outcome, reason: reason.as_deref().map(scrub), ..Self::default() }
    }
}

pub(crate) const OPERATOR_UNTESTED: &str = "no case that runs needs the operator, so it is not tested";

/// The result of running the selected cases on one cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunResult {
    pub provider: String,
    #[serde(default)]
    pub requested_version: Option<String>,
    /// The version that the API server reported. `None` if no server answered.
    pub server_version: Option<String>,
    /// What went wrong outside the cases: in the environment, a set-up or a teardown.
    #[serde(default)]
    pub error: Option<String>,
    #[serde(default)]
    pub seconds: f64,
    /// The folder of the logs of a cluster that failed to start, relative to the report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
    /// The warnings that belong to no case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Those of `warnings` that fail the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub strict_failures: Vec<String>,
    /// What the run must have checked. Reports of earlier releases do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub must_check: Option<MustCheck>,
    /// Under `--coverage`, the rights that no request of the operator has needed. `None` if not all requests were seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unused_rights: Option<BTreeSet<String>>,
    pub cases: Vec<CaseResult>,
}

/// Every run must check some case. These further demands are stored, so that shards can be judged once they are merged.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MustCheck {
    /// A case that needs the operator must run.
    pub operator: bool,
    /// Version gates are no excuse for skipping everything.
    pub on_every_version: bool,
    /// Version gates are no excuse for skipping every case of the operator.
    pub operator_on_every_version: bool,
}

impl RunResult {
    pub fn add_error(&mut self, error: impl std::fmt::Display) {
        let earlier = self.error.take().map_or(String::new(), |text| text + "\n");
        self.error = Some(earlier + &scrub(&format!("{error:#}")));
    }

    /// Names the cluster by its provider and its reported version, or else the requested version.
    pub fn title(&self) -> String {
        match self.server_version.as_ref().or(self.requested_version.as_ref()) {
            Some(version) => format!("{} {version}", self.provider),
            None => self.provider.clone(),
        }
    }

    /// What the cases have noted of the two builds, each line once.
    pub fn changes(&self) -> Vec<&str> {
        self.cases.iter().flat_map(|case| &case.changes).map(String::as_str).unique().collect()
    }

    pub fn is_red(&self) -> bool {
        self.error.is_some() || self.has_failure()
    }

    pub fn has_failure(&self) -> bool {
        !self.strict_failures.is_empty() || self.cases.iter().any(|case| case.outcome.fails_the_run())
    }

    pub fn add_warning(&mut self, warning: &Warning, is_strict: bool) {
        self.warnings.push(scrub(&warning.text));
        self.strict_failures.extend((is_strict && warning.is_serious).then(|| scrub(&warning.text)));
    }

    /// Fails a run that has checked nothing, or nothing of its operator. `cases` must be those of all shards.
    pub fn fail_if_unchecked(&mut self) {
        let Some(must_check) = self.must_check.filter(|_| !self.is_red()) else { return };
        let is_unchecked = |cases: Vec<&CaseResult>, on_every_version: bool| {
            let is_gated = !cases.is_empty() && cases.iter().all(|case| case.skipped_by_version);
            cases.iter().all(|case| case.outcome == Outcome::Skipped) && (on_every_version || !is_gated)
        };
        let failure = if self.skipped_everything() {
            is_unchecked(self.cases.iter().collect(), must_check.on_every_version).then(|| self.nothing_ran())
        } else {
            let of_operator = self.cases.iter().filter(|case| case.needs_operator).collect();
            (must_check.operator && is_unchecked(of_operator, must_check.operator_on_every_version))
                .then(|| OPERATOR_UNTESTED.to_owned())
        };
        self.warnings.extend(failure.clone().filter(|text| !self.warnings.contains(text)));
        self.strict_failures.extend(failure);
    }

    /// The warning for a run in which every case is skipped.
    pub fn nothing_ran(&self) -> String {
        format!("NOTHING RAN on {}: every selected case was skipped", self.title())
    }

    /// The run's own warnings, each with whether it fails the run.
    pub fn own_warnings(&self) -> Vec<(String, bool)> {
        // Neither a report of the first release nor one that was joined from shards stores this warning.
        let unsaid = Some(self.nothing_ran())
            .filter(|text| self.skipped_everything() && !self.warnings.contains(text));
        let all = self.warnings.iter().cloned().chain(unsaid);
        all.map(|text| (text.clone(), self.strict_failures.contains(&text))).collect()
    }

    pub fn skipped_everything(&self) -> bool {
        !self.cases.is_empty() && self.cases.iter().all(|case| case.outcome == Outcome::Skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a case: `p` has passed, `s` is skipped, `v` is skipped by its version, and `+` needs the operator.
    fn is_red(cases: &str, must_check: MustCheck) -> bool {
        let case = |word: &str| CaseResult {
            needs_operator: word.ends_with('+'),
            skipped_by_version: word.starts_with('v'),
            ..CaseResult::new(
                word,
                if word.starts_with('p') { Outcome::Passed } else { Outcome::Skipped },
                None,
            )
        };
        let cases = cases.split(' ').map(case).collect();
        let mut run = RunResult { cases, must_check: Some(must_check), ..RunResult::default() };
        run.fail_if_unchecked();
        run.is_red()
    }

    #[test]
    fn only_version_gates_excuse_a_run_that_checks_nothing() {
        let runs = ["s", "v s", "v v", "p s"];
        assert_eq!(runs.map(|cases| is_red(cases, MustCheck::default())), [true, true, false, false]);
        assert!(is_red("v v", MustCheck { on_every_version: true, ..MustCheck::default() }));
    }

    #[test]
    fn cases_of_kubernetes_do_not_make_up_for_an_untested_operator() {
        let (runs, must_check) =
            (["p", "p s+", "p v+ s+", "p v+", "s p+"], MustCheck { operator: true, ..MustCheck::default() });
        assert_eq!(runs.map(|cases| is_red(cases, must_check)), [true, true, true, false, false]);
        assert!(!is_red("p v+", MustCheck { on_every_version: true, ..must_check }));
        assert!(is_red("p v+", MustCheck { operator_on_every_version: true, ..must_check }));
    }
}
