//! Finds what deploys the operator, by rendering each candidate until one has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Result;
use itertools::{Itertools, chain};
use serde::Serialize;
use serde_json::Value;

use super::files::{Files, folder_of, is_aside, is_in, shown};
use crate::{
    manifest,
    operator::{Manager, is_of_cert_manager, render_chart, render_kustomization},
    output::explain,
    tools::{items, text},
};

/// The namespace for manifests that name none.
const NAMESPACE: &str = "operator";
const MAX_CANDIDATES: usize = 20;

#[derive(Default, Serialize)]
pub(super) struct Deployment {
    pub namespace: String,
    kustomize: Option<String>,
    chart: Option<String>,
    manifests: Vec<String>,
    leave_out: BTreeSet<String>,
    /// All that it deploys.
    #[serde(skip)]
    pub objects: Vec<Value>,
}

/// The ways to deploy the operator, which are rendered only as they are asked for.
pub(super) struct Deployments {
    candidates: std::vec::IntoIter<Deployment>,
    without_rights: Option<Deployment>,
    /// Why some do not render.
    pub gaps: Vec<String>,
}

impl Deployments {
    pub fn among(files: &Files) -> Self {
        let mut candidates = candidates(files);
        candidates.truncate(MAX_CANDIDATES);
        Self { candidates: candidates.into_iter(), without_rights: None, gaps: Vec::new() }
    }

    /// One that has no RBAC comes last.
    pub async fn next(&mut self, files: &Files) -> Option<Deployment> {
        let mut found = loop {
            let Some(mut candidate) = self.candidates.next() else { break self.without_rights.take()? };
            match candidate.render().await {
                Err(error) if self.gaps.len() < 3 => {
                    let why = explain(&error);
                    let cause = why.lines().find_or_first(|line| line.to_lowercase().starts_with("error"));
                    self.gaps.push(format!(
                        "{} is not used, because it does not render: {}",
                        candidate.source(),
                        cause.unwrap_or_default()
                    ));
                }
                Ok(()) if Manager::among(&candidate.objects, None).is_some() => {
                    if candidate.objects.iter().any(|object| text(&object["kind"]).ends_with("RoleBinding")) {
                        break candidate;
                    }
                    self.without_rights.get_or_insert(candidate);
                }
                _ => {}
            }
        };
        found.add_crds(files);
        found.leave_out_foreign_kinds();
        Some(found)
    }
}

impl Deployment {
    pub fn source(&self) -> String {
        self.kustomize.clone().or(self.chart.clone()).unwrap_or_else(|| self.manifests.join(", "))
    }

    pub fn crds(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(|object| is_crd(object))
    }

    async fn render(&mut self) -> Result<()> {
        self.objects = match (&self.kustomize, &self.chart) {
            (Some(folder), _) => render_kustomization(Path::new(folder)).await?,
            (_, Some(folder)) => {
                let folder = std::path::absolute(folder)?;
                let objects = render_chart(&folder, NAMESPACE).await?;
                match expected_namespace(&objects) {
                    Some(namespace) => render_chart(&folder, namespace).await?,
                    None => objects,
                }
            }
            _ => {
                let files = self.manifests.iter().map(|path| manifest::read_objects(Path::new(path)));
                files.flatten_ok().try_collect()?
            }
        };
        let Some(manager) = Manager::among(&self.objects, None) else { return Ok(()) };
        // Manifests that name no namespace may still expect one, in the subject of a binding.
        let mut subjects = self.objects.iter().flat_map(|object| items(&object["subjects"]));
        let expected = subjects
            .find(|subject| subject["name"] == manager.service_account())
            .and_then(|subject| subject["namespace"].as_str());
        self.namespace = manager.namespace(expected.unwrap_or(NAMESPACE)).to_owned();
        Ok(())
    }

    /// Adds the folder that has the most CRDs, if the operator comes with none.
    fn add_crds(&mut self, files: &Files) {
        if self.crds().next().is_some() {
            return;
        }
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for entry in files.manifests.iter().filter(|(_, objects)| {
            objects.iter().all(|object| is_crd(object) && object["spec"]["names"].is_object())
        }) {
            folders.entry((!is_aside(&entry.0), folder_of(&entry.0))).or_default().push(entry);
        }
        let best = folders.into_iter().rev().max_by_key(|((is_released, folder), files)| {
            (*is_released, folder.ends_with("bases"), files.len())
        });
        let Some(((_, folder), crds)) = best else { return };
        let fills_it = manifest::read_objects(Path::new(&folder)).is_ok_and(|all| all.iter().all(is_crd));
        let paths = if fills_it { vec![folder] } else { crds.iter().map(|(path, _)| shown(path)).collect() };
        self.manifests.splice(..0, paths);
        self.objects.extend(crds.into_iter().flat_map(|(_, objects)| objects.clone()));
    }

    fn leave_out_foreign_kinds(&mut self) {
        let is_foreign = |object: &&Value| {
            let group = text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
            let is_an_add_on =
                ["gateway.", "snapshot.", "autoscaling."].iter().any(|start| group.starts_with(start));
            let is_built_in = !group.contains('.') || (group.ends_with(".k8s.io") && !is_an_add_on);
            !is_built_in
                && !is_of_cert_manager(object)
                && self.crds().all(|crd| crd["spec"]["group"] != group)
        };
        self.leave_out =
            self.objects.iter().filter(is_foreign).map(|object| text(&object["kind"]).to_owned()).collect();
    }

    pub fn gaps(&self) -> impl Iterator<Item = String> {
        self.leave_out.iter().map(|kind| format!("Each {kind} is left out, because nothing here defines that kind. If the operator needs it, add its CRD as a dependency."))
    }
}

/// A namespace into which a chart puts objects wherever it is installed, and which it does not create.
fn expected_namespace(objects: &[Value]) -> Option<&str> {
    let is_made = |name: &str| {
        objects.iter().any(|object| object["kind"] == "Namespace" && object["metadata"]["name"] == name)
    };
    let mut named = objects.iter().filter_map(|object| object["metadata"]["namespace"].as_str());
    named.find(|name| {
        ![NAMESPACE, "default", ""].contains(name) && !name.starts_with("kube-") && !is_made(name)
    })
}

fn is_crd(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

/// The likeliest first: kubebuilder's overlay, charts, other kustomizations, and plain manifests.
fn candidates(files: &Files) -> Vec<Deployment> {
    let folders = |names: &[&str]| -> Vec<_> {
        files.named(names).filter(|path| !is_aside(path)).map(folder_of).collect()
    };
    let (defaults, mut overlays): (Vec<_>, Vec<_>) = folders(&["kustomization.yaml", "kustomization.yml"])
        .into_iter()
        .partition(|folder| folder.ends_with("config/default"));
    let parts = ["crd", "rbac", "webhook", "certmanager", "prometheus", "scorecard"];
    overlays.retain(|folder| !parts.iter().any(|part| Path::new(folder).ends_with(part)));
    overlays.sort_by_key(|folder| !folder.ends_with("default"));
    let mut charts = folders(&["Chart.yaml"]);
    charts.sort_by_key(|folder| !folder.ends_with("operator") && !folder.ends_with("controller"));

    let has_operator = |(path, objects): &&(_, Vec<Value>)| {
        Manager::among(objects, None).is_some() && !is_in(Path::new(path), &["config"])
    };
    let mut plain: Vec<_> =
        files.manifests.iter().filter(has_operator).filter(|(path, _)| !is_aside(path)).collect();
    plain.sort_by_key(|(_, objects)| std::cmp::Reverse(objects.len()));
    let with_its_rights = |(path, objects): &(std::path::PathBuf, Vec<Value>)| {
        let is_a_right = |object: &Value| {
            ["ServiceAccount", "Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"]
                .contains(&text(&object["kind"]))
        };
        let beside = files
            .manifests
            .iter()
            .filter(|(other, objects)| other.parent() == path.parent() && objects.iter().all(is_a_right));
        let needed = beside.filter(|_| !objects.iter().any(is_a_right)).map(|(other, _)| shown(other));
        Deployment { manifests: needed.chain([shown(path)]).collect(), ..Deployment::default() }
    };

    let kustomization = |folder| Deployment { kustomize: Some(folder), ..Deployment::default() };
    let chart = |folder| Deployment { chart: Some(folder), ..Deployment::default() };
    chain!(
        defaults.into_iter().map(kustomization),
        charts.into_iter().map(chart),
        overlays.into_iter().map(kustomization),
        plain.into_iter().map(with_its_rights),
    )
    .collect()
}
