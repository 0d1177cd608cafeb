//! Telling whether anything that goes into an image has changed.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use ignore::{
    WalkBuilder,
    gitignore::{Gitignore, GitignoreBuilder},
};
use itertools::Itertools;

use crate::{config::Image, engine::Engine, manifest::read_text, tools::cache};

/// A fingerprint of an image's build settings, base images and source files. `None` if they are unknown.
///
/// `outputs` are files that the runner rewrites on every run, so they are left out.
pub(super) async fn stamp(
    image: &Image,
    project: &Path,
    outputs: &[PathBuf],
    engine: &Engine,
) -> Option<String> {
    let dockerfile = image.dockerfile.as_ref().map(|file| project.join(file));
    let (roots, follows_links, left_out) = match (&image.sources[..], &image.build, &dockerfile) {
        ([], None, Some(dockerfile)) => {
            let context = project.join(image.context.clone().unwrap_or_default());
            let left_out = dockerignore(&context, dockerfile).ok()?;
            (vec![context], false, left_out)
        }
        ([], ..) => return None,
        (sources, ..) => (sources.to_vec(), true, Gitignore::empty()),
    };
    let bases = match &dockerfile {
        Some(file) => bases(image, &read_text(file).ok()?, engine).await.ok()?,
        None => String::new(),
    };
    let roots: Vec<_> = roots.iter().map(|root| project.join(root)).chain(dockerfile).collect();
    let build = image.build.as_ref().map(|build| &build.0);
    let recipe =
        format!("{:?}", (build, &image.go_flags, &image.context, image.archive.as_ref().map(|file| &file.0)));
    let outputs = outputs.to_vec();
    let files = tokio::task::spawn_blocking(move || of_files(&roots, follows_links, &left_out, &outputs));
    Some(cache::fingerprint([recipe, bases, files.await.ok()?.ok()?]))
}

/// The local images that a Dockerfile mentions, with their ids, so that a new base image causes a rebuild.
async fn bases(image: &Image, dockerfile: &str, engine: &Engine) -> Result<String> {
    let is_a_base = |name: &str| {
        name.rsplit_once(':').is_some_and(|(repository, _)| dockerfile.contains(repository))
            && ![name.to_owned(), format!("localhost/{name}")].into_iter().any(|name| image.is(&name.into()))
    };
    let images = engine.images().await?.into_iter().filter(|(name, _)| is_a_base(name));
    Ok(images.map(|(name, id)| format!("{name} {id}")).sorted().join("\n"))
}

/// A fingerprint of the files' metadata. It uses ctime, which unlike mtime cannot be set back.
fn of_files(
    roots: &[PathBuf],
    follows_links: bool,
    left_out: &Gitignore,
    outputs: &[PathBuf],
) -> Result<String> {
    let mut lines = Vec::new();
    for root in roots {
        let (outputs, rules) = (outputs.to_vec(), left_out.clone());
        // With a `!` rule, a file in an ignored folder may count after all, so the folder must be walked.
        let is_skipped = move |path: &Path| {
            outputs.iter().any(|output| output == path)
                || (rules.num_whitelists() == 0 && rules.matched(path, true).is_ignore())
        };
        let mut walk = WalkBuilder::new(root.canonicalize()?);
        walk.standard_filters(false).follow_links(follows_links).sort_by_file_name(Ord::cmp);
        for entry in walk.filter_entry(move |entry| !is_skipped(entry.path())).build() {
            let entry = entry?;
            // Docker reads the Dockerfile even if it is ignored, and that is a root of its own.
            if entry.depth() > 0 && left_out.matched(entry.path(), true).is_ignore() {
                continue;
            }
            let file = entry.metadata()?;
            let state = (!file.is_dir()).then(|| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
            lines.push(format!("{:?} {} {state:?}", entry.path(), file.mode()));
        }
    }
    Ok(cache::fingerprint(lines))
}

/// The rules of a build context's .dockerignore.
fn dockerignore(context: &Path, dockerfile: &Path) -> Result<Gitignore> {
    let (context, beside_it) = (context.canonicalize()?, dockerfile.with_added_extension("dockerignore"));
    // Engines disagree on which ignore file wins. Ignoring nothing is safe: at worst it causes a rebuild.
    if !context.join(".dockerignore").exists()
        || beside_it.exists()
        || context.join(".containerignore").exists()
    {
        return Ok(Gitignore::empty());
    }
    let mut rules = GitignoreBuilder::new(&context);
    for line in read_text(&context.join(".dockerignore"))?.lines().filter(|line| !line.starts_with('#')) {
        let (negation, pattern) = line.trim().strip_prefix('!').map_or(("", line), |pattern| ("!", pattern));
        let pattern = pattern.trim().trim_start_matches("./").trim_matches('/');
        // Unlike git, Docker anchors every pattern at the context, and applies it to all below a match.
        for below in ["", "/**"].into_iter().filter(|_| !pattern.is_empty()) {
            rules.add_line(None, &format!("{negation}/{pattern}{below}"))?;
        }
    }
    Ok(rules.build()?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn dockerignore_is_read_as_docker_reads_it() {
        let dir = tempfile::tempdir().unwrap();
        let context = dir.path().canonicalize().unwrap();
        let files = ["go.mod", "a.md", "bin/a", "cmd/a.go", "cmd/a.md", "cmd/a_test.go", "cmd/bin/a"];
        let counted = |rules: &str| {
            fs::write(context.join(".dockerignore"), rules).unwrap();
            let rules = dockerignore(&context, &context.join("Dockerfile")).unwrap();
            let stamp = || of_files(std::slice::from_ref(&context), false, &rules, &[]).unwrap();
            let counts = |name: &&str| {
                let (path, before) = (context.join(name), stamp());
                fs::write(&path, fs::read_to_string(&path).unwrap() + "x").unwrap();
                stamp() != before
            };
            files.into_iter().filter(counts).collect::<Vec<_>>()
        };
        for path in files.map(|name| context.join(name)) {
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, "")).unwrap();
        }
        let anchored = ["go.mod", "cmd/a.go", "cmd/a.md", "cmd/a_test.go", "cmd/bin/a"];
        assert_eq!(counted("\u{feff}./bin/\r\n# go.mod\r\n *.md \r\n"), anchored);
        assert_eq!(counted("**\n!**/*.go\n**/*_test.go\n!go.mod"), ["go.mod", "cmd/a.go"]);
        assert_eq!(counted("*\n!cmd"), files[3..]);
        fs::write(context.join("Dockerfile.dockerignore"), "").unwrap();
        assert_eq!(counted("*"), files);
    }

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
