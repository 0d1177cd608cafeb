//! The command lines of the control plane, for every version from 1.9 on.

use std::path::{Path, PathBuf};

use anyhow::Result;
use semver::Version;

use super::{audit, pki::KUBECONFIG};
use crate::tools::{Cmd, Env, Located, PROXY_VARIABLES, Program};

/// The default admission plugins of later versions, as far as 1.9 has them.
const ADMISSION_1_9: &str = "NamespaceLifecycle,LimitRanger,ServiceAccount,DefaultStorageClass,\
    DefaultTolerationSeconds,MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ResourceQuota";

pub(super) struct Ports {
    pub etcd: u16,
    pub etcd_peer: u16,
    pub api: u16,
}

pub(super) struct Programs {
    pub version: Version,
    etcd: Located,
    api_server: PathBuf,
    controller_manager: PathBuf,
    scheduler: PathBuf,
}

impl Programs {
    pub async fn locate(version: Version) -> Result<Self> {
        Ok(Self {
            api_server: Program::kubernetes("kube-apiserver", &version).locate().await?,
            controller_manager: Program::kubernetes("kube-controller-manager", &version).locate().await?,
            scheduler: Program::kubernetes("kube-scheduler", &version).locate().await?,
            etcd: Program::etcd().find().await?,
            version,
        })
    }

    pub fn etcd(&self, dir: &Path, ports: &Ports) -> Cmd {
        let (client, peer) = (url(ports.etcd), url(ports.etcd_peer));
        let mut command = server(&self.etcd.path)
            .env(&Program::etcd().env())
            .dir(dir)
            .args(["--unsafe-no-fsync", "--logger=zap", "--log-level=warn"])
            // Even a single etcd member waits for one election at start, so the timeout is short.
            .args(["--heartbeat-interval=20", "--election-timeout=100"])
            .flag("data-dir", format!("etcd-{}", ports.etcd))
            .flag("listen-client-urls", &client)
            .flag("advertise-client-urls", &client)
            .flag("listen-peer-urls", &peer)
            .flag("initial-advertise-peer-urls", &peer)
            .flag("initial-cluster", format!("default={peer}"));
        for side in ["", "peer-"] {
            let tls =
                ["cert-file=server.crt", "key-file=server.key", "trusted-ca-file=ca.crt", "client-cert-auth"];
            command = command.args(tls.map(|flag| format!("--{side}{flag}")));
        }
        command
    }

    pub fn api_server(&self, dir: &Path, ports: &Ports) -> Cmd {
        let command = server(&self.api_server)
            .dir(dir)
            .flag("etcd-servers", url(ports.etcd))
            .args([
                "--etcd-cafile=ca.crt",
                "--etcd-certfile=etcd-client.crt",
                "--etcd-keyfile=etcd-client.key",
            ])
            .flag("secure-port", ports.api.to_string())
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
            ])
            .args(["--cert-dir=.", "--tls-cert-file=server.crt", "--tls-private-key-file=server.key"])
            .args(["--client-ca-file=ca.crt", "--authorization-mode=RBAC", "--allow-privileged"])
            .args(["--service-account-key-file=tokens.pub", "--token-auth-file=users.csv"])
            .args(self.cache_refuses_watch_lists().then_some("--watch-cache=false"))
            // There is no Service network. The kernel refuses a TCP connection to a multicast address, so a call
            // to a Service reaches nothing, on this machine or beyond.
            .arg("--service-cluster-ip-range=239.96.0.0/16")
            .env(&Env::default().remove(&PROXY_VARIABLES))
            .args(audit::FLAGS.into_iter().filter(|_| self.version.minor >= 12));
        match self.version.minor {
            ..10 => command.arg("--insecure-port=0").flag("admission-control", ADMISSION_1_9),
            10..20 => command.arg("--insecure-port=0"),
            20.. => command
                .flag("service-account-issuer", url(ports.api))
                .arg("--service-account-signing-key-file=tokens.key"),
        }
    }

    /// From 1.32 a client may ask for a list as a watch. The API server's cache serves that only with an etcd whose
    /// progress notifications are sound. Without the cache, any etcd does.
    fn cache_refuses_watch_lists(&self) -> bool {
        let oldest =
            if self.etcd.version.minor == 4 { Version::new(3, 4, 31) } else { Version::new(3, 5, 13) };
        self.version.minor >= 32 && self.etcd.version < oldest
    }

    pub fn controller_manager(&self, dir: &Path) -> Cmd {
        self.client_of_the_api(&self.controller_manager, dir, 12)
            .args(["--service-account-private-key-file=tokens.key", "--root-ca-file=ca.crt"])
            .args([
                "--cluster-signing-cert-file=",
                "--cluster-signing-key-file=",
                "--flex-volume-plugin-dir=flex",
            ])
            .args(["--kube-api-qps=500", "--kube-api-burst=1000", "--pvclaimbinder-sync-period=1s"])
            // Simulated nodes send a heartbeat every second, so a lost one can be noticed quickly.
            .args(["--node-monitor-grace-period=8s", "--node-monitor-period=1s", "--node-eviction-rate=100"])
    }

    pub fn scheduler(&self, dir: &Path) -> Cmd {
        self.client_of_the_api(&self.scheduler, dir, 13)
    }

    /// The flags of the scheduler and controller manager. Fixed ports are off, so clusters can coexist.
    fn client_of_the_api(&self, program: &Path, dir: &Path, first_with_secure_port: u64) -> Cmd {
        let minor = self.version.minor;
        server(program)
            .dir(dir)
            .flag("kubeconfig", KUBECONFIG)
            .arg("--leader-elect=false")
            .args((minor >= first_with_secure_port).then_some("--secure-port=0"))
            .args((minor < 24).then_some(["--port=0", "--address=127.0.0.1"]).into_iter().flatten())
    }
}

/// GOGC=200 makes Go collect garbage half as often, which trades memory for CPU.
fn server(program: &Path) -> Cmd {
    Cmd::new(program).var("GOGC", std::env::var_os("GOGC").unwrap_or("200".into()))
}

fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}
