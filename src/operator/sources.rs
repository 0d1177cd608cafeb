//! Telling whether anything that goes into an image has changed.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use walkdir::WalkDir;

use crate::{config::Image, engine::Engine, tools::cache};

/// Stands for how an image is built, and from what. `None` where that is not known.
///
/// `outputs` are the runner's own, which every run rewrites.
pub(super) async fn stamp(
    image: &Image,
    project: &Path,
    outputs: &[PathBuf],
    engine: &Engine,
) -> Option<String> {
    let dockerfile = image.dockerfile.as_ref().map(|file| project.join(file));
    let (roots, follows_links) = match (&image.sources[..], &image.build, &dockerfile) {
        ([], None, Some(_)) => (vec![image.context.clone().unwrap_or_default()], false),
        ([], ..) => return None,
        (sources, ..) => (sources.to_vec(), true),
    };
    let bases = match &dockerfile {
        Some(file) => bases(image, &std::fs::read_to_string(file).ok()?, engine).await.ok()?,
        None => String::new(),
    };
    let roots: Vec<_> = roots.iter().map(|root| project.join(root)).chain(dockerfile).collect();
    let recipe = format!(
        "{:?}",
        (
            image.build.as_ref().map(|build| &build.0),
            &image.context,
            image.archive.as_ref().map(|file| &file.0)
        )
    );
    let outputs = outputs.to_vec();
    let files = tokio::task::spawn_blocking(move || of_files(&roots, follows_links, &outputs));
    Some(cache::fingerprint([recipe, bases, files.await.ok()?.ok()?]))
}

/// The engine's other images that a Dockerfile names, with their ids.
async fn bases(image: &Image, dockerfile: &str, engine: &Engine) -> Result<String> {
    let is_a_base = |name: &str| {
        name.rsplit_once(':').is_some_and(|(repository, _)| dockerfile.contains(repository))
            && ![name.to_owned(), format!("localhost/{name}")].into_iter().any(|name| image.is(&name.into()))
    };
    let images = engine.images().await?.into_iter().filter(|(name, _)| is_a_base(name));
    let mut bases: Vec<_> = images.map(|(name, id)| format!("{name} {id}")).collect();
    bases.sort_unstable();
    Ok(bases.join("\n"))
}

/// Goes by the time of a file's last change, which unlike its modification time cannot be set back.
fn of_files(roots: &[PathBuf], follows_links: bool, outputs: &[PathBuf]) -> Result<String> {
    let mut lines = Vec::new();
    for root in roots {
        let walk = WalkDir::new(root.canonicalize()?).follow_links(follows_links).sort_by_file_name();
        for entry in
            walk.into_iter().filter_entry(|entry| !outputs.iter().any(|output| output == entry.path()))
        {
            let (file, path) = entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path())))?;
            let state = (!file.is_dir()).then(|| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
            lines.push(format!("{path:?} {} {state:?}", file.mode()));
        }
    }
    Ok(cache::fingerprint(lines))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn every_change_to_a_source_counts_and_nothing_else_does() {
        let dir = tempfile::tempdir().unwrap();
        let project = dir.path().canonicalize().unwrap();
        let at = |name: &str| project.join(name);
        fs::create_dir(at("src")).unwrap();
        fs::write(at("src/a"), "1").unwrap();
        fs::write(at("linked"), "1").unwrap();
        std::os::unix::fs::symlink(at("linked"), at("src/link")).unwrap();
        let engine = crate::engine::EngineKind::Docker.open().await.unwrap();
        let stamp_of = async |settings: &str| {
            let image: Image = toml::from_str(&format!("name = 'op'\n{settings}")).unwrap();
            stamp(&image, &project, &[at("src/report.json")], &engine).await
        };
        let settings = "build = ['make']\nsources = ['src']";
        let mut last = stamp_of(settings).await.unwrap();

        fs::write(at("elsewhere"), "1").unwrap();
        fs::write(at("src/report.json"), "1").unwrap();
        assert_eq!(stamp_of(settings).await.unwrap(), last);
        assert_ne!(stamp_of(&settings.replace("make", "just")).await.unwrap(), last);
        assert_eq!(stamp_of("build = ['make']").await, None);

        let changes: [&dyn Fn() -> std::io::Result<()>; 5] = [
            &|| fs::write(at("src/a"), "22"),
            &|| fs::write(at("linked"), "22"),
            &|| fs::rename(at("src/a"), at("src/b")),
            &|| fs::create_dir(at("src/empty")),
            &|| fs::remove_file(at("src/b")),
        ];
        for (number, change) in changes.iter().enumerate() {
            change().unwrap();
            let now = stamp_of(settings).await.unwrap();
            assert_ne!(std::mem::replace(&mut last, now.clone()), now, "change {number}");
        }
    }
}
