//! YAML as kubectl reads it, and matching objects against patterns.

mod key;
mod lenient;
mod pattern;
#[cfg(test)]
mod properties;
mod read;
mod scalar;
mod text;
mod yaml;

pub(crate) use key::ObjectKey;
pub use pattern::Mismatch;
pub(crate) use pattern::{matches, matches_in_order};
pub(crate) use read::{
    describe, documents, drop_server_metadata, is_built_in, is_editor_file, loose_objects, numbered_objects,
    objects, read_objects,
};
pub(crate) use text::{ensure_ordinary_file, nearest, read_text};
