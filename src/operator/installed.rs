//! The operator's objects in a cluster, and a record of those that the runner created.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{READY_WITHIN, manifests};
use crate::{
    api::{Created, Patience, Server},
    cluster::Cluster,
    manifest::{describe, matches},
};

pub(super) struct Installed {
    server: Server,
    namespace: String,
    /// On disk, so that the next run on a kept cluster knows them too.
    record: PathBuf,
}

impl Installed {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self {
            server: cluster.server.clone(),
            namespace: namespace.to_owned(),
            record: cluster.dir.join("operator.json"),
        }
    }

    /// Makes the cluster hold these objects, and none that an earlier run created beyond them.
    pub async fn apply(&self, objects: &[Value], may_replace: bool) -> Result<()> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        let implied = objects.iter().all(|object| matches(&namespace, object).is_err()).then_some(&namespace);
        let objects: Vec<_> = implied.into_iter().chain(objects).collect();
        self.remove_unless(|created| objects.iter().any(|object| identity(object) == identity(created)))
            .await?;

        for object in objects {
            let api = self.server.api_of_object(object, &self.namespace, Duration::from_secs(30)).await?;
            if !may_replace
                && let Some(name) = object["metadata"]["name"].as_str()
                && api.get_opt(name).await?.is_some()
            {
                ensure!(
                    object["kind"] == "Namespace",
                    "the cluster has {} already; remove it, or pass --allow-disruption to overwrite it",
                    describe(object)
                );
                continue;
            }
            if let (stored, Some(_)) = self.server.apply(&api, object).await? {
                let metadata = json!({"name": stored.metadata.name, "namespace": object["metadata"]["namespace"], "uid": stored.metadata.uid});
                let entry =
                    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata});
                self.save(&[self.created(), vec![entry]].concat())?;
            }
            if let Some((api_version, kind)) = manifests::defined_kind(object) {
                self.server.api_of(&api_version, kind, &self.namespace, READY_WITHIN).await?;
            }
        }
        Ok(())
    }

    pub async fn remove_all(&self) -> Result<()> {
        self.remove_unless(|_| false).await
    }

    /// Deletes created objects, last first. It goes on after an error.
    async fn remove_unless(&self, stays: impl Fn(&Value) -> bool) -> Result<()> {
        let (staying, going): (Vec<_>, Vec<_>) = self.created().into_iter().partition(stays);
        let mut first_error = Ok(());
        for entry in going.iter().rev() {
            let remove = async {
                let api = self.server.api_of_object(entry, &self.namespace, Duration::ZERO).await?;
                let object = Created::new(api, &serde_json::from_value(entry.clone())?);
                object.delete().await?;
                object.gone(&Patience::unlogged(Duration::from_mins(1))).await
            };
            first_error = first_error.and(remove.await);
        }
        first_error.and_then(|()| self.save(&staying))
    }

    fn created(&self) -> Vec<Value> {
        fs::read(&self.record).ok().and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default()
    }

    fn save(&self, created: &[Value]) -> Result<()> {
        Ok(fs::write(&self.record, serde_json::to_vec(created)?)?)
    }
}

fn identity(object: &Value) -> [&Value; 4] {
    [&object["apiVersion"], &object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]]
}
