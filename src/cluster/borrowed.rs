//! What runs leave on an existing cluster. Only a run on that same cluster removes it.

use std::{path::Path, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
    config::Kubeconfig,
};

use super::slot::Slot;
use crate::{
    api::{Ledger, Patience, Server, WaitAll, api_for, within},
    config::Provider,
    event::progress,
    tools::cache,
};

/// On each namespace of a case. Its value is the name of the run's slot.
pub(crate) const RUN_LABEL: &str = "kind-e2e.local/run";

/// Stands for a cluster's address.
pub(super) fn fingerprint(kubeconfig: &Kubeconfig) -> String {
    cache::fingerprint(kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref()?.server.as_ref()))
}

/// Removes what ended runs left on this cluster. A failure to do so is no reason to stop this run.
pub(super) async fn remove_leftovers(server: &Server, fingerprint: &str) -> Result<()> {
    let ended =
        Slot::claim(|record| record.provider == Provider::Existing && record.fingerprint == fingerprint)
            .await?;
    for slot in ended.into_iter().filter(Slot::is_held) {
        let label = format!("Removing what the run {} left on this cluster", slot.name);
        match progress::step(label, within(Duration::from_mins(10), empty(server, &slot))).await {
            Ok(()) => slot.destroy().await?,
            Err(error) => {
                progress::note(format_args!("warning: {error:#}\n`kind-e2e down` stops these attempts."))
            }
        }
    }
    Ok(())
}

/// Whether the cluster holds something of this run, or may.
pub(super) async fn has_leftovers(server: &Server, slot: &Slot) -> bool {
    let look = async {
        for ledger in [Ledger::of_cases(&slot.dir)].into_iter().chain(Ledger::of_all_packages(&slot.dir)) {
            if ledger.has_living(server).await? {
                return Ok(true);
            }
        }
        Ok(!namespaces(server, slot).await?.is_empty())
    };
    within(Duration::from_secs(20), look).await.unwrap_or(true)
}

/// Removes a killed run's copy of the user's credentials.
pub(super) fn remove_credentials(dir: &Path) -> Result<()> {
    for file in
        dir.read_dir()?.flatten().filter(|file| file.file_name().to_string_lossy().starts_with("kubeconfig-"))
    {
        std::fs::remove_file(file.path())?;
    }
    Ok(())
}

pub(super) fn selector(slot: &Slot) -> String {
    format!("{RUN_LABEL}={}", slot.name)
}

async fn namespaces(server: &Server, slot: &Slot) -> Result<Vec<Namespace>> {
    let (api, selector) =
        (api_for::<Namespace>(&server.client, ""), ListParams::default().labels(&selector(slot)));
    within(Duration::from_secs(10), async { Ok(api.list(&selector).await?.items) }).await
}

/// The operator goes last, since the cases' objects may need it for their finalizers.
async fn empty(server: &Server, slot: &Slot) -> Result<()> {
    let api = api_for::<Namespace>(&server.client, "");
    for namespace in
        namespaces(server, slot).await?.iter().filter(|left| left.metadata.deletion_timestamp.is_none())
    {
        api.delete(&namespace.name_any(), &DeleteParams::default()).await?;
    }
    // Before the wait: a pod on a simulated node goes only after that node has.
    let mut first_error = Ledger::of_cases(&slot.dir).remove_unless(server, |_| false).await;
    let namespaces =
        WaitAll::new(api, "Namespace", &selector(slot), Patience::unlogged(Duration::from_mins(3)));
    first_error = first_error.and(namespaces.gone().await);
    for ledger in Ledger::of_all_packages(&slot.dir) {
        first_error = first_error.and(ledger.remove_unless(server, |_| false).await);
    }
    first_error
}
