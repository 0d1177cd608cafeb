//! Finds the Dockerfile of the operator's image.

use std::path::Path;

use itertools::Itertools;

use super::files::{Files, is_aside, shown, text_of};

pub(super) fn dockerfile(files: &Files, image: &str, gaps: &mut Vec<String>) -> Option<String> {
    let all = files.named(&["Dockerfile", "Containerfile"]).filter(|path| !is_aside(path));
    let is_likely = |path: &&Path| {
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        folder.is_empty()
            || ["build/", "docker/", "image/"].iter().any(|usual| Path::new(usual) == Path::new(&*folder))
            || ["operator", "manager", "controller"].iter().any(|word| folder.ends_with(word))
    };
    let Some(path) = all.into_iter().find(is_likely) else {
        gaps.push(format!("There is no Dockerfile, so kind would pull {image}, and not test your code. Say in `images` how it is built."));
        return None;
    };
    if let Some(missing) = copied(&text_of(path)).into_iter().find(|source| !Path::new(source).exists()) {
        gaps.push(format!("{} copies {missing}, which is not here. Give the image a `build` command that makes it, or a `context`.", path.display()));
    }
    Some(shown(path))
}

/// The paths that a Dockerfile takes from its context, each up to its first variable or wildcard.
fn copied(dockerfile: &str) -> Vec<String> {
    let copies = dockerfile.lines().filter(|line| {
        line.trim_start().starts_with("COPY ") && !line.contains("--from") && !line.contains(['[', '<', '\\'])
    });
    let sources = copies.flat_map(|line| {
        let paths = line.split_whitespace().dropping(1).filter(|word| !word.starts_with("--"));
        paths.rev().skip(1)
    });
    let fixed = |source: &str| {
        let parts = source.split('/').take_while(|part| !part.contains(['$', '*', '?']));
        parts.filter(|part| !part.is_empty()).join("/")
    };
    sources.map(fixed).filter(|source| !source.is_empty()).collect()
}
