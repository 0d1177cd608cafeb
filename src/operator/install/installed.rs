//! Applying a package's manifests, and recording which objects the runner created.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};

use super::{READY_WITHIN, manifests};
use crate::{
    api::{Inventory, Server},
    cluster::Cluster,
    config::Package,
    manifest::{describe, matches},
};

pub(super) struct Installed {
    server: Server,
    namespace: String,
    /// The objects that the runner created. The list is on disk, so the next run on a kept cluster has it.
    inventory: Inventory,
}

impl Installed {
    pub fn new(cluster: &Cluster, package: &Package) -> Self {
        Self {
            server: cluster.server.clone(),
            namespace: package.namespace.clone(),
            inventory: Inventory::of_package(&cluster.state.dir, &package.key),
        }
    }

    /// Applies these objects, and prunes those that the runner created earlier and that are not among them.
    pub async fn apply(&self, objects: &[Value], may_replace: bool) -> Result<()> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        let implied = objects.iter().all(|object| matches(&namespace, object).is_err()).then_some(&namespace);
        let objects: Vec<_> = implied.into_iter().chain(objects).collect();
        self.inventory
            .remove_unless(&self.server, |created| objects.iter().any(|object| self.is_same(object, created)))
            .await?;

        for &object in &objects {
            let api =
                self.server.api_of_object(object, &self.namespace, Duration::from_secs(30)).await.map_err(
                    |error| {
                        if error.is::<kube::Error>() {
                            error
                        } else {
                            anyhow!(
                                "{error:#}. To deploy without it, add leave_out = [{}] to its table",
                                object["kind"]
                            )
                        }
                    },
                )?;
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
            if let (stored, Some(_)) = self.server.apply(&api, object, READY_WITHIN).await? {
                self.inventory.add(&stored)?;
            }
        }
        for (api_version, kind) in objects.into_iter().filter_map(manifests::defined_kind) {
            self.server.api_of(&api_version, kind, &self.namespace, READY_WITHIN).await?;
        }
        Ok(())
    }

    pub async fn remove_all(&self) -> Result<()> {
        self.inventory.remove_unless(&self.server, |_| false).await
    }

    /// Whether a manifest describes an object that was created earlier. The API version may differ.
    fn is_same(&self, object: &Value, created: &Value) -> bool {
        let group = |object: &Value| Some(object["apiVersion"].as_str()?.split_once('/')?.0.to_owned());
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
        (group(object), describe(object)) == (group(created), describe(created))
            && created["metadata"]["namespace"].as_str().is_none_or(|stored| stored == namespace)
    }
}
