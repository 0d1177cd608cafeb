//! Gives the operator's local process what its pod would have: its identity, its volumes and its webhooks.

mod handshake;
mod identity;
mod volumes;
mod webhooks;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
};

use anyhow::Result;

pub(super) use self::webhooks::{Routes, warn_of_conversions};
use super::{Destination, Manager, package::Deployed};
use crate::{
    config::{LocalProcess, Package},
    tools::{Cmd, Env},
};

pub(crate) const VOLUMES: &str = "$(VOLUMES)";
pub(crate) const WEBHOOK_PORT: &str = "$(WEBHOOK_PORT)";
/// The variable by which operator-sdk's projects are limited to a namespace.
const WATCH_NAMESPACE: &str = "WATCH_NAMESPACE";

/// A process that is ready to be started.
pub(super) struct Prepared {
    pub launch: Launch,
    /// The user name of its ServiceAccount. `None` if it runs as an admin.
    pub user: Option<String>,
    pub routes: Routes,
}

/// How to start a process of the operator.
pub(super) struct Launch {
    /// The command and its own variables, with `WEBHOOK_PORT` still to be filled in.
    words: Vec<String>,
    variables: BTreeMap<String, String>,
    env: Env,
    dir: PathBuf,
    /// The port to which the webhooks lead.
    port: u16,
    /// It has the operator's rights.
    pub kubeconfig: PathBuf,
}

impl Launch {
    pub fn shared(&self) -> Cmd {
        self.with_port(self.port)
    }

    /// The shared process, with another kubeconfig.
    pub fn behind(&self, kubeconfig: &Path) -> Cmd {
        self.shared().env(&Env::default().set("KUBECONFIG", kubeconfig))
    }

    /// A process beside the shared one, which no webhook call reaches.
    pub fn for_namespace(&self, namespace: &str, kubeconfig: &Path) -> Result<Cmd> {
        let mut env = Env::default().set("KUBECONFIG", kubeconfig);
        let watched = self.variables.get(WATCH_NAMESPACE).cloned().or(self.env.get(WATCH_NAMESPACE));
        if watched.is_some_and(|watched| !watched.is_empty()) {
            env = env.set(WATCH_NAMESPACE, namespace);
        }
        Ok(self.with_port(free_port()?).env(&env))
    }

    fn with_port(&self, port: u16) -> Cmd {
        let fill = |text: &String| text.replace(WEBHOOK_PORT, &port.to_string());
        let env =
            self.variables.iter().fold(self.env.clone(), |env, (name, value)| env.set(name, fill(value)));
        Cmd::of_user(&self.words.iter().map(fill).collect::<Vec<_>>(), &self.dir).env(&env)
    }
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

pub(super) async fn prepare(
    local: &LocalProcess,
    package: &Package,
    deployed: &Deployed,
    destination: Destination<'_>,
) -> Result<Prepared> {
    let (cluster, manager) =
        (destination.cluster, Manager::among(&deployed.held_back, package.images.first()));
    let (root, mut env, mut user) = (cluster.state.dir.join("operator-volumes"), cluster.env(), None);
    let mut kubeconfig = cluster.kubeconfig().to_owned();
    if let Some(manager) = manager {
        let namespace = manager.namespace(&package.namespace);
        volumes::write(&cluster.server, manager, namespace, &root).await?;
        if root.join("tmp").exists() {
            // controller-runtime looks for its certificate in the temporary folder.
            env = env.set("TMPDIR", root.join("tmp"));
        }
        if local.service_account != Some(false) {
            kubeconfig = identity::write_kubeconfig(cluster, namespace, manager.service_account()).await?;
            env = env.set("KUBECONFIG", &kubeconfig);
            user = Some(format!("system:serviceaccount:{namespace}:{}", manager.service_account()));
        }
    }

    let takes_a_port =
        local.command.0.iter().chain(local.env.values()).any(|text| text.contains(WEBHOOK_PORT));
    let fill = |text: &String| text.replace(VOLUMES, &root.to_string_lossy());
    let launch = Launch {
        words: local.command.0.iter().map(fill).collect(),
        variables: local.env.iter().map(|(name, value)| (name.clone(), fill(value))).collect(),
        env: package.env.iter().fold(env, |env, (name, value)| env.set(name, value)),
        dir: destination.project.to_owned(),
        port: free_port()?,
        kubeconfig,
    };
    // kubebuilder's projects serve no webhook with this variable.
    let enables_webhooks =
        launch.variables.get("ENABLE_WEBHOOKS").cloned().or(launch.env.get("ENABLE_WEBHOOKS"));
    let is_turned_off = enables_webhooks.is_some_and(|value| value == "false");
    let serves = local.webhooks.or(is_turned_off.then_some(false)).or(takes_a_port.then_some(true));
    let routes =
        Routes::new(deployed, manager, &package.namespace, takes_a_port.then_some(launch.port), serves)?;
    Ok(Prepared { launch, user, routes })
}
