//! Bugs that can be planted, to show that the suites catch them. For tests only.

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    DnsPolicyUnchanged,
    GatewayReadsMembersFlag,
    NeverSwitchesOff,
    CrashesOnHostNetwork,
    ReconcileLoop,
    ChangedPodTemplate,
    IgnoresResources,
    NeverReady,
    ServicesNotWatched,
    StampsItsProcess,
    ServicesWithoutOwner,
    ListsSecrets,
    GatewayNeverScales,
    FinalizerStays,
    FirstServiceStandsForAll,
    RollsAllMembersAtOnce,
}

impl Fault {
    pub fn from_env() -> Result<Option<Self>> {
        let name = std::env::var("ETCD_OPERATOR_TEST_FAULT").ok();
        name.map(|name| serde_json::from_value(name.into())).transpose().context("ETCD_OPERATOR_TEST_FAULT")
    }
}
