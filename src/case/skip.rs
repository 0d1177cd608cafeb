//! Skipping a case that has begun.

use derive_more::{Display, Error};

/// The error with which a case says that its check does not apply. It is reported as a skip.
#[derive(Debug, Display, Error)]
pub(crate) struct Skip(#[error(not(source))] pub String);
