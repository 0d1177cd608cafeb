//! A TCP relay from the host into the private engine's network namespace.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    sync::mpsc,
};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use tokio::net::{TcpListener, TcpStream};

/// Relays a free loopback port here to a loopback port in the network namespace of `pid`.
///
/// A socket stays in the namespace that it was made in. So the listener is made first, and then
/// one thread moves over and makes all the outgoing connections.
pub(super) fn start(pid: u32, port: u16) -> Result<SocketAddr> {
    let namespace = File::open(format!("/proc/{pid}/ns/net"))?;
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;

    let (report, entered) = mpsc::channel();
    std::thread::spawn(move || {
        let moved = setns(namespace, CloneFlags::CLONE_NEWNET);
        let _ = report.send(moved);
        moved.map_err(Into::into).and_then(|()| runtime.block_on(serve(listener, port)))
    });
    entered.recv()?.context("cannot enter the private engine's network namespace")?;
    Ok(address)
}

async fn serve(listener: std::net::TcpListener, port: u16) -> std::io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}
