//! Moves the operator's shared process out of the way of cases that start processes of their own.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use kube::config::Kubeconfig;
use tokio::sync::{Mutex, OnceCell};

use super::{
    Dedicated, Operator, READY_WITHIN,
    proxy::{NOWHERE, Proxy, Upstream},
};
use crate::{
    api::{Connections, client_for},
    output::Warning,
    tools::{Cmd, OwnNetwork},
};

#[derive(Default)]
pub(super) struct Sharing {
    upstream: OnceCell<Arc<Upstream>>,
    has_own_networks: OnceCell<bool>,
    /// Set while the shared process stands aside. One that serves webhooks then runs behind this proxy.
    aside: Mutex<Option<Option<Proxy>>>,
}

impl Operator {
    /// A process for one namespace, not yet started. With `own_network` it gets one, if this machine allows that.
    pub async fn dedicated(&self, namespace: &str, own_network: bool) -> Result<Dedicated> {
        let launch = self.launch.get().context("the operator does not run as a local process")?;
        let upstream =
            self.sharing.upstream.get_or_try_init(|| self.upstream(launch.kubeconfig.clone())).await?;
        let mut aside = self.sharing.aside.lock().await;
        if let Some((process, _)) = self.process.as_ref().filter(|_| aside.is_none()) {
            *aside = Some(match self.routes.get().filter(|routes| routes.are_in_use()) {
                None => process.stop().await.map(|()| None)?,
                Some(routes) => {
                    let proxy = Proxy::on_loopback(upstream, NOWHERE, &Arc::default())?;
                    process.start(launch.behind(proxy.kubeconfig.path())).await?;
                    routes.wait_until_listening(READY_WITHIN, || process.ensure_running()).await?;
                    Some(proxy)
                }
            });
        }
        let has_own_network =
            own_network && *self.sharing.has_own_networks.get_or_init(async || allows_own_networks()).await;
        Ok(Dedicated::new(launch.clone(), upstream.clone(), namespace, has_own_network))
    }

    /// Puts the shared process back to work, if it has stood aside and some case needs it.
    pub async fn resume(&self) -> Result<()> {
        let mut aside = self.sharing.aside.lock().await;
        let (Some((process, _)), Some(launch)) = (&self.process, self.launch.get()) else { return Ok(()) };
        if aside.is_some() && self.is_shared {
            process.start(launch.shared()).await?;
            *aside = None;
            self.ready().await?;
        }
        Ok(())
    }

    async fn upstream(&self, path: PathBuf) -> Result<Arc<Upstream>> {
        let client = client_for(&Kubeconfig::read_from(&path)?, Connections::Shared).await?;
        Ok(Arc::new(Upstream {
            default_namespace: client.default_namespace().to_owned(),
            client,
            namespaced_kinds: self.server.watchable_kinds(|_| true).await?,
            dir: path.parent().context("the kubeconfig has no folder")?.to_owned(),
        }))
    }
}

fn allows_own_networks() -> bool {
    let attempt = || {
        let network = OwnNetwork::new()?;
        Cmd::new("true").spawn_in(Some(&network), tempfile::tempfile()?, tempfile::tempfile()?)?;
        network.listener()
    };
    let warn = |error: anyhow::Error| {
        Warning::minor(format!(
            "the operator's processes share this machine's network, because no network namespace can be made: {}. \
             On Ubuntu, `sysctl kernel.apparmor_restrict_unprivileged_userns=0` allows it",
            error.root_cause()
        ))
        .raise();
    };
    attempt().map_err(warn).is_ok()
}
