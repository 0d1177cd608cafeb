//! Works out `[suite.lifecycle]`: a sample for each kind that the operator's CRDs define.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use serde_json::Value;

use super::{
    deployment::Deployment,
    files::{Files, is_in, items, shown, text},
};
use crate::operator::Manager;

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
            deployment
                .crds()
                .map(|crd| &crd["spec"])
                .filter(|spec| spec["names"]["kind"] == object["kind"])
                .any(|spec| {
                    let mut served = items(&spec["versions"]).filter(|version| version["served"] == true);
                    served.any(|version| {
                        object["apiVersion"] == format!("{}/{}", text(&spec["group"]), text(&version["name"]))
                    })
                })
        };
        let mut best = BTreeMap::new();
        for (path, objects) in &files.manifests {
            let Some(resource) =
                objects.last().filter(|last| is_served(last) && last["metadata"]["name"].is_string())
            else {
                continue;
            };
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
        // A resource that names another, as a backup names its cluster, would wait for that one.
        let refers_to_another = |resource: &Value| {
            let mut fields = resource["spec"].as_object().into_iter().flatten();
            let is_reference = |key: &str| {
                ["cluster", "clusterName", "instanceSelector"].contains(&key) || key.ends_with("Ref")
            };
            all.len() > 1
                && fields.any(|(key, _)| is_reference(key) && !key.to_lowercase().contains("secret"))
        };
        let mut found = Self { namespace: only_namespace(deployment, manager), ..Self::default() };
        for (_, path, resource) in &all {
            let is_taken = found.samples.len() < MAX_SAMPLES && !refers_to_another(resource);
            if is_taken { &mut found.samples } else { &mut found.others }.push(path.clone());
        }
        if found.samples.is_empty() {
            gaps.push("No file here ends in a resource that can stand alone. Write one, and name it in [suite.lifecycle].".to_owned());
        } else if !found.others.is_empty() {
            gaps.push(format!("{} more samples are commented out, because they refer to another resource, or to keep a first run short.", found.others.len()));
        }
        found
    }
}

/// The lowest is the best sample: by its folder, by its name, and then by how little it needs.
fn rank(path: &Path, objects: &[Value], resource: &Value) -> (u8, bool, usize, usize) {
    let is_stub = resource["spec"].as_object().is_none_or(|spec| spec.is_empty() || spec.contains_key("foo"));
    let place = match (is_in(path, &["test", "tests", "testdata", "e2e"]), is_stub) {
        (true, _) => 3,
        (_, true) => 2,
        _ => u8::from(!is_in(path, &["samples"])),
    };
    let is_plain = ["minimal", "basic", "simple", "hello"].iter().any(|word| shown(path).contains(word));
    (place, !is_plain, objects.len() + path.iter().count(), resource.to_string().len())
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
