//! e2e.toml, flags and environment, merged into one validated value.

mod args;
mod case_settings;
mod clusters;
mod file;
mod image;
mod kind_config;
mod kuttl;
mod operator;
mod overridable;
mod previous;
mod project;
mod settings;
mod shard;
mod tests;

pub(crate) use args::{EngineChoice, ProviderName, RunArgs, Selection};
pub(crate) use case_settings::{CaseSettings, Disturbance, FaultKind, Kill};
#[cfg(test)]
pub(crate) use file::Root;
pub(crate) use file::{Time, read_toml};
pub(crate) use image::{Image, check_images_are_used};
pub(crate) use kind_config::KindConfig;
pub(crate) use kuttl::{KuttlCommand, KuttlSettings, read_kuttl_object};
pub(crate) use operator::{CommandLine, Counters, Helm, LocalProcess, OperatorSettings, Package};
pub(crate) use overridable::Overridable;
pub(crate) use previous::Previous;
pub use project::Project;
pub(crate) use settings::{Settings, Target};
pub(crate) use shard::Shard;
pub(crate) use tests::{FrameworkName, Tests, is_plain_name};
