//! Where the operator runs: in its pods, or as a process on this machine.

mod errors;
mod in_cluster;
mod leader;
mod local;
mod monitor;
mod panic;
mod pods;
pub(super) mod workload;

use anyhow::Result;
use async_trait::async_trait;

pub(crate) use self::{
    errors::{is_a_network_error, is_transient, reconcile_error},
    local::{ARGS, Isolation, Local, Process, WEBHOOK_PORT},
    monitor::{Monitor, OperatorExit},
    panic::Panic,
};
pub(super) use self::{
    in_cluster::{InCluster, wait_until_ready, workloads_of},
    local::warn_of_conversions,
};
use super::{Build, Destination, READY_WITHIN, install::Deployed};
use crate::{api::Timeout, cluster::Cluster, config::Package};

/// How a local process is ended. A pod always gets SIGTERM, and a second.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stop {
    InOrder,
    Abruptly,
}

/// Runs the operator that serves all namespaces, and reports its log and its exits to a `Monitor`.
#[async_trait]
pub(super) trait Runtime: Send + Sync {
    /// Runs a package that has just been installed, and returns once it works.
    async fn start(
        &self,
        build: Build,
        package: &Package,
        deployed: &Deployed,
        destination: Destination<'_>,
    ) -> Result<()>;

    /// Waits until it works again after an exit.
    async fn ready(&self) -> Result<()>;

    /// Updates the monitor now, so that an exit that has just happened is not missed.
    async fn refresh(&self) -> Result<()>;

    /// Ends it, and returns once it is dead. A new one starts.
    async fn kill(&self, how: Stop, timeout: &Timeout) -> Result<()>;

    /// Ends what would not go with the cluster's objects.
    async fn stop(&self, _cluster: &Cluster) -> Result<()> {
        Ok(())
    }
}
