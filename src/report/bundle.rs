//! Failure bundles: folders of logs and objects, in `bundles/` beside the reports.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, Error, Result};
use itertools::chain;

use super::Report;

pub(super) const FOLDER: &str = "bundles";
pub(super) const REPRODUCERS: &str = "reproducers";
/// This file marks a folder as a bundle. Only marked folders are removed, so a user's own are safe.
const MARKER: &str = ".kind-e2e";
/// The names of a reproducer's files, after their step's number.
const STEP_FILES: [&str; 5] = ["create.yaml", "change.yaml", "delete.yaml", "wait.yaml", "assert.yaml"];

/// Writes the bundles of one cluster.
pub(crate) struct Bundles {
    artifacts: PathBuf,
    prefix: String,
    first_error: Mutex<Option<Error>>,
}

impl Bundles {
    pub fn new(artifacts: &Path, cluster: &str) -> Self {
        Self {
            artifacts: artifacts.to_owned(),
            prefix: cluster.replace(' ', "-"),
            first_error: Mutex::default(),
        }
    }

    /// Writes a bundle and returns its path relative to the reports.
    /// An error is kept for `finish` to return, so that it does not interrupt clean-up.
    pub fn write(&self, name: &str, files: &[(String, String)]) -> Option<String> {
        let marker = (MARKER.to_owned(), String::new());
        self.store(format!("{FOLDER}/{}", self.folder_name(name)), [&marker].into_iter().chain(files))
    }

    /// Like `write`, for a kuttl case, which lies alone in its parent folder. Later runs leave it, so they can run it.
    pub fn write_reproducer(&self, name: &str, files: &[(String, String)]) -> Option<String> {
        let case = file_name(&name.replace(['/', '\\'], "+"));
        let folder = format!("{REPRODUCERS}/{}/{case}", self.folder_name(name));
        // The steps of an earlier reproducer would run as part of this one. What a user has put beside them stays.
        for file in self.artifacts.join(&folder).read_dir().into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            let is_step = name
                .split_once('-')
                .is_some_and(|(index, rest)| index.parse::<u32>().is_ok() && STEP_FILES.contains(&rest));
            if is_step {
                let _ = fs::remove_file(file.path());
            }
        }
        self.store(folder, files.iter())
    }

    fn folder_name(&self, name: &str) -> String {
        file_name(&format!("{}-{}", self.prefix, name.replace("::", ".").replace(['/', '\\'], "+")))
    }

    fn store<'a>(&self, folder: String, files: impl Iterator<Item = &'a (String, String)>) -> Option<String> {
        let dir = self.artifacts.join(&folder);
        let write = || {
            for (name, text) in files {
                let path = dir.join(name.split('/').map(file_name).collect::<PathBuf>());
                fs::create_dir_all(path.parent().unwrap_or(&dir))?;
                fs::write(path, text)?;
            }
            anyhow::Ok(())
        };
        let written = crate::tools::blocking(write).with_context(|| super::cannot_write(&dir));
        written
            .map(|()| folder)
            .map_err(|error| _ = self.first_error.lock().unwrap().get_or_insert(error))
            .ok()
    }

    pub fn finish(&self) -> Result<()> {
        self.first_error.lock().unwrap().take().map_or(Ok(()), Err)
    }
}

/// A name that file systems and CI uploads take. If it has to change, a hash keeps it apart from others.
fn file_name(wanted: &str) -> String {
    let name = wanted.replace(|c: char| c.is_control() || "#?%*:|\"<>".contains(c), "_");
    if name == wanted && name.len() <= 200 {
        return name;
    }
    format!("{}-{}", &name[..name.floor_char_boundary(150)], crate::tools::cache::fingerprint([wanted]))
}

/// Removes the bundles of an earlier run, which could be mistaken for this run's.
pub(super) fn remove_bundles(artifacts: &Path) -> Result<()> {
    let folders = artifacts.join(FOLDER).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    for bundle in folders.filter(|folder| folder.join(MARKER).exists()) {
        crate::tools::blocking(|| fs::remove_dir_all(&bundle))
            .with_context(|| super::cannot_write(artifacts))?;
    }
    Ok(())
}

/// Copies the bundles and the reproducers that a report names into another artifacts folder.
pub(crate) fn copy_bundles(report: &Report, from: &Path, to: &Path) -> Result<()> {
    let cases = report.runs.iter().flat_map(|run| &run.cases);
    let reproducers = cases.clone().flat_map(|case| &case.findings).map(|finding| &finding.reproducer);
    let attempts = cases.clone().flat_map(|case| &case.failed_attempts).map(|attempt| &attempt.bundle);
    let of_runs = report.runs.iter().map(|run| &run.bundle);
    let named = chain!(of_runs, cases.map(|case| &case.bundle), attempts, reproducers).flatten();
    for bundle in named.filter(|bundle| is_bundle(bundle) && from.join(bundle).is_dir()) {
        let (source, copy) = (from.join(bundle), to.join(bundle));
        if source.canonicalize().ok() != copy.canonicalize().ok() {
            copy_folder(&source, &copy).with_context(|| super::cannot_write(to))?;
        }
    }
    Ok(())
}

/// Whether `path` has the form `bundles/NAME` or `reproducers/NAME/NAME`. A report may come from anywhere.
pub(super) fn is_bundle(path: &str) -> bool {
    let is_name = |name: &&str| name.starts_with(char::is_alphanumeric) && !name.contains('\\');
    let parts: Vec<_> = path.split('/').collect();
    matches!(parts[..], [FOLDER, _] | [REPRODUCERS, _, _]) && parts.iter().all(is_name)
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in from.read_dir()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()))?;
        } else if entry.file_type()?.is_file() {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bundles_are_removed() {
        let dir = tempfile::tempdir().unwrap();
        let bundle =
            Bundles::new(dir.path(), "kind 1.34").write("a::b", &[("pods/x".into(), "y".into())]).unwrap();
        assert_eq!(bundle, "bundles/kind-1.34-a.b");
        fs::create_dir(dir.path().join("bundles/the users own")).unwrap();
        remove_bundles(dir.path()).unwrap();
        assert!(!dir.path().join(&bundle).exists() && dir.path().join("bundles/the users own").exists());
        assert!(
            is_bundle(&bundle)
                && !["bundles/..", "bundles/a/../..", "/etc", "javascript:x"].into_iter().any(is_bundle)
        );
    }
}
