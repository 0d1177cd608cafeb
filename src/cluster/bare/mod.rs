//! A real control plane as local processes on loopback, with no kubelet.

mod audit;
mod commands;
mod pki;

use std::{
    net::{Ipv4Addr, TcpListener},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use backon::Retryable;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, config::Kubeconfig};
use semver::Version;
use tokio::net::TcpStream;

pub(crate) use self::audit::Account;
use self::commands::{Ports, Programs};
pub(crate) use self::pki::SERVICE_NAMES;
use super::{
    Booting, Capabilities, Cluster, StateDir,
    provider::{Prepared, Provider},
};
use crate::{
    api::{Connections, client_for},
    config::Target,
    output::progress,
    tools::{Daemon, PINS, blocking, end_of},
};

const OLDEST: Version = Version::new(1, 9, 0);
const COMPONENTS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const CAN: Capabilities = Capabilities { runs_pods: false, controls_nodes: false, is_ours: true };

pub(super) struct Bare;

#[async_trait(?Send)]
impl Provider for Bare {
    fn capabilities(&self) -> Capabilities {
        CAN
    }

    async fn prepare(&self, target: &Target, _: &StateDir) -> Result<Box<dyn Prepared>> {
        ensure!(cfg!(target_os = "linux"), "the provider `bare` needs Linux; use --provider kind");
        let wanted = target.version.unwrap_or(PINS.default_kubernetes);
        let release = PINS.release(wanted, &OLDEST)?;
        let (is_pinned, programs) = (PINS.is_pinned(&release), Programs::locate(release).await);
        let programs =
            if is_pinned { programs } else { programs.with_context(|| PINS.no_release(wanted, &OLDEST)) };
        Ok(Box::new(programs?))
    }

    async fn reopen(&self, state: &StateDir) -> Result<Cluster> {
        COMPONENTS.iter().try_for_each(|name| Daemon::named(name, &state.dir).ensure_running())?;
        Cluster::connect(CAN, &Kubeconfig::read_from(state.dir.join(pki::KUBECONFIG))?, state, None).await
    }

    async fn logs(&self, state: &StateDir) -> Result<Vec<(String, String)>> {
        let open = |name| Some((name, Daemon::named(name, &state.dir).open_log().ok()?));
        let started = COMPONENTS.into_iter().filter_map(open);
        Ok(started.map(|(name, log)| (format!("{name}.log"), end_of(&log, 2000))).collect())
    }

    /// Kills every process with a pid file. Their data is deleted next, so no grace.
    async fn remove(&self, state: &StateDir) -> Result<()> {
        for path in state.dir.read_dir()?.flatten().map(|entry| entry.path()) {
            if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".pid")) {
                Daemon::named(name, &state.dir).stop(Duration::ZERO).await?;
            }
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Prepared for Programs {
    fn fingerprint(&self) -> String {
        self.version.to_string()
    }

    async fn create(&self, state: &StateDir, _: Booting) -> Result<Cluster> {
        let start = || async {
            Bare.remove(state).await?;
            self.start(&state.dir).await?;
            Bare.reopen(state).await
        };
        // Another process can take a free port before the server binds it.
        let lost_a_port = |error: &anyhow::Error| format!("{error:#}").contains("address already in use");
        let start = start.retry([Duration::ZERO; 3].into_iter()).when(lost_a_port);
        progress::step(format!("Starting a bare Kubernetes {} control plane", self.version), start).await
    }
}

impl Programs {
    async fn start(&self, dir: &Path) -> Result<()> {
        let [etcd, api_server, controllers, scheduler] = COMPONENTS.map(|name| Daemon::named(name, dir));
        let ports = free_ports()?;
        blocking(|| pki::generate(dir, ports.api).and_then(|()| audit::write_policy(dir)))?;
        let client =
            client_for(&Kubeconfig::read_from(dir.join(pki::KUBECONFIG))?, Connections::OneEach).await?;

        etcd.start(&self.etcd(dir, &ports))?;
        let listens = || async { Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, ports.etcd)).await.map(drop)?) };
        etcd.wait_until(listens).await?;

        api_server.start(&self.api_server(dir, &ports))?;
        let healthy = || async {
            Ok(client.request_text(http::Request::get("/healthz").body(Vec::new())?).await.map(drop)?)
        };
        api_server.wait_until(healthy).await?;

        controllers.start(&self.controller_manager(dir))?;
        scheduler.start(&self.scheduler(dir))?;
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
        controllers.wait_until(|| async { Ok(accounts.get("default").await.map(drop)?) }).await
    }
}

fn free_ports() -> Result<Ports> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (etcd, peer, api) = (bind()?, bind()?, bind()?);
    let port = |listener: TcpListener| listener.local_addr().map(|address| address.port());
    Ok(Ports { etcd: port(etcd)?, etcd_peer: port(peer)?, api: port(api)? })
}
