//! Works out `[suite.lifecycle]`: a sample for each kind that the operator's CRDs define.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use serde_json::Value;

use super::{
    deployment::Deployment,
    files::{Files, is_in, shown},
};
use crate::{
    operator::Manager,
    tools::{items, text},
};

const MAX_SAMPLES: usize = 6;

#[derive(Default, Serialize)]
pub(super) struct Lifecycle {
    pub samples: Vec<String>,
    /// The samples that are left for the user to add.
    others: Vec<String>,
    namespace: Option<String>,
}

impl Lifecycle {
    pub fn find(
        files: &Files,
        deployment: &Deployment,
        manager: Manager<'_>,
        gaps: &mut Vec<String>,
    ) -> Self {
        let is_served = |object: &Value| {
            versions_of(deployment, object).any(|(group, version)| {
                version["served"] == true
                    && object["apiVersion"] == format!("{group}/{}", text(&version["name"]))
            })
        };
        let mut best = BTreeMap::new();
        for (path, objects) in &files.manifests {
            let Some(resource) =
                objects.last().filter(|last| is_served(last) && last["metadata"]["name"].is_string())
            else {
                continue;
            };
            // Such a sample is meant to be refused, and such a kind holds the operator's own settings.
            let is_wrong = ["illegal", "invalid", "broken"].iter().any(|word| shown(path).contains(word));
            if is_wrong || text(&resource["kind"]).starts_with("OperatorConfig") {
                continue;
            }
            let candidate = (rank(path, objects, resource), shown(path), resource);
            let kept = best
                .entry((text(&resource["kind"]), text(&resource["apiVersion"])))
                .or_insert(candidate.clone());
            if candidate.0 < kept.0 {
                *kept = candidate;
            }
        }
        let best_place = best.values().map(|(rank, ..)| rank.0).min();
        let all: Vec<_> =
            best.into_values().filter(|(rank, ..)| rank.0 < 3 || Some(rank.0) == best_place).collect();
        let has_status = |resource: &Value| {
            versions_of(deployment, resource)
                .any(|(_, version)| version["subresources"]["status"].is_object())
        };
        // An operator may only read a kind that has no status, and would wait for a resource that another one names.
        let stands_alone = |resource: &Value| {
            let kinds = deployment.crds().map(|crd| text(&crd["spec"]["names"]["kind"]));
            let others: Vec<_> =
                kinds.filter(|kind| resource["kind"] != *kind).map(str::to_lowercase).collect();
            !refers_to(&resource["spec"], &others, 2)
                && (has_status(resource) || !all.iter().any(|(.., other)| has_status(other)))
        };
        let mut found = Self { namespace: only_namespace(deployment, manager), ..Self::default() };
        for (_, path, resource) in &all {
            let is_taken = found.samples.len() < MAX_SAMPLES && stands_alone(resource);
            if is_taken { &mut found.samples } else { &mut found.others }.push(path.clone());
        }
        if found.samples.is_empty() {
            gaps.push("No file here ends in a resource that can stand alone. Write one, and name it in [suite.lifecycle].".to_owned());
        } else if !found.others.is_empty() {
            gaps.push("Some samples are commented out, because they may need another resource, or to keep a first run short.".to_owned());
        }
        found
    }
}

/// The versions that the operator's CRDs define for a resource's kind, each with its group.
fn versions_of<'a>(
    deployment: &'a Deployment,
    resource: &Value,
) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let specs =
        deployment.crds().map(|crd| &crd["spec"]).filter(|it| it["names"]["kind"] == resource["kind"]);
    specs.flat_map(|spec| items(&spec["versions"]).map(|version| (text(&spec["group"]), version)))
}

/// Whether a field within `depth` levels is named after one of `kinds`, as `clusterRef` is after `EtcdCluster`.
fn refers_to(fields: &Value, kinds: &[String], depth: u8) -> bool {
    fields.as_object().into_iter().flatten().filter(|_| depth > 0).any(|(key, value)| {
        let word = ["Ref", "Name", "Selector"]
            .iter()
            .find_map(|end| key.strip_suffix(end))
            .or(value["name"].as_str().map(|_| &**key));
        let names_one = |word: String| {
            word.len() > 3 && kinds.iter().any(|kind| word == "instance" || kind.ends_with(&word))
        };
        word.map(str::to_lowercase).is_some_and(names_one) || refers_to(value, kinds, depth - 1)
    })
}

/// The lowest is the best sample: by its folder, by its name, and then by how little it needs.
fn rank(path: &Path, objects: &[Value], resource: &Value) -> (u8, bool, usize, usize) {
    let is_stub = resource["spec"].as_object().is_none_or(|spec| spec.is_empty() || spec.contains_key("foo"));
    let place = match (is_in(path, &["test", "tests", "testdata", "e2e"]), is_stub) {
        (true, _) => 3,
        (_, true) => 2,
        _ => u8::from(!is_in(path, &["samples"])),
    };
    let is_plain = shown(path)
        .split(|c: char| !c.is_alphabetic())
        .any(|word| ["minimal", "basic", "simple", "hello"].contains(&word));
    let fields = resource["spec"].as_object().map_or(0, serde_json::Map::len);
    (place, !is_plain, objects.len() * 100 + fields, path.as_os_str().len())
}

/// The namespace to which the operator is limited, by its variables or by its rights.
fn only_namespace(deployment: &Deployment, manager: Manager<'_>) -> Option<String> {
    let watched = items(&manager.container["env"])
        .find(|variable| matches!(text(&variable["name"]), "WATCH_NAMESPACE" | "WATCH_NAMESPACES"));
    let named = watched
        .and_then(|variable| text(&variable["value"]).split(',').next())
        .filter(|name| !matches!(*name, "" | "*"));
    let has = |kind: &str| deployment.objects.iter().any(|object| object["kind"] == kind);
    let is_own = watched
        .is_some_and(|variable| variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace")
        || (has("RoleBinding") && !has("ClusterRoleBinding"));
    named.map(str::to_owned).or(is_own.then(|| deployment.namespace.clone()))
}
