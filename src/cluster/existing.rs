//! The provider for a user's own cluster. What a run leaves there is removed by the next run on that cluster.

use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
    config::Kubeconfig,
};

use super::{
    Booting, Capabilities, Cluster, StateDir,
    provider::{Prepared, Provider},
    record::Record,
};
use crate::{
    api::{Inventory, Server, Timeout, WaitAll, api_for, within},
    config::{ProviderName, Target},
    output::{Warning, progress},
    tools::cache,
};

/// The label on each case's namespace. Its value is the name of the run's state folder.
pub(crate) const RUN_LABEL: &str = "kind-e2e.local/run";
const CAN: Capabilities = Capabilities { runs_pods: true, controls_nodes: false, is_ours: false };

pub(super) struct Existing;

#[async_trait(?Send)]
impl Provider for Existing {
    fn capabilities(&self) -> Capabilities {
        CAN
    }

    async fn prepare(&self, target: &Target, _: &StateDir) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(target.kubeconfig.clone()))
    }

    async fn reopen(&self, _: &StateDir) -> Result<Cluster> {
        bail!("the credentials of an existing cluster are not kept; pass --kubeconfig")
    }

    /// The cluster is not the runner's to remove.
    async fn remove(&self, _: &StateDir) -> Result<()> {
        Ok(())
    }
}

#[async_trait(?Send)]
impl Prepared for Kubeconfig {
    fn fingerprint(&self) -> String {
        cache::fingerprint(self.clusters.iter().filter_map(|named| named.cluster.as_ref()?.server.as_ref()))
    }

    async fn create(&self, state: &StateDir, _: Booting) -> Result<Cluster> {
        let mut cluster = Cluster::connect(CAN, self, state, None).await?;
        cluster.joined = Some(within(Duration::from_secs(20), cluster.server.now()).await?);
        remove_leftovers(&cluster.server, &self.fingerprint()).await?;
        Ok(cluster)
    }
}

/// Removes what earlier runs left on this cluster. A failure is only a warning, so that this run can go on.
async fn remove_leftovers(server: &Server, fingerprint: &str) -> Result<()> {
    let was_here =
        |record: &Record| record.provider == ProviderName::Existing && record.fingerprint == fingerprint;
    for state in StateDir::claim(was_here).await? {
        let label = format!("Removing what the run {} left on this cluster", state.name);
        match progress::step(label, within(Duration::from_mins(10), empty(server, &state))).await {
            Ok(()) => state.delete().await?,
            Err(error) => Warning::minor(format!("{error:#}\n`kind-e2e down` stops these attempts.")).raise(),
        }
    }
    Ok(())
}

/// Ends a run. The state folder stays if objects may remain, so that the next run can find and remove them.
pub(super) async fn release(state: StateDir, server: Option<&Server>, is_for_inspection: bool) -> Result<()> {
    match server {
        Some(server) if is_for_inspection || has_leftovers(server, &state).await => {
            progress::note("The next run on this cluster removes what this one has left there.");
            Ok(())
        }
        _ => state.delete().await,
    }
}

/// Whether objects of this run remain. If the cluster does not answer, they are assumed to.
async fn has_leftovers(server: &Server, state: &StateDir) -> bool {
    let look = async {
        for inventory in
            [Inventory::of_cases(&state.dir)].into_iter().chain(Inventory::of_all_packages(&state.dir))
        {
            if inventory.has_living(server).await? {
                return Ok(true);
            }
        }
        Ok(!namespaces(server, state).await?.is_empty())
    };
    within(Duration::from_secs(20), look).await.unwrap_or(true)
}

/// Whether the folder is that of a run which got as far as changing an existing cluster.
pub(super) fn may_have_objects(state: &StateDir) -> bool {
    let record = state.record();
    record.provider == ProviderName::Existing && record.has_started()
}

/// Removes a killed run's copy of the user's credentials.
pub(super) fn remove_credentials(state: &StateDir) -> Result<()> {
    let files = state.dir.read_dir()?.flatten();
    let mut copies = files.filter(|file| file.file_name().to_string_lossy().starts_with("kubeconfig-"));
    Ok(copies.try_for_each(|file| std::fs::remove_file(file.path()))?)
}

pub(super) fn selector(state: &StateDir) -> String {
    format!("{RUN_LABEL}={}", state.name)
}

async fn namespaces(server: &Server, state: &StateDir) -> Result<Vec<Namespace>> {
    let (api, selector) =
        (api_for::<Namespace>(&server.client, ""), ListParams::default().labels(&selector(state)));
    match within(Duration::from_secs(10), async { Ok(api.list(&selector).await) }).await? {
        // A user who may not list namespaces works in one that was there before.
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(Vec::new()),
        listed => Ok(listed?.items),
    }
}

/// Deletes what a run left. The operator goes last, because it may have to remove the objects' finalizers.
async fn empty(server: &Server, state: &StateDir) -> Result<()> {
    let api = api_for::<Namespace>(&server.client, "");
    let left = namespaces(server, state).await?;
    for namespace in left.iter().filter(|left| left.metadata.deletion_timestamp.is_none()) {
        api.delete(&namespace.name_any(), &DeleteParams::default()).await?;
    }
    // This precedes the wait, because a pod on a simulated node disappears only once its Node is deleted.
    let mut first_error = Inventory::of_cases(&state.dir).remove_unless(server, |_| false).await;
    let namespaces =
        WaitAll::new(api, "Namespace", &selector(state), Timeout::unlogged(Duration::from_mins(3)));
    if !left.is_empty() {
        first_error = first_error.and(namespaces.gone().await);
    }
    for inventory in Inventory::of_all_packages(&state.dir) {
        first_error = first_error.and(inventory.remove_unless(server, |_| false).await);
    }
    first_error
}
