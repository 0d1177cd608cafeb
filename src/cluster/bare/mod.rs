//! A real control plane as local processes on loopback, with no kubelet.

mod commands;
mod pki;

use std::{
    net::{Ipv4Addr, TcpListener},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, config::Kubeconfig};
use semver::Version;

use self::commands::{Ports, Programs};
use super::{Cluster, slot::Slot};
use crate::{
    api::client_for,
    config::Provider,
    event::progress,
    tools::{Daemon, PINS, end_of},
    version::WantedVersion,
};

const OLDEST: Version = Version::new(1, 9, 0);
const COMPONENTS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub(super) struct Recipe(Programs);

impl Recipe {
    pub async fn prepare(wanted: WantedVersion) -> Result<Self> {
        ensure!(cfg!(target_os = "linux"), "the provider `bare` needs Linux; use --provider kind");
        let version = PINS.release(wanted, &OLDEST)?;
        Programs::locate(version).await.with_context(|| PINS.no_release(wanted, &OLDEST)).map(Self)
    }

    pub fn fingerprint(&self) -> String {
        self.0.version.to_string()
    }

    pub async fn create(&self, slot: &Slot) -> Result<Cluster> {
        let start = async {
            // Another process can take a free port before the server binds it.
            for _ in 0..3 {
                match self.start(&slot.dir).await {
                    Err(error) if format!("{error:#}").contains("address already in use") => {
                        stop(&slot.dir).await?
                    }
                    started => return started,
                }
            }
            self.start(&slot.dir).await
        };
        progress::step(format!("Starting a bare Kubernetes {} control plane", self.0.version), start).await
    }

    async fn start(&self, dir: &Path) -> Result<Cluster> {
        let [etcd, api_server, controllers, scheduler] = COMPONENTS.map(|name| Daemon::named(name, dir));
        let ports = free_ports()?;
        pki::generate(dir, ports.api)?;
        let client = client_for(&Kubeconfig::read_from(dir.join(pki::KUBECONFIG))?).await?;

        etcd.start(&self.0.etcd(dir, &ports))?;
        etcd.wait_until(|| async {
            Ok(tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, ports.etcd)).await.map(drop)?)
        })
        .await?;

        api_server.start(&self.0.api_server(dir, &ports))?;
        let healthy = || async {
            Ok(client.request_text(http::Request::get("/healthz").body(Vec::new())?).await.map(drop)?)
        };
        api_server.wait_until(healthy).await?;

        controllers.start(&self.0.controller_manager(dir))?;
        scheduler.start(&self.0.scheduler(dir))?;
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
        controllers.wait_until(|| async { Ok(accounts.get("default").await.map(drop)?) }).await?;
        connect(dir).await
    }
}

pub(super) async fn connect(dir: &Path) -> Result<Cluster> {
    COMPONENTS.iter().try_for_each(|name| Daemon::named(name, dir).ensure_running())?;
    Cluster::connect(Provider::Bare, &Kubeconfig::read_from(dir.join(pki::KUBECONFIG))?, dir).await
}

/// A file name and a text for each component that was started.
pub(super) fn logs(dir: &Path) -> Vec<(String, String)> {
    let log = |name| Some((format!("{name}.log"), end_of(&Daemon::named(name, dir).open_log().ok()?, 2000)));
    COMPONENTS.into_iter().filter_map(log).collect()
}

/// Kills every process recorded in `dir`, a local operator too. Their data is about to go anyway.
pub(super) async fn stop(dir: &Path) -> Result<()> {
    for path in dir.read_dir()?.flatten().map(|entry| entry.path()) {
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".pid")) {
            Daemon::named(name, dir).stop(Duration::ZERO).await?;
        }
    }
    Ok(())
}

fn free_ports() -> Result<Ports> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (etcd, peer, api) = (bind()?, bind()?, bind()?);
    Ok(Ports {
        etcd: etcd.local_addr()?.port(),
        etcd_peer: peer.local_addr()?.port(),
        api: api.local_addr()?.port(),
    })
}
