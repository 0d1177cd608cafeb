//! The tables of `lifecycle`, `explore` and `upgrade` in e2e.toml. The latter two take their sample and its `ready`
//! from the first, unless they have their own.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use crate::{
    config::{Project, Time},
    trial::{Accept, Readiness, Sample, read_sample},
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Lifecycle {
    /// In each file, the last custom resource is the one to check, and the rest is applied first.
    samples: Vec<Entry>,
    /// When a resource is ready. The default is its condition Ready or Available, if it gets one.
    ready: Option<Readiness>,
    /// How long nothing may change for the operator to count as quiet. The default is "5s".
    quiet: Option<Time>,
    /// Objects that need not come back or go, each as "Kind" or "Kind/name".
    #[serde(default)]
    pub(super) ignore: Vec<String>,
    /// The namespace to run in, for an operator that watches only one.
    namespace: Option<String>,
    /// Findings that are known, and that fail no case.
    #[serde(default)]
    pub(super) accept: Vec<Accept>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Explore {
    /// The last custom resource in this file is the one to explore. The default is the first sample of [suite.lifecycle].
    pub(super) sample: Option<PathBuf>,
    /// When the resource is ready.
    pub(super) ready: Option<Readiness>,
    /// Fields that are not explored, with all below them, such as "spec.backup".
    #[serde(default)]
    pub(super) skip: Vec<String>,
    /// The values to try for a field, in place of generated ones.
    #[serde(default)]
    pub(super) values: BTreeMap<String, Vec<Value>>,
    /// Findings that are known, and that fail no case.
    #[serde(default)]
    pub(super) accept: Vec<Accept>,
    /// Objects that need not be repaired or go, each as "Kind" or "Kind/name". Those of [suite.lifecycle] count too.
    #[serde(default)]
    pub(super) ignore: Vec<String>,
    /// How many pairs of fields are changed together. The default is 12.
    pub(super) pairs: Option<usize>,
    /// Picks among enum values, ports, pairs and crash points. The same seed gives the same trials.
    #[serde(default)]
    pub(super) seed: u64,
    /// A file or a folder with the resource's CRD, if the operator's manifests do not have it.
    pub(super) crd: Option<PathBuf>,
    /// Each process of the operator gets a network namespace with loopback alone. The default is true.
    pub(super) own_network: Option<bool>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Upgrade {
    /// The last custom resource in this file is the one to watch. The default is each sample of [suite.lifecycle].
    pub(super) sample: Option<PathBuf>,
    /// When the resource is ready.
    pub(super) ready: Option<Readiness>,
    /// The labels of the pods that must not be replaced. The default is all pods.
    pub(super) selector: Option<String>,
    /// How long the new build is watched. The default is "10s".
    pub(super) observe: Option<Time>,
    /// Findings that are known, and that fail no case.
    #[serde(default)]
    pub(super) accept: Vec<Accept>,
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

impl Lifecycle {
    /// Each sample's file, and when its resource is ready.
    fn files(&self) -> impl Iterator<Item = (&Path, Option<Readiness>)> {
        self.samples.iter().map(|entry| match entry {
            Entry::File(file) => (&**file, self.ready.clone()),
            Entry::Table(EntryTable { file, ready }) => (&**file, ready.clone().or(self.ready.clone())),
        })
    }

    pub(super) fn read_samples(&self, project: &Project) -> Result<Vec<Sample>> {
        ensure!(!self.samples.is_empty(), "`samples` is empty; name a file with a resource");
        let one = |(file, ready): (&Path, _)| {
            let sample = read(project, file, ready)?;
            let has_namesake =
                self.files().any(|(other, _)| other != file && other.file_stem() == file.file_stem());
            Ok(Sample {
                name: if has_namesake { sample.file.clone() } else { sample.name.clone() },
                quiet: self.quiet.map_or(sample.quiet, |time| time.0),
                ignore: self.ignore.clone(),
                namespace: self.namespace.clone(),
                ..sample
            })
        };
        self.files().map(one).collect()
    }
}

/// The one sample of `explore` or `upgrade`, given the keys `sample` and `ready` of its table.
pub(super) fn own_or_first_sample(
    project: &Project,
    file: Option<&Path>,
    ready: Option<Readiness>,
) -> Result<Sample> {
    let lifecycle = project.suite_table::<Lifecycle>("lifecycle")?;
    let listed =
        lifecycle.iter().flat_map(Lifecycle::files).find(|(other, _)| file.is_none_or(|file| file == *other));
    let file = file
        .or(listed.as_ref().map(|(file, _)| *file))
        .context("it has no sample; set `sample`, or `samples` in [suite.lifecycle]")?;
    let sample = read(project, file, ready.or(listed.and_then(|(_, ready)| ready)))?;
    Ok(Sample { ignore: lifecycle.iter().flat_map(|table| table.ignore.clone()).collect(), ..sample })
}

fn read(project: &Project, file: &Path, ready: Option<Readiness>) -> Result<Sample> {
    ready.iter().try_for_each(Readiness::validate)?;
    let ((companions, resource), name) =
        (read_sample(project, file)?, file.file_stem().unwrap_or_default().display().to_string());
    Ok(Sample {
        name,
        file: file.display().to_string(),
        companions,
        resource,
        ready,
        quiet: Duration::from_secs(5),
        own_network: true,
        ..Sample::default()
    })
}
