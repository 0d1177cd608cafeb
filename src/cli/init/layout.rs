//! Guessing from a project's files how its operator is built, deployed and tested.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::{manifest, operator::render_kustomization};

#[derive(Default, Serialize)]
pub(super) struct Layout {
    namespace: String,
    image: String,
    dockerfile: Option<String>,
    chart: Option<String>,
    kustomize: Option<String>,
    needs_cert_manager: bool,
    has_kuttl_config: bool,
    kuttl: Option<String>,
    sample: Option<String>,
}

impl Layout {
    pub fn of(root: &Path) -> Self {
        let first = |patterns: &[&str]| find(root, patterns).map(|path| path.display().to_string());
        let folder_of = |patterns: &[&str], levels: usize| {
            let folder = find(root, patterns)?.ancestors().nth(levels)?.display().to_string();
            Some(if folder.is_empty() { ".".to_owned() } else { folder })
        };
        let mut layout = Self {
            namespace: "operator".to_owned(),
            image: "my-operator:e2e".to_owned(),
            dockerfile: first(&["Dockerfile", "build/Dockerfile", "Containerfile"]),
            has_kuttl_config: read(&root.join("kuttl-test.yaml"))["testDirs"].is_array(),
            kuttl: folder_of(&["test*/*/[0-9]*-assert*.yaml", "test*/*/*/[0-9]*-assert*.yaml"], 2),
            sample: first(&["config/samples/*_*.yaml"]),
            ..Self::default()
        };
        let overlay = read(&root.join("config/default/kustomization.yaml"));
        if overlay.is_object() {
            layout.read_kubebuilder(root, &overlay);
        } else if let Some(chart) =
            folder_of(&["Chart.yaml", "*/Chart.yaml", "*/*/Chart.yaml", "deploy/*/*/Chart.yaml"], 1)
        {
            let version = read(&root.join(&chart).join("Chart.yaml"))["appVersion"].clone();
            layout.image =
                image_in(&read(&root.join(&chart).join("values.yaml")), &version).unwrap_or(layout.image);
            layout.chart = Some(chart);
        }
        layout
    }

    /// Takes the image and the namespace from what a kustomization renders, since any layer may rename them.
    pub async fn read_rendered(&mut self, root: &Path) -> Result<()> {
        let Some(folder) = &self.kustomize else { return Ok(()) };
        let (objects, mut containers) = (render_kustomization(&root.join(folder)).await?, Vec::new());
        for object in &objects {
            let own = object["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
            containers.extend(own.map(|container| (object, container)));
        }
        let likeliest = containers
            .iter()
            .min_by_key(|(_, container)| (container["name"] != "manager", container["image"] != *self.image));
        if let Some((workload, container)) = likeliest {
            self.image = text(&container["image"]).unwrap_or(self.image.clone());
            self.namespace = text(&workload["metadata"]["namespace"]).unwrap_or(self.namespace.clone());
        }
        Ok(())
    }

    /// The rest of the message that starts with "Wrote e2e.toml".
    pub fn summary(&self) -> String {
        match self.chart.as_ref().or(self.kustomize.as_ref()) {
            Some(source) => format!(", which deploys {source}"),
            None => {
                ". There is no chart and no config/default here, so [operator] is left for you to fill in"
                    .to_owned()
            }
        }
    }

    fn read_kubebuilder(&mut self, root: &Path, overlay: &Value) {
        let renamed = read(&root.join("config/manager/kustomization.yaml"))["images"][0].clone();
        self.image = format!(
            "{}:{}",
            text(&renamed["newName"]).unwrap_or("controller".into()),
            text(&renamed["newTag"]).unwrap_or("latest".into())
        );
        self.namespace = text(&overlay["namespace"]).unwrap_or("system".into());
        self.needs_cert_manager =
            overlay["resources"].as_array().is_some_and(|list| list.contains(&"../certmanager".into()));
        self.kustomize = Some("config/default".to_owned());
    }
}

/// The first match of the first pattern that has one, relative to `root`.
fn find(root: &Path, patterns: &[&str]) -> Option<PathBuf> {
    let found = patterns
        .iter()
        .find_map(|pattern| glob::glob(&format!("{}/{pattern}", root.display())).ok()?.flatten().next())?;
    Some(found.strip_prefix(root).unwrap_or(&found).to_owned())
}

fn read(path: &Path) -> Value {
    manifest::read_text(path)
        .and_then(|text| manifest::documents(&text))
        .ok()
        .and_then(|mut all| all.pop())
        .unwrap_or_default()
}

/// Finds an `image` in a chart's values, preferring an outer one to those nested below it.
fn image_in(values: &Value, app_version: &Value) -> Option<String> {
    let image = &values["image"];
    let in_parts = || {
        let tag = text(&image["tag"]).or(text(app_version)).unwrap_or("latest".into());
        let registry = text(&image["registry"]).map(|registry| registry + "/").unwrap_or_default();
        Some(format!("{registry}{}:{tag}", text(&image["repository"])?))
    };
    let deeper = || values.as_object()?.values().find_map(|inner| image_in(inner, app_version));
    text(image).or_else(in_parts).or_else(deeper)
}

fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(str::to_owned)
        .or(value.as_number().map(ToString::to_string))
        .filter(|text| !text.is_empty())
}
