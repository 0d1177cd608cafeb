//! Builds a kube client from a kubeconfig.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::TryFutureExt;
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::connect::HttpConnector,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tower::{BoxError, ServiceBuilder, service_fn};

use super::{client_key::provider, retry::with_retries};
use crate::tools::{blocking, is_loopback};

/// An API server allows 100 streams on a connection, and one more would wait for a watch to end.
const STREAMS: usize = 90;
/// Each is opened when those before it are full. Beyond them, every request gets its own connection.
const SHARED_CONNECTIONS: usize = 16;

/// How requests are spread over connections.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Connections {
    /// HTTP/1.1, where a connection that has gone silent stalls only its own request.
    OneEach,
    /// HTTP/2, for a route on which each connection is costly. Only exec and port-forwarding get their own.
    Shared,
}

/// A client for this kubeconfig alone. No other file and no in-cluster variable is read.
pub(crate) async fn client_for(kubeconfig: &Kubeconfig, connections: Connections) -> Result<Client> {
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig.clone(), &KubeConfigOptions::default()).await?;
    // As in kubectl, the kubeconfig's own proxy is always used. Its `server` may mean the proxy's loopback.
    let cluster = kubeconfig.clusters.first().and_then(|named| named.cluster.as_ref());
    if let Some(url) = cluster.and_then(|cluster| cluster.proxy_url.as_ref()).filter(|url| !url.is_empty()) {
        config.proxy_url = Some(url.parse()?);
    } else if config.cluster_url.host().is_some_and(is_loopback) {
        config.proxy_url = None;
    }
    let is_plain = config.proxy_url.is_none()
        && config.auth_info.exec.is_none()
        && config.auth_info.auth_provider.is_none()
        && config.root_cert.is_some()
        && !config.accept_invalid_certs;
    blocking(|| {
        if is_plain {
            return with_own_tls(&config, connections);
        }
        // Only kube's own constructor handles the other kubeconfigs. It needs a process-wide rustls provider.
        let _ = provider().install_default();
        config.default_retry = false;
        let (namespace, client) = (config.default_namespace.clone(), Client::try_from(config)?);
        let send = service_fn(move |request| {
            let client = client.clone();
            async move { client.send(request).await.map_err(BoxError::from) }
        });
        Ok(Client::new(with_retries(send), namespace))
    })
}

/// Builds the client without `Client::try_from`, which would install a process-wide rustls provider.
/// A suite could then not install its own.
fn with_own_tls(config: &Config, connections: Connections) -> Result<Client> {
    let https = || {
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls_config(config)?).https_or_http();
        if let Some(name) = config.tls_server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
        }
        anyhow::Ok(https)
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout.map(crate::deadline::scaled));
    let mut pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let one_each =
        pool.pool_timer(TokioTimer::new()).build(https()?.enable_http1().wrap_connector(tcp.clone()));
    // A watch that nobody reads fills its stream's window, so the connection's must be far larger.
    pool.http2_only(true)
        .http2_initial_stream_window_size(1 << 20)
        .http2_initial_connection_window_size(1 << 30);
    let shared = https()?.enable_http2().wrap_connector(tcp);
    let shared: Arc<[_]> = (0..SHARED_CONNECTIONS).map(|_| Arc::new(pool.build(shared.clone()))).collect();
    let send = service_fn(move |request: http::Request<Body>| {
        let may_share =
            connections == Connections::Shared && !request.headers().contains_key(http::header::UPGRADE);
        let with_room =
            shared.iter().find(|connection| may_share && Arc::strong_count(connection) <= STREAMS).cloned();
        let response = with_room.as_deref().unwrap_or(&one_each).request(request);
        // The body holds a reference, so the count of references is that of the open streams.
        response.map_ok(|response| {
            response.map(|body| {
                body.map_frame(move |frame| {
                    let _stream = &with_room;
                    frame
                })
            })
        })
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(send);
    Ok(Client::new(with_retries(service), &config.default_namespace))
}

fn tls_config(config: &Config) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    config.root_cert.iter().flatten().try_for_each(|der| roots.add(der.clone().into()))?;
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let user = json!(config.auth_info);
    let Some((chain, key)) = pem(&user, "client-certificate")?.zip(pem(&user, "client-key")?) else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?;
    Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(&key)?)?)
}

/// Reads a PEM of the kubeconfig's user: inline from `<key>-data`, or else from the file that `<key>` names.
fn pem(user: &Value, key: &str) -> Result<Option<Vec<u8>>> {
    Ok(match (user[format!("{key}-data")].as_str(), user[key].as_str().map(PathBuf::from)) {
        (Some(data), _) => Some(BASE64_STANDARD.decode(data.split_whitespace().collect::<String>())?),
        (None, Some(path)) => Some(anyhow::Context::with_context(std::fs::read(&path), || {
            format!("cannot read the kubeconfig's {key} {}", path.display())
        })?),
        (None, None) => None,
    })
}
