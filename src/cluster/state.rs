//! Each cluster's state folder in the cache. It holds record.json, and the run that uses it locks it.

use std::{
    fs::{self, File},
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};

use super::record::{self, Record};
use crate::tools::{blocking, cache};

const LOCK: &str = "lock";

/// One cluster's state folder. Clones share the record and the lock.
#[derive(Clone)]
pub(crate) struct StateDir {
    /// The name of the folder, which is also the name of a kind cluster.
    pub name: String,
    pub dir: PathBuf,
    record: Arc<Mutex<Record>>,
    /// `None` if this process has not claimed the folder.
    lock: Option<Arc<File>>,
}

impl StateDir {
    pub(super) async fn create(record: Record) -> Result<Self> {
        let _registry = cache::lock("clusters").await?;
        let seed = format!("{} {:?}", std::process::id(), std::time::SystemTime::now());
        let dir = cache::folder(&format!("clusters/e2e-{}", &cache::fingerprint([seed])[..8]))?;
        let lock = cache::try_lock(&dir.join(LOCK))?;
        let state = Self::new(dir, record, lock);
        state.update(|_| ())?;
        Ok(state)
    }

    /// Locks and returns the folders whose record is `wanted`, except those that a live run is using.
    pub(super) async fn claim(wanted: impl Fn(&Record) -> bool) -> Result<Vec<Self>> {
        let _registry = cache::lock("clusters").await?;
        blocking(|| {
            // A run that was killed while it made its folder leaves one with no record, and with no other
            // data.
            for dir in folders()?.iter().filter(|dir| !dir.join(record::FILE).exists()) {
                [LOCK, record::DRAFT].iter().for_each(|name| _ = fs::remove_file(dir.join(name)));
                let _ = fs::remove_dir(dir);
            }
            let mut claimed = Vec::new();
            for state in Self::read_all()?.into_iter().filter(|state| wanted(&state.record())) {
                let Some(lock) = cache::try_lock(&state.dir.join(LOCK))? else { continue };
                // The last owner may have changed the record between our reading and our locking.
                let record = Record::read(&state.dir).filter(&wanted);
                claimed.extend(record.map(|record| Self::new(state.dir, record, Some(lock))));
            }
            Ok(claimed)
        })
    }

    /// Reads every cluster's state folder without locking it, so callers must not change them.
    pub(super) fn read_all() -> Result<Vec<Self>> {
        let read = |dir: PathBuf| Record::read(&dir).map(|record| Self::new(dir, record, None));
        blocking(|| Ok(folders()?.into_iter().filter_map(read).collect()))
    }

    fn new(dir: PathBuf, record: Record, lock: Option<File>) -> Self {
        let name = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { name, dir, record: Arc::new(Mutex::new(record)), lock: lock.map(Arc::new) }
    }

    pub fn record(&self) -> Record {
        self.record.lock().unwrap().clone()
    }

    /// Changes the record and stores it, so that the next run knows of the change even if this one is killed.
    pub fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        blocking(|| {
            let mut record = self.record.lock().unwrap();
            // A change that cannot be stored is not made.
            let mut changed = record.clone();
            change(&mut changed);
            changed.write(&self.dir).map(|()| *record = changed)
        })
    }

    /// Whether a live run has locked the folder.
    pub(super) fn is_in_use(&self) -> bool {
        self.lock.is_some()
            || File::open(self.dir.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Forgets a cluster that has been removed, and leaves the folder ready for a new one.
    pub(super) fn clear(&self) -> Result<()> {
        self.update(|record| *record = Record::new(&record.project, record.provider, record.engine))?;
        blocking(|| {
            let paths = self.dir.read_dir()?.flatten().map(|entry| entry.path());
            for path in paths.filter(|path| !path.ends_with(LOCK) && !path.ends_with(record::FILE)) {
                if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
            }
            Ok(())
        })
    }

    /// Removes the folder of a cluster that has been removed, with its credentials.
    pub(super) async fn delete(self) -> Result<()> {
        let failed = || format!("cannot remove {}; try `kind-e2e down`", self.dir.display());
        self.clear().with_context(failed)?;
        let _registry = cache::lock("clusters").await?;
        blocking(|| fs::remove_dir_all(&self.dir)).with_context(failed)
    }
}

/// The folders that are named as `StateDir::create` names them. The cache may be a folder that has others.
fn folders() -> Result<Vec<PathBuf>> {
    let is_ours = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_hash =
            |id: &str| id.len() == 8 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        name.strip_prefix("e2e-").is_some_and(is_hash) && entry.file_type().is_ok_and(|kind| kind.is_dir())
    };
    match cache::root()?.join("clusters").read_dir() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => Ok(entries?.flatten().filter(is_ours).map(|entry| entry.path()).collect()),
    }
}
