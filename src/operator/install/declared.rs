//! The objects that the packages declare, as they were written, for following references between them.

use serde_json::{Value, json};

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
        let has = |list: &Value, wanted: &str| {
            list.as_array().is_some_and(|list| list.iter().any(|item| item == "*" || item == wanted))
        };
        self.0.iter().filter_map(|role| role["rules"].as_array()).flatten().any(|rule| {
            has(&rule["resources"], resource) && verbs.iter().any(|verb| has(&rule["verbs"], verb))
        }) || self.0.iter().any(|binding| binding["roleRef"]["name"] == "cluster-admin")
    }

    /// Says which objects of a kind there are, for an error about one that is missing.
    pub fn hint(&self, kind: &str) -> String {
        let path = |object: &Value| {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            if kind.starts_with("Cluster") {
                name.to_owned()
            } else {
                format!("{}/{name}", namespace_of(object, ""))
            }
        };
        let paths = Vec::from_iter(self.of_kind(kind).map(path).collect::<std::collections::BTreeSet<_>>());
        if paths.is_empty() {
            format!("the manifests have no {kind}")
        } else {
            format!("the manifests have {}", paths.join(", "))
        }
    }
}

pub(super) fn namespace_of<'a>(object: &'a Value, default: &'a str) -> &'a str {
    object["metadata"]["namespace"].as_str().unwrap_or(default)
}
