//! Child processes, the cache, and finding or fetching pinned programs.

pub(crate) mod cache;
mod command;
mod daemon;
mod download;
mod group;
mod pins;
mod programs;
pub(crate) mod scripts;

pub(crate) use command::{Cmd, Env, end_of};
pub(crate) use daemon::Daemon;
pub(crate) use download::crypto_provider;
pub(crate) use group::Group;
pub(crate) use pins::PINS;
pub(crate) use programs::{Program, on_path};
