//! Gives the operator's local process what its pod would have: its identity, its volumes and its webhooks.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
};

use anyhow::Result;
use tokio::sync::OnceCell;

use super::{Build, Deployed, Destination, Routes, identity, volumes};
use crate::{
    cluster::Account,
    config::{Counters, LocalProcess, Package},
    operator::{
        Manager,
        proxy::{Upstream, View},
    },
    tools::{Cmd, Env},
};

pub(crate) const VOLUMES: &str = "$(VOLUMES)";
pub(crate) const WEBHOOK_PORT: &str = "$(WEBHOOK_PORT)";
/// The variable by which operator-sdk's projects are limited to a namespace.
const WATCH_NAMESPACE: &str = "WATCH_NAMESPACE";

/// How to start a process of the operator.
pub(super) struct Launch {
    /// The command and its own variables, with `WEBHOOK_PORT` still to be filled in.
    words: Vec<String>,
    variables: BTreeMap<String, String>,
    env: Env,
    dir: PathBuf,
    /// The port to which the webhooks lead.
    port: u16,
    pub account: Account,
    /// The kubeconfig with which a proxy forwards the requests of a process.
    pub proxy_kubeconfig: PathBuf,
    pub upstream: OnceCell<Arc<Upstream>>,
    counters: Option<Counters>,
}

impl Launch {
    pub fn note_start(&self) {
        self.counters.iter().for_each(|counters| _ = counters.processes.fetch_add(1, Ordering::Relaxed));
    }

    pub fn has_counters(&self) -> bool {
        self.counters.is_some()
    }

    pub fn shared(&self) -> Cmd {
        self.with_port(self.port)
    }

    /// A process behind a proxy. One that works on resources gets a port to which no webhook leads.
    pub fn behind(&self, kubeconfig: &Path, view: &View) -> Result<Cmd> {
        let port = if matches!(view, View::WebhooksOnly) { self.port } else { free_port()? };
        let command = self.with_port(port).var("KUBECONFIG", kubeconfig);
        let is_limited = self.variable(WATCH_NAMESPACE).is_some_and(|watched| !watched.is_empty());
        Ok(match view {
            View::Namespace(namespace) if is_limited => command.var(WATCH_NAMESPACE, namespace),
            _ => command,
        })
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or(self.env.get(name))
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
    build: Build,
    local: &LocalProcess,
    package: &Package,
    deployed: &Deployed,
    destination: Destination<'_>,
) -> Result<(Launch, Routes)> {
    let (cluster, manager) =
        (destination.cluster, Manager::among(&deployed.held_back, package.images.first()));
    let file =
        |end: &str| cluster.state.dir.join(format!("{}{end}", ["operator", "previous"][build as usize]));
    let (root, kubeconfig, mut env) = (file("-volumes"), file(".kubeconfig"), cluster.env());
    if let Some(manager) = manager {
        let namespace = manager.namespace(&package.namespace);
        volumes::write(&cluster.server, manager, namespace, &root).await?;
        if root.join("tmp").exists() {
            // controller-runtime looks for its certificate in the temporary folder.
            env = env.set("TMPDIR", root.join("tmp"));
        }
    }
    let pod = manager.filter(|_| local.service_account != Some(false));
    let pod = pod.map(|manager| (manager.namespace(&package.namespace), manager.service_account()));
    let account = identity::write_kubeconfig(cluster, pod, &kubeconfig).await?;
    env = env.set("KUBECONFIG", &kubeconfig);
    let mut proxy_kubeconfig = kubeconfig;
    if build == Build::Previous {
        // Behind a proxy it runs while the roles of the current build are deployed, and those may not suffice for it.
        proxy_kubeconfig = file("-proxy.kubeconfig");
        identity::write_kubeconfig(cluster, None, &proxy_kubeconfig).await?;
    }
    if let Some(Counters { dir, go_flags, .. }) = &local.counters {
        // The command may be `go run`.
        env = env.set("GOCOVERDIR", dir).set("GOFLAGS", go_flags);
    }

    let takes_a_port =
        local.command.0.iter().chain(local.env.values()).any(|text| text.contains(WEBHOOK_PORT));
    let fill = |text: &String| text.replace(VOLUMES, &root.to_string_lossy());
    let launch = Launch {
        words: local.command.0.iter().map(fill).collect(),
        variables: local.env.iter().map(|(name, value)| (name.clone(), fill(value))).collect(),
        env: package.env.iter().fold(env, |env, (name, value)| env.set(name, value)),
        dir: local.checkout.as_deref().unwrap_or(destination.project).to_owned(),
        port: free_port()?,
        account,
        proxy_kubeconfig,
        upstream: OnceCell::new(),
        counters: local.counters.clone(),
    };
    // kubebuilder's projects serve no webhook with this variable.
    let is_turned_off = launch.variable("ENABLE_WEBHOOKS").is_some_and(|value| value == "false");
    let serves = local.webhooks.or(is_turned_off.then_some(false)).or(takes_a_port.then_some(true));
    let routes =
        Routes::new(deployed, manager, &package.namespace, takes_a_port.then_some(launch.port), serves)?;
    Ok((launch, routes))
}
