//! `[suite.lifecycle]` in e2e.toml.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::{
    config::{Project, Time},
    manifest::describe,
    suites::sample::{self, Readiness},
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Lifecycle"))]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {
    /// In each file, the last custom resource is the one to check, and the rest is applied first.
    samples: Vec<Entry>,
    /// When a resource is ready. The default is its condition Ready or Available, if it gets one.
    ready: Option<Readiness>,
    /// How long nothing may change for the operator to count as quiet. The default is "5s".
    quiet: Option<Time>,
    /// Objects that need not come back or go, each as "Kind" or "Kind/name".
    #[serde(default)]
    ignore: Vec<String>,
    /// The namespace to run in, for an operator that watches only one.
    namespace: Option<String>,
}

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged, rename = "Sample"))]
enum Entry {
    File(PathBuf),
    Table(EntryTable),
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "SampleTable"))]
#[serde(deny_unknown_fields)]
struct EntryTable {
    file: PathBuf,
    ready: Option<Readiness>,
}

/// An untagged enum would lose the message about a misspelt key.
impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(file) => Ok(Self::File(file.into())),
            table => table
                .try_into()
                .map(Self::Table)
                .map_err(|error: toml::de::Error| D::Error::custom(error.message())),
        }
    }
}

pub(super) struct Sample {
    pub name: String,
    pub companions: Vec<Value>,
    pub resource: Value,
    pub ready: Option<Readiness>,
    pub quiet: Duration,
    ignore: Vec<String>,
    pub namespace: Option<String>,
    /// Held by the case whose sample has a cluster-wide object. All samples share it.
    pub turn: Arc<Mutex<()>>,
}

impl Table {
    pub(super) fn samples(self, project: &Project) -> Result<Vec<Sample>> {
        ensure!(!self.samples.is_empty(), "`samples` is empty; name a file with a resource");
        let entries: Vec<_> = self
            .samples
            .into_iter()
            .map(|entry| match entry {
                Entry::File(file) => (file, None),
                Entry::Table(EntryTable { file, ready }) => (file, ready),
            })
            .collect();
        let turn = Arc::<Mutex<()>>::default();
        let read = |(file, ready): &(PathBuf, Option<Readiness>)| {
            let (companions, resource) = sample::read(project, file)?;
            let ready = ready.clone().or(self.ready.clone());
            ready.iter().try_for_each(Readiness::validate)?;
            let has_namesake =
                entries.iter().any(|(other, _)| other != file && other.file_stem() == file.file_stem());
            let name = if has_namesake { file.as_os_str() } else { file.file_stem().unwrap_or_default() };
            Ok(Sample {
                name: name.to_string_lossy().into_owned(),
                companions,
                resource,
                ready,
                quiet: self.quiet.map_or(Duration::from_secs(5), |time| time.0),
                ignore: self.ignore.clone(),
                namespace: self.namespace.clone(),
                turn: turn.clone(),
            })
        };
        entries.iter().map(read).collect()
    }
}

impl Sample {
    pub fn ignores(&self, object: &Value) -> bool {
        self.ignore
            .iter()
            .any(|entry| object["kind"] == **entry || entry.replacen('/', " ", 1) == describe(object))
    }
}
