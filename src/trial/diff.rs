//! How two snapshots differ. Snapshots are raw, and the rules of a comparison say what does not count.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::LazyLock,
};

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::snapshot::{Entry, Origin, Snapshot};
use crate::{manifest::ObjectKey, output::shorten};

/// Stands for a UID, a time or an address.
pub(crate) const VARIES: &str = "<varies>";
/// The path of a difference in whether an object exists.
const EXISTS: &str = ".metadata.name";

fn regex(text: &str) -> Regex {
    Regex::new(&format!("(?-u:{text})").replace(".*", "(?u:.)*")).expect("it is fixed")
}

static VARYING_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let uid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
    let time = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?";
    regex(&format!(r"{uid}|{time}|\b(239|10\.(244|96))(\.\d+){{2,3}}"))
});
static CLOCK: LazyLock<Regex> = LazyLock::new(|| regex(r"\b\d\d:\d\d:\d\d\b"));
/// What Kubernetes changes by itself, or what shows only that an object was written.
static NEVER_COMPARED: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^\.(status|apiVersion|kind|secrets)$|^\.metadata\.(name|namespace|resourceVersion|generation|selfLink|managedFields)$|^\.spec\.renewTime$|annotations\.(deployment|pv|volume)\\\.(beta\\\.)?kubernetes\\\.io/",
    )
});
/// What the server or a scheduler chooses anew for each object.
static CHOSEN: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"\.(status|creationTimestamp|observedGeneration|nodePort)$|^\.metadata\.(uid|finalizers)$|^\.spec\.(clusterIPs?|healthCheckNodePort|nodeName|volumeName)$|kube-api-access-",
    )
});
/// The key of a label or an annotation in which operators keep their books. A prefix such as `hashicorp.com/` is no sign.
static BOOKKEEPING: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)(hash|checksum|digest|sha\d*|generation|revision|resource-?version|-rv|previous)(-\w+)*$|\.checksum/|last-?applied[\w-]*$",
    )
});

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Rules {
    /// Everything counts that could restart a pod, such as the order of a list, a time or a hash.
    is_exact: bool,
    /// The values that differ between undisturbed runs.
    noise: BTreeSet<(ObjectKey, String)>,
    /// The kinds whose objects have random names.
    random_kinds: BTreeSet<String>,
    /// The hashes in pod templates that are the same in undisturbed runs, and so stand for some content.
    steady_hashes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Difference {
    pub object: ObjectKey,
    /// A JSONPath.
    pub path: String,
    pub expected: Option<String>,
    pub seen: Option<String>,
}

impl Rules {
    pub fn exact() -> Self {
        Self { is_exact: true, ..Self::default() }
    }

    /// Learns from two undisturbed runs that what differs between them does not count.
    pub fn learn(&mut self, one: &Snapshot, other: &Snapshot) {
        let all = one.created().flat_map(|entry| leaves(&entry.object, &Self::exact()));
        let is_a_hash = |(path, value): &(String, String)| {
            path.starts_with(".spec.template.") && is_bookkeeping(path, value) && value.len() >= 8
        };
        self.steady_hashes.extend(all.filter(is_a_hash).map(|(path, _)| path));
        for difference in one.diff(other, self) {
            self.steady_hashes.remove(&difference.path);
            if difference.is_of_existence() {
                self.random_kinds.insert(difference.object.kind);
            } else {
                self.noise.insert((difference.object, difference.path));
            }
        }
    }

    /// The same rules, with the hashes in pod templates that only `variant` has. They stand for what its field names.
    pub fn with_hashes_of(&self, variant: &Snapshot, sample: &Snapshot) -> Self {
        let [mut own, mut known] = [Self::default(), Self::default()];
        own.learn(variant, variant);
        known.learn(sample, sample);
        Self {
            steady_hashes: &self.steady_hashes | &(&own.steady_hashes - &known.steady_hashes),
            ..self.clone()
        }
    }

    /// Whether the value at a JSONPath, or one inside it, differs between undisturbed runs.
    pub fn has_noise_at(&self, object: &ObjectKey, path: &str) -> bool {
        self.noise.iter().any(|(key, noisy)| key == object && noisy.starts_with(path))
    }

    /// Adds the labels and annotations that other rules ignore. One that differs by chance may do so at each write.
    pub(super) fn add_metadata_of(&mut self, other: &Self) {
        self.noise.extend(other.noise.iter().filter(|(_, path)| is_metadata(path)).cloned());
        self.steady_hashes.retain(|path| other.steady_hashes.contains(path));
    }
}

impl Snapshot {
    /// How `seen` differs from this snapshot. Objects that only one of them has come first.
    pub fn diff(&self, seen: &Self, rules: &Rules) -> Vec<Difference> {
        let lasts = |entry: &&Entry| {
            !entry.runs_to_completion() && entry.object["metadata"]["deletionTimestamp"].is_null()
        };
        let mut differences = Vec::new();
        for key in self.0.iter().chain(&seen.0).map(|entry| &entry.key).collect::<BTreeSet<_>>() {
            let pair = [self, seen].map(|snapshot| snapshot.get(key).filter(lasts));
            let has = |origin| pair.iter().flatten().any(|entry| entry.origin == origin);
            match pair {
                [Some(one), Some(other)] if has(Origin::Created) || has(Origin::Written) => {
                    differences.extend(rules.compare(key, &one.object, &other.object));
                }
                _ if !has(Origin::Created) || rules.random_kinds.contains(&key.kind) => {}
                _ => {
                    let [expected, seen] = pair.map(|entry| entry.map(|_| key.name.clone()));
                    differences.push(Difference {
                        object: key.clone(),
                        path: EXISTS.to_owned(),
                        expected,
                        seen,
                    });
                }
            }
        }
        differences.retain(|it| {
            it.path != ".spec.replicas" || !(self.is_autoscaled(&it.object) || seen.is_autoscaled(&it.object))
        });
        differences.sort_by_key(|difference| !difference.is_of_existence());
        differences
    }
}

impl Rules {
    /// How two versions of one object differ.
    pub fn compare(&self, key: &ObjectKey, expected: &Value, seen: &Value) -> Vec<Difference> {
        let [expected, seen] = [expected, seen].map(|object| leaves(object, self));
        let mut paths: BTreeSet<_> = expected.keys().chain(seen.keys()).collect();
        paths.retain(|path| {
            expected.get(*path) != seen.get(*path) && !self.noise.contains(&(key.clone(), (*path).clone()))
        });
        let difference = |path: &String| Difference {
            object: key.clone(),
            path: path.clone(),
            expected: expected.get(path).cloned(),
            seen: seen.get(path).cloned(),
        };
        paths.into_iter().map(difference).collect()
    }
}

/// The values of an object, each by its JSONPath. Unless the rules are exact, the lines of a text and the items of
/// a list are sorted.
pub(crate) fn leaves(object: &Value, rules: &Rules) -> BTreeMap<String, String> {
    let (mut leaves, mut due) = (BTreeMap::new(), vec![(String::new(), object)]);
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    while let Some((path, value)) = due.pop() {
        // A claim template has a status that does not count, and a condition has one that does.
        let is_chosen =
            !rules.is_exact && CHOSEN.is_match(&path) && value != "None" && !path.contains(".conditions[");
        let (path, text) = match value {
            _ if value.is_null() || is_chosen || NEVER_COMPARED.is_match(&path) => continue,
            Value::Object(fields) => {
                due.extend(
                    fields.iter().map(|(key, value)| (format!("{path}.{}", key.replace('.', r"\.")), value)),
                );
                continue;
            }
            Value::Array(items) => match filters(items, rules) {
                Some(filters) => {
                    due.extend(filters.iter().map(|filter| format!("{path}[{filter}]")).zip(items));
                    continue;
                }
                None => (path + "[*]", items.iter().map(text).collect::<Vec<_>>().join("\n")),
            },
            scalar => (path, text(scalar)),
        };
        if rules.is_exact {
            // An object's own labels and annotations restart no pod.
            let is_a_time = is_metadata(&path)
                && text.len() < 60
                && CLOCK.is_match(&text.replace('T', " ").replace('Z', ""));
            let is_only_bookkeeping =
                path.starts_with(".metadata.") && (is_a_time || is_bookkeeping(&path, &text));
            leaves.extend((!is_only_bookkeeping).then_some((path, text)));
            continue;
        }
        let masked = VARYING_TEXT.replace_all(&text, VARIES);
        let mut lines: Vec<_> = masked.lines().collect();
        lines.sort_unstable();
        // An operator stamps a pod template with the time to restart its pods.
        let is_a_stamp =
            is_metadata(&path) && (lines == [VARIES] || (text.len() < 60 && CLOCK.is_match(&text)));
        if !(lines.is_empty()
            || is_a_stamp
            || (is_bookkeeping(&path, &text) && !rules.steady_hashes.contains(&path)))
        {
            leaves.insert(VARYING_TEXT.replace_all(&path, VARIES).into_owned(), lines.join("\n"));
        }
    }
    leaves
}

fn is_metadata(path: &str) -> bool {
    path.contains(".annotations.") || path.contains(".labels.")
}

/// Both the key and the value must look like it. A user's label `revision: beta` is compared like any other.
fn is_bookkeeping(path: &str, value: &str) -> bool {
    let is_made_up = value.len() > 60
        || value.starts_with('{')
        || value.bytes().all(|byte| byte.is_ascii_digit())
        || (value.len() >= 6
            && !value.contains([' ', '.'])
            && value.contains(|c: char| c.is_ascii_digit())
            && !value.starts_with("explore-"))
        || (value.len() >= 8
            && value.bytes().all(|byte| byte.is_ascii_lowercase() && !b"aeiou".contains(&byte)));
    is_metadata(path) && BOOKKEEPING.is_match(path) && is_made_up
}

/// A JSONPath filter for each item, if the items are objects that one key tells apart, or if their order counts.
fn filters(items: &[Value], rules: &Rules) -> Option<Vec<String>> {
    if rules.is_exact {
        return Some((0..items.len()).map(|index| index.to_string()).collect());
    }
    ["/mountPath", "/name", "/metadata/name", "/port", "/type"].into_iter().find_map(|key| {
        let filter = |item: &Value| Some(format!("?(@{}=={})", key.replace('/', "."), item.pointer(key)?));
        let all: Vec<_> = items.iter().map(filter).collect::<Option<_>>()?;
        (all.iter().collect::<BTreeSet<_>>().len() == all.len()).then_some(all)
    })
}

impl Difference {
    pub fn missing(object: ObjectKey) -> Self {
        Self { path: EXISTS.to_owned(), expected: Some(object.name.clone()), seen: None, object }
    }

    pub fn is_of_existence(&self) -> bool {
        self.path == EXISTS
    }

    pub fn is_secret(&self) -> bool {
        self.object.kind == "Secret" && self.path.starts_with(".data.")
    }

    /// The same difference, of the whole pod spec if it lies in one. A random order may leave one item in its place.
    pub(super) fn widened(&self) -> Self {
        let pod = ".spec.template.spec";
        Self { path: if self.path.starts_with(pod) { pod } else { &self.path }.to_owned(), ..self.clone() }
    }

    pub(super) fn reversed(&self) -> Self {
        Self { expected: self.seen.clone(), seen: self.expected.clone(), ..self.clone() }
    }

    /// Each line that the two values have a different number of times, with those numbers.
    pub(super) fn lines(&self) -> Vec<(&str, [usize; 2])> {
        let mut counts = BTreeMap::<_, [usize; 2]>::new();
        for (side, text) in [&self.expected, &self.seen].into_iter().enumerate() {
            text.iter()
                .flat_map(|text| text.lines())
                .for_each(|line| counts.entry(line).or_default()[side] += 1);
        }
        counts.into_iter().filter(|(_, [expected, seen])| expected != seen).collect()
    }

    /// Names the part of the object that an operator's code would handle at once, and what is wrong with it.
    pub fn cause(&self) -> String {
        let keys: Vec<_> = self.path.split('[').next().unwrap_or_default().split('.').skip(1).collect();
        let length = match keys[..] {
            _ if self.is_of_existence() => {
                return format!(
                    "{} not {}",
                    self.object.kind,
                    if self.seen.is_some() { "removed" } else { "created" }
                );
            }
            ["spec", "template", ..] => 4,
            ["spec" | "metadata", ..] => 2,
            _ => 1,
        };
        let fault = if self.expected.is_none() { "not removed" } else { "not updated" };
        format!("{} {} {fault}", self.object.kind, keys[..length.min(keys.len())].join("."))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_of_existence(), &self.seen) {
            (true, Some(_)) => write!(f, "{} exists, and should not", self.object),
            (true, None) => write!(f, "{} is missing", self.object),
            _ => {
                let [place, expected, seen] = self.in_words();
                write!(f, "{place}: expected {expected}, saw {seen}")
            }
        }
    }
}

impl Difference {
    /// A line of a diff, for a difference that is no fault.
    pub fn as_a_change(&self) -> String {
        let [place, old, new] = self.in_words();
        match (&self.expected, &self.seen) {
            (None, _) if self.is_of_existence() => format!("+ {}", self.object),
            _ if self.is_of_existence() => format!("- {}", self.object),
            (None, _) => format!("+ {place}: {new}"),
            (_, None) => format!("- {place}: {old}"),
            _ => format!("! {place}: {old} becomes {new}"),
        }
    }

    /// The place, and what the two sides have there.
    fn in_words(&self) -> [String; 3] {
        let documents =
            [&self.expected, &self.seen].map(|text| serde_json::from_str::<Value>(text.as_deref()?).ok());
        if let [Some(expected @ Value::Object(_)), Some(seen @ Value::Object(_))] = documents
            && let [expected, seen] = [expected, seen].map(|document| json!({"of": document}))
            && let Some(inner) = Rules::exact().compare(&self.object, &expected, &seen).into_iter().next()
        {
            return Self { path: format!("{}{}", self.path, &inner.path[3..]), ..inner }.in_words();
        }
        let path = self
            .path
            .replace("[*]", "")
            .replace("?(@.", "")
            .replace(")]", "]")
            .replace("==", "=")
            .replace(['\\', '"'], "");
        let lines = self.lines();
        let [expected, seen] = [0, 1].map(|side| {
            let own =
                lines.iter().flat_map(|(line, counts)| [*line].repeat(counts[side])).collect::<Vec<_>>();
            match &own[..] {
                [] if lines.is_empty() => ["some lines", "them in another order"][side].to_owned(),
                [] => "nothing".to_owned(),
                _ if self.is_secret() => {
                    if side == 1 && self.expected.is_some() { "another" } else { "a value" }.to_owned()
                }
                own => format!("`{}`", shorten(&own.join(", "), 120)),
            }
        });
        [format!("{} at {}", self.object, &path[1..]), expected, seen]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(namespace: &str, mut object: Value) -> Snapshot {
        json_patch::merge(
            &mut object,
            &json!({"kind": "Service", "metadata": {"name": "db"}, "status": namespace}),
        );
        Snapshot::new(vec![(Origin::Created, object)], |text| text.replace(namespace, "<namespace>"))
    }

    fn shown(one: Value, other: Value, rules: &Rules) -> Vec<String> {
        snapshot("e2e-a", one)
            .diff(&snapshot("e2e-b", other), rules)
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    #[test]
    fn namespaces_order_and_what_the_server_chooses_count_only_for_exact_rules() {
        let one = json!({"spec": {"host": "db.e2e-a", "clusterIP": "a", "ports": [{"name": "a", "nodePort": 1}, {"name": "b"}], "text": "x\ny 2030-01-01T00:00:00Z"}});
        let other = json!({"spec": {"host": "db.e2e-b", "clusterIP": "b", "ports": [{"name": "b"}, {"name": "a", "nodePort": 2}], "text": "y 2031-01-01T00:00:00Z\nx"}});
        assert_eq!(shown(one.clone(), other.clone(), &Rules::default()), [""; 0]);
        assert!(
            shown(one, other, &Rules::exact())
                .contains(&"Service db at spec.ports[0].name: expected `a`, saw `b`".to_owned())
        );
    }

    #[test]
    fn a_difference_names_its_place_and_only_the_lines_that_differ() {
        let one =
            json!({"spec": {"args": ["-v"], "clusterIP": "None", "ports": [{"name": "a", "text": "x\ny"}]}});
        let other = json!({"spec": {"args": ["-v", "-v"], "clusterIP": "10.0.0.1", "ports": [{"name": "a", "text": "x\nz"}]}});
        let mut rules = Rules::default();
        let expected = [
            "Service db at spec.args: expected `-v`, saw `-v, -v`",
            "Service db at spec.clusterIP: expected `None`, saw nothing",
            "Service db at spec.ports[name=a].text: expected `y`, saw `z`",
        ];
        assert_eq!(shown(one.clone(), other.clone(), &rules), expected);
        rules.learn(&snapshot("e2e-a", one.clone()), &snapshot("e2e-b", other.clone()));
        assert_eq!(shown(one.clone(), other, &rules), [""; 0]);
        assert_eq!(
            snapshot("e2e-a", one).diff(&Snapshot::default(), &rules)[0].to_string(),
            "Service db is missing"
        );
    }

    #[test]
    fn a_difference_in_json_names_the_key() {
        // The values are {"db":{"port":1}} and {"db":{"port":2}}.
        for (kind, values, words) in [
            (
                "Secret",
                ["eyJkYiI6eyJwb3J0IjoxfX0=", "eyJkYiI6eyJwb3J0IjoyfX0="],
                "expected a value, saw another",
            ),
            ("ConfigMap", [r#"{"db":{"port":1}}"#, r#"{"db":{"port":2}}"#], "expected `1`, saw `2`"),
        ] {
            let object =
                |value| json!({"kind": kind, "metadata": {"name": "a"}, "data": {"app.json": value}});
            let [one, other] =
                values.map(|value| Snapshot::new(vec![(Origin::Created, object(value))], str::to_owned));
            let shown = one.diff(&other, &Rules::default())[0].to_string();
            assert_eq!(shown, format!("{kind} a at data.app.json.db.port: {words}"));
        }
    }

    #[test]
    fn only_what_looks_like_bookkeeping_is_masked() {
        let differs = |key: &str, values: [&str; 2]| {
            let [one, other] = values.map(|value| json!({"metadata": {"annotations": {key: value}}}));
            !shown(one, other, &Rules::default()).is_empty()
        };
        assert!(
            !differs("a.io/spec-hash", ["7d9f8c6b5", "54c7b9d8f"])
                && !differs("checksum/config", ["7d9f8c6b5", "54c7b9d8f"])
        );
        assert!(
            !differs("a.io/generation", ["1", "2"])
                && !differs("restarted", ["Friday, 05:04:17 UTC", "Friday, 05:04:52 UTC"])
        );
        assert!(
            differs("vault.hashicorp.com/role", ["reader1", "writer1"])
                && differs("a.io/revision", ["beta", "stable"])
        );
        assert!(differs("revision.a.io/port", ["80", "81"]));
    }

    #[test]
    fn a_time_counts_only_where_it_restarts_pods() {
        let notes = |second: u8| json!({"metadata": {"annotations": {"last-sync": format!("2030-01-02T07:42:0{second}Z")}}});
        let template = |second| json!({"spec": {"template": notes(second)}});
        assert_eq!(
            [
                shown(notes(1), notes(2), &Rules::exact()).len(),
                shown(template(1), template(2), &Rules::exact()).len()
            ],
            [0, 1]
        );
    }

    #[test]
    fn a_steady_hash_in_a_pod_template_is_compared() {
        let template =
            |hash: &str| json!({"spec": {"template": {"metadata": {"annotations": {"config-hash": hash}}}}});
        for (second_run, count) in [("7d9f8c6b5", 1), ("54c7b9d8f", 0)] {
            let mut rules = Rules::default();
            rules.learn(&snapshot("e2e-a", template("7d9f8c6b5")), &snapshot("e2e-b", template(second_run)));
            assert_eq!(shown(template("1111aaaa"), template("2222bbbb"), &rules).len(), count);
        }
    }
}
