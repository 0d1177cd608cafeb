//! Exec, logs and port-forwarding for one pod.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{AttachParams, LogParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Timeout, Wait, conditions::has};
use crate::manifest::Mismatch;

pub(crate) const MAX_OUTPUT_BYTES: u32 = 16 << 20;
const PROBE: &str = "kind-e2e-probe";
/// The probe container's command. It exits at once on SIGTERM, so it never delays its pod's deletion.
const IDLE: [&str; 3] = ["sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"];

/// One pod, and optionally one of its containers. Get it from [`Context::pod`](crate::Context::pod).
#[derive(Clone)]
pub struct PodHandle {
    api: Api<Pod>,
    name: String,
    container: Option<String>,
    probe_image: String,
    timeout: Timeout,
}

/// What a command printed, and how it ended. Each stream is cut at 16 MiB.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "the command may have failed; call `success` or read `code`"]
pub struct ExecOutput {
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
    /// The exit code.
    pub code: i32,
    /// How the error of `success` names the command.
    pub(crate) command: String,
}

impl ExecOutput {
    /// Returns standard output if the exit code is 0, and otherwise a mismatch with both streams.
    pub fn success(self) -> Result<String, Mismatch> {
        let printed = format!("{}\n{}", self.stdout.trim(), self.stderr.trim());
        Mismatch::unless(
            self.code == 0,
            format!("{} exited with {}: {}", self.command, self.code, printed.trim()),
        )?;
        Ok(self.stdout)
    }
}

/// A loopback port that is forwarded to a pod's port until this value is dropped.
pub struct PortForward {
    address: SocketAddr,
    _listener: AbortOnDropHandle<()>,
}

impl PortForward {
    /// The local address to connect to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl PodHandle {
    pub(crate) fn new(api: Api<Pod>, name: &str, probe_image: &str, timeout: Timeout) -> Self {
        Self { api, name: name.to_owned(), container: None, probe_image: probe_image.to_owned(), timeout }
    }

    /// Picks the container for `exec` and `logs`. A pod with several containers needs this.
    #[must_use]
    pub fn container(mut self, name: &str) -> Self {
        self.container = Some(name.to_owned());
        self
    }

    /// Adds an ephemeral container with BusyBox, which shares the pod's network and DNS settings,
    /// and returns a handle to it. The pod's own images need no shell. Needs Kubernetes 1.23.
    pub async fn with_probe(self) -> Result<Self> {
        // The probe runs as nobody, so that it also starts in a pod that sets `runAsNonRoot`.
        let unprivileged =
            json!({"runAsUser": 65534, "runAsNonRoot": true, "allowPrivilegeEscalation": false});
        let probe = json!({"spec": {"ephemeralContainers": [{"name": PROBE, "image": self.probe_image, "imagePullPolicy": "IfNotPresent", "command": IDLE, "securityContext": unprivileged}]}});
        let (params, patch) = (PatchParams::default(), Patch::Strategic(probe));
        let added = self.api.patch_ephemeral_containers(&self.name, &params, &patch).await;
        added.with_context(|| format!("cannot add an ephemeral container to Pod {}", self.name))?;
        let running =
            json!({"status": {"ephemeralContainerStatuses": [{"name": PROBE, "state": {"running": {}}}]}});
        Wait::new(self.api.clone(), "Pod", &self.name, self.timeout.clone()).until(has(running)).await?;
        Ok(self.container(PROBE))
    }

    /// Runs a program with arguments, without a shell. An exit code other than 0 is not an error.
    pub async fn exec(&self, command: &[&str]) -> Result<ExecOutput> {
        let shown = format!("`{}` in Pod {}", shlex::try_join(command.iter().copied())?, self.name);
        self.timeout.log.write(format_args!("run {shown}"));
        let run = async {
            let params = AttachParams { container: self.container.clone(), ..AttachParams::default() };
            let mut process = self.api.exec(&self.name, command.iter().copied(), &params).await?;
            let status = process.take_status().context("exec opened no status channel")?;
            let (stdout, stderr, status) =
                tokio::join!(drain(process.stdout()), drain(process.stderr()), status);
            let status = status.context("the connection closed before the command ended")?;
            let mut causes = status.details.into_iter().flat_map(|details| details.causes).flatten();
            let code = match causes.find(|cause| cause.reason.as_deref() == Some("ExitCode")) {
                Some(cause) => cause.message.unwrap_or_default().parse()?,
                None if status.status.as_deref() == Some("Success") => 0,
                None => bail!("{}", status.message.unwrap_or_default()),
            };
            Ok(ExecOutput { stdout: stdout?, stderr: stderr?, code, command: shown.clone() })
        };
        run.await.with_context(|| format!("cannot run {shown}"))
    }

    /// The container's log so far, cut at 16 MiB.
    pub async fn logs(&self) -> Result<String> {
        let limit_bytes = Some(MAX_OUTPUT_BYTES.into());
        let params = LogParams { container: self.container.clone(), limit_bytes, ..LogParams::default() };
        let read = async {
            let mut bytes = Vec::new();
            let mut stream = std::pin::pin!(self.api.log_stream(&self.name, &params).await?);
            futures::AsyncReadExt::read_to_end(&mut stream, &mut bytes).await?;
            anyhow::Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        read.await.with_context(|| format!("cannot read the log of Pod {}", self.name))
    }

    /// Forwards a free loopback port to the pod's `port`.
    pub async fn port_forward(&self, port: u16) -> Result<PortForward> {
        self.api
            .get(&self.name)
            .await
            .with_context(|| format!("cannot forward a port of Pod {}", self.name))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, pod) = (listener.local_addr()?, self.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let pod = pod.clone();
                connections.spawn(async move {
                    if let Err(error) = pod.forward(client, port).await {
                        pod.timeout.log.write(format_args!("forwarding to {}:{port}: {error:#}", pod.name));
                    }
                });
            }
        });
        Ok(PortForward { address, _listener: AbortOnDropHandle::new(task) })
    }

    async fn forward(&self, mut client: TcpStream, port: u16) -> Result<()> {
        let mut forwarder = self.api.portforward(&self.name, &[port]).await?;
        let mut upstream = forwarder.take_stream(port).context("the port was not opened")?;
        tokio::io::copy_bidirectional(&mut client, &mut upstream).await?;
        Ok(())
    }
}

/// The manifest of an idle pod in which a case can exec BusyBox commands.
pub(crate) fn probe_pod(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"terminationGracePeriodSeconds": 1, "containers": [{"name": "probe", "image": image, "imagePullPolicy": "IfNotPresent", "command": IDLE}]},
    })
}

async fn drain(stream: Option<impl AsyncRead + Unpin>) -> Result<String> {
    let (mut stream, mut kept) = (stream.context("the stream was not opened")?, Vec::new());
    (&mut stream).take(MAX_OUTPUT_BYTES.into()).read_to_end(&mut kept).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(String::from_utf8_lossy(&kept).into_owned())
}
