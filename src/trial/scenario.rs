//! The steps of a trial. A scenario is a list of them, and plain data, so it can be cached and written as a kuttl case.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{config::FaultKind, manifest::ObjectKey, operator::Fault, output::shorten};

/// The name of the second resource in the first one's namespace.
pub(crate) const NEIGHBOUR: &str = "neighbour";
/// With it, the name of the trial's namespace becomes that of a second one.
pub(super) const OTHER_NAMESPACE: &str = "-b";

/// Each step ends when the operator has gone quiet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// Creates the resource with this spec, or replaces its spec.
    Apply(Value),
    /// The same, under unusual conditions.
    ApplyWith(Value, Condition),
    /// Ends the operator, and makes sure that the new one works.
    Restart,
    /// Deletes the resource, and waits for it to go.
    Delete(Deletion),
    /// Deletes one of the resource's objects, and waits for it to come back.
    DeleteOwned(ObjectKey),
    /// Changes the resource's objects, as a person or another controller would.
    Edit(Vec<Edit>),
    /// Creates the Secrets and ConfigMaps of this name, which were left out.
    CreateReference(String),
    /// Changes the values of the Secrets and ConfigMaps of this name.
    ChangeReference(String),
    /// Deletes the Secrets and ConfigMaps that come with the sample.
    DeleteReferences,
    /// Creates a second resource.
    AddNeighbour(Neighbour),
    /// Replaces the previous build by the current one.
    Upgrade,
    /// Gives the last step all the time that a wait may take.
    Await(Goal),
}

/// All but a fault are for a creation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Condition {
    Fault(Fault),
    /// The resource has this name.
    Name(String),
    /// The objects of the first name have the second, as the spec says.
    Renamed(String, String),
    /// The Secrets and ConfigMaps of this name are left out.
    Without(String),
    /// The Secrets and ConfigMaps of this name have their changed values.
    Changed(String),
    /// The previous build runs. Without a proxy, the case must have deployed it.
    Previous,
    /// It repeats a plain creation, to show what differs by chance.
    Again,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Deletion {
    Background,
    Foreground,
    /// The resource goes with its namespace.
    Namespace,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Edit {
    pub object: ObjectKey,
    /// A JSON pointer to the field that gets `value`.
    pub pointer: String,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Neighbour {
    SameNamespace,
    SameName,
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
    /// Kubernetes has collected all that a deleted resource owned.
    Collected,
}

impl Step {
    pub const DELETE: Self = Self::Delete(Deletion::Background);

    pub fn spec(&self) -> Option<&Value> {
        if let Self::Apply(spec) | Self::ApplyWith(spec, _) = self { Some(spec) } else { None }
    }

    pub fn condition(&self) -> Option<&Condition> {
        if let Self::ApplyWith(_, condition) = self { Some(condition) } else { None }
    }

    pub fn fault(&self) -> Option<&Fault> {
        if let Some(Condition::Fault(fault)) = self.condition() { Some(fault) } else { None }
    }

    /// Whether errors of the operator are to be expected from this step on, so that only its own check can judge them.
    pub fn provokes_errors(&self) -> bool {
        match self {
            Self::ApplyWith(_, Condition::Fault(fault)) => fault.kind != FaultKind::Kill,
            Self::ApplyWith(_, Condition::Previous | Condition::Again) => false,
            Self::Delete(how) => *how != Deletion::Background,
            Self::ApplyWith(..) | Self::DeleteReferences | Self::AddNeighbour(_) => true,
            _ => false,
        }
    }
}

/// What was done, in words. `describe` says what is special about a spec.
pub(super) fn story(steps: &[Step], describe: impl Fn(&Value) -> String) -> String {
    let mut parts = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let verb =
            match steps[..index].iter().rfind(|it| it.spec().is_some() || matches!(it, Step::Delete(_))) {
                None => "Created with",
                Some(Step::Delete(_)) => "created again with",
                Some(_) => "with",
            };
        let is_last_of_its_kind = steps[index + 1..]
            .iter()
            .all(|later| std::mem::discriminant(later) != std::mem::discriminant(step));
        parts.push(match step {
            Step::Apply(spec) => format!("{verb} {}", describe(spec)),
            Step::ApplyWith(spec, condition) => format!("{verb} {} {}", describe(spec), told(condition)),
            Step::Restart => "the operator was restarted".to_owned(),
            Step::Delete(Deletion::Background) => "deleted".to_owned(),
            Step::Delete(Deletion::Foreground) => "deleted in the foreground".to_owned(),
            Step::Delete(Deletion::Namespace) => "its namespace was deleted".to_owned(),
            Step::DeleteOwned(key) if is_last_of_its_kind => format!("{key} was deleted"),
            Step::Edit(edits) if is_last_of_its_kind => {
                let Some(Edit { object, pointer, value }) = edits.first() else { continue };
                let field = pointer[1..].replace('/', ".").replace("~1", "/");
                let others = if edits.len() > 1 { " and of the other objects" } else { "" };
                format!("someone else set {field} of {object}{others} to {}", shorten(&value.to_string(), 80))
            }
            Step::CreateReference(name) => format!("{name} was created"),
            Step::ChangeReference(name) => format!("the values in {name} were changed"),
            Step::DeleteReferences => "the sample's Secrets and ConfigMaps were deleted".to_owned(),
            Step::AddNeighbour(Neighbour::SameNamespace) => format!("a copy named {NEIGHBOUR} was created"),
            Step::AddNeighbour(Neighbour::SameName) => "a copy was created in another namespace".to_owned(),
            Step::Upgrade if index == 0 => "The operator was upgraded".to_owned(),
            Step::Upgrade => "the operator was upgraded".to_owned(),
            Step::DeleteOwned(_) | Step::Edit(_) | Step::Await(_) => continue,
        });
    }
    parts.join(", then ")
}

fn told(condition: &Condition) -> String {
    let named = |name: &str| match name.len() {
        ..40 => format!("the name {name}"),
        length => format!("a name of {length} characters"),
    };
    match condition {
        Condition::Fault(Fault { kind, write }) => match kind {
            FaultKind::Kill => format!("while the operator was killed after {write}"),
            FaultKind::Pause => format!("until the operator had made the write {write}"),
            FaultKind::Conflict => format!("while {write} failed once with a conflict"),
            FaultKind::ServerError => format!("while {write} failed once with status 500"),
            FaultKind::LostReply => format!("while {write} was stored and its reply was lost"),
            FaultKind::HoldWatch => format!("while the operator's watch showed {write} two seconds late"),
        },
        Condition::Name(name) => format!("and {}", named(name)),
        Condition::Renamed(old, new) => format!("and {} for {old}", named(new)),
        Condition::Without(name) => format!("while there was no Secret or ConfigMap {name}"),
        Condition::Changed(name) => format!("and other values in {name}"),
        Condition::Previous => "by the previous build".to_owned(),
        Condition::Again => "once more".to_owned(),
    }
}
