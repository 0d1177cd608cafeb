//! The gates and locks of a case that is not written in Rust: kind-e2e.toml, or an entry of `tests.gates`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CaseSettings {
    /// The tests that these settings are for, as a filter matches. It has no place in kind-e2e.toml.
    #[serde(rename = "match")]
    pub filter: Option<String>,
    /// What the case checks, for `--describe`.
    pub about: String,
    /// Skips unless the server's version is in this range, such as ">=1.29".
    pub needs_version: Option<String>,
    /// Skips unless the server serves these kinds.
    pub needs_api: Vec<Api>,
    /// Skips unless this many real nodes are ready.
    pub needs_workers: usize,
    /// Skips on the versions where an upstream bug would fail the case.
    pub broken_on: Vec<Bug>,
    /// Cases with the same lock do not run together.
    pub locks: Vec<String>,
    /// Runs with no other case beside it.
    pub alone: bool,
    /// Runs only with `--include-ignored` or `--ignored`.
    pub slow: bool,
    /// Skips on an existing cluster, unless `--allow-disruption` is given.
    pub cluster_wide: bool,
    /// The case restarts or crashes the operator on purpose.
    pub restarts_operator: bool,
    /// In a kuttl case, a crash or a recovered panic of the operator is a failure, and not a warning.
    #[cfg_attr(test, schemars(skip))]
    pub must_not_panic: bool,
    /// In a kuttl case, a refused write, a denied request or a repeated error of the operator is a failure.
    #[cfg_attr(test, schemars(skip))]
    pub must_reconcile: bool,
    /// On the provider `bare`, pods are simulated if the case is selected.
    pub simulate_pods: bool,
    #[cfg_attr(test, schemars(skip))]
    pub kill_operator: Option<Kill>,
    #[cfg_attr(test, schemars(skip))]
    pub disturb_operator: Option<Disturbance>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Api {
    pub api_version: String,
    pub kind: String,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Bug {
    pub versions: String,
    pub bug: String,
    /// In a kuttl case, the index of the step whose assertions the bug breaks.
    #[cfg_attr(test, schemars(skip))]
    pub step: Option<u32>,
}

/// In a kuttl case, when the operator is killed and restarted.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Kill {
    pub step: u32,
    /// A write of the operator from the start of that step on, such as "create Secret keys". Without one, it is killed as the step starts.
    pub after: Option<String>,
    /// Which of the writes of that name is meant. The default is the first.
    pub occurrence: Option<std::num::NonZeroUsize>,
}

/// In a kuttl case, a fault at one write of the operator. `step`, `write` and `occurrence` are as in `Kill`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Disturbance {
    pub step: u32,
    pub fault: FaultKind,
    pub write: String,
    pub occurrence: Option<std::num::NonZeroUsize>,
    /// The step at whose start a pause ends.
    pub until: Option<u32>,
}

/// What can happen to the operator at one of its writes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FaultKind {
    /// The write is stored, and the operator is killed and restarted before it learns that.
    Kill,
    /// The write is stored, and the operator gets no answers until it is resumed.
    Pause,
    /// The write fails once with 409.
    Conflict,
    /// The write fails once with 500.
    ServerError,
    /// The write is stored, and the operator gets 504.
    LostReply,
    /// For two seconds from the write on, the operator's watches of that kind are held back.
    HoldWatch,
}
