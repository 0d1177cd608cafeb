//! Everything that talks to an API server.

mod admission;
mod apply;
mod changes;
mod client;
mod client_key;
pub mod conditions;
mod discovery;
mod eventually;
#[cfg(test)]
mod faulty_server_tests;
mod group;
mod informer;
mod inventory;
mod list;
mod logs;
mod namespace;
mod namespace_deleter;
mod object;
mod pod;
mod retry;
mod rights;
mod server;
mod summary;
mod wait;
mod watch;

pub(crate) use admission::{refusal, retry_while_webhook_is_down};
pub(crate) use apply::{Created, create_request};
pub(crate) use client::{Connections, client_for};
pub(crate) use discovery::Kind;
pub(crate) use eventually::eventually;
pub(crate) use group::WatchGroup;
pub(crate) use informer::{Informer, Query};
pub(crate) use inventory::Inventory;
pub(crate) use logs::ContainerRun;
pub(crate) use namespace_deleter::NamespaceDeleter;
pub use object::Object;
pub(crate) use object::{Watchable, api_for};
pub use pod::{ExecOutput, PodHandle, PortForward};
pub(crate) use pod::{MAX_OUTPUT_BYTES, probe_pod};
pub(crate) use retry::Retried;
pub(crate) use rights::Right;
pub(crate) use server::{Moment, REQUESTS_AT_ONCE, Server, within};
pub(crate) use summary::{last_seen, pull_failure, warnings};
pub(crate) use wait::Timeout;
pub use wait::{Wait, WaitAll};
