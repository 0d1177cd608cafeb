//! Breaking the real nodes of a kind cluster.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use tokio::sync::Mutex;

use super::Context;
use crate::cluster::{self, Fault, Nodes};

/// One node of a kind cluster. Get it from [`Context::node`].
///
/// Each fault returns a [`NodeFault`]. Whatever becomes of the case, the fault is undone, and the
/// node runs pods again, before the next case starts.
#[derive(Clone)]
pub struct NodeHandle {
    cx: Context,
    nodes: Nodes,
    name: String,
}

/// A fault that lasts until [`undo`](Self::undo), or else until the case ends. Dropping it does nothing.
#[derive(Clone)]
pub struct NodeFault {
    node: NodeHandle,
    fault: Fault,
    /// The marker on disk, until the fault has been undone.
    marker: Arc<Mutex<Option<PathBuf>>>,
}

impl Context {
    /// A node to break. The case must be marked [`disrupts_nodes`](crate::Case::disrupts_nodes).
    pub async fn node(&self, name: &str) -> Result<NodeHandle> {
        let nodes = self.stage.cluster.nodes.clone().filter(|_| self.conduct.breaks_nodes);
        let nodes = nodes.context("to break a node, mark the case `disrupts_nodes()`")?;
        let names = nodes.names().await?;
        ensure!(
            names.iter().any(|other| other == name),
            "{name} is not a node of this kind cluster; these are: {}",
            names.join(", ")
        );
        Ok(NodeHandle { cx: self.clone(), nodes, name: name.to_owned() })
    }

    /// The last of the [`workers`](Self::workers), as a node to break.
    pub async fn some_node(&self) -> Result<NodeHandle> {
        let worker = self.workers().await?.pop().and_then(|worker| worker.metadata.name);
        self.node(&worker.context("the cluster has no ready worker")?).await
    }
}

impl NodeHandle {
    /// The Node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Stops the kubelet. The node's pods keep running.
    pub async fn stop_kubelet(&self) -> Result<NodeFault> {
        self.inflict(Fault::KubeletStopped).await
    }

    /// Stops containerd. The kubelet notices after about 30 s.
    pub async fn stop_runtime(&self) -> Result<NodeFault> {
        self.inflict(Fault::RuntimeStopped).await
    }

    /// Suspends every process of the node, its pods included.
    pub async fn freeze(&self) -> Result<NodeFault> {
        self.inflict(Fault::Frozen).await
    }

    /// Drops all packets to and from the node and its pods.
    pub async fn cut_off(&self) -> Result<NodeFault> {
        self.inflict(Fault::CutOff).await
    }

    /// Kills the node as a power cut would, and boots it. `undo` waits until it is back.
    pub async fn restart(&self) -> Result<NodeFault> {
        self.inflict(Fault::Restarted).await
    }

    /// Merges `settings` into the KubeletConfiguration, as a JSON merge patch, and restarts the kubelet.
    pub async fn configure_kubelet(&self, settings: Value) -> Result<NodeFault> {
        self.inflict(self.nodes.kubelet_settings(&self.name, &settings).await?).await
    }

    /// Runs a program on the node as root, and returns its output. An exit code other than 0 is an error.
    ///
    /// What it changes is not undone; use [`Context::defer`] for that.
    pub async fn run(&self, command: &[&str]) -> Result<String> {
        self.cx.log(format_args!("run {command:?} on {}", self.name));
        self.nodes.exec(&self.name, command).await
    }

    async fn inflict(&self, fault: Fault) -> Result<NodeFault> {
        self.cx.note_broken(&self.name, &fault)?;
        self.cx.log(format_args!("{} {}", fault.describe(), self.name));
        let guard = NodeFault {
            node: self.clone(),
            fault,
            marker: Arc::new(Mutex::new(Some(self.nodes.mark_broken()?))),
        };
        // Before the damage, since the case can be cut short at any await.
        self.cx.defer(guard.clone().undo());
        self.nodes.inflict(&self.name, &guard.fault).await?;
        Ok(guard)
    }
}

impl NodeFault {
    /// Ends the fault. If it was the case's last, waits until the nodes and the operator work again.
    pub async fn undo(self) -> Result<()> {
        let NodeHandle { cx, nodes, name } = &self.node;
        let mut marker = self.marker.lock().await;
        let Some(path) = marker.as_ref() else { return Ok(()) };
        cx.log(format_args!("undo: {} {name}", self.fault.describe()));
        let undone = async {
            nodes.mend(name, &self.fault).await?;
            // While another fault holds, some node cannot be ready. The last one checks them all.
            let mended = cx.note_mended(name, &self.fault);
            if cluster::open_faults(&cx.stage.cluster.dir) == 1 {
                cluster::wait_until_usable(&cx.stage.cluster, &mended).await?;
                if let Some(operator) = &cx.stage.operator {
                    operator.ready().await?;
                }
            }
            anyhow::Ok(std::fs::remove_file(path)?)
        };
        undone.await.with_context(|| format!("the node {name} has not recovered"))?;
        *marker = None;
        Ok(())
    }
}

impl Context {
    /// Refuses the combinations that could not be undone one at a time.
    fn note_broken(&self, node: &str, fault: &Fault) -> Result<()> {
        let open = &mut self.debts.lock().unwrap().open_faults;
        ensure!(
            !open.contains(&(node.to_owned(), Fault::Frozen.describe()))
                && open.insert((node.to_owned(), fault.describe())),
            "cannot {} {node}: it is frozen, or has that fault already; undo that first",
            fault.describe()
        );
        Ok(())
    }

    /// Adds to the nodes that this case has mended, and returns them all.
    fn note_mended(&self, node: &str, fault: &Fault) -> Vec<String> {
        let mut debts = self.debts.lock().unwrap();
        debts.open_faults.remove(&(node.to_owned(), fault.describe()));
        debts.mended_nodes.insert(node.to_owned());
        debts.mended_nodes.iter().cloned().collect()
    }
}
