//! The suites that ship with kind-e2e. They use only the public API.

mod claims;
pub(crate) mod host_network;
mod node_status;
pub(crate) mod sample;
mod scheduling;
mod taint_eviction;
pub(crate) mod upgrade;
mod volumes;

pub use host_network::host_network;
use kind_e2e::Suite;
pub use node_status::node_status;
pub use scheduling::scheduling;
pub use taint_eviction::taint_eviction;
pub use upgrade::upgrade;
pub use volumes::volumes;

/// Every shipped suite.
pub fn all() -> Vec<Suite> {
    vec![host_network(), node_status(), scheduling(), taint_eviction(), upgrade(), volumes()]
}
