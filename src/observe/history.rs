//! The history of a case's objects: a line for each change and event, in bounded memory.

use std::{cmp::Reverse, collections::HashMap, fmt::Write, time::Instant};

use itertools::Itertools;
use serde_json::Value;

use super::changes;
use crate::{
    api::{Query, pull_failure},
    manifest::describe,
    output::{Line, Tail, secrets},
};

const MAX_LINES_BYTES: usize = 128 << 10;
const MAX_OBJECTS_BYTES: usize = 4 << 20;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(super) struct History {
    /// The last seen state of each object, by UID.
    objects: HashMap<String, Known>,
    room: usize,
    /// How many deleted objects were evicted to stay within `MAX_OBJECTS_BYTES`.
    forgotten: usize,
    pub changes: Tail,
    pub events: Tail,
    event_versions: HashMap<String, Value>,
    pub last_write: Instant,
    /// The objects are of many namespaces, so each line says which.
    pub names_namespaces: bool,
}

#[derive(Default)]
struct Known {
    title: String,
    /// The object's apiVersion, kind, namespace and name.
    place: [String; 4],
    version: String,
    /// The object as JSON. `None` if it did not fit within `MAX_OBJECTS_BYTES`.
    body: Option<String>,
    is_deleted: bool,
    writes: usize,
    last_change: Option<Line>,
    pull_failure: Option<Line>,
}

impl History {
    pub fn new() -> Self {
        Self {
            objects: HashMap::new(),
            room: MAX_OBJECTS_BYTES,
            forgotten: 0,
            changes: Tail::new(MAX_LINES_BYTES),
            events: Tail::new(MAX_LINES_BYTES),
            event_versions: HashMap::new(),
            last_write: Instant::now(),
            names_namespaces: false,
        }
    }

    /// Records a version of an object. A version that is no newer than the recorded one is ignored.
    pub fn see(&mut self, object: Value, is_deleted: bool) {
        let uid = text(&object["metadata"]["uid"]);
        if object["kind"] == "Event" && object["apiVersion"] == "v1" {
            let count = &object["count"];
            if !is_deleted && self.event_versions.insert(uid, count.clone()).as_ref() != Some(count) {
                self.events.push(&(event_line(&object) + &self.place_of(&object)));
            }
        } else if is_deleted {
            self.note_deletion(&uid);
        } else if !is_in_every_namespace(&object) {
            self.note_version(uid, object);
        }
    }

    pub fn note_deletion(&mut self, uid: &str) {
        if let Some(known) = self.objects.get_mut(uid).filter(|known| !known.is_deleted) {
            (known.is_deleted, known.pull_failure) = (true, None);
            self.note_change(uid, "deleted".to_owned());
        }
    }

    /// The UIDs of the recorded, undeleted objects that a list of `query` should return.
    pub fn living_in(&self, query: &Query) -> Vec<String> {
        let is_inside = |[api_version, kind, namespace, name]: &[String; 4]| {
            (api_version, kind) == (&query.kind.resource.api_version, &query.kind.resource.kind)
                && query.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
                && query.name.as_ref().is_none_or(|wanted| wanted == name)
        };
        let living = self.objects.iter().filter(|(_, known)| !known.is_deleted && is_inside(&known.place));
        living.map(|(uid, _)| uid.clone()).collect()
    }

    pub fn has_objects(&self) -> bool {
        !self.objects.is_empty()
    }

    pub fn oldest_pull_failure(&self) -> Option<Line> {
        self.objects.values().filter_map(|known| known.pull_failure.clone()).min_by_key(|line| line.at)
    }

    /// Describes the three most often written objects among those that changed since `start`.
    pub fn busiest_since(&self, start: Instant) -> String {
        let changed = self.objects.values().filter_map(|known| Some((known, known.last_change.as_ref()?)));
        let mut changed: Vec<_> = changed.filter(|(_, change)| change.at >= start).collect();
        changed.sort_by_key(|(known, change)| Reverse((known.writes, change.at)));
        let mut lines = changed.iter().take(3).map(|(known, change)| {
            format!("{} was written {} times, last: {}", known.title, known.writes, change.text)
        });
        lines.join("\n")
    }

    pub fn as_yaml(&self) -> String {
        let mut yaml = String::new();
        if self.forgotten > 0 {
            let _ = writeln!(yaml, "# [{} deleted objects cut]", self.forgotten);
        }
        for known in self.objects.values().sorted_by_key(|known| (&known.title, !known.is_deleted)) {
            let state = if known.is_deleted { ", before it was deleted" } else { "" };
            let body = known.parsed().and_then(|mut object| {
                secrets::scrub_strings(&mut object);
                serde_saphyr::to_string(&object).ok()
            });
            let body = body.as_deref().unwrap_or("# [cut: the case's objects exceed 4 MiB]");
            let _ = writeln!(
                yaml,
                "---\n# {}{state}\n{}",
                secrets::scrub(&known.title),
                body.trim_end_matches('\n')
            );
        }
        yaml
    }

    fn note_version(&mut self, uid: String, mut object: Value) {
        let (version, place) = (text(&object["metadata"]["resourceVersion"]), self.place_of(&object));
        let known = self.objects.entry(uid.clone()).or_default();
        let is_older =
            matches!((version.parse::<u64>(), known.version.parse::<u64>()), (Ok(a), Ok(b)) if a < b);
        if known.is_deleted || is_older || version == known.version {
            return;
        }
        trim(&mut object);
        let change = match known.parsed() {
            Some(before) => changes::describe(&before, &object),
            None if known.writes == 0 => "created".to_owned(),
            None => "changed".to_owned(),
        };
        let metadata = &object["metadata"];
        known.place =
            [&object["apiVersion"], &object["kind"], &metadata["namespace"], &metadata["name"]].map(text);
        (known.title, known.version) = (describe(&object) + &place, version);
        let since = known.pull_failure.as_ref().map_or_else(Instant::now, |earlier| earlier.at);
        known.pull_failure =
            pull_failure(&object).map(|why| Line { at: since, text: format!("{}: {why}", known.title) });

        self.room += known.body.take().map_or(0, |body| body.len());
        let body = object.to_string();
        if body.len() > self.room {
            // Deleted objects are evicted to make room, so that a create-and-delete loop cannot fill memory.
            let deleted = self.objects.extract_if(|_, known| known.is_deleted);
            for (_, forgotten) in deleted {
                self.room += forgotten.body.map_or(0, |body| body.len());
                self.forgotten += 1;
            }
        }
        if let Some(known) = self.objects.get_mut(&uid).filter(|_| body.len() <= self.room) {
            self.room -= body.len();
            known.body = Some(body);
        }
        self.note_change(&uid, change);
    }

    fn place_of(&self, object: &Value) -> String {
        let namespace = object["metadata"]["namespace"].as_str().filter(|_| self.names_namespaces);
        namespace.map(|namespace| format!(" (in {namespace})")).unwrap_or_default()
    }

    fn note_change(&mut self, uid: &str, text: String) {
        let Some(known) = self.objects.get_mut(uid) else { return };
        self.changes.push(&format!("{}: {text}", known.title));
        self.last_write = Instant::now();
        known.writes += 1;
        known.last_change = Some(Line { at: self.last_write, text });
    }
}

impl Known {
    fn parsed(&self) -> Option<Value> {
        serde_json::from_str(self.body.as_ref()?).ok()
    }
}

/// Removes managedFields and the last-applied annotation, and hides a Secret's values.
fn trim(object: &mut Value) {
    secrets::blank(object);
    for (parent, key) in [("/metadata", "managedFields"), ("/metadata/annotations", LAST_APPLIED)] {
        object.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|fields| fields.remove(key));
    }
}

pub(crate) fn is_in_every_namespace(object: &Value) -> bool {
    let title = describe(object);
    matches!(title.as_str(), "ServiceAccount default" | "ConfigMap kube-root-ca.crt")
        || title.starts_with("Secret default-token-")
}

fn event_line(event: &Value) -> String {
    let about = &event["involvedObject"];
    let [severity, kind, name, reason, message] =
        [&event["type"], &about["kind"], &about["name"], &event["reason"], &event["message"]].map(text);
    let repeats = event["count"].as_u64().filter(|count| *count > 1).map(|count| format!(" ({count} times)"));
    format!("{severity} {kind} {name}: {reason}: {}{}", message.trim(), repeats.unwrap_or_default())
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn map(name: &str, version: u32, data: &str) -> Value {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": version.to_string()});
        json!({"kind": "ConfigMap", "metadata": metadata, "data": {"a": data}})
    }

    #[test]
    fn a_watch_that_lags_behind_a_list_adds_nothing() {
        let (started, mut history) = (Instant::now(), History::new());
        for (version, data) in [(9, "x"), (11, "z"), (10, "y"), (11, "z")] {
            history.see(map("m", version, data), false);
        }
        history.note_deletion("m");
        history.see(map("m", 12, "z"), true);
        let lines: Vec<_> = history.changes.since(started).into_iter().map(|line| line.text).collect();
        assert_eq!(
            lines,
            ["ConfigMap m: created", r#"ConfigMap m: data.a: "x" → "z""#, "ConfigMap m: deleted"]
        );
    }

    #[test]
    fn objects_past_the_cap_are_named_and_marked() {
        let mut history = History::new();
        (0..6).for_each(|n| history.see(map(&format!("m{n}"), 1, &"x".repeat(1_000_000)), false));
        let yaml = history.as_yaml();
        assert!(yaml.len() < MAX_OBJECTS_BYTES + 10_000 && yaml.contains("# ConfigMap m5\n# [cut"));
    }
}
