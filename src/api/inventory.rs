//! A record on disk of objects that the runner created, so that a later run can remove them.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use itertools::Itertools;
use kube::{Api, api::DynamicObject};
use serde_json::{Value, json};

use super::{Created, Server, Timeout};

/// A file with one line of JSON for each created object, oldest first.
pub(crate) struct Inventory(PathBuf);

impl Inventory {
    pub fn of_package(cluster_dir: &Path, key: &str) -> Self {
        Self(cluster_dir.join(format!("package-{key}.jsonl")))
    }

    /// Every package's inventory in removal order: the operator, then its dependencies from last to first.
    pub fn of_all_packages(cluster_dir: &Path) -> Vec<Self> {
        let files = cluster_dir.read_dir().into_iter().flatten().flatten();
        let ours = files.filter(|file| file.file_name().to_string_lossy().starts_with("package-"));
        ours.map(|file| file.path()).sorted().rev().map(Self).collect()
    }

    /// The inventory of the objects that cases created outside their own namespaces.
    pub fn of_cases(cluster_dir: &Path) -> Self {
        Self(cluster_dir.join("cases.jsonl"))
    }

    /// The inventory of what a run's tests have left on a kept cluster.
    pub fn of_leftovers(cluster_dir: &Path) -> Self {
        Self(cluster_dir.join("leftovers.jsonl"))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    pub fn add(&self, object: &DynamicObject) -> Result<()> {
        let (types, of) = (object.types.clone().unwrap_or_default(), &object.metadata);
        let metadata = json!({"name": of.name, "namespace": of.namespace, "uid": of.uid});
        let entry = json!({"apiVersion": types.api_version, "kind": types.kind, "metadata": metadata});
        let open = || File::options().create(true).append(true).open(&self.0);
        Ok(crate::tools::blocking(|| open()?.write_all(format!("{entry}\n").as_bytes()))?)
    }

    /// Whether any of the recorded objects is still there.
    pub async fn has_living(&self, server: &Server) -> Result<bool> {
        for entry in self.entries() {
            let Some(api) = api_of(server, &entry).await? else { continue };
            let found = api.get_opt(entry["metadata"]["name"].as_str().unwrap_or_default()).await?;
            if found.is_some_and(|object| json!(object.metadata.uid) == entry["metadata"]["uid"]) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn uids(&self) -> BTreeSet<String> {
        self.entries()
            .iter()
            .filter_map(|entry| entry["metadata"]["uid"].as_str())
            .map(str::to_owned)
            .collect()
    }

    fn entries(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.0).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Deletes the recorded objects in order and waits for all. Their finalizers are removed, as no operator may run.
    pub async fn purge(&self, server: &Server, stays: impl Fn(&Value) -> bool) -> Result<()> {
        let mut going = Vec::new();
        for entry in self.entries().into_iter().filter(|entry| !stays(entry)) {
            let Some(api) = api_of(server, &entry).await? else { continue };
            let object = Created::new(api, &serde_json::from_value(entry)?);
            object.purge().await?;
            going.push(object);
        }
        for object in going {
            object.gone(&Timeout::unlogged(Duration::from_mins(1))).await?;
        }
        Ok(fs::remove_file(&self.0)?)
    }

    /// Deletes the recorded objects, newest first, except those that `stays` picks. An error skips no others.
    pub async fn remove_unless(&self, server: &Server, stays: impl Fn(&Value) -> bool) -> Result<()> {
        let (staying, going): (Vec<_>, Vec<_>) = self.entries().into_iter().partition(stays);
        let mut first_error = Ok(());
        for entry in going.iter().rev() {
            first_error = first_error.and(remove(server, entry).await);
        }
        first_error?;
        Ok(fs::write(&self.0, staying.iter().map(|entry| format!("{entry}\n")).collect::<String>())?)
    }
}

/// The API for an entry. `None` if its kind is no longer served, as after its CRD was deleted.
async fn api_of(server: &Server, entry: &Value) -> Result<Option<Api<DynamicObject>>> {
    let text = |key: &str| entry[key].as_str().unwrap_or_default();
    if !server.serves(text("apiVersion"), text("kind")).await? {
        return Ok(None);
    }
    server.api_of_object(entry, "", Duration::ZERO).await.map(Some)
}

async fn remove(server: &Server, entry: &Value) -> Result<()> {
    let Some(api) = api_of(server, entry).await? else { return Ok(()) };
    let object = Created::new(api, &serde_json::from_value(entry.clone())?);
    object.delete().await?;
    object.gone(&Timeout::unlogged(Duration::from_mins(1))).await
}
