//! Reaching a container's port from this machine, wherever the engine has published it.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    os::fd::OwnedFd,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Engine, private};
use crate::{
    deadline,
    output::Warning,
    tools::{Cmd, is_loopback},
};

/// A bash script that connects stdin and stdout to the loopback port in `$0`, until either side closes.
const JOIN: &str = r#"exec 3<>"/dev/tcp/127.0.0.1/$0" || exit
cat <&3 & down=$!
cat <&0 >&3 & up=$!
wait -n
kill $down $up 2>/dev/null
true"#;

pub(crate) enum Route {
    /// The published address works from here.
    Direct,
    /// The port is reached at this other address, which the server's TLS certificate may not name.
    Via(String),
    /// The port is on another machine's or namespace's loopback, so it needs [`Engine::tunnel`].
    Unreachable,
}

/// A local listener that forwards connections into a container until it is dropped.
pub(crate) type Tunnel = AbortOnDropHandle<()>;

impl Engine {
    /// How to reach a port that the engine has published on `host`.
    pub async fn route_to(&self, host: &str, port: u16) -> Result<Route> {
        if self.is_isolated() {
            return Ok(Route::Via(private::relay(port)?.to_string()));
        }
        let is_everywhere = matches!(host, "0.0.0.0" | "[::]");
        if !is_everywhere && !is_loopback(host) {
            return Ok(Route::Direct);
        }
        Ok(match self.remote_host().await {
            Some(daemon) if is_everywhere => Route::Via(format!("{daemon}:{port}")),
            Some(_) => Route::Unreachable,
            // Even a local socket may belong to an engine on another network, as when mounted into a CI job.
            None => {
                let connect = TcpStream::connect(format!("{host}:{port}"));
                let answers = matches!(deadline::timeout(Duration::from_secs(5), connect).await, Ok(Ok(_)));
                if answers { Route::Direct } else { Route::Unreachable }
            }
        })
    }

    /// Forwards a free loopback port to a port in a container that has bash. Nothing has to be published.
    ///
    /// Each connection is one `exec`, whose input and output are the connection itself.
    pub async fn tunnel(&self, container: &str, port: u16) -> Result<(SocketAddr, Tunnel)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let join = self.exec(container, &["bash", "-c", JOIN, &port.to_string()]);
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let join = join.clone();
                connections.spawn(async move {
                    if let Err(error) = carry(client, join).await {
                        Warning::minor(format!("{error:#}")).raise();
                    }
                });
            }
        };
        Ok((address, AbortOnDropHandle::new(tokio::spawn(serve))))
    }
}

/// Forwards one connection. If it breaks, the client notices and retries, as on a real network.
async fn carry(client: TcpStream, join: Cmd) -> Result<()> {
    client.set_nodelay(true)?;
    let client = client.into_std()?;
    client.set_nonblocking(false)?;
    let client = File::from(OwnedFd::from(client));
    let join = join.input_file(client.try_clone()?).timeout(Duration::MAX);
    let carried = join.finish(client, File::create("/dev/null")?).await;
    carried.map(drop).context("cannot open a tunnel through the engine")
}
