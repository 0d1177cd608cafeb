//! e2e.toml, flags and environment, merged into one validated value.

mod args;
mod file;
mod operator;
mod project;
mod settings;
mod shape;
mod shard;

pub(crate) use args::{EngineChoice, Provider, RunArgs, Selection};
pub(crate) use operator::{Image, OperatorSettings};
pub use project::Project;
pub(crate) use settings::{Settings, Target};
pub(crate) use shape::Shape;
pub(crate) use shard::Shard;
