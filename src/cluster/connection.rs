//! A running cluster, and how child processes reach it.

use std::{io::Write, os::unix::fs::symlink, path::Path};

use anyhow::Result;
use kube::config::Kubeconfig;
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::OnceCell;

use super::{Capabilities, Nodes, StateDir, kind, simulator::Simulator};
use crate::{
    api::{Connections, Moment, Server},
    engine::Tunnel,
    output::Warning,
    tools::{Env, PINS, Program},
};

/// A cluster whose API server answers.
pub(crate) struct Cluster {
    pub server: Server,
    pub can: Capabilities,
    pub state: StateDir,
    pub probe_image: String,
    /// When the run began, on a cluster that has other people's objects.
    pub joined: Option<Moment>,
    /// Present if the cluster [controls its nodes](Capabilities::controls_nodes).
    pub nodes: Option<Nodes>,
    /// Plays the kubelets and a storage provisioner, until it is dropped.
    pub(super) simulator: Option<Simulator>,
    /// Set if the API server is reached through the engine. Dropping it closes the tunnel.
    _tunnel: Option<Tunnel>,
    kubeconfig: NamedTempFile,
    /// A folder with links to a matching kubectl and kind. It is made on first use.
    programs: OnceCell<Option<TempDir>>,
}

impl Cluster {
    pub(super) async fn connect(
        can: Capabilities,
        kubeconfig: &Kubeconfig,
        state: &StateDir,
        tunnel: Option<Tunnel>,
    ) -> Result<Self> {
        // A tunnel starts a process in the engine for each connection, and a run holds dozens of watches.
        let connections = if tunnel.is_some() { Connections::Shared } else { Connections::OneEach };
        // The kubeconfig holds credentials. A temporary file has mode 0600 and is deleted on drop.
        let mut file = NamedTempFile::with_prefix_in("kubeconfig-", &state.dir)?;
        file.write_all(&serde_json::to_vec_pretty(kubeconfig)?)?;
        Ok(Self {
            server: Server::connect(kubeconfig, connections).await?,
            can,
            state: state.clone(),
            probe_image: PINS.probe_image.clone(),
            joined: None,
            nodes: None,
            simulator: None,
            _tunnel: tunnel,
            kubeconfig: file,
            programs: OnceCell::new(),
        })
    }

    /// Uses the user's probe image, if any, instead of the default. On kind, loads the image into the nodes.
    pub(super) async fn use_probe_image(&mut self, image: Option<&str>) {
        image.inspect(|image| self.probe_image = (*image).to_owned());
        if let Some(nodes) = &self.nodes {
            nodes.provide_probe_image(&self.probe_image).await;
        }
    }

    /// Whether pods turn ready although nothing runs in them.
    pub fn simulates_pods(&self) -> bool {
        self.simulator.is_some()
    }

    /// Makes simulated pods in this namespace take this long to terminate, as real ones do.
    pub fn slow_down_pods_in(&self, namespace: &str, time: std::time::Duration) {
        if let Some(simulator) = &self.simulator {
            simulator.slow_namespaces.lock().unwrap().insert(namespace.to_owned(), time);
        }
    }

    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// The variables with which a child process reaches this cluster and its engine.
    pub fn env(&self) -> Env {
        let engine = self.nodes.as_ref().map(Nodes::env).unwrap_or_default();
        engine.set("KUBECONFIG", self.kubeconfig()).set("KUBECACHEDIR", self.state.dir.join("kubectl-cache"))
    }

    /// Like `env`, with a kubectl that fits the server first on PATH. A kind cluster adds `kind`.
    pub async fn env_with_kubectl(&self) -> Env {
        let warn = |error| Warning::minor(format!("{error:#}")).raise();
        let provide = async || {
            // Links are used because the programs' own folders may hold others that would shadow the user's.
            let folder = tempfile::tempdir_in(&self.state.dir)?;
            if let Some(nodes) = &self.nodes {
                symlink(kind::find_program(&nodes.engine, None).await?.path, folder.path().join("kind"))?;
            }
            match Program::kubectl_for(self.server.version.number()).locate().await {
                Ok(kubectl) => symlink(kubectl, folder.path().join("kubectl"))?,
                Err(error) => warn(error),
            }
            anyhow::Ok(folder)
        };
        match self.programs.get_or_init(async || provide().await.map_err(warn).ok()).await {
            Some(folder) => self.env().prepend_path(folder.path()),
            None => self.env(),
        }
    }
}
