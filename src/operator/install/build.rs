//! Building images while the cluster boots, and skipping the builds whose sources are unchanged.

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::Result;
use regex::{Captures, regex};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{Destination, sources};
use crate::{
    cluster::Nodes,
    config::{Image, Package},
    manifest::read_text,
    output::{Warning, progress},
    tools::{Cmd, cache},
};

/// The images that were built while the cluster booted, by name.
type Built = HashMap<String, Build>;

struct Build {
    /// The fingerprint of the image's sources when the build began.
    stamp: Option<String>,
    /// The image's id, checked before loading because another project on the engine may reuse the tag.
    id: Option<String>,
}

pub(crate) struct Builder {
    /// Files that the runner writes, which must not count as changed sources.
    outputs: Vec<PathBuf>,
    ahead: Option<AbortOnDropHandle<Result<Built>>>,
    built: Built,
}

impl Builder {
    /// Builds `images` in the background once a new cluster sends its `nodes`. Dropping `Self` cancels that.
    pub fn start(
        images: Vec<Image>,
        project: &Path,
        outputs: Vec<PathBuf>,
        nodes: oneshot::Receiver<Nodes>,
    ) -> Self {
        let (project, own) = (project.to_owned(), outputs.clone());
        let ahead = async move {
            let mut built = Built::new();
            let Ok(nodes) = nodes.await else { return Ok(built) };
            let engine = &nodes.engine;
            for image in images.iter().filter(|image| image.is_built()) {
                let project = image.checkout.as_ref().unwrap_or(&project);
                let _building = lock(project).await?;
                let stamp = sources::stamp(image, project, &own, engine).await;
                build(image, project, &nodes).await?;
                let id = engine.image_id(&image.name.0).await.ok();
                built.insert(image.name.0.clone(), Build { stamp, id });
            }
            Ok(built)
        };
        Self {
            outputs,
            ahead: Some(AbortOnDropHandle::new(tokio::spawn(progress::about(None, ahead)))),
            built: Built::new(),
        }
    }

    /// Builds a package's images, loads them into the nodes and returns their ids. Only kind needs this.
    pub(in crate::operator) async fn images(
        &mut self,
        package: &Package,
        destination: Destination<'_>,
    ) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        let Some(nodes) = &destination.cluster.nodes else {
            if !destination.cluster.can.is_ours && !package.images.is_empty() {
                Warning::minor("`images` are neither built nor loaded here. The existing cluster pulls what the manifests name.").raise();
            }
            return Ok(ids);
        };
        if let Some(ahead) = self.ahead.take() {
            // A build that has already failed may have needed the running cluster, so it is tried again.
            let was_early = ahead.is_finished();
            self.built =
                ahead.await?.or_else(|error| if was_early { Ok(Built::new()) } else { Err(error) })?;
        }
        for image in &package.images {
            let (name, project, engine) =
                (&image.name.0, image.checkout.as_deref().unwrap_or(destination.project), &nodes.engine);
            let _building = lock(project).await?;
            let stamp = match self.built.remove(name) {
                Some(Build { stamp, id }) if id == engine.image_id(name).await.ok() => stamp,
                _ => {
                    let stamp = sources::stamp(image, project, &self.outputs, engine).await;
                    if let Some(id) = stamp.as_ref().and_then(|stamp| nodes.image_from(name, stamp)) {
                        progress::note(format_args!(
                            "The sources of {name} are unchanged, so it is not built."
                        ));
                        ids.push(id);
                        continue;
                    }
                    build(image, project, nodes).await?;
                    stamp
                }
            };
            ids.push(match &image.archive {
                Some(archive) => nodes.load_archive(name, &project.join(&archive.0)).await?,
                None => nodes.load_image(name, !image.is_built()).await?,
            });
            nodes.note_sources(name, stamp)?;
        }
        Ok(ids)
    }
}

/// Keeps a project's builds and deploy commands for different clusters apart, since they write the same files.
pub(super) async fn lock(project: &Path) -> Result<File> {
    cache::lock(&format!("build-{}", cache::fingerprint([project.display().to_string()]))).await
}

async fn build(image: &Image, project: &Path, nodes: &Nodes) -> Result<()> {
    let (name, engine) = (&image.name.0, &nodes.engine);
    // The tag of a commit's image names its sources.
    if !image.is_built() || (image.checkout.is_some() && engine.image_id(name).await.is_ok()) {
        return Ok(());
    }
    let env = image.go_flags.iter().fold(engine.build_env(), |env, flags| env.set("GOFLAGS", flags));
    let own = image.build.iter().map(|build| Cmd::of_user(&build.0, project).env(&env));
    let (scratch, context) = (
        cache::folder("scratch").and_then(|dir| Ok(tempfile::tempdir_in(dir)?))?,
        project.join(image.context.clone().unwrap_or_default()),
    );
    let dockerfile = image.dockerfile.as_ref().map(|file| project.join(file));
    let dockerfile = match (dockerfile, &image.go_flags) {
        (Some(file), Some(flags)) if file.exists() => Some(with_go_flags(&file, flags, scratch.path())?),
        (file, _) => file,
    };
    let dockerfile = dockerfile.map(|file| engine.build(name, &file, &context));
    let commands: Vec<_> = own.chain(dockerfile).collect();
    let run_all = async {
        for command in commands {
            command.env(&nodes.env().set("IMAGE", name)).run().await?;
        }
        Ok(())
    };
    progress::step(format!("Building {name}"), run_all).await
}

/// Writes a copy of a Dockerfile in each of whose stages Go has these flags.
fn with_go_flags(dockerfile: &Path, flags: &str, folder: &Path) -> Result<PathBuf> {
    let (text, copy) = (read_text(dockerfile)?, folder.join("Dockerfile"));
    let text = regex!(r"(?im)^[ \t]*FROM\s(.*\\\r?\n)*.*$")
        .replace_all(&text, |stage: &Captures<'_>| format!("{}\nARG GOFLAGS={flags:?}", &stage[0]));
    std::fs::write(&copy, &*text)?;
    let _ = std::fs::copy(
        dockerfile.with_added_extension("dockerignore"),
        copy.with_added_extension("dockerignore"),
    );
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stage_of_a_dockerfile_gets_the_flags() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("own");
        std::fs::write(&file, "ARG V\nfrom golang \\\n AS build\nRUN go build\nFROM scratch\n").unwrap();
        let copy = read_text(&with_go_flags(&file, "-cover -a", dir.path()).unwrap()).unwrap();
        let flags = "ARG GOFLAGS=\"-cover -a\"";
        assert_eq!(
            copy,
            format!("ARG V\nfrom golang \\\n AS build\n{flags}\nRUN go build\nFROM scratch\n{flags}\n")
        );
    }
}
