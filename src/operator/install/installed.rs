//! Applying a package's manifests, and recording which objects the runner created.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{Destination, READY_WITHIN, manifests};
use crate::{
    api::Inventory,
    config::Package,
    manifest::{describe, matches},
    tools::namespace_of,
};

/// Applies these objects, and prunes those that the runner created earlier and that are not among them.
pub(super) async fn apply(package: &Package, objects: &[Value], destination: Destination<'_>) -> Result<()> {
    let (server, namespace) = (&destination.cluster.server, &package.namespace);
    let home = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
    let implied = objects.iter().all(|object| matches(&home, object).is_err()).then_some(&home);
    let objects: Vec<_> = implied.into_iter().chain(objects).collect();
    // The inventory is on disk, so the next run on a kept cluster has it.
    let inventory = Inventory::of_package(&destination.cluster.state.dir, &package.key);
    let is_wanted = |created: &Value| objects.iter().any(|object| is_same(object, namespace, created));
    inventory.remove_unless(server, is_wanted).await?;

    for &object in &objects {
        let api = match server.api_of_object(object, namespace, Duration::from_secs(30)).await {
            Err(error) if !error.is::<kube::Error>() => {
                bail!("{error:#}. To deploy without it, add leave_out = [{}] to its table", object["kind"])
            }
            api => api?,
        };
        if !destination.may_replace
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
        if let (stored, Some(_)) = server.apply(&api, object, READY_WITHIN).await? {
            inventory.add(&stored)?;
        }
    }
    for (api_version, kind) in objects.into_iter().filter_map(manifests::defined_kind) {
        server.api_of(&api_version, kind, namespace, READY_WITHIN).await?;
    }
    Ok(())
}

/// Whether a manifest for `namespace` describes an object that was created earlier. The API version may differ.
fn is_same(object: &Value, namespace: &str, created: &Value) -> bool {
    let group = |object: &Value| Some(object["apiVersion"].as_str()?.split_once('/')?.0.to_owned());
    let namespace = namespace_of(object, namespace);
    (group(object), describe(object)) == (group(created), describe(created))
        && namespace_of(created, namespace) == namespace
}
