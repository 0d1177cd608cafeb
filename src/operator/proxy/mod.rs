//! A proxy between one process of the operator and the API server. Each of its jobs is a layer in a file of its own.

mod faults;
mod locks;
mod record;
mod route;
mod scope;

use std::{
    collections::BTreeSet,
    convert::Infallible,
    io::Write,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Error, Result};
use futures::{FutureExt, TryFutureExt};
use http::{HeaderValue, Request, Response, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body, config::Kubeconfig};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, task::AbortOnDropHandle};
use tower::{Layer, ServiceBuilder, ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncService};

pub(super) use self::faults::INJECTED;
pub(crate) use self::{
    faults::{Fault, Injection},
    record::{Traffic, WriteId, Written},
    scope::View,
};
use self::{locks::Locks, route::Route};
use crate::{
    api::{Connections, Kind, Right, Server, client_for},
    tools::{crypto_provider, random_token},
};

/// What all proxies to one cluster share.
pub(super) struct Upstream {
    /// The client that forwards requests. It uses the operator's own account, so RBAC applies.
    client: Client,
    /// The runner's own client, for a write that stands for someone else's.
    admin: Client,
    kinds: Vec<Kind>,
    /// The cluster's state folder.
    dir: PathBuf,
    /// The rights that requests have needed. The audit log lacks those that the proxy answers itself.
    used: UsedRights,
}

pub(super) type UsedRights = Arc<Mutex<BTreeSet<Right>>>;

/// It serves until it is dropped.
pub(super) struct Proxy {
    pub kubeconfig: NamedTempFile,
    /// What each path must begin with.
    prefix: String,
    tls: Option<TlsAcceptor>,
    service: Next,
    state: Arc<State>,
    task: Option<AbortOnDropHandle<()>>,
}

/// What the layers of one proxy share.
struct State {
    upstream: Arc<Upstream>,
    view: View,
    traffic: Arc<Mutex<Traffic>>,
    locks: Mutex<Locks>,
    is_disconnected: AtomicBool,
}

/// A request whose body has been read.
struct Call {
    head: Parts,
    route: Route,
    body: Vec<u8>,
    upgrade: OnUpgrade,
}

type Reply = Response<Body>;
/// The layers below one layer.
type Next = BoxCloneSyncService<Call, Reply, Error>;

impl Upstream {
    pub async fn new(kubeconfig: &Path, server: &Server, used: UsedRights) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            used,
            client: client_for(&Kubeconfig::read_from(kubeconfig)?, Connections::Shared).await?,
            admin: server.client.clone(),
            kinds: server.stored_kinds().await?,
            dir: kubeconfig.parent().context("the kubeconfig has no folder")?.to_owned(),
        }))
    }

    /// It shows the API server's own certificate.
    fn tls(&self) -> Result<TlsAcceptor> {
        let (certificate, key) = (
            CertificateDer::from_pem_file(self.dir.join("server.crt"))?,
            PrivateKeyDer::from_pem_file(self.dir.join("server.key"))?,
        );
        let config = ServerConfig::builder_with_provider(Arc::new(crypto_provider()))
            .with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_no_client_auth().with_single_cert(vec![certificate], key)?).into())
    }

    fn kind_at(&self, route: &Route) -> Option<&Kind> {
        self.kinds.iter().find(|kind| route.is_of(kind))
    }
}

impl Proxy {
    /// With the `port` of a network namespace, nothing answers until `serve` gets the listener there. Otherwise it
    /// serves on this machine's loopback. Other users could reach that, so its address then has a secret path.
    /// A client that takes itself to be in a pod needs TLS.
    pub fn new(
        upstream: &Arc<Upstream>,
        view: &View,
        traffic: &Arc<Mutex<Traffic>>,
        port: Option<u16>,
        has_tls: bool,
    ) -> Result<Self> {
        let (listener, port, prefix) = match port {
            Some(port) => (None, port, String::new()),
            None => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                let port = listener.local_addr()?.port();
                (Some(listener), port, format!("/{}", random_token()?))
            }
        };
        let context =
            json!({"cluster": "proxy", "user": "proxy", "namespace": upstream.client.default_namespace()});
        let tls = has_tls.then(|| upstream.tls()).transpose()?;
        let cluster = match &tls {
            Some(_) => {
                json!({"server": format!("https://127.0.0.1:{port}{prefix}"), "certificate-authority": upstream.dir.join("ca.crt")})
            }
            None => json!({"server": format!("http://127.0.0.1:{port}{prefix}")}),
        };
        let settings = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "proxy", "cluster": cluster}],
            // With no credential at all, some clients ask for a password.
            "users": [{"name": "proxy", "user": {"token": "unused"}}],
            "contexts": [{"name": "proxy", "context": context}],
            "current-context": "proxy",
        });
        let mut kubeconfig = NamedTempFile::with_prefix_in("kubeconfig-", &upstream.dir)?;
        kubeconfig.write_all(settings.to_string().as_bytes())?;

        let state = Arc::new(State {
            upstream: upstream.clone(),
            view: view.clone(),
            traffic: traffic.clone(),
            locks: Mutex::default(),
            is_disconnected: AtomicBool::default(),
        });
        let client = upstream.client.clone();
        let service = ServiceBuilder::new()
            .layer(layer(&state, faults::stop))
            .layer(layer(&state, locks::handle))
            .layer(layer(&state, scope::handle))
            .layer(layer(&state, faults::inject))
            .layer(layer(&state, record::handle))
            .service(Next::new(service_fn(move |call| forward(client.clone(), call))));
        let mut proxy = Self { kubeconfig, prefix, tls, service, state, task: None };
        listener.map_or(Ok(()), |listener| proxy.serve(listener)).map(|()| proxy)
    }

    /// Forwards no more requests, and closes the connections.
    pub fn disconnect(&mut self) {
        self.state.is_disconnected.store(true, Ordering::SeqCst);
        self.task = None;
    }

    pub fn serve(&mut self, listener: TcpListener) -> Result<()> {
        listener.set_nonblocking(true)?;
        let (listener, prefix, service) =
            (tokio::net::TcpListener::from_std(listener)?, self.prefix.clone(), self.service.clone());
        let (state, tls) = (self.state.clone(), self.tls.clone());
        let answer = hyper::service::service_fn(move |request: Request<Incoming>| {
            let path = request.uri().path();
            let route = Route::new(path.strip_prefix(&prefix).unwrap_or(path), request.uri().query());
            let (state, watched) = (state.clone(), route.is_watch().then(|| route.resource().to_owned()));
            let is_allowed = path.starts_with(&prefix) && !state.is_disconnected.load(Ordering::SeqCst);
            state.upstream.used.lock().unwrap().insert(route.right(request.method()));
            answer(request, is_allowed.then_some(route), service.clone())
                .unwrap_or_else(|error| failure(StatusCode::BAD_GATEWAY, &format!("{error:#}")))
                .map(|reply| Ok::<_, Infallible>(faults::with_holds(state, watched, reply)))
        });
        self.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                let (answer, tls) = (answer.clone(), tls.clone());
                connections.spawn(async move {
                    let stream = match tls {
                        Some(tls) => Either::Left(tls.accept(stream).await?),
                        None => Either::Right(stream),
                    };
                    anyhow::Ok(
                        http1::Builder::new()
                            .serve_connection(TokioIo::new(stream), answer)
                            .with_upgrades()
                            .await?,
                    )
                });
                while connections.try_join_next().is_some() {}
            }
        })));
        Ok(())
    }
}

fn layer<F>(state: &Arc<State>, handle: fn(Arc<State>, Call, Next) -> F) -> impl Layer<Next, Service = Next>
where
    F: Future<Output = Result<Reply>> + Send + 'static,
{
    layer_fn(move |next: Next| {
        let state = state.clone();
        Next::new(service_fn(move |call| handle(state.clone(), call, next.clone())))
    })
}

async fn answer(mut request: Request<Incoming>, route: Option<Route>, service: Next) -> Result<Reply> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let Some(route) = route else {
        return Ok(failure(StatusCode::FORBIDDEN, "this is not the address in the kubeconfig"));
    };
    let body = body.collect().await?.to_bytes().to_vec();
    service.oneshot(Call { head, route, body, upgrade }).await
}

async fn forward(client: Client, Call { mut head, route, body, upgrade }: Call) -> Result<Reply> {
    for name in [header::HOST, header::AUTHORIZATION, header::ACCEPT_ENCODING, header::TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
    head.uri = route.to_string().parse()?;
    let mut reply = client.send(Request::from_parts(head, body.into())).await?;
    // fabric8's client watches over a WebSocket.
    if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
        let upstream = hyper::upgrade::on(&mut reply);
        tokio::spawn(async {
            let (client, server) = tokio::try_join!(upgrade, upstream)?;
            tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await?;
            anyhow::Ok(())
        });
    }
    Ok(reply)
}

/// Reads a reply's body, and returns it with a reply that can still be sent.
async fn read(reply: Reply) -> Result<(Vec<u8>, Reply)> {
    let (head, body) = reply.into_parts();
    let body = body.collect_bytes().await?.to_vec();
    Ok((body.clone(), Response::from_parts(head, body.into())))
}

fn failure(code: StatusCode, message: &str) -> Reply {
    let reason = match code {
        StatusCode::INTERNAL_SERVER_ERROR => "InternalError".to_owned(),
        StatusCode::GATEWAY_TIMEOUT => "Timeout".to_owned(),
        _ => code.canonical_reason().unwrap_or_default().replace(' ', ""),
    };
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": message,
    });
    reply(code, status.to_string().into_bytes())
}

fn reply(code: StatusCode, body: Vec<u8>) -> Reply {
    let format = if body.starts_with(locks::PROTOBUF) {
        "application/vnd.kubernetes.protobuf"
    } else {
        "application/json"
    };
    let mut reply = Response::new(body.into());
    *reply.status_mut() = code;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(format));
    reply
}
