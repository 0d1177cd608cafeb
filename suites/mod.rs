//! The suites that ship with kind-e2e. `lifecycle`, `explore` and `upgrade` are lists of checks, and the others are cases in Rust.

mod claims;
pub(crate) mod explore;
pub(crate) mod host_network;
pub(crate) mod lifecycle;
mod node_status;
mod scheduling;
pub(crate) mod tables;
mod taint_eviction;
mod upgrade;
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
