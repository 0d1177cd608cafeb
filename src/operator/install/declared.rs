//! The objects that the packages declare, as they were written, for following references between them.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::tools::{items, namespace_of, text};

#[derive(Clone, Default)]
pub(in crate::operator) struct Declared(Vec<Value>);

impl Declared {
    /// An object that names no namespace gets `namespace`, which does no harm to a cluster-wide one.
    pub fn add(&mut self, objects: &[Value], namespace: &str) {
        for object in objects.iter().filter(|object| object["kind"] != "CustomResourceDefinition") {
            let mut object = object.clone();
            if object["metadata"].is_object() {
                object["metadata"]["namespace"] = json!(namespace_of(&object, namespace));
            }
            self.0.push(object);
        }
    }

    /// The latest declaration of an object. `namespace` is `None` for a cluster-wide kind.
    pub fn find(&self, kind: &str, namespace: Option<&str>, name: &str) -> Option<&Value> {
        self.of_kind(kind).rfind(|object| {
            object["metadata"]["name"] == name
                && namespace.is_none_or(|wanted| object["metadata"]["namespace"] == wanted)
        })
    }

    pub fn of_kind(&self, kind: &str) -> impl DoubleEndedIterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.0.iter()
    }

    /// Whether a role of the manifests allows one of these verbs on a resource.
    pub fn grants(&self, verbs: &[&str], resource: &str) -> bool {
        let has = |list: &Value, wanted: &str| items(list).any(|item| item == "*" || item == wanted);
        let mut rules = self.all().flat_map(|role| items(&role["rules"]));
        rules.any(|rule| {
            has(&rule["resources"], resource) && verbs.iter().any(|verb| has(&rule["verbs"], verb))
        }) || self.all().any(|binding| binding["roleRef"]["name"] == "cluster-admin")
    }

    /// Says which objects of a kind there are, for an error about one that is missing.
    pub fn hint(&self, kind: &str) -> String {
        let path = |object: &Value| {
            let name = text(&object["metadata"]["name"]);
            if kind.starts_with("Cluster") {
                name.to_owned()
            } else {
                format!("{}/{name}", namespace_of(object, ""))
            }
        };
        if self.of_kind(kind).next().is_none() {
            return format!("the manifests have no {kind}");
        }
        format!("the manifests have {}", self.of_kind(kind).map(path).sorted().dedup().join(", "))
    }
}
