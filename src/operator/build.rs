use anyhow::Result;

use super::Site;
use crate::{
    config::{Package, Provider},
    event::progress,
    tools::Cmd,
};

/// Builds and loads a package's images where the provider runs them, and returns their ids.
pub(super) async fn images(package: &Package, site: Site<'_>) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    let Some(nodes) = &site.cluster.nodes else {
        if site.cluster.provider == Provider::Existing && !package.images.is_empty() {
            progress::note(
                "warning: `images` are neither built nor loaded here. The existing cluster pulls what the manifests name.",
            );
        }
        return Ok(ids);
    };
    for image in &package.images {
        let (name, project) = (&image.name.0, site.project);
        let own = image.build.iter().map(|build| Cmd::of_user(&build.0, project));
        let docker = image.dockerfile.iter().map(|file| {
            let context = project.join(image.context.clone().unwrap_or_default());
            Cmd::new("docker").arg("build").flag("tag", name).flag("file", project.join(file)).arg(context)
        });
        let commands: Vec<_> = own.chain(docker).collect();
        let is_built = !commands.is_empty();
        let build = async {
            for command in commands {
                command.env(&nodes.env().set("IMAGE", name)).run().await?;
            }
            Ok(())
        };
        if is_built {
            progress::step(format!("Building {name}"), build).await?;
        }
        ids.push(match &image.archive {
            Some(archive) => nodes.load_archive(name, &project.join(&archive.0)).await?,
            None => nodes.load_image(name, !is_built).await?,
        });
    }
    Ok(ids)
}
