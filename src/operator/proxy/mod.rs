//! A proxy between one process of the operator and the API server. It shows the process only one namespace.

mod locks;
mod route;
mod traffic;

use std::{
    convert::Infallible,
    io::Write,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use http::{Method, Request, Response, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::traffic::{Traffic, WriteId};
use self::{locks::Locks, route::Route};
use crate::{api::Kind, tools::random_token};

/// No namespace has this name, so a process that is shown only this one has no resource to work on.
pub(super) const NOWHERE: &str = "kind-e2e-nowhere";

/// What all proxies to one cluster share.
pub(super) struct Upstream {
    /// It has the operator's rights.
    pub client: Client,
    pub namespaced_kinds: Vec<Kind>,
    /// The default namespace of the operator's kubeconfig.
    pub default_namespace: String,
    /// The cluster's state folder.
    pub dir: PathBuf,
}

/// It serves until it is dropped.
pub(super) struct Proxy {
    pub kubeconfig: NamedTempFile,
    forwarder: Arc<Forwarder>,
    task: Option<AbortOnDropHandle<()>>,
}

struct Forwarder {
    upstream: Arc<Upstream>,
    namespace: String,
    /// What each path must begin with.
    prefix: String,
    traffic: Arc<Mutex<Traffic>>,
    locks: Mutex<Locks>,
}

impl Proxy {
    /// A proxy on this machine's loopback. Other users could reach that, so its address has a secret path.
    pub fn on_loopback(
        upstream: &Arc<Upstream>,
        namespace: &str,
        traffic: &Arc<Mutex<Traffic>>,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let prefix = format!("/{}", random_token()?);
        let mut proxy = Self::new(upstream, namespace, traffic, listener.local_addr()?.port(), prefix)?;
        proxy.serve(listener).map(|()| proxy)
    }

    /// Writes the kubeconfig. Nothing answers until `serve` gets the listener on `port`.
    pub fn new(
        upstream: &Arc<Upstream>,
        namespace: &str,
        traffic: &Arc<Mutex<Traffic>>,
        port: u16,
        prefix: String,
    ) -> Result<Self> {
        let context = json!({"cluster": "proxy", "user": "proxy", "namespace": upstream.default_namespace});
        let settings = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://127.0.0.1:{port}{prefix}")}}],
            // With no credential at all, some clients ask for a password.
            "users": [{"name": "proxy", "user": {"token": "unused"}}],
            "contexts": [{"name": "proxy", "context": context}],
            "current-context": "proxy",
        });
        let mut kubeconfig = NamedTempFile::with_prefix_in("kubeconfig-", &upstream.dir)?;
        kubeconfig.write_all(settings.to_string().as_bytes())?;
        let forwarder = Forwarder {
            upstream: upstream.clone(),
            namespace: namespace.to_owned(),
            prefix,
            traffic: traffic.clone(),
            locks: Mutex::default(),
        };
        Ok(Self { kubeconfig, forwarder: Arc::new(forwarder), task: None })
    }

    pub fn serve(&mut self, listener: TcpListener) -> Result<()> {
        listener.set_nonblocking(true)?;
        let (listener, forwarder) = (tokio::net::TcpListener::from_std(listener)?, self.forwarder.clone());
        self.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (forwarder, _) = (forwarder.clone(), stream.set_nodelay(true));
                let service =
                    service_fn(move |request| {
                        let forwarder = forwarder.clone();
                        async move {
                            let reply = forwarder.answer(request).await;
                            Ok::<_, Infallible>(reply.unwrap_or_else(|error| {
                                failure(StatusCode::BAD_GATEWAY, &format!("{error:#}"))
                            }))
                        }
                    });
                connections.spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades(),
                );
                while connections.try_join_next().is_some() {}
            }
        })));
        Ok(())
    }
}

impl Forwarder {
    async fn answer(&self, mut request: Request<Incoming>) -> Result<Response<Body>> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let Some(path) = head.uri.path().strip_prefix(&self.prefix) else {
            return Ok(failure(StatusCode::FORBIDDEN, "this is not the address in the kubeconfig"));
        };
        let (mut route, body) =
            (Route::new(path, head.uri.query()), body.collect().await?.to_bytes().to_vec());
        if self.traffic.lock().unwrap().is_cut() {
            return std::future::pending().await;
        }
        if route.reaches_a_container() {
            self.traffic.lock().unwrap().execs += 1;
            return Ok(failure(StatusCode::SERVICE_UNAVAILABLE, "pods are simulated, so no container runs"));
        }
        if let Some(reply) = self.locks.lock().unwrap().answer(&head, &route, &body) {
            return Ok(reply);
        }
        // A process that only serves webhooks may have to look a Secret or another built-in object up.
        let sees_all = self.namespace == NOWHERE && route.is_built_in();
        if head.method == Method::GET
            && !sees_all
            && self.upstream.namespaced_kinds.iter().any(|kind| route.is_of(kind))
        {
            route.namespace.get_or_insert_with(|| self.namespace.clone());
        }
        let _pending = Traffic::begin(&self.traffic, &head.method, &route);
        let is_write = head.method != Method::GET && route.changes_objects();
        let may_be_a_lock = head.method == Method::GET && Locks::may_be_at(&route);
        let mut reply = self.upstream.client.send(forwarded(head.clone(), &route, body, is_write)?).await?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(join(upgrade, hyper::upgrade::on(&mut reply)));
            return Ok(reply);
        }
        if !is_write && !may_be_a_lock {
            return Ok(reply);
        }
        let (reply, body) = reply.into_parts();
        let body = body.collect_bytes().await?.to_vec();
        if may_be_a_lock && Locks::is_lock(&body) {
            return Ok(failure(StatusCode::NOT_FOUND, "no leader has been elected"));
        }
        let is_cut = is_write && {
            let mut traffic = self.traffic.lock().unwrap();
            traffic.note_write(
                &head.method,
                &route,
                reply.status,
                &serde_json::from_slice(&body).unwrap_or_default(),
                &self.namespace,
            );
            traffic.is_cut()
        };
        if is_cut {
            // The process is about to be killed, and must not learn that its write was stored.
            return std::future::pending().await;
        }
        Ok(Response::from_parts(reply, body.into()))
    }
}

/// Copies bytes between two upgraded connections until one ends. fabric8's client watches over a WebSocket.
async fn join(client: OnUpgrade, server: OnUpgrade) -> Result<()> {
    let (client, server) = tokio::try_join!(client, server)?;
    Ok(tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await.map(drop)?)
}

fn forwarded(mut head: Parts, route: &Route, body: Vec<u8>, wants_json: bool) -> Result<Request<Body>> {
    for name in [header::HOST, header::AUTHORIZATION, header::ACCEPT_ENCODING, header::TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
    // Clients decode a reply by its own content type. One that asks for a table or for metadata needs just that.
    if wants_json
        && !head
            .headers
            .get(header::ACCEPT)
            .is_some_and(|accept| accept.to_str().is_ok_and(|text| text.contains("as=")))
    {
        head.headers.insert(header::ACCEPT, header::HeaderValue::from_static("application/json"));
    }
    head.uri = route.to_string().parse()?;
    Ok(Request::from_parts(head, body.into()))
}

fn failure(code: StatusCode, message: &str) -> Response<Body> {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": message,
    });
    reply(code, header::HeaderValue::from_static("application/json"), status.to_string().into_bytes())
}

fn reply(code: StatusCode, content_type: header::HeaderValue, body: Vec<u8>) -> Response<Body> {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = code;
    reply.headers_mut().insert(header::CONTENT_TYPE, content_type);
    reply
}
