//! Everything that talks to an API server.

mod admission;
mod apply;
pub mod conditions;
mod discovery;
#[cfg(test)]
mod faulty_server_tests;
mod feed;
mod group;
mod ledger;
mod logs;
mod namespace;
mod object;
mod pod;
mod server;
mod summary;
mod wait;
mod watch;

pub(crate) use admission::{past_webhooks, refusal};
pub(crate) use apply::Created;
pub(crate) use discovery::Kind;
pub(crate) use feed::{Feed, Scope};
pub(crate) use group::WatchGroup;
pub(crate) use ledger::Ledger;
pub(crate) use logs::ContainerRun;
pub use object::Object;
pub(crate) use object::{Watchable, api_for};
pub(crate) use pod::probe_pod;
pub use pod::{ExecOutput, PodHandle, PortForward};
pub(crate) use server::{Server, client_for, within};
pub(crate) use summary::{last_seen, pull_failure, warnings};
pub(crate) use wait::Patience;
pub use wait::{Wait, WaitAll};
