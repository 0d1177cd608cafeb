//! Kubernetes versions: the one a server reports, the one a user asks for, and ranges of them.

mod range;
mod server;
mod wanted;

pub(crate) use range::VersionRange;
pub use server::ServerVersion;
pub(crate) use wanted::WantedVersion;
