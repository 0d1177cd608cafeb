//! The steps of a trial. A scenario is a list of them, and plain data, so it can be cached and written as a kuttl case.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{manifest::ObjectKey, operator::WriteId};

/// Each step ends when the operator has gone quiet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// Creates the resource with this spec, or replaces its spec.
    Apply(Value),
    /// The same, and the operator is killed and restarted after this write.
    ApplyAndKill(Value, WriteId),
    /// Kills the operator, and makes sure that the new one works.
    Restart,
    /// Deletes the resource, and waits for it to go.
    Delete,
    /// Deletes one of the resource's objects, and waits for it to come back.
    DeleteOwned(ObjectKey),
    /// Replaces the previous build, which the case has deployed, by the current one.
    Upgrade,
    /// Gives the last step all the time that a wait may take.
    Await(Goal),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Goal {
    Ready,
    /// Even the objects that were seen to loop stop changing.
    Rest,
    /// The operator changes something, as one that works on a timer does after a while.
    Change,
    /// Nothing is left of a deleted resource.
    CleanUp,
}

impl Step {
    pub fn spec(&self) -> Option<&Value> {
        if let Self::Apply(spec) | Self::ApplyAndKill(spec, _) = self { Some(spec) } else { None }
    }
}

/// What was done, in words. `describe` says what is special about a spec.
pub(super) fn story(steps: &[Step], describe: impl Fn(&Value) -> String) -> String {
    let mut parts = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let verb =
            if steps[..index].iter().any(|step| step.spec().is_some()) { "with" } else { "Created with" };
        parts.push(match step {
            Step::Apply(spec) => format!("{verb} {}", describe(spec)),
            Step::ApplyAndKill(spec, write) => {
                format!("{verb} {} while the operator was killed after {write}", describe(spec))
            }
            Step::Restart => "the operator was restarted".to_owned(),
            Step::Delete => "deleted".to_owned(),
            Step::DeleteOwned(key) if index + 1 == steps.len() => format!("{key} was deleted"),
            Step::Upgrade => "the operator was upgraded".to_owned(),
            Step::DeleteOwned(_) | Step::Await(_) => continue,
        });
    }
    parts.join(", then ")
}
