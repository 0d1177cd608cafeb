//! The operator in its own pods, on a cluster with kubelets.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;

use super::{
    Build, Deployed, Destination, Monitor, READY_WITHIN, Runtime, Stop, leader, pods::PodWatch,
    workload::Workload,
};
use crate::{
    api::{Server, Timeout, within},
    cluster::Cluster,
    config::Package,
};

pub(in crate::operator) struct InCluster {
    server: Server,
    monitor: Arc<Monitor>,
    /// The runner may delete the Lease of a dead leader.
    may_release: bool,
    running: Mutex<Option<Arc<Running>>>,
}

struct Running {
    workloads: Vec<Workload>,
    pods: PodWatch,
}

impl InCluster {
    pub fn new(cluster: &Cluster, monitor: Arc<Monitor>) -> Self {
        Self {
            server: cluster.server.clone(),
            monitor,
            may_release: cluster.can.is_ours,
            running: Mutex::default(),
        }
    }

    fn running(&self) -> Option<Arc<Running>> {
        self.running.lock().unwrap().clone()
    }
}

#[async_trait]
impl Runtime for InCluster {
    async fn start(
        &self,
        build: Build,
        package: &Package,
        deployed: &Deployed,
        _: Destination<'_>,
    ) -> Result<()> {
        let workloads = workloads_of(package, deployed);
        let images =
            |workloads: &[Workload]| Vec::from_iter(workloads.iter().flat_map(|it| it.images.clone()));
        let is_the_same =
            self.running().is_some_and(|before| images(&before.workloads) == images(&workloads));
        let queries = workloads.iter().map(Workload::pod_query).collect();
        let pods = PodWatch::start(&self.server, queries, self.monitor.clone()).await;
        *self.running.lock().unwrap() = Some(Arc::new(Running { workloads, pods }));
        ensure!(
            build == Build::Current || !is_the_same,
            "it runs the same images as the current build, so an upgrade would test nothing; check [operator.previous]"
        );
        Ok(())
    }

    async fn ready(&self) -> Result<()> {
        let Some(running) = self.running() else { return Ok(()) };
        wait_until_ready(&running.workloads, &self.server, false, self.may_release).await
    }

    async fn refresh(&self) -> Result<()> {
        let Some(running) = self.running() else { return Ok(()) };
        within(Duration::from_secs(30), running.pods.refresh()).await
    }

    async fn kill(&self, _: Stop, timeout: &Timeout) -> Result<()> {
        let running = self.running().filter(|running| !running.workloads.is_empty());
        let running = running.context("the operator has no Deployment, StatefulSet or DaemonSet to kill")?;
        let kills = running.workloads.iter().map(|workload| workload.kill_pods(&self.server, timeout));
        futures::future::try_join_all(kills).await.map(drop).context("cannot kill the operator")
    }
}

pub(in crate::operator) fn workloads_of(package: &Package, deployed: &Deployed) -> Vec<Workload> {
    deployed.applied.iter().filter_map(|object| Workload::of(object, &package.namespace)).collect()
}

/// Waits for each rollout and its leader. A crash loop fails at once only if `is_new`: a build that has run
/// may recover.
pub(in crate::operator) async fn wait_until_ready(
    workloads: &[Workload],
    server: &Server,
    is_new: bool,
    may_release: bool,
) -> Result<()> {
    for workload in workloads {
        let ready = async {
            workload.ready(server, &Timeout::unlogged(READY_WITHIN), is_new).await?;
            leader::wait_for_pods(server, workload, may_release).await
        };
        if let Err(error) = ready.await {
            let log = within(Duration::from_secs(10), workload.log_tail(server)).await;
            let advice = crate::deadline::advice(&error);
            bail!("it is not ready: {error:#}{advice}\n{}", log.unwrap_or_default());
        }
    }
    Ok(())
}
