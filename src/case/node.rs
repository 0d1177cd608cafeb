//! Breaking the real nodes of a kind cluster.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::CaseScope;
use crate::cluster::{self, Fault, Nodes};

/// One node of a kind cluster. Get it from [`Context::node`](crate::Context::node).
///
/// Each fault returns a [`NodeFault`]. Whatever becomes of the case, the fault is undone, and the
/// node runs pods again, before the next case starts.
#[derive(Clone)]
pub struct NodeHandle {
    scope: Arc<CaseScope>,
    nodes: Nodes,
    faults: Arc<Mutex<OpenFaults>>,
    name: String,
}

/// A fault that lasts until [`undo`](Self::undo), or else until the case ends. Dropping it does nothing.
#[derive(Clone)]
pub struct NodeFault {
    node: NodeHandle,
    fault: Fault,
    /// This lock is held while the fault is being undone, so that two clones do not both undo it.
    is_undone: Arc<tokio::sync::Mutex<bool>>,
}

impl NodeHandle {
    pub(super) async fn named(scope: &Arc<CaseScope>, name: &str) -> Result<Self> {
        let handles = scope.home.nodes.clone().zip(scope.faults.clone());
        let (nodes, faults) = handles.context("to break a node, mark the case `disrupts_nodes()`")?;
        let names = nodes.names().await?;
        ensure!(
            names.iter().any(|other| other == name),
            "{name} is not a node of this kind cluster; these are: {}",
            names.join(", ")
        );
        scope.cleanup.allow_for_recovery();
        Ok(Self { scope: scope.clone(), nodes, faults, name: name.to_owned() })
    }

    pub(super) async fn of_a_worker(scope: &Arc<CaseScope>) -> Result<Self> {
        let worker = scope.home.server.workers().await?.pop().and_then(|worker| worker.metadata.name);
        Self::named(scope, &worker.context("the cluster has no ready worker")?).await
    }

    /// The Node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Stops the kubelet. The node's pods keep running.
    pub async fn stop_kubelet(&self) -> Result<NodeFault> {
        self.inject(Fault::KubeletStopped).await
    }

    /// Stops containerd. The kubelet notices after about 30 s.
    pub async fn stop_runtime(&self) -> Result<NodeFault> {
        self.inject(Fault::RuntimeStopped).await
    }

    /// Suspends every process of the node, its pods included.
    pub async fn freeze(&self) -> Result<NodeFault> {
        self.inject(Fault::Frozen).await
    }

    /// Drops all packets to and from the node and its pods.
    pub async fn cut_off(&self) -> Result<NodeFault> {
        self.inject(Fault::CutOff).await
    }

    /// Kills the node as a power cut would, and boots it. `undo` waits until it is back.
    pub async fn restart(&self) -> Result<NodeFault> {
        self.inject(Fault::Restarted).await
    }

    /// Merges `settings` into the KubeletConfiguration, as a JSON merge patch, and restarts the kubelet.
    pub async fn configure_kubelet(&self, settings: Value) -> Result<NodeFault> {
        self.inject(self.nodes.kubelet_settings(&self.name, &settings).await?).await
    }

    /// Runs a program on the node as root, and returns its output. An exit code other than 0 is an error.
    ///
    /// What it changes is not undone; use [`Context::defer`](crate::Context::defer) for that.
    pub async fn run(&self, command: &[&str]) -> Result<String> {
        self.scope.log.write(format_args!("run {command:?} on {}", self.name));
        self.nodes.exec(&self.name, command).await
    }

    async fn inject(&self, fault: Fault) -> Result<NodeFault> {
        let Self { scope, name, .. } = self;
        self.faults.lock().unwrap().add(name, &fault)?;
        scope.watchdog.expect_exits_on(name);
        scope.log.write(format_args!("{} {name}", fault.describe()));
        scope.home.state.update(|record| record.open_faults += 1)?;
        let guard = NodeFault { node: self.clone(), fault, is_undone: Arc::default() };
        // The undo is registered before the damage, because the case can be cancelled at any await.
        scope.cleanup.defer(guard.clone().undo());
        self.nodes.inject(name, &guard.fault).await?;
        Ok(guard)
    }
}

impl NodeFault {
    /// Ends the fault. If it was the case's last, waits until the nodes and the operator work again.
    pub async fn undo(self) -> Result<()> {
        let NodeHandle { scope, nodes, faults, name } = &self.node;
        let mut is_undone = self.is_undone.lock().await;
        if *is_undone {
            return Ok(());
        }
        scope.log.write(format_args!("undo: {} {name}", self.fault.describe()));
        let recover = async {
            nodes.undo(name, &self.fault).await?;
            let restored = faults.lock().unwrap().remove(name, &self.fault);
            // Some node may stay unready while another fault is active, so only the last undo checks nodes.
            if scope.home.state.record().open_faults == 1 {
                cluster::wait_until_usable(&scope.home, &restored).await?;
                if let Some(operator) = &scope.environment.operator {
                    operator.ready().await?;
                }
            }
            scope.home.state.update(|record| record.open_faults -= 1)
        };
        recover.await.with_context(|| format!("the node {name} has not recovered"))?;
        *is_undone = true;
        Ok(())
    }
}

/// The node faults that one case has injected. All of its `NodeHandle`s share this value.
#[derive(Default)]
pub(super) struct OpenFaults {
    /// The node and the description of each fault that has not been undone.
    open: BTreeSet<(String, &'static str)>,
    restored_nodes: BTreeSet<String>,
}

impl OpenFaults {
    /// Records a fault. It refuses a duplicate, or one on a frozen node, as neither could be undone alone.
    fn add(&mut self, node: &str, fault: &Fault) -> Result<()> {
        ensure!(
            !self.open.contains(&(node.to_owned(), Fault::Frozen.describe()))
                && self.open.insert((node.to_owned(), fault.describe())),
            "cannot {} {node}: it is frozen, or has that fault already; undo that first",
            fault.describe()
        );
        Ok(())
    }

    /// Marks a fault as undone. Returns every node restored so far, so that the caller can check them all.
    fn remove(&mut self, node: &str, fault: &Fault) -> Vec<String> {
        self.open.remove(&(node.to_owned(), fault.describe()));
        self.restored_nodes.insert(node.to_owned());
        self.restored_nodes.iter().cloned().collect()
    }
}
