//! The namespaces in which a process of the operator finds its files and its ports where its container would.

use std::{
    collections::BTreeMap,
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::volumes::below;
use crate::{
    cluster::{Cluster, SERVICE_NAMES},
    output::Warning,
    tools::{Cmd, Mounts, OwnNetwork, items, text},
};

const ACCOUNT_FILES: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The API server's port in a network that is not a pod's. Each network is new, so it is always free.
pub(super) const OTHER_PORT: u16 = 16443;

pub(super) struct Sandbox {
    pub mounts: Arc<Mounts>,
    /// The API server's port in the sandbox, and on this machine.
    pub api_ports: [u16; 2],
}

/// Whether this machine lets a process have namespaces. `loss` completes the warning if it does not.
pub(super) fn is_allowed(loss: &str) -> bool {
    static ATTEMPT: LazyLock<Result<()>> = LazyLock::new(|| {
        let network = OwnNetwork::new(OTHER_PORT, None)?;
        Cmd::new("true").spawn_in(Some(&network), tempfile::tempfile()?, tempfile::tempfile()?)?;
        network.listener().map(drop)
    });
    let warn = |error: &&anyhow::Error| {
        Warning::minor(format!(
            "{loss}, because no network namespace can be made: {}. On Ubuntu, `sysctl kernel.apparmor_restrict_unprivileged_userns=0` allows it",
            error.root_cause()
        ))
        .raise();
    };
    ATTEMPT.as_ref().inspect_err(warn).is_ok()
}

impl Sandbox {
    /// `places` are the container's mounts, whose files lie below `root`. The kubeconfig is changed to work inside.
    pub fn new(
        cluster: &Cluster,
        mut places: BTreeMap<PathBuf, PathBuf>,
        pod: &Value,
        [root, kubeconfig, dir]: [&Path; 3],
    ) -> Result<Self> {
        let mut settings: Value = serde_json::from_slice(&fs::read(kubeconfig)?)?;
        let server = &mut settings["clusters"][0]["cluster"]["server"];
        let outside = text(server)
            .rsplit(':')
            .next()
            .and_then(|port| port.parse().ok())
            .context("the server has no port")?;
        // Some clients, such as kopf's, know only the server's name, and so take the port to be 443.
        let mut ports = items(&pod["spec"]["containers"]).flat_map(|container| items(&container["ports"]));
        let inside = if ports.any(|port| port["containerPort"] == 443) { OTHER_PORT } else { 443 };
        *server = json!(format!("https://127.0.0.1:{inside}"));
        fs::write(kubeconfig, settings.to_string())?;

        let account = below(root, ACCOUNT_FILES);
        fs::create_dir_all(&account)?;
        fs::write(account.join("token"), text(&settings["users"][0]["user"]["token"]))?;
        fs::write(account.join("namespace"), text(&pod["metadata"]["namespace"]))?;
        fs::copy(cluster.state.dir.join("ca.crt"), account.join("ca.crt"))?;
        let (hosts, name) = (root.join("hosts"), text(&pod["metadata"]["name"]));
        let own = fs::read_to_string("/etc/hosts").unwrap_or_default();
        fs::write(&hosts, format!("{own}\n127.0.0.1 {name} {}\n", SERVICE_NAMES.join(" ")))?;
        places.extend([(ACCOUNT_FILES.into(), account), ("/etc/hosts".into(), hosts)]);

        // A mount such as /tmp must not hide the project or the cluster's files. One inside another comes with that.
        places.retain(|path, _| {
            !dir.starts_with(path) && !cluster.state.dir.starts_with(path) && path != Path::new("/tmp")
        });
        let outer: Vec<_> = places.keys().cloned().collect();
        places.retain(|path, _| !outer.iter().any(|other| other != path && path.starts_with(other)));
        Ok(Self {
            mounts: Arc::new(Mounts::new(&places, dir, &cluster.state.dir)?),
            api_ports: [inside, outside],
        })
    }

    /// Passes the connections of a process with no proxy on to the API server.
    pub fn reach_the_server(&self, inside: std::net::TcpListener, tasks: &mut JoinSet<Result<()>>) {
        let port = self.api_ports[1];
        tasks.spawn(async move {
            inside.set_nonblocking(true)?;
            relay(TcpListener::from_std(inside)?, || async {
                Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?)
            })
            .await
        });
    }
}

/// Makes a port in the process's network one of this machine, from the moment at which the process listens.
pub(super) async fn publish(network: Arc<OwnNetwork>, inside: u16, outside: u16) -> Result<()> {
    let listener = loop {
        // The listener of the process before it may not be closed yet.
        if network.connect(inside).await.is_ok()
            && let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, outside)).await
        {
            break listener;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    relay(listener, || network.connect(inside)).await
}

async fn relay<F: Future<Output = Result<TcpStream>>>(
    listener: TcpListener,
    connect: impl Fn() -> F,
) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let mut client = listener.accept().await?.0;
        if let Ok(mut server) = connect().await {
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            connections.spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
        while connections.try_join_next().is_some() {}
    }
}
