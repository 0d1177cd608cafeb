//! A bare cluster that all contenders share.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Namespace};
use kube::{
    Api, Client, ResourceExt,
    api::ListParams,
    config::Kubeconfig,
    runtime::{reflector, watcher},
};

use crate::{project::Project, timed::Timed, workload};

const OF_CASES: &str = "kubernetes.io/metadata.name notin (default,kube-system,kube-public,kube-node-lease)";

pub struct ControlPlane {
    /// Its file `kubeconfig` has an admin's credentials.
    pub project: Project,
    pub client: Client,
}

impl ControlPlane {
    /// One case has run on it when this returns, so the controllers are at work.
    pub async fn start() -> Result<Self> {
        let project = Project::new()?;
        workload::write(&project, "first", 1, &workload::small_case())?;
        Timed::run(project.kind_e2e(&["run", "kuttl::", "--kuttl=first", "--provider=bare", "--keep"]))
            .await?;
        project.exec(r#"cp "$KUBECONFIG" kubeconfig"#).await?;
        let client = connect(Kubeconfig::read_from(project.path("kubeconfig"))?).await?;
        Ok(Self { project, client })
    }

    /// With clean-up off, each case leaves the controller's reaction behind.
    pub async fn ensure_reactions(&self, cases: usize) -> Result<()> {
        let sets = Api::<ReplicaSet>::all(self.client.clone());
        let found = sets.list_metadata(&ListParams::default().labels("release=two")).await?.items.len();
        ensure!(found == cases, "{cases} cases have left {found} new ReplicaSets");
        Ok(())
    }

    /// Deletes the namespaces of cases that are not going yet, and waits until all are gone.
    pub async fn clear(&self) -> Result<()> {
        let api = Api::<Namespace>::all(self.client.clone());
        let listed = api.list(&ListParams::default().labels(OF_CASES)).await?;
        let staying = listed.into_iter().filter(|namespace| namespace.metadata.deletion_timestamp.is_none());
        let delete =
            async |left: Namespace| api.delete(&left.name_any(), &Default::default()).await.map(drop);
        futures::stream::iter(staying).map(Ok).try_for_each_concurrent(32, delete).await?;

        let (left, writer) = reflector::store();
        let mut changes =
            reflector(writer, watcher(api, watcher::Config::default().labels(OF_CASES))).boxed();
        let all_gone = async {
            while let Some(change) = changes.try_next().await? {
                if matches!(change, watcher::Event::InitDone | watcher::Event::Delete(_)) && left.is_empty() {
                    break;
                }
            }
            Ok(())
        };
        tokio::time::timeout(Duration::from_mins(5), all_gone).await.context("some namespaces do not go")?
    }
}

pub async fn connect(kubeconfig: Kubeconfig) -> Result<Client> {
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// As the runner does, so that the floor is no slower for it.
#[allow(deprecated, reason = "ring is what kube builds with")]
pub fn prefer_quick_handshakes() {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    let _ = provider.install_default();
}
