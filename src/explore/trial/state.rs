//! The operator's objects, in a form that can be compared from one namespace to another.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::LazyLock,
};

use regex::Regex;
use serde_json::Value;

use crate::{output::shorten, tools::cache::fingerprint};

pub(in crate::explore) const NAMESPACE: &str = "<namespace>";
/// Stands for a UID, a time or an address.
pub(in crate::explore) const VARIES: &str = "<varies>";
/// The path of a difference in whether an object exists.
const EXISTS: &str = ".metadata.name";
/// The path at which objects with generated names have their number.
pub(in crate::explore) const COUNT: &str = ".metadata.generateName";
const WORKLOADS: [&str; 4] = ["StatefulSet", "Deployment", "DaemonSet", "Pod"];

static VARYING_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let uid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
    let time = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?";
    let pod_address = r"\b239\.(12[89]|1[3-9]\d|2\d\d)\.\d+\.\d+";
    Regex::new(&format!("{uid}|{time}|{pod_address}")).expect("it is fixed")
});
/// What the server or a scheduler chooses, and what operators note for their own bookkeeping.
static VARYING_PATH: LazyLock<Regex> = LazyLock::new(|| {
    let paths = [
        r"^\.(status|apiVersion|kind|secrets)\b|\.(status|creationTimestamp|observedGeneration)$",
        r"^\.metadata\.(name|namespace|uid|resourceVersion|generation|managedFields|selfLink|finalizers)\b",
        r"^\.spec\.(clusterIPs?|healthCheckNodePort|nodeName|volumeName)$|\.nodePort$|kube-api-access-",
        r"(?i)\.(annotations|labels)\..*(hash|checksum|digest|last-?applied|generation|revision|resource-?version|-rv$|/previous$)",
    ];
    Regex::new(&paths.join("|")).expect("it is fixed")
});

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::explore) struct ObjectId {
    pub kind: String,
    /// As kubectl takes it, such as `statefulsets.apps`.
    pub resource: String,
    /// The name, or the prefix of a generated one.
    pub name: String,
    pub is_generated: bool,
}

/// The values of an object, each by its JSONPath. The lines of a text and the items of a list are sorted.
pub(in crate::explore) type Leaves = BTreeMap<String, String>;

#[derive(Clone, Default)]
pub(in crate::explore) struct State(pub BTreeMap<ObjectId, Leaves>);

#[derive(Clone, Debug, PartialEq)]
pub(in crate::explore) struct Difference {
    pub object: ObjectId,
    pub path: String,
    pub expected: Option<String>,
    pub seen: Option<String>,
}

/// What differs between undisturbed runs.
#[derive(Default)]
pub(in crate::explore) struct Noise {
    values: BTreeSet<(ObjectId, String)>,
    /// The kinds whose objects have random names.
    kinds: BTreeSet<String>,
}

impl State {
    pub fn add(&mut self, object: &Value, resource: String, namespace: &str) {
        let text = |value: &Value| masked(value.as_str().unwrap_or_default(), namespace);
        let prefix = object["metadata"].get("generateName");
        let name = text(prefix.unwrap_or(&object["metadata"]["name"]));
        let id = ObjectId { kind: text(&object["kind"]), resource, name, is_generated: prefix.is_some() };
        let mut leaves = leaves(object, namespace);
        for (_, value) in leaves.iter_mut().filter(|(path, _)| id.is_secret_at(path)) {
            *value = fingerprint([&value]);
        }
        if id.is_generated {
            let count =
                self.0.get(&id).and_then(|earlier| earlier.get(COUNT)?.parse().ok()).unwrap_or(0) + 1u32;
            leaves.insert(COUNT.to_owned(), count.to_string());
        }
        self.0.insert(id, leaves);
    }

    pub fn has_workloads(&self) -> bool {
        self.0.keys().any(|id| is_a_workload(&id.kind))
    }

    /// How `seen` differs from this state. Objects that only one of them has come first.
    pub fn differences(&self, seen: &Self, noise: &Noise) -> Vec<Difference> {
        let mut differences = Vec::new();
        for id in self.0.keys().chain(seen.0.keys()).collect::<BTreeSet<_>>() {
            let mut add = |path: &str, expected: Option<&String>, seen: Option<&String>| {
                if expected != seen && !noise.values.contains(&(id.clone(), path.to_owned())) {
                    differences.push(Difference {
                        object: id.clone(),
                        path: path.to_owned(),
                        expected: expected.cloned(),
                        seen: seen.cloned(),
                    });
                }
            };
            match (self.0.get(id), seen.0.get(id)) {
                (Some(expected), Some(seen)) => {
                    let paths: BTreeSet<_> = expected.keys().chain(seen.keys()).collect();
                    paths.into_iter().for_each(|path| add(path, expected.get(path), seen.get(path)));
                }
                _ if noise.kinds.contains(&id.kind) => {}
                (expected, seen) => add(EXISTS, expected.and(Some(&id.name)), seen.and(Some(&id.name))),
            }
        }
        differences.sort_by_key(|difference| !difference.is_of_existence());
        differences
    }
}

pub(in crate::explore) fn is_a_workload(kind: &str) -> bool {
    WORKLOADS.contains(&kind)
}

pub(super) fn leaves(object: &Value, namespace: &str) -> Leaves {
    let mut leaves = Leaves::new();
    flatten(object, String::new(), namespace, &mut leaves);
    leaves
}

fn flatten(value: &Value, mut path: String, namespace: &str, leaves: &mut Leaves) {
    // A pod template has no status, but a condition has.
    if VARYING_PATH.is_match(&path) && value != "None" && !path.contains(".conditions[") {
        return;
    }
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut lines: Vec<_> = match value {
        Value::Null => return,
        Value::Object(fields) => {
            let child = |key: &str| format!("{path}.{}", masked(key, namespace).replace('.', r"\."));
            return fields.iter().for_each(|(key, value)| flatten(value, child(key), namespace, leaves));
        }
        Value::Array(items) => match selectors(items) {
            Some(selectors) => {
                let child = |selector: String| format!("{path}[?({})]", masked(&selector, namespace));
                return items
                    .iter()
                    .zip(selectors)
                    .for_each(|(item, selector)| flatten(item, child(selector), namespace, leaves));
            }
            None => {
                path += "[*]";
                items.iter().map(text).collect()
            }
        },
        scalar => vec![text(scalar)],
    };
    lines = lines.iter().flat_map(|line| line.lines()).map(|line| masked(line, namespace)).collect();
    lines.sort();
    // An operator stamps a pod template with the time to restart its pods.
    let is_a_stamp = is_a_note(&path) && lines == [VARIES];
    leaves.extend(Some((path, lines.join("\n"))).filter(|(_, text)| !text.is_empty() && !is_a_stamp));
}

fn is_a_note(path: &str) -> bool {
    path.contains(".annotations.") || path.contains(".labels.")
}

/// A JSONPath filter for each item, if one key tells them all apart.
fn selectors(items: &[Value]) -> Option<Vec<String>> {
    ["/mountPath", "/name", "/metadata/name", "/port", "/type"].into_iter().find_map(|key| {
        let selector = |item: &Value| Some(format!("@{}=={}", key.replace('/', "."), item.pointer(key)?));
        let all: Vec<_> = items.iter().map(selector).collect::<Option<_>>()?;
        (all.iter().collect::<BTreeSet<_>>().len() == all.len()).then_some(all)
    })
}

pub(super) fn masked(text: &str, namespace: &str) -> String {
    VARYING_TEXT.replace_all(&text.replace(namespace, NAMESPACE), VARIES).into_owned()
}

impl Noise {
    /// Adds the labels and annotations of other noise. One that differs by chance may do so at each write.
    pub fn add_notes_of(&mut self, other: &Self) {
        self.values.extend(other.values.iter().filter(|(_, path)| is_a_note(path)).cloned());
    }

    pub fn add(&mut self, one: &State, other: &State) {
        for difference in one.differences(other, &Self::default()) {
            if difference.is_of_existence() {
                self.kinds.insert(difference.object.kind);
            } else {
                self.values.insert((difference.object, difference.path));
            }
        }
    }
}

impl ObjectId {
    pub fn is_secret_at(&self, path: &str) -> bool {
        self.kind == "Secret" && path.starts_with(".data.")
    }
}

impl Difference {
    pub fn is_of_existence(&self) -> bool {
        self.path == EXISTS
    }

    pub fn reversed(&self) -> Self {
        Self { expected: self.seen.clone(), seen: self.expected.clone(), ..self.clone() }
    }

    /// The lines that are only in the expected value, and those that are only in the one seen.
    pub fn lines(&self) -> [Vec<&str>; 2] {
        let [expected, seen] = [&self.expected, &self.seen]
            .map(|text| text.iter().flat_map(|text| text.lines()).collect::<BTreeSet<_>>());
        [expected.difference(&seen).copied().collect(), seen.difference(&expected).copied().collect()]
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_of_existence() {
            return write!(
                f,
                "{} {}",
                self.object,
                if self.seen.is_some() { "exists, and should not" } else { "is missing" }
            );
        }
        if let (COUNT, Some(expected), Some(seen)) = (&*self.path, &self.expected, &self.seen) {
            return write!(f, "{seen} of {}, and expected {expected}", self.object);
        }
        let [expected, seen] = self.lines().map(|lines| match &lines[..] {
            [] => "nothing".to_owned(),
            _ if self.object.is_secret_at(&self.path) => "a value".to_owned(),
            lines => format!("`{}`", shorten(&lines.join(", "), 120)),
        });
        let path = self
            .path
            .replace("[*]", "")
            .replace("?(@.", "")
            .replace(")]", "]")
            .replace("==", "=")
            .replace(['\\', '"'], "");
        write!(f, "{} at {}: expected {expected}, saw {seen}", self.object, &path[1..])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(namespace: &str, spec: &Value) -> State {
        let metadata =
            json!({"name": "db", "uid": namespace, "annotations": {"example.com/spec-hash": namespace}});
        let mut state = State::default();
        state.add(
            &json!({"kind": "Service", "metadata": metadata, "spec": spec, "status": namespace}),
            "services".into(),
            namespace,
        );
        state
    }

    #[test]
    fn namespaces_order_and_what_the_server_chooses_make_no_difference() {
        let spec = |host: &str, ports: Value, text: &str| json!({"externalName": host, "clusterIP": host, "ports": ports, "text": text});
        let one = state(
            "e2e-a",
            &spec(
                "db.e2e-a",
                json!([{"name": "a", "nodePort": 1}, {"name": "b"}]),
                "x\ny 2030-01-01T00:00:00Z",
            ),
        );
        let other = state(
            "e2e-b",
            &spec(
                "db.e2e-b",
                json!([{"name": "b"}, {"name": "a", "nodePort": 2}]),
                "y 2031-01-01T00:00:00Z\nx",
            ),
        );
        assert_eq!(one.differences(&other, &Noise::default()), []);
    }

    #[test]
    fn a_difference_names_its_place_and_only_the_lines_that_differ() {
        let one = state("e2e-a", &json!({"clusterIP": "None", "ports": [{"name": "a", "text": "x\ny"}]}));
        let other =
            state("e2e-a", &json!({"clusterIP": "10.0.0.1", "ports": [{"name": "a", "text": "x\nz"}]}));
        let shown = |seen: &State, noise: &Noise| {
            Vec::from_iter(one.differences(seen, noise).iter().map(ToString::to_string))
        };
        let mut noise = Noise::default();
        assert_eq!(
            shown(&other, &noise),
            [
                "Service db at spec.clusterIP: expected `None`, saw nothing",
                "Service db at spec.ports[name=a].text: expected `y`, saw `z`"
            ]
        );
        noise.add(&one, &other);
        assert!(shown(&other, &noise).is_empty());
        assert_eq!(shown(&State::default(), &noise), ["Service db is missing"]);
    }
}
