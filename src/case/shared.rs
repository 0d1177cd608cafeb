//! Cases that one process runs together, as another framework runs the tests of a suite.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Instant};

use anyhow::Result;
use futures::future::BoxFuture;

use super::Context;

/// Runs the named cases, in one scope. Cases that hold the same `Arc` run together. An error fails them all.
pub(crate) type SharedBody =
    Arc<dyn Fn(Context, Vec<String>) -> BoxFuture<'static, Result<Verdicts>> + Send + Sync>;

/// The verdict of each case, by its full name.
pub(crate) type Verdicts = HashMap<String, Verdict>;

#[derive(Clone, Default)]
pub(crate) struct Verdict {
    pub status: Status,
    /// Why it has not passed.
    pub reason: String,
    pub output: String,
    /// When it ran.
    pub span: Option<Range<Instant>>,
}

/// When one case has several results, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    Skipped,
    Passed,
    /// Passed when the framework itself ran it again. The reason is that of the failure before.
    Flaky,
    /// Skipped because another case has failed. A retry of that one runs this too.
    NotReached,
    /// Failed for a cause outside its own checks, such as a failed set-up. It cannot confirm a gate.
    #[default]
    Broken,
    Failed,
}

impl Verdict {
    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), ..Self::default() }
    }

    /// Adds another result of the same case.
    pub fn merge(&mut self, other: Self) {
        if other.status > self.status {
            (self.status, self.reason) = (other.status, other.reason);
        }
        self.output += &other.output;
        let spans = self.span.take().into_iter().chain(other.span);
        self.span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    }
}
