//! The operator under test: its images, its manifests, and when it is ready.

mod manifests;
mod workload;

use std::{path::Path, sync::Mutex, time::Duration};

use anyhow::{Context, Result};
use serde_json::json;

use self::workload::Workload;
use crate::{
    api::{Created, Patience, Server},
    cluster::Cluster,
    config::{OperatorSettings, Provider},
    event::progress,
    tools::{Cmd, Daemon},
};

const READY_WITHIN: Duration = Duration::from_mins(3);

pub(crate) struct Operator {
    server: Server,
    /// What runs it in a cluster with kubelets.
    workloads: Vec<Workload>,
    /// What runs it beside a bare cluster.
    process: Option<(Daemon, Cmd)>,
    created: Mutex<Vec<Created>>,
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
        Self { server: cluster.server.clone(), workloads, process, created: Mutex::default() }
    }

    pub async fn deploy(&self, settings: &OperatorSettings, cluster: &Cluster, project: &Path) -> Result<()> {
        let mut objects = settings.objects.clone();
        if self.process.is_some() {
            objects.retain(manifests::works_without_pods);
            if let Some(build) = settings.local.as_ref().and_then(|local| local.build.as_ref()) {
                progress::step("Building the operator", Cmd::of_user(&build.0, project).run()).await?;
            }
        }
        let mut builds = Vec::new();
        if let Some(nodes) = &cluster.nodes {
            for image in &settings.images {
                if let Some(build) = &image.build {
                    let env = nodes.env().set("IMAGE", &image.name);
                    let command = Cmd::of_user(&build.0, project).env(&env);
                    progress::step(format!("Building {}", image.name), command.run()).await?;
                }
                builds.push((image.name.as_str(), nodes.load_image(&image.name).await?));
            }
        }
        objects.iter_mut().for_each(|object| manifests::adapt(object, &builds, &settings.env));
        manifests::sort(&mut objects);

        progress::step("Deploying the operator", async {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": settings.namespace}});
            let declares_it =
                |object: &serde_json::Value| crate::manifest::matches(&namespace, object).is_ok();
            let missing = (!objects.iter().any(declares_it)).then_some(&namespace);
            for object in missing.into_iter().chain(&objects) {
                let api =
                    self.server.api_of_object(object, &settings.namespace, Duration::from_secs(30)).await?;
                let (_, created) = self.server.apply(&api, object).await?;
                self.created.lock().unwrap().extend(created);
                if let Some((api_version, kind)) = manifests::defined_kind(object) {
                    self.server.api_of(&api_version, kind, &settings.namespace, READY_WITHIN).await?;
                }
            }
            if let Some((daemon, command)) = &self.process {
                daemon.stop(Duration::ZERO).await?;
                daemon.start(command)?;
            }
            self.ready().await
        })
        .await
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
        let created = std::mem::take(&mut *self.created.lock().unwrap());
        let mut first_error = Ok(());
        for object in created.iter().rev().filter(|_| objects) {
            let removed = async {
                object.delete().await.and(object.gone(&Patience::unlogged(Duration::from_mins(1))).await)
            };
            first_error = first_error.and(removed.await);
        }
        first_error.context("cannot remove the operator")
    }
}
