//! Where the operator runs: in its pods, or as a process on this machine. Both report its log and its exits to a
//! `Monitor`.

mod errors;
mod in_cluster;
mod leader;
mod local;
mod monitor;
mod panic;
mod pods;
pub(super) mod workload;

pub(crate) use self::{
    errors::{is_a_network_error, is_transient, reconcile_error},
    local::{Isolation, Local, Process, VOLUMES, WEBHOOK_PORT},
    monitor::{Monitor, OperatorExit},
    panic::Panic,
};
pub(super) use self::{
    in_cluster::{InCluster, wait_until_ready, workloads_of},
    local::warn_of_conversions,
};
use super::{Build, Destination, READY_WITHIN, install::Deployed};
