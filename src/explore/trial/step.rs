//! One action of a trial, and all that followed from it.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::{Leaves, State, Wait};
use crate::operator::WriteId;

#[derive(Clone)]
pub(in crate::explore) enum Action {
    /// Creates the resource with this spec, or replaces its spec.
    Set(Value),
    /// The same, and the operator is killed and restarted after this write.
    SetAndKill(Value, WriteId),
    Restart,
    Delete,
}

#[derive(Clone)]
pub(in crate::explore) struct Step {
    pub action: Action,
    /// The server's message, if it has refused the action. The trial ends with it.
    pub refused: Option<String>,
    /// The trial ends with it.
    pub crash: Option<Crash>,
    pub wait: Wait,
    /// The objects that the operator has made.
    pub state: State,
    /// The resource as it is stored. It is null once it is gone.
    pub resource: Value,
    pub status: Leaves,
    /// Pods that do not run, a write that the server keeps refusing, or a resource that is not ready.
    pub trouble: Option<String>,
    pub writes: Vec<WriteId>,
    /// The objects that the operator has changed, and those that it has written at all, each by its kind and name.
    pub changed: BTreeSet<String>,
    pub touched: BTreeSet<String>,
    /// The operator has tried to reach its application, which does not run.
    pub has_dialled: bool,
    pub log: String,
    pub took: Duration,
    /// The same step after a restart of the operator, if the trial has made one.
    pub restarted: Option<Box<Step>>,
}

#[derive(Clone)]
pub(in crate::explore) struct Crash {
    pub text: String,
    /// The place of the panic, or else the way in which the process has exited.
    pub cause: String,
}

/// An object that the operator keeps changing.
#[derive(Clone)]
pub(in crate::explore) struct Loop {
    pub title: String,
    pub writes: usize,
    pub span: Duration,
    pub change: String,
}

impl Step {
    /// Whether the operator has come to rest, so that its objects can be compared.
    pub fn has_settled(&self) -> bool {
        self.refused.is_none() && self.crash.is_none() && self.wait.endless.is_none() && !self.wait.is_overdue
    }

    /// The steps as they were after their restarts.
    pub fn after_restarts(steps: &[Self]) -> Vec<Self> {
        steps.iter().map(|step| step.restarted.as_deref().unwrap_or(step).clone()).collect()
    }
}
