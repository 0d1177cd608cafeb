//! Clusters from every provider, behind one interface.
//!
//! A [`ClusterGuard`] exists before anything is made. Whatever a failed or cancelled start leaves
//! behind is removed by [`ClusterGuard::release`], or by the next run if this one is killed.

mod bare;
mod connection;
mod existing;
mod guard;
mod handle;
mod host;
mod kept;
mod kind;
mod leftovers;
mod provider;
mod record;
mod simulator;
mod state;

pub(crate) use self::{
    bare::Account,
    connection::Cluster,
    existing::RUN_LABEL,
    guard::{ClusterGuard, Retention},
    handle::ClusterHandle,
    host::{clusters_that_fit, examine},
    kept::{down, open_kept},
    kind::{Fault, Nodes, wait_until_usable},
    leftovers::Census,
    provider::{Booting, Capabilities},
    record::HelmRelease,
    state::StateDir,
};
use crate::config::ProviderName;

pub(crate) fn capabilities_of(name: ProviderName) -> Capabilities {
    provider_of(name).capabilities()
}

fn provider_of(name: ProviderName) -> &'static dyn provider::Provider {
    match name {
        ProviderName::Kind => &kind::Kind,
        ProviderName::Bare => &bare::Bare,
        ProviderName::Existing => &existing::Existing,
    }
}
pub(crate) use bare::SERVICE_NAMES;
