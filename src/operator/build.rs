use std::path::Path;

use anyhow::Result;

use crate::{
    cluster::Cluster,
    config::{OperatorSettings, Provider},
    event::progress,
    tools::Cmd,
};

/// Builds what the provider runs, and returns the ids of the images that the nodes now have.
pub(super) async fn build(
    settings: &OperatorSettings,
    cluster: &Cluster,
    project: &Path,
) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    if let Some(nodes) = &cluster.nodes {
        for image in &settings.images {
            if let Some(build) = &image.build {
                let command = Cmd::of_user(&build.0, project).env(&nodes.env().set("IMAGE", &image.name));
                progress::step(format!("Building {}", image.name), command.run()).await?;
            }
            ids.push(match &image.archive {
                Some(archive) => nodes.load_archive(&image.name, &project.join(archive)).await?,
                None => nodes.load_image(&image.name).await?,
            });
        }
    } else if cluster.provider == Provider::Bare {
        if let Some(build) = settings.local.as_ref().and_then(|local| local.build.as_ref()) {
            progress::step("Building the operator", Cmd::of_user(&build.0, project).run()).await?;
        }
    } else if !settings.images.is_empty() {
        progress::note(
            "warning: operator.images are neither built nor loaded here. The existing cluster pulls what the manifests name.",
        );
    }
    Ok(ids)
}
