//! Gives the operator's local process what its pod would have: its identity, its volumes and its webhooks.

mod identity;
mod volumes;
mod webhooks;

use std::net::{Ipv4Addr, TcpListener};

use anyhow::Result;

pub(super) use self::webhooks::{Routes, warn_of_conversions};
use super::{Destination, Manager, package::Deployed};
use crate::{
    config::{LocalProcess, Package},
    tools::Cmd,
};

pub(crate) const VOLUMES: &str = "$(VOLUMES)";
pub(crate) const WEBHOOK_PORT: &str = "$(WEBHOOK_PORT)";

/// A process that is ready to be started.
pub(super) struct Prepared {
    pub command: Cmd,
    /// The user name of its ServiceAccount. `None` if it runs as an admin.
    pub user: Option<String>,
    pub routes: Routes,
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
    if let Some(manager) = manager {
        let namespace = manager.namespace(&package.namespace);
        volumes::write(&cluster.server, manager, namespace, &root).await?;
        if root.join("tmp").exists() {
            // controller-runtime looks for its certificate in the temporary folder.
            env = env.set("TMPDIR", root.join("tmp"));
        }
        if local.service_account == Some(true) {
            let kubeconfig =
                identity::write_kubeconfig(cluster, namespace, manager.service_account()).await?;
            env = env.set("KUBECONFIG", kubeconfig);
            user = Some(format!("system:serviceaccount:{namespace}:{}", manager.service_account()));
        }
    }

    let takes_a_port =
        local.command.0.iter().chain(local.env.values()).any(|text| text.contains(WEBHOOK_PORT));
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let fill = |text: &String| {
        text.replace(VOLUMES, &root.to_string_lossy()).replace(WEBHOOK_PORT, &port.to_string())
    };
    let env = package.env.iter().fold(env, |env, (name, value)| env.set(name, value));
    let env = local.env.iter().fold(env, |env, (name, value)| env.set(name, fill(value)));
    let words: Vec<_> = local.command.0.iter().map(fill).collect();

    // kubebuilder's projects serve no webhook with this variable.
    let is_turned_off = env.get("ENABLE_WEBHOOKS").is_some_and(|value| value == "false");
    let serves = local.webhooks.or(is_turned_off.then_some(false)).or(takes_a_port.then_some(true));
    let routes = Routes::new(deployed, manager, &package.namespace, takes_a_port.then_some(port), serves);
    Ok(Prepared { command: Cmd::of_user(&words, destination.project).env(&env), user, routes })
}
