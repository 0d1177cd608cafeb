//! Child processes, the cache, finding or fetching pinned programs, and reading JSON.

mod blocking;
pub(crate) mod cache;
mod command;
mod daemon;
mod descendants;
mod download;
mod git;
mod group;
mod json;
mod locate;
mod mounts;
mod network;
mod pins;
mod programs;
mod proxy;
pub(crate) mod scripts;

pub(crate) use blocking::blocking;
pub(crate) use command::{Cmd, Ending, Env, end_of, start_of};
pub(crate) use daemon::Daemon;
pub(crate) use descendants::processor_time;
pub(crate) use download::{crypto_provider, random_token};
pub(crate) use git::Checkout;
pub(crate) use group::Group;
pub(crate) use json::{items, namespace_of, text};
pub(crate) use locate::Located;
pub(crate) use mounts::Mounts;
pub(crate) use network::OwnNetwork;
pub(crate) use pins::PINS;
pub(crate) use programs::Program;
pub(crate) use proxy::{PROXY_VARIABLES, is_loopback, tidy_no_proxy};
