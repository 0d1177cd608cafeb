//! `[suite.explore]` in e2e.toml.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::suites::sample::Readiness;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Explore"))]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {
    /// The last custom resource in this file is the one to explore, and the rest is applied first.
    pub(super) sample: PathBuf,
    /// When the resource is ready.
    pub(super) ready: Option<Readiness>,
    /// Fields that are not explored, with all below them, such as "spec.backup".
    #[serde(default)]
    pub(super) skip: Vec<String>,
    /// The values to try for a field, in place of generated ones.
    #[serde(default)]
    pub(super) values: BTreeMap<String, Vec<Value>>,
    /// Findings that are known, and that fail no case.
    #[serde(default)]
    pub(super) accept: Vec<Accept>,
    /// Picks among enum values, ports and crash points. The same seed gives the same trials.
    #[serde(default)]
    pub(super) seed: u64,
    /// A file or a folder with the resource's CRD, if the operator's manifests do not have it.
    pub(super) crd: Option<PathBuf>,
    /// Each process of the operator gets a network namespace with loopback alone. The default is true.
    pub(super) own_network: Option<bool>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct Accept {
    pub check: Check,
    /// A dotted path from `spec`. It covers the fields below it too.
    pub field: String,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum Check {
    Crash,
    DiffersFromFresh,
    NotUndone,
    NoEffect,
    Stuck,
    Loop,
    CrashPoint,
}

impl Check {
    pub fn name(self) -> &'static str {
        match self {
            Self::Crash => "crash",
            Self::DiffersFromFresh => "differs_from_fresh",
            Self::NotUndone => "not_undone",
            Self::NoEffect => "no_effect",
            Self::Stuck => "stuck",
            Self::Loop => "loop",
            Self::CrashPoint => "crash_point",
        }
    }
}
