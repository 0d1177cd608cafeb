//! The operator under test: its images, its manifests, and when it is ready.

mod build;
mod installed;
mod manifests;
mod workload;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use serde_json::json;

use self::{installed::Installed, workload::Workload};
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
    /// What runs it beside a bare cluster.
    process: Option<(Daemon, Cmd)>,
    objects: Installed,
}

impl Operator {
    /// Starts nothing yet, so that `remove` can undo a `deploy` that failed half way.
    pub fn new(settings: &OperatorSettings, cluster: &Cluster, project: &Path) -> Self {
        let local = settings.local.as_ref().filter(|_| cluster.provider == Provider::Bare);
        let process = local.map(|local| {
            let env = settings.env.iter().fold(cluster.env(), |env, (name, value)| env.set(name, value));
            (Daemon::named("operator", &cluster.dir), Cmd::of_user(&local.command.0, project).env(&env))
        });
        let workloads =
            settings.objects.iter().filter_map(|object| Workload::of(object, &settings.namespace));
        let workloads = if process.is_some() { Vec::new() } else { workloads.collect() };
        Self {
            server: cluster.server.clone(),
            workloads,
            process,
            objects: Installed::new(cluster, &settings.namespace),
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
            if let Some((daemon, command)) = &self.process {
                daemon.stop(Duration::ZERO).await?;
                daemon.start(command)?;
            }
            self.ready().await
        };
        progress::step("Deploying the operator", api::within(Duration::from_mins(10), deploy)).await
    }

    pub async fn ready(&self) -> Result<()> {
        if let Some((daemon, _)) = &self.process {
            return daemon.ensure_running();
        }
        for workload in &self.workloads {
            if let Err(error) = workload.ready(&self.server, &Patience::unlogged(READY_WITHIN)).await {
                anyhow::bail!("the operator is not ready: {error:#}\n{}", self.log_tail().await);
            }
        }
        Ok(())
    }

    /// Ends the running operator without warning, and returns once it is dead. A new one starts.
    pub async fn kill(&self, patience: &Patience) -> Result<()> {
        if let Some((daemon, command)) = &self.process {
            daemon.ensure_running()?;
            daemon.stop(Duration::ZERO).await?;
            return daemon.start(command);
        }
        anyhow::ensure!(
            !self.workloads.is_empty(),
            "operator.manifests has no Deployment, StatefulSet or DaemonSet to kill"
        );
        let kills = self.workloads.iter().map(|workload| workload.kill_pods(&self.server, patience));
        futures::future::try_join_all(kills).await.map(drop).context("cannot kill the operator")
    }

    pub async fn log_tail(&self) -> String {
        if let Some((daemon, _)) = &self.process {
            let exited = if daemon.pid().is_none() { "\n[the operator has exited]" } else { "" };
            return daemon.log_tail() + exited;
        }
        let mut text = String::new();
        for workload in &self.workloads {
            text += &workload.log_tail(&self.server).await.unwrap_or_default();
        }
        text
    }

    /// Stops a local process. Objects go only if `objects`: elsewhere the cluster takes them along.
    pub async fn remove(&self, objects: bool) -> Result<()> {
        if let Some((daemon, _)) = &self.process {
            daemon.stop(Duration::ZERO).await?;
        }
        if objects {
            api::within(Duration::from_mins(5), self.objects.remove_all())
                .await
                .context("cannot remove the operator")?;
        }
        Ok(())
    }
}
