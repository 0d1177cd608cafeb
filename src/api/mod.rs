//! Everything that talks to an API server.

mod apply;
pub mod conditions;
mod discovery;
mod object;
mod pod;
mod server;
mod summary;
mod wait;
mod watch;

pub(crate) use apply::Created;
pub use object::Object;
pub(crate) use object::{Watchable, api_for};
pub(crate) use pod::probe_pod;
pub use pod::{ExecOutput, PodHandle, PortForward};
pub(crate) use server::{Server, client_for, within};
pub(crate) use summary::warnings;
pub(crate) use wait::Patience;
pub use wait::{Wait, WaitAll};
