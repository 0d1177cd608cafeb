//! The suites that ship with kind-e2e. They use only the public API.

mod host_network;

pub use host_network::host_network;
use kind_e2e::Suite;

/// Every shipped suite.
pub fn all() -> Vec<Suite> {
    vec![host_network()]
}
