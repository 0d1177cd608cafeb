//! Removes from a kept cluster what earlier runs have deployed and this one does not, so that it is like a new one.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Destination, READY_WITHIN, helm::Chart, render};
use crate::{
    api::{Created, Inventory, Server, Timeout},
    cluster::HelmRelease,
    config::{Helm, OperatorSettings, Package},
    output::progress,
    tools::{items, text},
};

pub(in crate::operator) async fn remove(
    settings: &OperatorSettings,
    destination: Destination<'_>,
) -> Result<()> {
    let (server, state) = (&destination.cluster.server, &destination.cluster.state);
    let wanted = |key: &str| {
        settings.dependencies.iter().chain([&settings.current]).find(|package| package.key == key)
    };
    for (key, earlier) in state.record().charts.into_iter().rev() {
        // Helm refuses to install over the objects of another release, even of one whose install has failed.
        let is_wanted =
            wanted(&key).and_then(Package::helm_release) == Some((&earlier.namespace, &earlier.name));
        if !is_wanted || !earlier.is_deployed {
            let label =
                format!("Removing the Helm release {}/{} of an earlier run", earlier.namespace, earlier.name);
            progress::step(label, uninstall(&key, earlier, destination)).await?;
            state.update(|record| _ = record.charts.remove(&key))?;
        }
    }
    let keys = (settings.dependencies.len() + 1..).map(Package::key_of_dependency);
    for inventory in keys.map(|key| Inventory::of_package(&state.dir, &key)).take_while(Inventory::exists) {
        let removed = inventory.remove_unless(server, |_| false).await;
        removed.context("cannot remove a dependency of an earlier run")?;
    }
    Ok(())
}

/// The server does not let a CRD lose a version in which objects may be stored. So going from one build to the other
/// may have to start with no CRD, as a new cluster would.
pub(in crate::operator) async fn remove_crds_in_the_way(package: &Package, server: &Server) -> Result<()> {
    let objects = render(package).await.unwrap_or_default();
    for crd in objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
        let Ok(api) = server.api_of_object(crd, "", Duration::ZERO).await else { continue };
        let Some(stored) = api.get_opt(text(&crd["metadata"]["name"])).await? else { continue };
        let is_kept = |version: &Value| {
            crd["spec"]["version"] == *version
                || items(&crd["spec"]["versions"]).any(|it| it["name"] == *version)
        };
        if !items(&stored.data["status"]["storedVersions"]).all(is_kept)
            || crd["spec"].get("scope").is_some_and(|it| stored.data["spec"]["scope"] != *it)
        {
            let stored = Created::new(api, &stored);
            stored.delete().await?;
            stored.gone(&Timeout::unlogged(READY_WITHIN)).await?;
        }
    }
    Ok(())
}

async fn uninstall(key: &str, release: HelmRelease, destination: Destination<'_>) -> Result<()> {
    let helm = Some(Helm { release: Some(release.name), ..Helm::default() });
    let package = Package { key: key.to_owned(), namespace: release.namespace, helm, ..Package::default() };
    Chart::of(&package).await?.context("it is no chart")?.uninstall(destination, &[]).await
}
