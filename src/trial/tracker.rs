//! Follows a trial's objects as they change, and tells what the operator has made from what Kubernetes has.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Instant,
};

use serde_json::Value;

use super::{Readiness, setup::Facts, snapshot::owners, status, trace::Pod};
use crate::{
    manifest::{ObjectKey, is_built_in},
    observe::{Change, is_in_every_namespace},
};

/// The kinds whose status Kubernetes writes while pods come and go.
const WRITTEN_BY_KUBERNETES: [&str; 9] = [
    "Pod",
    "StatefulSet",
    "Deployment",
    "ReplicaSet",
    "DaemonSet",
    "Job",
    "PersistentVolumeClaim",
    "PodDisruptionBudget",
    "HorizontalPodAutoscaler",
];

#[derive(Default)]
pub(super) struct Tracker {
    /// The resource's key and UID.
    pub resource: (ObjectKey, String),
    ready: Option<Readiness>,
    /// The objects that exist, by UID.
    pub objects: HashMap<String, Value>,
    /// The UIDs of the objects that are gone or are not the resource's, as those from before it and their descendants.
    pub passed_over: HashSet<String>,
    gone: HashSet<String>,
    /// When Kubernetes last changed a pod, a workload or a claim.
    pub pods_changed: Option<Instant>,
    pub pods: BTreeMap<String, Pod>,
    pub step: SinceStep,
}

/// What has happened since the step began.
#[derive(Default)]
pub(super) struct SinceStep {
    pub changes: Vec<Change>,
    pub complaints: BTreeSet<String>,
    pub lapse: Option<String>,
    pub fewest_ready: BTreeMap<ObjectKey, u64>,
}

impl Tracker {
    pub fn begin_step(&mut self, facts: &Facts) {
        (self.step, self.ready) = (SinceStep::default(), facts.readiness_of(self.resource()));
        self.pods.retain(|_, pod| !pod.is_deleted);
    }

    /// Takes a version of an object from a watch or a list. One that is no newer than the known one is ignored.
    pub fn see(&mut self, object: &Value, is_deleted: bool) {
        let (key, uid) = (ObjectKey::of(object), uid(object).to_owned());
        if key.kind == "Event" {
            let is_about_it = !is_deleted && object["involvedObject"]["uid"] == *self.resource.1;
            return self.step.complaints.extend(status::complaint_in(object).filter(|_| is_about_it));
        }
        if owners(object).any(|owner| self.passed_over.contains(owner["uid"].as_str().unwrap_or_default())) {
            self.passed_over.insert(uid.clone());
        }
        let version = |object: &Value| object["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
        let before = self.objects.get(&uid).unwrap_or(&Value::Null);
        let is_old = self.gone.contains(&uid)
            || (!is_deleted && !before.is_null() && version(object) <= version(before));
        if is_old || self.passed_over.contains(&uid) || is_in_every_namespace(object) {
            return;
        }
        let what = if is_deleted { Some("deleted".to_owned()) } else { Change::between(before, object) };
        match what.filter(|what| {
            !is_made_by_kubernetes(object)
                && key.kind != "PersistentVolumeClaim"
                && !what.contains("deployment.kubernetes.io/")
        }) {
            Some(what) => self.step.changes.push(Change::new(key.clone(), &what)),
            None if WRITTEN_BY_KUBERNETES.contains(&&*key.kind) => self.pods_changed = Some(Instant::now()),
            None => {}
        }
        if key == self.resource.0 && self.step.lapse.is_none() {
            self.step.lapse =
                self.ready.as_ref().and_then(|ready| ready.check(object).err()).map(|why| why.to_string());
        } else if matches!(&*key.kind, "StatefulSet" | "Deployment") {
            let ready = object["status"]["readyReplicas"].as_u64().filter(|_| !is_deleted).unwrap_or(0);
            self.step
                .fewest_ready
                .entry(key)
                .and_modify(|fewest| *fewest = ready.min(*fewest))
                .or_insert(ready);
        }
        if is_deleted {
            self.objects.remove(&uid);
            self.gone.insert(uid);
        } else {
            self.objects.insert(uid, object.clone());
        }
    }

    pub fn pass_over(&mut self, uid: &str) {
        self.objects.remove(uid);
        self.passed_over.insert(uid.to_owned());
    }

    /// Takes a version of a pod that must not be replaced.
    pub fn see_pod(&mut self, pod: &Value, is_deleted: bool) {
        let is_foreign = self.passed_over.contains(uid(pod));
        if pod["kind"] != "Pod" || owners(pod).any(|owner| owner["kind"] == "Job") || is_foreign {
            return;
        }
        let containers = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
        let was_deleted = self.pods.get(uid(pod)).is_some_and(|known| known.is_deleted);
        let seen = Pod {
            name: ObjectKey::of(pod).name,
            restarts: containers.filter_map(|container| container["restartCount"].as_u64()).sum(),
            is_ready: crate::api::conditions::condition("Ready", "True")(pod).is_ok(),
            may_end: pod["spec"]["restartPolicy"] != "Always",
            is_deleted: is_deleted || was_deleted || pod["metadata"]["deletionTimestamp"].is_string(),
        };
        self.pods.insert(uid(pod).to_owned(), seen);
    }

    /// The resource as it was last seen, or null.
    pub fn resource(&self) -> &Value {
        self.objects.get(&self.resource.1).unwrap_or(&Value::Null)
    }

    /// The objects besides the resource that no controller of Kubernetes has made.
    pub fn made(&self) -> impl Iterator<Item = &Value> {
        // Until the resource has its key, the objects are those that were there before the trial.
        let has_begun = !self.resource.0.name.is_empty();
        self.objects.values().filter(move |object| {
            has_begun && uid(object) != self.resource.1 && !is_made_by_kubernetes(object)
        })
    }

    /// Whether an operator has changed the resource since it was `created`, or has made an object.
    pub fn has_acted(&self, created: &Value) -> bool {
        let is_of_a_stateful_set = |object: &Value| {
            let ends_in_an_ordinal = ObjectKey::of(object).name.ends_with(|c: char| c.is_ascii_digit());
            object["kind"] == "PersistentVolumeClaim" && ends_in_an_ordinal && owners(object).all(is_built_in)
        };
        // An operator may serve a built-in kind, whose status and `kubernetes.io` metadata are not its doing.
        let own = |object: &Value| {
            let mut leaves = super::leaves(object, &super::Rules::exact());
            leaves.retain(|path, value| {
                !path.contains(r"kubernetes\.io/")
                    && !value.starts_with("kubernetes.io/")
                    && !matches!(&**path, ".spec.nodeName" | ".spec.volumeName")
            });
            leaves
        };
        let now = self.resource();
        let is_changed = match is_built_in(now)
            && WRITTEN_BY_KUBERNETES
                .iter()
                .chain(&[
                    "CronJob",
                    "Node",
                    "Namespace",
                    "PersistentVolume",
                    "ResourceQuota",
                    "ServiceAccount",
                    "ReplicationController",
                ])
                .any(|kind| now["kind"] == *kind)
        {
            true => own(created) != own(now),
            false => created["metadata"]["resourceVersion"] != now["metadata"]["resourceVersion"],
        };
        is_changed || self.made().any(|object| !is_of_a_stateful_set(object))
    }
}

/// Whether a built-in controller has made it, as a Deployment makes ReplicaSets.
pub(super) fn is_made_by_kubernetes(object: &Value) -> bool {
    let is_a_controller = |owner: &Value| {
        matches!(owner["apiVersion"].as_str(), Some("v1" | "apps/v1" | "batch/v1"))
            && owner["controller"] == true
    };
    let has_such_a_kind = matches!(
        object["kind"].as_str(),
        Some("ReplicaSet" | "Pod" | "Job" | "ControllerRevision" | "EndpointSlice")
    );
    (has_such_a_kind && owners(object).any(is_a_controller))
        || (object["type"] == "kubernetes.io/service-account-token" && owners(object).next().is_none())
}

pub(super) fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_trial_that_ends_during_its_first_list_has_made_nothing() {
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "admin", "uid": "1"}});
        let mut tracker = Tracker::default();
        tracker.see(&role, false);
        assert_eq!(tracker.made().count(), 0);
        tracker.resource.0.name = "sample".to_owned();
        assert_eq!(tracker.made().count(), 1);
    }
}
