//! The reports and coverage profiles that a team's own command writes. Its runs and listings must lose none.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use tokio::sync::{Mutex, MutexGuard};

use crate::tools::blocking;

#[derive(Clone)]
pub(super) enum OwnFile {
    Report(PathBuf),
    /// A profile of `go test -coverprofile`.
    Coverage(PathBuf),
}

/// The files that this run's commands have written. The lock keeps commands for several clusters from writing at once.
static WRITTEN: Mutex<BTreeSet<PathBuf>> = Mutex::const_new(BTreeSet::new());

/// Keeps what earlier commands of this run have written, while one more writes the same files.
pub(super) struct Writing {
    written: MutexGuard<'static, BTreeSet<PathBuf>>,
    /// Each file's path, its time before the command, and the earlier counts if it is a coverage profile.
    files: Vec<(PathBuf, Option<SystemTime>, Option<String>)>,
}

impl Writing {
    /// An earlier report gets a number, as in junit.1.xml.
    pub async fn begin(files: &[OwnFile]) -> Option<Self> {
        if files.is_empty() {
            return None;
        }
        let mut writing = Self { written: WRITTEN.lock().await, files: Vec::new() };
        for file in files {
            let (OwnFile::Report(path) | OwnFile::Coverage(path)) = file;
            let mut counts = None;
            match file {
                _ if !writing.written.remove(path) => {}
                OwnFile::Coverage(_) => {
                    counts = Some(blocking(|| fs::read_to_string(path)).unwrap_or_default())
                }
                OwnFile::Report(_) => {
                    let ending = path.extension().unwrap_or_default().display();
                    let mut names = (1..).map(|number| path.with_extension(format!("{number}.{ending}")));
                    let _ = fs::rename(path, names.find(|name| !name.exists()).unwrap_or_default());
                }
            }
            writing.files.push((path.clone(), modified(path), counts));
        }
        Some(writing)
    }

    /// Adds the earlier counts to each coverage profile. Go's tools sum up the lines of a block.
    pub fn finish(mut self) -> Result<()> {
        for (path, before, counts) in self.files {
            let is_new = modified(&path).is_some_and(|now| Some(now) != before);
            if let Some((_mode, lines)) =
                counts.as_deref().filter(|_| is_new).and_then(|text| text.split_once('\n'))
            {
                let append = || File::options().append(true).open(&path)?.write_all(lines.as_bytes());
                blocking(append).with_context(|| format!("cannot add to {}", path.display()))?;
            }
            self.written.extend((is_new || counts.is_some()).then_some(path));
        }
        Ok(())
    }
}

/// The JUnit files below a folder, with their times. Ginkgo calls a suite's own reporters even in a dry run, in
/// which every spec passes.
pub(super) struct JunitFiles {
    dir: PathBuf,
    files: BTreeMap<PathBuf, (Vec<u8>, Option<SystemTime>)>,
}

impl JunitFiles {
    pub fn below(dir: &Path) -> Self {
        let mut walk = ignore::WalkBuilder::new(dir);
        let is_foreign =
            |name: &std::ffi::OsStr| [".git", "vendor", "node_modules"].iter().any(|other| name == *other);
        let entries =
            walk.standard_filters(false).filter_entry(move |entry| !is_foreign(entry.file_name())).build();
        let paths = entries.flatten().map(ignore::DirEntry::into_path);
        let read = |path: PathBuf| {
            let bytes = fs::read(&path).ok()?;
            let time = modified(&path);
            Some((path, (bytes, time)))
        };
        let files = paths.filter(|path| path.extension().is_some_and(|end| end == "xml") && path.is_file());
        Self { dir: dir.to_owned(), files: files.filter_map(read).collect() }
    }

    /// Undoes what a dry run has written since.
    pub fn restore(self) -> Result<()> {
        for (path, (bytes, _)) in Self::below(&self.dir).files {
            if !String::from_utf8_lossy(&bytes).contains(r#"name="DryRun" value="true""#) {
                continue;
            }
            match self.files.get(&path) {
                None => fs::remove_file(&path)?,
                Some((earlier, time)) => {
                    fs::write(&path, earlier)?;
                    time.iter().try_for_each(|time| File::open(&path)?.set_modified(*time))?;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}
