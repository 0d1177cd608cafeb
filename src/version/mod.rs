//! Kubernetes versions: reported, asked for, and in ranges. No I/O.

mod range;
mod server;
mod wanted;

pub(crate) use range::VersionRange;
pub use server::ServerVersion;
pub(crate) use wanted::WantedVersion;
