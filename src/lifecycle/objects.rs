//! Tells what the operator has made from what Kubernetes has, and which of their fields are the operator's.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::{
    manifest::{describe, is_built_in},
    observe::describe_change,
};

/// A resource, and all that has appeared in its namespace since it was created.
pub(super) struct Objects {
    /// `None` once it is gone.
    pub resource: Option<Value>,
    pub made: Vec<Value>,
}

/// The compared fields of each object, by its kind and name.
pub(super) type Fields = BTreeMap<String, Value>;

impl Objects {
    /// `earlier` has the UIDs of the objects that were there before. What descends from those is left out too.
    pub fn among(mut all: Vec<Value>, resource: &str, earlier: &HashSet<String>) -> Self {
        let resource = all.iter().position(|object| uid(object) == resource).map(|at| all.remove(at));
        let mut foreign = earlier.clone();
        while let Some(at) = all.iter().position(|object| {
            foreign.contains(uid(object)) || owners(object).any(|owner| foreign.contains(uid_in(owner)))
        }) {
            foreign.insert(uid(&all.remove(at)).to_owned());
        }
        Self { resource, made: all }
    }

    pub fn has_pods(&self) -> bool {
        self.made
            .iter()
            .any(|object| matches!(kind(object), "Pod" | "Deployment" | "StatefulSet" | "DaemonSet"))
    }

    /// The objects that the resource controls, and that are meant to last.
    pub fn owned(&self) -> impl Iterator<Item = &Value> {
        let resource = self.resource.as_ref().map(uid);
        let is_owned = move |object: &&Value| owners(object).any(|owner| Some(uid_in(owner)) == resource);
        self.made
            .iter()
            .filter(is_owned)
            .filter(|object| !is_passing(object) && !is_claim(object) && kind(object) != "ControllerRevision")
    }

    /// What shows each write of the operator. Kubernetes writes the status of its own kinds, so that is left out.
    pub fn written(&self) -> Fields {
        let own = self.made.iter().filter(|object| is_the_operators(object));
        let compared = |object: &Value| {
            if is_built_in(object) {
                without_status(object, object["status"].is_null())
            } else {
                object.clone()
            }
        };
        let mut fields: Fields = own.map(|object| (describe(object), compared(object))).collect();
        fields.extend(self.resource.iter().map(|resource| (describe(resource), resource.clone())));
        fields
    }

    /// What must be the same after a restart. A status may change with time, and Jobs come and go with it.
    pub fn lasting(&self) -> Fields {
        let lasting = self.made.iter().chain(&self.resource).filter(|object| !is_passing(object));
        let fields = |object: &Value| match kind(object) {
            // The values of a Secret are hidden, so only its version shows a change.
            kind if is_the_operators(object) => Some(without_status(object, kind == "Secret")),
            "Pod" => Some(
                serde_json::json!({"metadata": {"uid": uid(object), "deletionTimestamp": object["metadata"]["deletionTimestamp"]}}),
            ),
            _ => None,
        };
        lasting.filter_map(|object| Some((describe(object), fields(object)?))).collect()
    }
}

/// Each object that differs, and how.
pub(super) fn differences(before: &Fields, after: &Fields) -> Vec<(String, String)> {
    let gone = before
        .keys()
        .filter(|title| !after.contains_key(*title))
        .map(|title| (title.clone(), "deleted".to_owned()));
    let others = after.iter().filter(|(title, now)| before.get(*title) != Some(now)).map(|(title, now)| {
        let change = match before.get(title) {
            None => "created".to_owned(),
            Some(then) if uid(then) != uid(now) => "replaced".to_owned(),
            Some(then) => describe_change(then, now),
        };
        (title.clone(), change)
    });
    gone.chain(others).collect()
}

fn without_status(object: &Value, keeps_version: bool) -> Value {
    let mut object = object.clone();
    let mut remove = |parent: &str, key: &str| {
        object.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|fields| fields.remove(key))
    };
    remove("", "status");
    remove("/metadata/annotations", "deployment.kubernetes.io/revision");
    if !keeps_version {
        remove("/metadata", "resourceVersion");
    }
    object
}

/// Whether no built-in controller has made it, as a Deployment makes ReplicaSets and a StatefulSet claims.
fn is_the_operators(object: &Value) -> bool {
    !is_made_by_kubernetes(object) && !is_claim(object)
}

pub(super) fn is_made_by_kubernetes(object: &Value) -> bool {
    let is_a_controller = |owner: &Value| {
        matches!(owner["apiVersion"].as_str(), Some("v1" | "apps/v1" | "batch/v1"))
            && owner["controller"] == true
    };
    let has_such_a_kind =
        matches!(kind(object), "ReplicaSet" | "Pod" | "Job" | "ControllerRevision" | "EndpointSlice");
    (has_such_a_kind && owners(object).any(is_a_controller))
        || object["type"] == "kubernetes.io/service-account-token"
}

/// An operator may serve a built-in kind. For those that Kubernetes writes too, a new version alone shows nothing.
pub(super) fn is_changed_by_an_operator(before: &Value, now: &Value) -> bool {
    let written_by_kubernetes = "Deployment StatefulSet DaemonSet ReplicaSet ReplicationController Job CronJob Pod Node \
        Namespace PersistentVolume PersistentVolumeClaim PodDisruptionBudget HorizontalPodAutoscaler ResourceQuota ServiceAccount";
    if !is_built_in(now) || written_by_kubernetes.split(' ').all(|other| other != kind(now)) {
        return before["metadata"]["resourceVersion"] != now["metadata"]["resourceVersion"];
    }
    let marks = |object: &Value| {
        let metadata = &object["metadata"];
        let pairs =
            ["labels", "annotations"].into_iter().filter_map(|key| metadata[key].as_object()).flatten();
        let finalizers = metadata["finalizers"].as_array().into_iter().flatten().map(Value::to_string);
        let all = pairs.map(|(key, value)| format!("{key}={value}")).chain(finalizers);
        (
            metadata["generation"].clone(),
            all.filter(|mark| !mark.contains("kubernetes.io/")).collect::<Vec<_>>(),
        )
    };
    marks(before) != marks(now)
}

/// Whether it is a Job, or a pod that runs to completion.
fn is_passing(object: &Value) -> bool {
    kind(object) == "Job" || (kind(object) == "Pod" && object["spec"]["restartPolicy"] != "Always")
}

pub(super) fn is_claim(object: &Value) -> bool {
    kind(object) == "PersistentVolumeClaim"
}

pub(super) fn owners(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["ownerReferences"].as_array().into_iter().flatten()
}

pub(super) fn uid(object: &Value) -> &str {
    uid_in(&object["metadata"])
}

fn uid_in(reference: &Value) -> &str {
    reference["uid"].as_str().unwrap_or_default()
}

fn kind(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}
