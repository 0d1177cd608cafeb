//! YAML as kubectl reads it, and matching objects against patterns.

mod pattern;
mod read;
mod text;

pub use pattern::Mismatch;
pub(crate) use pattern::matches;
pub(crate) use read::{describe, documents, objects, read_objects};
pub(crate) use text::{nearest, read_text};
