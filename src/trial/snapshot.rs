//! The objects that the operator has created or written for a resource, as they are stored.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scenario::OTHER_NAMESPACE;
use crate::{
    manifest::ObjectKey,
    tools::{cache::fingerprint, random_token},
};

pub(super) const NAMESPACE: &str = "<namespace>";
/// In a key, it follows the prefix of a generated name. The object's number among its like comes after it.
pub(super) const GENERATED: char = '*';

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot(pub Vec<Entry>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub key: ObjectKey,
    pub origin: Origin,
    pub object: Value,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Created,
    /// Somebody else has created it, and the operator has written it.
    Written,
    /// The operator has not touched it. It is here because the operator may write it in another trial.
    Other,
}

impl Snapshot {
    /// `mask` hides the trial's namespace in a text.
    pub(super) fn new(mut objects: Vec<(Origin, Value)>, mask: impl Fn(&str) -> String) -> Self {
        static SALT: LazyLock<String> = LazyLock::new(|| random_token().unwrap_or_default());
        let order =
            |object: &Value| ["creationTimestamp", "name"].map(|key| object["metadata"][key].to_string());
        objects.sort_by_cached_key(|(_, object)| order(object));
        let mut entries = Vec::<Entry>::new();
        for (origin, mut object) in objects {
            if object["kind"] == "Secret" {
                // A trace may be stored, so it has only a digest of each value, from which no password can be guessed.
                for (_, value) in object.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten()
                {
                    let bytes =
                        BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap_or_default();
                    let digest = |text: &str| fingerprint([&*SALT, &mask(text)]).into();
                    *value = match serde_json::from_slice(&bytes) {
                        Ok(document @ Value::Object(_)) => with_leaves(&document, &digest),
                        _ => digest(&bytes.escape_ascii().to_string()),
                    };
                }
            }
            let object = masked(object, &mask);
            let mut key = ObjectKey::of(&object);
            if let Some(prefix) =
                object["metadata"]["generateName"].as_str().filter(|_| origin == Origin::Created)
            {
                key.name = format!("{prefix}{GENERATED}");
                key.name +=
                    &(1 + entries.iter().filter(|other| is_alike(&other.key, &key)).count()).to_string();
            }
            entries.push(Entry { key, origin, object });
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        Self(entries)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.key == *key)
    }

    pub fn created(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|entry| entry.origin == Origin::Created)
    }

    pub fn has_workloads(&self) -> bool {
        self.created().any(|entry| entry.key.is_a_workload())
    }

    /// Whether an autoscaler has this workload as its target.
    pub fn is_autoscaled(&self, workload: &ObjectKey) -> bool {
        self.0.iter().any(|entry| entry.scale_target().as_ref() == Some(workload))
    }

    /// Whether the object that had this key in `before` is gone, and another has taken its place.
    pub fn has_replaced(&self, key: &ObjectKey, before: &Self) -> bool {
        let uid = before.get(key).map(|entry| &entry.object["metadata"]["uid"]);
        let is_another =
            |entry: &&Entry| is_alike(&entry.key, key) && Some(&entry.object["metadata"]["uid"]) != uid;
        self.created().filter(is_another).count() > before.created().filter(is_another).count()
    }

    /// What stays of a deleted resource. Kubernetes collects the objects that it or one of its objects owns, and keeps claims.
    pub fn left_of<'a>(&'a self, resource: &'a Value, before: &'a Self) -> impl Iterator<Item = &'a Entry> {
        let (key, metadata) = (ObjectKey::of(resource), &resource["metadata"]);
        self.created().filter(move |Entry { key: own, object, .. }| {
            let is_near = key.namespace.is_empty() || own.namespace == key.namespace;
            let is_sound = |owner: &Value| {
                let named = ObjectKey::of(owner);
                match owner["uid"] == metadata["uid"] {
                    true => is_near && (&named.group, &named.kind) == (&key.group, &key.kind),
                    false => self
                        .created()
                        .chain(before.created())
                        .any(|entry| entry.object["metadata"]["uid"] == owner["uid"]),
                }
            };
            let has_finalizers =
                object["metadata"]["finalizers"].as_array().is_some_and(|all| !all.is_empty());
            let is_collected =
                owners(object).next().is_some() && owners(object).all(is_sound) && !has_finalizers;
            // An object elsewhere that does not name the resource may serve all resources.
            let is_its_own = own.namespace == NAMESPACE
                || own.namespace == key.namespace && !key.namespace.is_empty()
                || mentions(object, resource);
            !is_collected && is_its_own && own.kind != "PersistentVolumeClaim"
        })
    }
}

impl Entry {
    pub fn is_owned_by(&self, resource: &Value) -> bool {
        owners(&self.object).any(|owner| owner["uid"] == resource["metadata"]["uid"])
    }

    /// The key that it would have if the resource were in the trial's second namespace.
    pub fn in_other_namespace(&self) -> ObjectKey {
        let moved = |text: &str| text.replace(NAMESPACE, &format!("{NAMESPACE}{OTHER_NAMESPACE}"));
        ObjectKey { namespace: moved(&self.key.namespace), name: moved(&self.key.name), ..self.key.clone() }
    }

    /// The workload that it scales, if it is an autoscaler.
    pub fn scale_target(&self) -> Option<ObjectKey> {
        let target = &self.object["spec"]["scaleTargetRef"];
        let (kind, name) = (target["kind"].as_str().unwrap_or("Deployment"), target["name"].as_str()?);
        Some(ObjectKey { kind: kind.into(), group: "apps".into(), name: name.into(), ..self.key.clone() })
    }

    /// Whether it is a Job, or a pod that runs to completion.
    pub fn runs_to_completion(&self) -> bool {
        self.key.kind == "Job" || (self.key.kind == "Pod" && self.object["spec"]["restartPolicy"] != "Always")
    }
}

/// A JSON document with its keys, and `leaf` of all else, so that a difference can name the key.
fn with_leaves(value: &Value, leaf: &impl Fn(&str) -> Value) -> Value {
    // In a map of tokens, the keys are what is secret.
    let is_a_word = |key: &String| key.len() <= 40 && key.chars().filter(char::is_ascii_digit).count() < 3;
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) if fields.keys().all(is_a_word) => {
            fields.iter().map(|(key, value)| (key.clone(), with_leaves(value, leaf))).collect()
        }
        _ => leaf(&value.to_string()),
    }
}

/// The object without `managedFields`, and with the trial's namespace hidden.
pub(super) fn masked(mut object: Value, mask: impl Fn(&str) -> String) -> Value {
    object
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .and_then(|metadata| metadata.remove("managedFields"));
    serde_json::from_str(&mask(&object.to_string())).unwrap_or(object)
}

pub(super) fn owners(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["ownerReferences"].as_array().into_iter().flatten()
}

/// Whether an object outside the resource's namespace has the resource's UID, name or namespace in it.
fn mentions(object: &Value, resource: &Value) -> bool {
    let (text, [uid, name]) = (
        object.to_string(),
        ["uid", "name"].map(|key| resource["metadata"][key].as_str().unwrap_or_default()),
    );
    let subjects = object["subjects"].as_array().into_iter().flatten();
    text.contains(uid)
        || text.contains(NAMESPACE)
        || ["name", "labels", "annotations"]
            .iter()
            .any(|key| object["metadata"][key].to_string().contains(name))
        || subjects
            .filter_map(|subject| subject.get("namespace"))
            .any(|name| *name == resource["metadata"]["namespace"])
}

/// Whether two keys are the same, but for the number of a generated name.
fn is_alike(one: &ObjectKey, other: &ObjectKey) -> bool {
    let [a, b] = [one, other]
        .map(|key| (&key.kind, &key.group, &key.namespace, key.name.split_inclusive(GENERATED).next()));
    a == b
}
