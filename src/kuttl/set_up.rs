//! What a TestSuite asks for before its cases: images, CRDs, manifests and commands.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::{NO_DEADLINE, StepContext, apply::create_or_patch, command, folder::entries};
use crate::{
    case::{Context, Suite},
    config::Settings,
    manifest,
    operator::defined_kind,
};

const TIMEOUT: Duration = Duration::from_mins(1);

pub(super) fn add_to(suite: Suite, settings: &Settings) -> Result<Suite> {
    let (wanted, project) = (Arc::new(settings.kuttl.suite.clone()), settings.project.dir());
    let mut objects = Vec::new();
    if !wanted.crd_dir.is_empty() {
        read_all(&project.join(&wanted.crd_dir), &mut objects).context("`crdDir`")?;
        objects.retain(|object| object["kind"] == "CustomResourceDefinition");
    }
    for dir in &wanted.manifest_dirs {
        read_all(&project.join(dir), &mut objects).context("`manifestDirs`")?;
    }
    if objects.is_empty() && wanted.commands.is_empty() && wanted.kind_containers.is_empty() {
        return Ok(suite);
    }

    let objects = Arc::new(objects);
    Ok(suite.set_up(move |cx: Context| {
        let (wanted, objects) = (wanted.clone(), objects.clone());
        async move {
            if let Some(nodes) = &cx.cluster.nodes {
                for image in &wanted.kind_containers {
                    nodes.load_image(image, true).await?;
                }
            }
            for object in objects.iter() {
                create_or_patch(&cx, object, TIMEOUT).await?;
            }
            for (api_version, kind) in objects.iter().filter_map(defined_kind) {
                cx.cluster.server.kind(&api_version, kind, TIMEOUT).await?;
            }
            let timeout = if wanted.timeout == 0 { NO_DEADLINE } else { Duration::from_secs(wanted.timeout) };
            command::run_all(&StepContext { dir: cx.project_dir().to_owned(), cx, timeout }, &wanted.commands)
                .await
        }
    }))
}

/// Reads the manifests under `path`. Unlike `operator.manifests`, this includes subfolders.
fn read_all(path: &Path, objects: &mut Vec<Value>) -> Result<()> {
    if !path.is_file() {
        return entries(path)?.iter().try_for_each(|entry| read_all(entry, objects));
    }
    if path.extension().is_some_and(|ending| ending == "yaml" || ending == "yml" || ending == "json") {
        let read = manifest::loose_objects(&manifest::read_text(path)?);
        objects.extend(read.with_context(|| format!("in {}", path.display()))?.0);
    }
    Ok(())
}
