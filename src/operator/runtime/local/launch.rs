//! How a process of the operator is started: its command, its variables, its identity and its webhooks.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Build, Deployed, Destination, Routes, build, identity, pod,
    sandbox::{self, Sandbox},
    volumes::Volumes,
    webhooks::Ports,
};
use crate::{
    api::Created,
    cluster::Account,
    config::{Counters, LocalProcess, Package},
    operator::{
        Manager,
        proxy::{Upstream, View},
    },
    tools::{Cmd, Env},
};

pub(crate) const ARGS: &str = "$(ARGS)";
pub(crate) const WEBHOOK_PORT: &str = "$(WEBHOOK_PORT)";
const VOLUMES: &str = "$(VOLUMES)";
const KUBECONFIG: &str = "$(KUBECONFIG)";
/// The variable by which operator-sdk's projects are limited to a namespace.
const WATCH_NAMESPACE: &str = "WATCH_NAMESPACE";

pub(super) struct Launch {
    /// The command and its variables, with `WEBHOOK_PORT` and `KUBECONFIG` still to be filled in.
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
    env: Env,
    pub dir: PathBuf,
    /// The port to which the webhooks lead, if the command takes one.
    pub port: u16,
    pub account: Account,
    pub kubeconfig: PathBuf,
    /// The kubeconfig with which a proxy forwards the requests of a process.
    pub proxy_kubeconfig: PathBuf,
    pub upstream: OnceCell<Arc<Upstream>>,
    counters: Option<Counters>,
    pub sandbox: Option<Sandbox>,
    /// Each port of the sandbox that a webhook calls, with the port of this machine that leads there.
    pub published: BTreeMap<u16, u16>,
    /// The operator's own workload, whose Pod stands for the process.
    pub workload: Option<Created>,
    _volumes: Option<AbortOnDropHandle<()>>,
}

impl Launch {
    pub fn note_start(&self) {
        self.counters.iter().for_each(|counters| _ = counters.processes.fetch_add(1, Ordering::Relaxed));
    }

    pub fn has_counters(&self) -> bool {
        self.counters.is_some()
    }

    pub fn shared(&self) -> Cmd {
        self.command(self.port, &self.kubeconfig)
    }

    /// A process behind a proxy. One that works on resources gets a port to which no webhook leads.
    pub fn behind(&self, kubeconfig: &Path, view: &View) -> Result<Cmd> {
        let command = self
            .command(if matches!(view, View::WebhooksOnly) { self.port } else { free_port()? }, kubeconfig);
        let is_limited = self.variable(WATCH_NAMESPACE).is_some_and(|watched| !watched.is_empty());
        Ok(match view {
            View::Namespace(namespace) if is_limited => command.var(WATCH_NAMESPACE, namespace),
            _ => command,
        })
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or(self.env.get(name))
    }

    fn command(&self, port: u16, kubeconfig: &Path) -> Cmd {
        let fill = |text: &String| filled(text, port, kubeconfig);
        let env =
            self.variables.iter().fold(self.env.clone(), |env, (name, value)| env.set(name, fill(value)));
        Cmd::of_user(&self.words.iter().map(fill).collect::<Vec<_>>(), &self.dir).env(&env)
    }
}

pub(super) fn filled(text: &str, port: u16, kubeconfig: &Path) -> String {
    text.replace(WEBHOOK_PORT, &port.to_string()).replace(KUBECONFIG, &kubeconfig.to_string_lossy())
}

pub(super) fn free_port() -> Result<u16> {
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
    let needs_a_container = local.like_its_pod || local.command.0.iter().any(|word| word == ARGS);
    ensure!(
        manager.is_some() || !needs_a_container,
        "`like_its_pod` and {ARGS} need the operator's Deployment; add it to the manifests"
    );
    let file =
        |end: &str| cluster.state.dir.join(format!("{}{end}", ["operator", "previous"][build as usize]));
    let (root, kubeconfig, proxy_kubeconfig) =
        (file("-volumes"), file(".kubeconfig"), file("-proxy.kubeconfig"));
    let identity = manager.filter(|_| local.service_account != Some(false));
    let identity = identity.map(|manager| (manager.namespace(&package.namespace), manager.service_account()));
    let account = identity::write_kubeconfig(cluster, identity, &kubeconfig).await?;
    // Behind a proxy the previous build runs while the roles of the current one are deployed, and those may not suffice.
    identity::write_kubeconfig(cluster, identity.filter(|_| build == Build::Current), &proxy_kubeconfig)
        .await?;

    let mut launch = Launch {
        words: local.command.0.clone(),
        variables: BTreeMap::new(),
        env: build::apart(cluster.env(), local),
        dir: local.checkout.as_deref().unwrap_or(destination.project).to_owned(),
        port: free_port()?,
        account,
        kubeconfig,
        proxy_kubeconfig,
        upstream: OnceCell::new(),
        counters: local.counters.clone(),
        sandbox: None,
        published: BTreeMap::new(),
        workload: None,
        _volumes: None,
    };
    if let Some(manager) = manager {
        add_container(&mut launch, local, manager, manager.namespace(&package.namespace), &root, destination)
            .await?;
    }
    launch.variables.insert("KUBECONFIG".to_owned(), KUBECONFIG.to_owned());
    if let Some(Counters { dir, go_flags, .. }) = &local.counters {
        // The command may be `go run`.
        launch.env = launch.env.set("GOCOVERDIR", dir).set("GOFLAGS", go_flags);
    }
    launch
        .variables
        .extend(package.env.iter().chain(&local.env).map(|(name, value)| (name.clone(), value.clone())));
    for text in launch.words.iter_mut().chain(launch.variables.values_mut()) {
        *text = text.replace(VOLUMES, &root.to_string_lossy());
    }

    let takes_a_port =
        local.command.0.iter().chain(local.env.values()).any(|text| text.contains(WEBHOOK_PORT));
    // kubebuilder's projects serve no webhook with this variable.
    let is_turned_off = launch.variable("ENABLE_WEBHOOKS").is_some_and(|value| value == "false");
    let serves = local
        .webhooks
        .or(is_turned_off.then_some(false))
        .or((takes_a_port || local.like_its_pod).then_some(true));
    let ports = Ports {
        given: takes_a_port.then_some(launch.port),
        published: launch.sandbox.is_some().then_some(&mut launch.published),
    };
    let routes = Routes::new(deployed, manager, &package.namespace, ports, serves, local.like_its_pod)?;
    Ok((launch, routes))
}

/// Gives the process its container's volumes and arguments, and with `like_its_pod` all the rest.
async fn add_container(
    launch: &mut Launch,
    local: &LocalProcess,
    manager: Manager<'_>,
    namespace: &str,
    root: &Path,
    Destination { cluster, .. }: Destination<'_>,
) -> Result<()> {
    let mut pod = json!({"metadata": {"namespace": namespace}});
    if local.like_its_pod {
        let workload;
        (workload, pod) = pod::create(&cluster.server, manager, namespace).await?;
        (launch.workload, launch.variables) =
            (Some(workload), pod::variables(&cluster.server, manager, &pod).await?);
    }
    let (volumes, mut arguments) =
        (Volumes::new(&cluster.server, manager, &pod, root), pod::arguments(manager, &launch.variables));
    volumes.write().await?;
    let loss = "the operator has neither its ServiceAccount's files, KUBERNETES_SERVICE_HOST, its volumes' paths nor ports of its own";
    if local.like_its_pod && !local.is_attached && sandbox::is_allowed(loss) {
        let sandbox = launch.sandbox.insert(Sandbox::new(
            cluster,
            volumes.places(),
            &pod,
            [root, &launch.kubeconfig, &launch.dir],
        )?);
        let address = [
            ("HOST", "127.0.0.1".to_owned()),
            ("PORT", sandbox.api_ports[0].to_string()),
            ("PORT_HTTPS", sandbox.api_ports[0].to_string()),
        ];
        launch.variables.extend(address.map(|(name, value)| (format!("KUBERNETES_SERVICE_{name}"), value)));
    } else {
        for text in arguments.iter_mut().chain(launch.variables.values_mut()) {
            let start = text.find('=').filter(|_| text.starts_with('-')).map_or(0, |at| at + 1);
            if volumes.places().keys().any(|path| Path::new(&text[start..]).starts_with(path)) {
                text.insert_str(start, VOLUMES);
            }
        }
        if root.join("tmp").exists() {
            // controller-runtime looks for its certificate in the temporary folder.
            launch.variables.insert("TMPDIR".to_owned(), format!("{VOLUMES}/tmp"));
        }
    }
    launch._volumes =
        local.like_its_pod.then(|| AbortOnDropHandle::new(tokio::spawn(volumes.keep_current())));
    launch.words = launch
        .words
        .iter()
        .flat_map(|word| if word == ARGS { arguments.clone() } else { vec![word.clone()] })
        .collect();
    Ok(())
}
