//! The operator under test: its images, its manifests, and when it is ready.

mod build;
mod installed;
mod manifests;
mod monitor;
mod pods;
mod process;
mod workload;

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::monitor::{Incident, Monitor};
use self::{installed::Installed, pods::PodWatch, process::Process, workload::Workload};
use crate::{
    api::{self, Patience, Server},
    cluster::Cluster,
    config::{OperatorSettings, Provider},
    event::progress,
    tools::{Cmd, Daemon, cache},
};

const READY_WITHIN: Duration = Duration::from_mins(3);

pub(crate) struct Operator {
    server: Server,
    /// What runs it in a cluster with kubelets.
    workloads: Vec<Workload>,
    pods: OnceLock<PodWatch>,
    /// What runs it beside a bare cluster.
    process: Option<(Arc<Process>, AbortOnDropHandle<()>)>,
    objects: Installed,
    pub monitor: Arc<Monitor>,
    /// Why it did not come back from a death, so that only one case waits in vain.
    lost: OnceLock<String>,
}

impl Operator {
    /// Starts nothing yet, so that `remove` can undo a `deploy` that failed half way.
    pub fn new(settings: &OperatorSettings, cluster: &Cluster, project: &Path) -> Self {
        let monitor = Arc::new(Monitor::new());
        let local = settings.local.as_ref().filter(|_| cluster.provider == Provider::Bare);
        let process = local.map(|local| {
            let env = settings.env.iter().fold(cluster.env(), |env, (name, value)| env.set(name, value));
            let command = Cmd::of_user(&local.command.0, project).env(&env);
            let process =
                Arc::new(Process::new(Daemon::named("operator", &cluster.dir), command, monitor.clone()));
            (process.clone(), AbortOnDropHandle::new(tokio::spawn(process.supervise())))
        });
        let workloads =
            settings.objects.iter().filter_map(|object| Workload::of(object, &settings.namespace));
        let workloads = if process.is_some() { Vec::new() } else { workloads.collect() };
        Self {
            server: cluster.server.clone(),
            workloads,
            pods: OnceLock::new(),
            process,
            objects: Installed::new(cluster, &settings.namespace),
            monitor,
            lost: OnceLock::new(),
        }
    }

    /// Without `may_replace`, an object of the manifests that exists already is an error.
    pub async fn deploy(
        &self,
        settings: &OperatorSettings,
        cluster: &Cluster,
        project: &Path,
        may_replace: bool,
    ) -> Result<()> {
        let mut objects = settings.objects.clone();
        if self.process.is_some() {
            objects.retain(manifests::works_without_pods);
        }
        let builds = build::build(settings, cluster, project).await?;
        let revision = cache::fingerprint(builds.into_iter().chain([json!(objects).to_string()]));
        let loaded = if cluster.nodes.is_some() { &settings.images[..] } else { &[] };
        objects.iter_mut().for_each(|object| manifests::adapt(object, loaded, &settings.env, &revision));
        manifests::sort(&mut objects);

        let deploy = async {
            self.objects.apply(&objects, may_replace).await?;
            if let Some((process, _)) = &self.process {
                return process.start().await;
            }
            self.wait_until_ready(true).await?;
            let scopes = self.workloads.iter().map(Workload::pod_scope).collect();
            let _ = self.pods.set(PodWatch::start(&self.server, scopes, self.monitor.clone()).await);
            Ok(())
        };
        progress::step("Deploying the operator", api::within(Duration::from_mins(10), deploy)).await
    }

    /// Waits until it runs again, after it has died or may have.
    pub async fn ready(&self) -> Result<()> {
        if let Some(why) = self.lost.get() {
            anyhow::bail!("{why}");
        }
        let ready = self.wait_until_ready(false).await;
        ready.inspect_err(|error| _ = self.lost.set(format!("{error:#}")))
    }

    /// Brings the monitor up to the present.
    pub async fn look(&self) -> Result<()> {
        if let Some((process, _)) = &self.process {
            process.look().await;
        }
        match self.pods.get() {
            Some(pods) => api::within(Duration::from_secs(30), pods.look()).await,
            None => Ok(()),
        }
    }

    /// A crash loop ends the wait only for a new build. One that has worked may work again.
    async fn wait_until_ready(&self, is_new: bool) -> Result<()> {
        if let Some((process, _)) = &self.process {
            return process.ready().await;
        }
        for workload in &self.workloads {
            if let Err(error) = workload.ready(&self.server, &Patience::unlogged(READY_WITHIN), is_new).await
            {
                let log = api::within(Duration::from_secs(10), workload.log_tail(&self.server)).await;
                anyhow::bail!("the operator is not ready: {error:#}\n{}", log.unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Ends the running operator without warning, and returns once it is dead. A new one starts.
    pub async fn kill(&self, patience: &Patience) -> Result<()> {
        if let Some((process, _)) = &self.process {
            return process.kill().await;
        }
        anyhow::ensure!(
            !self.workloads.is_empty(),
            "operator.manifests has no Deployment, StatefulSet or DaemonSet to kill"
        );
        let kills = self.workloads.iter().map(|workload| workload.kill_pods(&self.server, patience));
        futures::future::try_join_all(kills).await.map(drop).context("cannot kill the operator")
    }

    /// Stops a local process. Objects go only if `objects`: elsewhere the cluster takes them along.
    pub async fn remove(&self, objects: bool) -> Result<()> {
        if let Some((process, _)) = &self.process {
            process.stop().await?;
        }
        if objects {
            api::within(Duration::from_mins(5), self.objects.remove_all())
                .await
                .context("cannot remove the operator")?;
        }
        Ok(())
    }
}
