//! record.json, which holds all that a later run must know about a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{config::ProviderName, engine::EngineKind};

pub(super) const FILE: &str = "record.json";
pub(super) const DRAFT: &str = "record.draft";
const FORMAT: u32 = 1;

/// The contents of record.json. A new field needs a default; any other change needs a new `FORMAT`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The first release wrote no format, and kept the fields after `kept` in marker files.
    #[serde(default)]
    format: u32,
    pub project: PathBuf,
    pub(super) provider: ProviderName,
    pub engine: Option<EngineKind>,
    /// A hash of the version and the kind configuration, or of an existing cluster's address.
    /// It is empty until the cluster has started.
    pub fingerprint: String,
    /// Set when a run left the cluster on purpose. If unset and unlocked, a killed run left the cluster.
    pub kept: bool,
    /// The id of the daemon that has the nodes. Another daemon would find nothing to delete.
    #[serde(default)]
    pub engine_id: Option<String>,
    /// Cases left their objects for inspection, so the cluster cannot be reused.
    #[serde(default)]
    pub has_case_objects: bool,
    /// How many node faults have not been undone.
    #[serde(default)]
    pub open_faults: usize,
    /// The images that every node has, by the fingerprint of their name.
    #[serde(default)]
    pub images: BTreeMap<String, LoadedImage>,
    /// The probe image that was last provided to the nodes.
    #[serde(default)]
    pub probe_image: Option<String>,
    /// The packages whose Helm release the runner created on an existing cluster, and so may uninstall.
    #[serde(default)]
    pub helm_releases: BTreeSet<String>,
    /// The Leases that the last local operator held, as `NAMESPACE/NAME`. The next is ready once it has one.
    #[serde(default)]
    pub operator_leases: BTreeSet<String>,
    /// The Helm release of each package, on a cluster that the runner has made.
    #[serde(default)]
    pub charts: BTreeMap<String, HelmRelease>,
    /// How many runs have begun by removing what the tests of the run before had left.
    #[serde(default)]
    pub sweeps: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HelmRelease {
    pub namespace: String,
    pub name: String,
    /// False until its first install has succeeded.
    pub is_deployed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadedImage {
    pub id: String,
    /// The fingerprint of the sources that it was built from, if they are known.
    pub sources: Option<String>,
}

impl Record {
    pub(super) fn new(project: &Path, provider: ProviderName, engine: Option<EngineKind>) -> Self {
        Self {
            format: FORMAT,
            project: project.to_owned(),
            provider,
            engine,
            fingerprint: String::new(),
            kept: false,
            engine_id: None,
            has_case_objects: false,
            open_faults: 0,
            images: BTreeMap::new(),
            probe_image: None,
            helm_releases: BTreeSet::new(),
            operator_leases: BTreeSet::new(),
            charts: BTreeMap::new(),
            sweeps: 0,
        }
    }

    /// `None` if the file is missing, or if a later release wrote it in a format of its own.
    pub(super) fn read(dir: &Path) -> Option<Self> {
        let stored = serde_json::from_slice(&fs::read(dir.join(FILE)).ok()?).unwrap_or(Value::Null);
        if stored["format"].as_u64() > Some(FORMAT.into()) {
            return None;
        }
        let mut record = Self::deserialize(stored).unwrap_or_else(|_| {
            // A damaged record counts as a killed run's, so that whatever still runs from its folder is
            // removed.
            let provider = if super::kind::was_begun(dir) { ProviderName::Kind } else { ProviderName::Bare };
            Self::new(Path::new(""), provider, None)
        });
        if record.format == 0 {
            markers(dir).for_each(|marker| record.take_marker(dir, &marker));
        }
        Some(record)
    }

    /// Replaces the file in one step, and removes the marker files that it has taken over.
    pub(super) fn write(&mut self, dir: &Path) -> Result<()> {
        let had_markers = std::mem::replace(&mut self.format, FORMAT) == 0;
        let draft = dir.join(DRAFT);
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, dir.join(FILE))?;
        if had_markers {
            markers(dir).try_for_each(|marker| fs::remove_file(dir.join(marker)))?;
        }
        Ok(())
    }

    pub(super) fn has_started(&self) -> bool {
        !self.fingerprint.is_empty()
    }

    fn take_marker(&mut self, dir: &Path, marker: &str) {
        let read = |name: &str| fs::read_to_string(dir.join(name)).ok();
        match marker.split_once('-').unwrap_or((marker, "")) {
            ("docker.id", _) => self.engine_id = read(marker).map(|id| id.trim().to_owned()),
            ("not", "cleaned-up") => self.has_case_objects = true,
            ("fault", _) => self.open_faults += 1,
            ("release", package) => _ = self.helm_releases.insert(package.to_owned()),
            ("image", key) => {
                let sources = read(&format!("sources-{key}"));
                self.images.extend(read(marker).map(|id| (key.to_owned(), LoadedImage { id, sources })));
            }
            _ => {}
        }
    }
}

/// The names of the first release's marker files in a cluster's folder.
fn markers(dir: &Path) -> impl Iterator<Item = String> {
    const STARTS: [&str; 6] = ["docker.id", "not-cleaned-up", "fault-", "release-", "image-", "sources-"];
    let names =
        dir.read_dir().into_iter().flatten().flatten().filter_map(|file| file.file_name().into_string().ok());
    names.filter(|name| STARTS.iter().any(|start| name.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_the_first_release_opens_whole_with_its_markers() {
        let dir = tempfile::tempdir().unwrap();
        let released = include_str!("../../tests/released/6b91098/record.json");
        let markers =
            ["docker.id", "not-cleaned-up", "fault-a", "fault-b", "release-operator", "image-1", "sources-1"];
        for (name, text) in markers.map(|name| (name, name)).into_iter().chain([(FILE, released)]) {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let mut record = Record::read(dir.path()).unwrap();
        record.write(dir.path()).unwrap();
        assert_eq!(
            (Record::read(dir.path()).as_ref(), dir.path().read_dir().unwrap().count()),
            (Some(&record), 1)
        );

        let mut expected: serde_json::Value = serde_json::from_str(released).unwrap();
        let added = serde_json::json!({
            "format": 1, "engine_id": "docker.id", "has_case_objects": true, "open_faults": 2,
            "images": {"1": {"id": "image-1", "sources": "sources-1"}}, "helm_releases": ["operator"], "operator_leases": [],
            "charts": {}, "sweeps": 0,
        });
        json_patch::merge(&mut expected, &added);
        expected["probe_image"].take();
        assert_eq!(serde_json::json!(record), expected);
    }

    #[test]
    fn a_later_format_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let later = Record { format: FORMAT + 1, ..Record::new(dir.path(), ProviderName::Bare, None) };
        fs::write(dir.path().join(FILE), serde_json::to_vec(&later).unwrap()).unwrap();
        assert_eq!(Record::read(dir.path()), None);
    }
}
