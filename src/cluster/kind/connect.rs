//! Reaching a kind cluster's API server from this machine.

use anyhow::{Context, Result};
use kube::config::Kubeconfig;

use super::{CAN, Nodes, node_image, program::KUBECONFIG};
use crate::{cluster::Cluster, engine::Route};

const API_PORT_ON_NODE: u16 = 6443;

pub(super) async fn connect(nodes: &Nodes) -> Result<Cluster> {
    let Nodes { state, engine } = nodes;
    let mut kubeconfig = Kubeconfig::read_from(state.dir.join(KUBECONFIG))?;
    let server = kubeconfig.clusters.first_mut().and_then(|named| named.cluster.as_mut());
    let server = server.context("kind's kubeconfig names no cluster")?;
    let url: http::Uri = server.server.as_deref().unwrap_or_default().parse()?;
    let (host, port) = url.host().zip(url.port_u16()).context("kind's kubeconfig names no server")?;

    let (address, tunnel) = match engine.route_to(host, port).await? {
        Route::Direct => (None, None),
        Route::Via(address) => (Some(address), None),
        Route::Unreachable => {
            let control_plane = format!("{}-control-plane", state.name);
            let (address, tunnel) = engine.tunnel(&control_plane, API_PORT_ON_NODE).await?;
            (Some(address.to_string()), Some(tunnel))
        }
    };
    if let Some(address) = address {
        server.server = Some(format!("https://{address}"));
        // kind puts this name into every API server's certificate.
        server.tls_server_name = Some("localhost".to_owned());
    }
    let mut cluster = Cluster::connect(CAN, &kubeconfig, state, tunnel).await?;
    if engine.is_isolated() {
        node_image::PROBE_IMAGE.clone_into(&mut cluster.probe_image);
    }
    cluster.nodes = Some(nodes.clone());
    Ok(cluster)
}
