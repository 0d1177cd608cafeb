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
    output::progress,
    tools::{Cmd, is_loopback},
};

/// Joins its input and output to the port in `$0`, until either side closes.
const JOIN: &str = r#"exec 3<>"/dev/tcp/127.0.0.1/$0" || exit
cat <&3 & down=$!
cat <&0 >&3 & up=$!
wait -n
kill $down $up 2>/dev/null
true"#;

pub(crate) enum Route {
    /// The published address works from here.
    Direct,
    /// This host and port lead to it. For TLS it is not the name that the server knows itself by.
    Via(String),
    /// It is on a loopback that is not this machine's, so it takes [`Engine::tunnel`].
    Unreachable,
}

/// Accepts connections until it is dropped.
pub(crate) struct Tunnel {
    _listener: AbortOnDropHandle<()>,
}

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
            // A socket may lead to another network too, as it does when mounted into a CI container.
            None => {
                let connect = TcpStream::connect(format!("{host}:{port}"));
                let answers = matches!(deadline::timeout(Duration::from_secs(5), connect).await, Ok(Ok(_)));
                if answers { Route::Direct } else { Route::Unreachable }
            }
        })
    }

    /// Leads a free loopback port to a port inside a container that has bash. It opens no port there.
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
                        progress::note(format_args!("warning: {error:#}"));
                    }
                });
            }
        };
        Ok((address, Tunnel { _listener: AbortOnDropHandle::new(tokio::spawn(serve)) }))
    }
}

/// A connection that fails is the client's to notice and to retry, as on a real network.
async fn carry(client: TcpStream, join: Cmd) -> Result<()> {
    client.set_nodelay(true)?;
    let client = client.into_std()?;
    client.set_nonblocking(false)?;
    let client = File::from(OwnedFd::from(client));
    let join = join.input_file(client.try_clone()?).timeout(Duration::MAX);
    let carried = join.finish(client, File::create("/dev/null")?).await;
    carried.map(drop).context("cannot open a tunnel through the engine")
}
