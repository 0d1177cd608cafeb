//! Taking the artifacts folder for one run, without harm to another run's files or the user's.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{FILES, Report, bundle, cannot_write, coverage, summary};
use crate::{output::progress, tools::start_of};

/// The folder that a run writes into. No other run does so until this is dropped.
pub(crate) struct ArtifactsFolder {
    pub path: PathBuf,
    _lock: File,
}

impl ArtifactsFolder {
    /// Takes `wanted`, or a folder in it if another run is writing there.
    pub fn claim(wanted: &Path) -> Result<Self> {
        let open = || fs::create_dir_all(wanted).and_then(|()| File::open(wanted));
        let lock = open().with_context(|| cannot_write(wanted))?;
        // A file system that has no locks gives another error, and the run goes on without one.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            let own = wanted.join(format!("run-{}", std::process::id()));
            progress::note(format_args!(
                "Another run is using {}, so this one writes into {}",
                wanted.display(),
                own.display()
            ));
            return Self::claim(&own);
        }
        clear(wanted).with_context(|| cannot_write(wanted))?;
        Ok(Self { path: wanted.to_owned(), _lock: lock })
    }
}

/// Removes an earlier run's reports, which would look like this run's if a full disk kept it from writing.
fn clear(dir: &Path) -> Result<()> {
    rename_foreign_files(dir, false)?;
    if has_coverage(dir) {
        let _ = fs::remove_file(dir.join(coverage::FILE));
    }
    FILES.map(|name| dir.join(name)).iter().filter(|path| path.exists()).try_for_each(fs::remove_file)?;
    bundle::remove_bundles(dir)
}

fn has_coverage(dir: &Path) -> bool {
    Report::read(dir).is_ok_and(|report| report.coverage.is_some())
}

/// Renames each file that has the name of a report and that no run has written, such as pytest's junit.xml.
pub(super) fn rename_foreign_files(dir: &Path, writes_coverage: bool) -> Result<()> {
    let is_ours = |name: &str| {
        let text = || read_start(&dir.join(name)).unwrap_or_default();
        match name {
            "junit.xml" => text().contains(r#"<testsuites name="kind-e2e""#),
            "summary.md" => text().starts_with(summary::START) && dir.join("report.json").exists(),
            "report.html" => text().contains("<title>kind-e2e"),
            coverage::FILE => has_coverage(dir),
            _ => Report::read(dir).is_ok(),
        }
    };
    let names = writes_coverage.then_some(coverage::FILE).into_iter().chain(FILES);
    for path in names.filter(|name| dir.join(name).symlink_metadata().is_ok() && !is_ours(name)) {
        let path = dir.join(path);
        let mut names = (1..).map(|number| path.with_added_extension(format!("{number}.bak")));
        let free = names.find(|name| !name.exists()).unwrap_or_default();
        fs::rename(&path, &free)?;
        progress::note(format_args!("{} is not from a run, and is now {}", path.display(), free.display()));
    }
    Ok(())
}

fn read_start(path: &Path) -> Result<String> {
    anyhow::ensure!(path.is_file());
    start_of(File::open(path)?, 1024)
}

/// The files and the folders that runs write into an artifacts folder.
pub(crate) fn paths_in(dir: &Path) -> Vec<PathBuf> {
    let dir = dir.canonicalize().unwrap_or(dir.to_owned());
    FILES
        .into_iter()
        .chain([coverage::FILE, bundle::FOLDER, bundle::REPRODUCERS])
        .map(|name| dir.join(name))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_run_gets_a_folder_of_its_own_and_a_users_file_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("summary.md"), "mine").unwrap();
        let (first, second) =
            (ArtifactsFolder::claim(dir.path()).unwrap(), ArtifactsFolder::claim(dir.path()).unwrap());
        assert_eq!((first.path.as_path(), second.path.parent()), (dir.path(), Some(dir.path())));
        assert_eq!(fs::read_to_string(dir.path().join("summary.md.1.bak")).unwrap(), "mine");
    }

    #[test]
    fn a_users_file_is_kept_even_beside_a_report() {
        let dir = tempfile::tempdir().unwrap();
        let report = Report::new(None, vec![Default::default()]);
        report.write(dir.path()).unwrap();
        fs::write(dir.path().join("junit.xml"), "<testsuites name=\"pytest tests\"/>").unwrap();
        report.write(dir.path()).unwrap();
        ArtifactsFolder::claim(dir.path()).unwrap();
        let left: Vec<_> = dir.path().read_dir().unwrap().map(|file| file.unwrap().file_name()).collect();
        assert_eq!(left, ["junit.xml.1.bak"]);
    }
}
