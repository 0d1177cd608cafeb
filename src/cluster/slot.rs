//! The runner's memory of its clusters: a folder for each, locked by the run that uses it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{bare, kind};
use crate::{config::Provider, engine::EngineKind, tools::cache};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub project: PathBuf,
    pub provider: Provider,
    pub engine: Option<EngineKind>,
    /// Stands for the version and the shape, or for an existing cluster. Empty until the cluster has started.
    pub fingerprint: String,
    /// A run left it on purpose, and in order. Any other unlocked slot is a killed run's.
    pub kept: bool,
}

pub(super) struct Slot {
    pub name: String,
    pub dir: PathBuf,
    pub record: Record,
    /// Absent when another process holds it.
    lock: Option<File>,
}

impl Slot {
    pub async fn create(record: Record) -> Result<Self> {
        let _registry = cache::lock("clusters").await?;
        let seed = format!("{} {:?}", std::process::id(), std::time::SystemTime::now());
        let name = format!("e2e-{}", &cache::fingerprint([seed])[..8]);
        let dir = cache::folder(&format!("clusters/{name}"))?;
        let slot = Self { lock: cache::try_lock(&dir.join("lock"))?, name, dir, record };
        slot.save()?;
        Ok(slot)
    }

    /// The slots whose record is `wanted`. Those that no run is using are now held by the caller.
    pub async fn claim(wanted: impl Fn(&Record) -> bool) -> Result<Vec<Self>> {
        let _registry = cache::lock("clusters").await?;
        // A run that was killed while it made or removed its folder leaves one with no record.
        let folders = cache::root()?.join("clusters").read_dir().into_iter().flatten().flatten();
        for folder in folders.map(|entry| entry.path()).filter(|dir| !dir.join("record.json").exists()) {
            let _ = fs::remove_dir_all(folder);
        }
        let mut slots = Self::read_all()?;
        slots.retain(|slot| wanted(&slot.record));
        for slot in &mut slots {
            slot.lock = cache::try_lock(&slot.dir.join("lock"))?;
            // Its owner may have changed it between the reading and the locking.
            slot.record = read_record(&slot.dir).unwrap_or(slot.record.clone());
        }
        slots.retain(|slot| wanted(&slot.record));
        Ok(slots)
    }

    /// Every slot, none of them held.
    pub fn read_all() -> Result<Vec<Self>> {
        let mut slots = Vec::new();
        let entries = match cache::root()?.join("clusters").read_dir() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(slots),
            entries => entries?,
        };
        for entry in entries {
            let (name, dir) =
                entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
            slots.extend(read_record(&dir).map(|record| Self { name, dir, record, lock: None }));
        }
        Ok(slots)
    }

    /// Whether some process holds it.
    pub fn is_in_use(&self) -> bool {
        File::open(self.dir.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    pub fn is_held(&self) -> bool {
        self.lock.is_some()
    }

    pub fn save(&self) -> Result<()> {
        let draft = self.dir.join("record.draft");
        fs::write(&draft, serde_json::to_vec(&self.record)?)?;
        Ok(fs::rename(draft, self.dir.join("record.json"))?)
    }

    /// Removes the cluster but keeps the slot, for a new one.
    pub async fn empty(&mut self) -> Result<()> {
        match self.record.engine {
            Some(engine) => kind::delete(engine, self).await?,
            None => bare::stop(&self.dir).await?,
        }
        self.record.fingerprint.clear();
        self.save()?;
        for path in self.dir.read_dir()?.flatten().map(|entry| entry.path()) {
            if path.is_dir() {
                fs::remove_dir_all(path)?;
            } else if !path.ends_with("lock") && !path.ends_with("record.json") {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Whether it may have left objects on an existing cluster.
    pub fn has_borrowed(&self) -> bool {
        self.record.provider == Provider::Existing && !self.record.fingerprint.is_empty()
    }

    /// Removes the cluster, its credentials and the slot.
    pub async fn destroy(mut self) -> Result<()> {
        let advice = format!("cannot remove the cluster {}; try `kind-e2e down`", self.name);
        self.empty().await.context(advice)?;
        let _registry = cache::lock("clusters").await?;
        Ok(fs::remove_dir_all(&self.dir)?)
    }
}

fn read_record(dir: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(dir.join("record.json")).ok()?).ok()
}
