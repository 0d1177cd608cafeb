//! The files of the project in the current folder.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::manifest;

/// Folders with other people's files.
const FOREIGN: [&str; 5] = ["vendor", "node_modules", "third_party", "target", "site-packages"];

pub(super) struct Files {
    /// The paths from the current folder, the shallowest first.
    pub paths: Vec<PathBuf>,
    /// The YAML files that hold nothing but Kubernetes objects, in the same order.
    pub manifests: Vec<(PathBuf, Vec<Value>)>,
}

impl Files {
    pub fn scan() -> Self {
        let mut walk = ignore::WalkBuilder::new(".");
        walk.parents(false)
            .git_global(false)
            .require_git(false)
            .filter_entry(|entry| FOREIGN.iter().all(|name| entry.file_name() != *name));
        let files = walk.build().flatten().filter(|entry| entry.path().is_file());
        let mut paths: Vec<_> =
            files.filter_map(|entry| Some(entry.path().strip_prefix(".").ok()?.to_owned())).collect();
        paths.sort_by_key(|path| (path.iter().count(), path.clone()));
        let is_manifest = |path: &&PathBuf| {
            path.extension().is_some_and(|end| end == "yaml" || end == "yml") && !is_in(path, &["templates"])
        };
        let read = |path: &PathBuf| {
            let objects = manifest::read_objects(path).ok().or_else(|| {
                // A test's own settings need no name.
                let loose = manifest::loose_objects(&text_of(path)).ok()?.0;
                loose.iter().all(|object| object["kind"] == "TestSuite").then_some(loose)
            });
            Some((path.clone(), objects.filter(|objects| !objects.is_empty())?))
        };
        Self { manifests: paths.iter().filter(is_manifest).filter_map(read).collect(), paths }
    }

    pub fn named<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a Path> {
        self.paths.iter().map(PathBuf::as_path).filter(|path| names.iter().any(|name| path.ends_with(name)))
    }
}

/// A file's text, which is empty if it cannot be read.
pub(super) fn text_of(path: &Path) -> String {
    manifest::read_text(path).unwrap_or_default()
}

/// Whether a path is below a folder with one of these names.
pub(super) fn is_in(path: &Path, folders: &[&str]) -> bool {
    path.parent().into_iter().flatten().any(|part| folders.iter().any(|name| part == *name))
}

/// Whether a path is among the project's tests, tools or docs, and so is not how it is released.
pub(super) fn is_aside(path: &Path) -> bool {
    is_in(
        path,
        &["test", "tests", "testdata", "e2e", "hack", "tools", "docs", "example", "examples", "samples"],
    )
}

pub(super) fn folder_of(path: &Path) -> String {
    path.parent().map(shown).filter(|folder| !folder.is_empty()).unwrap_or(".".to_owned())
}

pub(super) fn shown(path: &Path) -> String {
    path.display().to_string()
}
