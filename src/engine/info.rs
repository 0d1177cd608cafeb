//! What `docker info` or `podman info` reports about the engine and the machine that it runs on.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Engine, EngineKind};
use crate::tools::{is_loopback, items, text};

/// A node cannot limit its pods without these cgroup controllers.
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Info {
    /// Identifies the Docker daemon or the Podman store, so that a cluster is deleted on the right one.
    pub id: String,
    pub version: String,
    pub has_cgroup_v2: bool,
    pub is_rootless: bool,
    /// The cgroup controllers that a node needs and that containers do not get.
    pub missing_controllers: Vec<&'static str>,
    /// The release of the kernel that containers run on, as `uname -r` prints it.
    pub kernel: String,
}

impl Engine {
    pub async fn info(&self) -> Result<&Info> {
        let ask = async || {
            let command = self.command().args(["info", "--format={{json .}}"]);
            let reply = command.timeout(Duration::from_secs(30)).run().await?;
            let reply = serde_json::from_str(&reply)
                .with_context(|| format!("cannot read what `{} info` printed", self.program()))?;
            let read = if self.kind == EngineKind::Podman { Info::of_podman } else { Info::of_docker };
            Ok(read(&reply))
        };
        self.info.get_or_try_init(ask).await
    }

    /// The daemon's host, if the engine is reached over the network. Its credentials are left out.
    pub async fn remote_host(&self) -> Option<String> {
        let endpoint = match self.kind {
            EngineKind::Private => return None,
            EngineKind::Podman => self.env.get("CONTAINER_HOST")?,
            // `context inspect` reads only DOCKER_HOST and the client's files, so it needs no daemon.
            EngineKind::Docker => {
                let inspect = ["context", "inspect", "--format={{.Endpoints.docker.Host}}"];
                self.command().args(inspect).timeout(Duration::from_secs(20)).run().await.ok()?
            }
        };
        host_of(endpoint.trim())
    }

    /// Whether containers run on this machine's kernel, and not in a virtual machine or on another host.
    pub async fn shares_our_kernel(&self) -> bool {
        let ours = nix::sys::utsname::uname().map(|system| system.release().to_owned());
        self.remote_host().await.is_none()
            && self.info().await.is_ok_and(|info| ours.is_ok_and(|ours| ours == *info.kernel))
    }
}

impl Info {
    fn of_docker(info: &Value) -> Self {
        let keys = ["CPUShares", "MemoryLimit", "PidsLimit"];
        let is_missing = |key: &str| info[key] != true || info["CgroupDriver"] == "none";
        let missing = CONTROLLERS.into_iter().zip(keys).filter(|(_, key)| is_missing(key));
        Self {
            id: text(&info["ID"]).to_owned(),
            version: text(&info["ServerVersion"]).to_owned(),
            has_cgroup_v2: info["CgroupVersion"] == "2",
            is_rootless: items(&info["SecurityOptions"]).any(|option| option == "name=rootless"),
            missing_controllers: missing.map(|(controller, _)| controller).collect(),
            kernel: text(&info["KernelVersion"]).to_owned(),
        }
    }

    fn of_podman(info: &Value) -> Self {
        let host = &info["host"];
        // A laptop's hostname changes with its network, so only a remote Podman has it in its id.
        let machine = if host["serviceIsRemote"] == true { text(&host["hostname"]) } else { "" };
        // Before 4.0, Podman does not list the controllers.
        let listed = host["cgroupControllers"].as_array();
        let is_missing = |name: &&str| listed.is_some_and(|listed| !listed.contains(&(*name).into()));
        Self {
            id: format!("{machine}:{}", text(&info["store"]["graphRoot"])),
            version: text(&info["version"]["Version"]).to_owned(),
            has_cgroup_v2: host["cgroupVersion"] == "v2",
            is_rootless: host["security"]["rootless"] == true,
            missing_controllers: CONTROLLERS.into_iter().filter(is_missing).collect(),
            kernel: text(&host["kernel"]).to_owned(),
        }
    }
}

/// The host of a remote endpoint. `None` for a Unix socket or a loopback address.
fn host_of(endpoint: &str) -> Option<String> {
    let uri: http::Uri = endpoint.parse().ok()?;
    let is_networked = matches!(uri.scheme_str(), Some("tcp" | "ssh"));
    uri.host().filter(|host| is_networked && !is_loopback(host)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_address_on_another_host_is_remote() {
        for (endpoint, host) in [
            ("tcp://docker:2375", Some("docker")),
            ("tcp://[fd00::1]:2376", Some("[fd00::1]")),
            ("ssh://me:secret@builder:22/run/podman/podman.sock", Some("builder")),
            ("tcp://localhost:2375", None),
            ("ssh://core@127.0.0.1:50123/run/podman.sock", None),
            ("unix:///var/run/docker.sock", None),
        ] {
            assert_eq!(host_of(endpoint).as_deref(), host, "{endpoint}");
        }
    }

    #[test]
    fn a_rootless_engine_shows_what_is_not_delegated() {
        let docker = Info::of_docker(&json!({
            "CgroupVersion": "2", "CgroupDriver": "systemd", "SecurityOptions": ["name=rootless"],
            "CPUShares": false, "MemoryLimit": true, "PidsLimit": true,
        }));
        let podman = Info::of_podman(&json!({"host": {
            "cgroupVersion": "v2", "cgroupControllers": ["memory", "pids"], "security": {"rootless": true},
        }}));
        for info in [docker, podman] {
            assert!(info.is_rootless && info.has_cgroup_v2);
            assert_eq!(info.missing_controllers, ["cpu"]);
        }
    }
}
