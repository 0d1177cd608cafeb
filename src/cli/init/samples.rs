//! Works out `[suite.lifecycle]`: a sample for each kind that the operator's CRDs define.

use std::{collections::BTreeMap, path::Path};

use itertools::Itertools;
use regex::regex;
use serde::Serialize;
use serde_json::Value;

use super::{
    deployment::Deployment,
    files::{Files, is_in, shown},
};
use crate::{
    manifest::is_built_in,
    operator::Manager,
    tools::{items, text},
};

pub(super) const MAX_SAMPLES: usize = 6;
/// `init --try` tries up to so many files of one kind, and of all.
const MAX_CANDIDATES: [usize; 2] = [3, 16];

#[derive(Default, Serialize)]
pub(super) struct Lifecycle {
    pub samples: Vec<Candidate>,
    /// The samples that are left for the user to add.
    pub others: Vec<String>,
    pub namespace: Option<String>,
    /// The files that are worth a try, the likeliest first.
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Serialize)]
pub(super) struct Candidate {
    pub file: String,
    /// With its API version.
    pub kind: String,
    /// The value of `ready`, as TOML.
    pub ready: Option<String>,
    pub stands_alone: bool,
}

impl Lifecycle {
    pub fn find(
        files: &Files,
        deployment: &Deployment,
        manager: Manager<'_>,
        gaps: &mut Vec<String>,
    ) -> Self {
        let is_served = |object: &&Value| {
            let is_its = |(group, version): (&str, &Value)| {
                version["served"] == true
                    && object["apiVersion"] == format!("{group}/{}", text(&version["name"]))
            };
            versions_of(deployment, object).any(is_its) && object["metadata"]["name"].is_string()
        };
        let mut all = Vec::new();
        for (path, objects) in &files.manifests {
            // Such a sample is meant to be refused, and such a kind holds the operator's own settings.
            let is_wrong = ["illegal", "invalid", "broken"].iter().any(|word| shown(path).contains(word));
            let resource = objects.iter().rfind(|object| !is_built_in(object)).filter(is_served);
            let resource =
                resource.filter(|it| !is_wrong && !text(&it["kind"]).starts_with("OperatorConfig"));
            all.extend(resource.map(|resource| (rank(path, objects, resource), shown(path), resource)));
        }
        let has_status = |resource: &Value| {
            versions_of(deployment, resource)
                .any(|(_, version)| version["subresources"]["status"].is_object())
        };
        let any_has_status = all.iter().any(|(.., resource)| has_status(resource));
        let best_place = all.iter().map(|(rank, ..)| rank.0).min();
        all.retain(|(rank, ..)| rank.0 < 3 || Some(rank.0) == best_place);
        // The kind with the largest schema is usually the one that the operator is about.
        all.sort_by_cached_key(|(rank, _, resource)| {
            (
                std::cmp::Reverse(versions_of(deployment, resource).map(|(_, it)| size(&it["schema"])).max()),
                *rank,
            )
        });
        let candidate = |(_, file, resource): (_, String, &Value)| {
            let kinds = deployment.crds().map(|crd| text(&crd["spec"]["names"]["kind"]));
            let others: Vec<_> =
                kinds.filter(|kind| resource["kind"] != *kind).map(str::to_lowercase).collect();
            // An operator may only read a kind that has no status, and would wait for a resource that another one names.
            let stands_alone =
                !refers_to(&resource["spec"], &others, 2) && (has_status(resource) || !any_has_status);
            Candidate {
                file,
                kind: format!("{} {}", resource["kind"], resource["apiVersion"]),
                ready: None,
                stands_alone,
            }
        };
        let mut all = all.into_iter().map(candidate).sorted_by_key(|it| !it.stands_alone).collect_vec();

        let mut found = Self { namespace: only_namespace(deployment, manager), ..Self::default() };
        for best in all.iter().unique_by(|it| &it.kind) {
            if found.samples.len() < MAX_SAMPLES && best.stands_alone {
                found.samples.push(best.clone())
            } else {
                found.others.push(best.file.clone())
            }
        }
        let mut counts = BTreeMap::<_, usize>::new();
        all.retain(|it| {
            let count = counts.entry(it.kind.clone()).or_default();
            *count += 1;
            *count <= if it.stands_alone { MAX_CANDIDATES[0] } else { 1 }
        });
        found.candidates = all.into_iter().take(MAX_CANDIDATES[1]).collect();
        if found.samples.is_empty() {
            gaps.insert(0, "No file here has a resource that can stand alone. Write one, and name it in [suite.lifecycle].".to_owned());
        } else if !found.others.is_empty() {
            gaps.push("Some samples are commented out, because they may need another resource, or to keep a first run short.".to_owned());
        }
        found
    }
}

/// The number of values in a document.
fn size(value: &Value) -> usize {
    children(value).map(|(_, child)| size(child)).sum::<usize>().max(1)
}

fn children(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = value.as_object().into_iter().flatten().map(|(key, child)| (&**key, child));
    fields.chain(items(value).map(|item| ("", item)))
}

/// How many addresses a spec has, and how many objects it names that its file does not bring.
fn needs(key: &str, value: &Value, objects: &[Value]) -> usize {
    let is_a_reference = regex!("(?i)(secret|configmap|ref|credentials?)(name)?$").is_match(key)
        || value["key"].is_string()
        || (!key.is_empty() && value.as_object().is_some_and(|fields| fields.len() == 1));
    let name =
        value.as_str().or(value["name"].as_str()).filter(|_| is_a_reference && value["generate"] != true);
    let is_missing = name.is_some_and(|name| objects.iter().all(|object| object["metadata"]["name"] != name));
    usize::from(is_missing || text(value).contains("://"))
        + children(value).map(|(key, child)| needs(key, child, objects)).sum::<usize>()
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

/// The lowest is the best sample: by its folder, by how little it needs, by its name, and by its size.
fn rank(path: &Path, objects: &[Value], resource: &Value) -> (u8, usize, bool, usize, usize) {
    let is_stub = resource
        .get("spec")
        .is_some_and(|spec| spec.as_object().is_none_or(|spec| spec.is_empty() || spec.contains_key("foo")));
    let place = match (is_in(path, &["test", "tests", "testdata", "e2e"]), is_stub) {
        (true, _) => 3,
        (_, true) => 2,
        _ => 0,
    };
    let is_plain = shown(path)
        .split(|c: char| !c.is_alphabetic())
        .any(|word| ["minimal", "basic", "simple", "hello"].contains(&word));
    let is_usual = is_plain || is_in(path, &["samples"]);
    (
        place,
        needs("", &resource["spec"], objects),
        !is_usual,
        objects.len() * 100 + size(&resource["spec"]),
        path.as_os_str().len(),
    )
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
