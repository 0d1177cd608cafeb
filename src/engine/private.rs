//! A Docker engine of the runner's own, in a network namespace with no route out.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};

use crate::{
    output::progress,
    tools::{Cmd, Daemon, Env, PROXY_VARIABLES, cache, scripts},
};

const MAX_SOCKET_PATH: usize = 100;

pub(super) fn check_host() -> Result<()> {
    let system = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let has = |line: &str| system.lines().any(|other| other == line);
    let is_supported =
        has("ID=debian") && (has("VERSION_CODENAME=bookworm") || has("VERSION_CODENAME=trixie"));
    ensure!(is_supported, "this system is not Debian 12 or 13");
    ensure!(nix::unistd::geteuid().is_root(), "this user is not root");
    Ok(())
}

/// Installs and starts the engine if need be, and returns the environment that reaches it.
pub(super) async fn start() -> Result<Env> {
    let _starting = cache::lock("engine").await?;
    let (state, programs) = (cache::folder("engine")?, install().await?);
    let socket = state.join("docker.sock");
    ensure!(
        socket.as_os_str().len() <= MAX_SOCKET_PATH,
        "{} is too long for a socket; set E2E_CACHE_DIR to a shorter path",
        socket.display()
    );
    let env = Env::default()
        .prepend_path(&programs.join("usr/sbin"))
        .prepend_path(&programs.join("usr/bin"))
        .set("DOCKER_HOST", format!("unix://{}", socket.display()))
        .set("DOCKER_CONFIG", state.join("client"))
        .set("DOCKER_BUILDKIT", "0")
        .remove(&["DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "DOCKER_API_VERSION"]);

    let daemon = Daemon::named("dockerd", &state);
    if daemon.pid().is_none() {
        let launch = async {
            scripts::command("engine/host-packages.sh").await?.run().await?;
            let _ = fs::remove_file(state.join("dockerd.log"));
            let isolated = Cmd::new("unshare").args(["--net", "--mount", "--propagation=slave", "bash"]);
            let command = isolated.arg(scripts::path("engine/start.sh").await?).arg(&state).dir(&state);
            daemon.start(&command.env(&env.clone().remove(&PROXY_VARIABLES)))?;
            daemon
                .wait_until(|| async { Cmd::new("docker").arg("version").env(&env).run().await.map(drop) })
                .await
        };
        let label = "Starting the private engine (installs iptables and iproute2 if they are missing)";
        progress::step(label, launch).await?;
    }
    Ok(env)
}

/// Stops the engine unless `is_used`, which runs under the engine's lock. Returns whether it was stopped.
pub(crate) async fn stop_unless(is_used: impl FnOnce() -> Result<bool>) -> Result<bool> {
    let _stopping = cache::lock("engine").await?;
    let daemon = Daemon::named("dockerd", &cache::folder("engine")?);
    if is_used()? || daemon.pid().is_none() {
        return Ok(false);
    }
    daemon.stop(Duration::from_secs(30)).await.map(|()| true)
}

/// Forwards a loopback port on the host to `port` in the engine's network namespace, until this process ends.
pub(super) fn relay(port: u16) -> Result<SocketAddr> {
    let daemon = Daemon::named("dockerd", &cache::folder("engine")?);
    let pid = daemon.pid().context("the private engine is not running")?;
    #[cfg(target_os = "linux")]
    return crate::tools::blocking(|| super::relay::start(pid, port));
    #[cfg(not(target_os = "linux"))]
    anyhow::bail!("port {port} of process {pid} can be relayed only on Linux")
}

async fn install() -> Result<std::path::PathBuf> {
    let name = format!("engine-{}", scripts::fingerprint(&["debian.sh", "engine/install.sh"]));
    cache::entry(&name, |dir| async move {
        let store = dir.parent().unwrap_or(Path::new("")).display();
        let label = format!("Unpacking Debian's docker.io, docker-cli, containerd and runc into {store}");
        progress::step(label, scripts::command("engine/install.sh").await?.arg(&dir).run()).await.map(drop)
    })
    .await
}
