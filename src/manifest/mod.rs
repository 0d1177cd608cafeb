//! YAML as kubectl reads it, and matching objects against patterns.

mod pattern;
#[cfg(test)]
mod properties;
mod read;
mod text;

pub use pattern::Mismatch;
pub(crate) use pattern::{matches, matches_in_order};
pub(crate) use read::{describe, documents, loose_objects, objects, read_objects, with_large_stack};
pub(crate) use text::{nearest, read_text};
