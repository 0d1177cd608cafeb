//! Leads the API server's webhook calls to the local process.
//!
//! Each Service becomes an ExternalName for loopback. Its name stays, so the certificate of the manifests fits.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, TcpListener},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{handshake, launch::free_port};
use crate::{
    cluster::Cluster,
    deadline::{self, Expired},
    manifest::describe,
    operator::{
        Manager, READY_WITHIN, WEBHOOK_PORT,
        install::{Deployed, client_configs},
    },
    output::Warning,
    tools::{blocking, namespace_of, text},
};

/// How long a process gets to listen if e2e.toml does not say whether it serves webhooks.
const MAY_LISTEN_WITHIN: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(in crate::operator) struct Routes {
    /// Webhook configurations and CRDs, which call the process's ports.
    callers: Vec<Value>,
    /// The namespace and the name of each Service that they call.
    services: BTreeSet<(String, String)>,
    ports: BTreeSet<u16>,
    /// The objects with a webhook that the process does not serve.
    unrouted: Vec<Value>,
    /// Whether the process serves webhooks, if that is known.
    serves: Option<bool>,
    /// One of `ports` that was in use before the process started.
    taken: Option<u16>,
}

/// Where on this machine the process is reached, if not on its container's ports.
pub(super) struct Ports<'a> {
    /// The process listens here.
    pub given: Option<u16>,
    /// It has a network of its own, and each port that is called there gets a free one here.
    pub published: Option<&'a mut BTreeMap<u16, u16>>,
}

impl Routes {
    /// With `may_add_its_ca`, a webhook with no caBundle is routed too, in case the operator gives it one.
    pub(super) fn new(
        deployed: &Deployed,
        manager: Option<Manager<'_>>,
        namespace: &str,
        Ports { given: port, mut published }: Ports<'_>,
        serves: Option<bool>,
        may_add_its_ca: bool,
    ) -> Result<Self> {
        let mut targets_in_a_pod = BTreeSet::new();
        let mut route = |client: &mut Value| {
            let called = &client["service"];
            let (place, name) =
                (called["namespace"].as_str()?.to_owned(), called["name"].as_str()?.to_owned());
            let is_called = |object: &&Value| {
                describe(object) == format!("Service {name}") && namespace_of(object, namespace) == place
            };
            let service = deployed.applied.iter().find(is_called)?;
            let own = manager?.port_behind(service, called["port"].as_u64().unwrap_or(443))?;
            targets_in_a_pod.insert((name.clone(), own));
            let mut reached = port.unwrap_or(own);
            if let Some(published) = &mut published {
                reached = *published.entry(reached).or_insert(free_port().ok()?);
            }
            client["service"]["port"] = json!(reached);
            (client["caBundle"].is_string() || may_add_its_ca).then_some(((place, name), reached))
        };
        let mut routes = Self { serves, ..Self::default() };
        for mut object in deployed.held_back.iter().cloned() {
            let clients =
                client_configs(&mut object).into_iter().filter(|client| client["service"].is_object());
            match clients.map(&mut route).collect::<Option<Vec<_>>>() {
                Some(targets) if targets.is_empty() => {}
                Some(targets) if serves != Some(false) => {
                    routes.services.extend(targets.iter().map(|(service, _)| service.clone()));
                    routes.ports.extend(targets.iter().map(|(_, port)| port));
                    routes.callers.push(object);
                }
                _ => routes.unrouted.push(object),
            }
        }
        // With another port for the process, its listening does not show that the Service leads to the right one.
        if let Some(manager) = manager.filter(|_| port.is_some() && routes.are_in_use()) {
            for (service, target) in targets_in_a_pod {
                manager.ensure_serves_webhooks_on(target).with_context(|| {
                    format!("the webhooks could not work in a real cluster: the Service {service} leads to port {target}")
                })?;
            }
        }
        let is_taken = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_err();
        routes.taken = routes.ports.iter().copied().find(is_taken);
        Ok(routes)
    }

    /// Whether the API server calls the process.
    pub fn are_in_use(&self) -> bool {
        !self.callers.is_empty()
    }

    /// Turns the webhooks off again, since on a kept cluster they would block writes with nobody to answer.
    pub async fn close(&self, cluster: &Cluster) -> Result<()> {
        for object in &self.callers {
            let api = cluster.server.api_of_object(object, "", Duration::ZERO).await?;
            let name = text(&object["metadata"]["name"]);
            let closed = if object["kind"] == "CustomResourceDefinition" {
                let none = json!({"strategy": "None", "webhook": null, "webhookClientConfig": null, "conversionReviewVersions": null});
                let patch = Patch::Merge(json!({"spec": {"conversion": none}}));
                api.patch(name, &PatchParams::default(), &patch).await.map(drop)
            } else {
                api.delete(name, &Default::default()).await.map(drop)
            };
            match closed {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                closed => closed.with_context(|| format!("cannot turn off {}", describe(object)))?,
            }
        }
        Ok(())
    }

    /// An operator that adds the caBundle itself looks its webhooks up as it starts. Until `open`, they match no object.
    pub async fn add_dormant(&self, cluster: &Cluster) -> Result<()> {
        for mut object in
            self.callers.iter().filter(|it| it["webhooks"].is_array() && lacks_a_ca(it)).cloned()
        {
            for webhook in object["webhooks"].as_array_mut().into_iter().flatten() {
                webhook["objectSelector"] = json!({"matchLabels": {"kind-e2e.local/nothing": "yet"}});
            }
            let api = cluster.server.api_of_object(&object, "", Duration::ZERO).await?;
            cluster.server.apply(&api, &object, READY_WITHIN).await?;
        }
        Ok(())
    }

    /// Takes over each caBundle that the operator has added. A webhook that gets none is left out.
    async fn take_added_cas(&mut self, cluster: &Cluster) -> Result<()> {
        let (lacking, complete): (Vec<_>, Vec<_>) = self.callers.drain(..).partition(lacks_a_ca);
        self.callers = complete;
        for mut object in lacking {
            let api = cluster.server.api_of_object(&object, "", Duration::ZERO).await?;
            let name = text(&object["metadata"]["name"]).to_owned();
            let added = || async {
                let mut stored = json!(api.get(&name).await?);
                client_configs(&mut stored)
                    .into_iter()
                    .find_map(|client| client.get("caBundle").cloned())
                    .context("it has none")
            };
            let limit = if object["webhooks"].is_array() { MAY_LISTEN_WITHIN } else { Duration::ZERO };
            if let Ok(bundle) = deadline::retry(limit, Duration::from_millis(200), |_| true, added).await {
                client_configs(&mut object)
                    .into_iter()
                    .for_each(|client| client["caBundle"] = bundle.clone());
                self.callers.push(object);
            } else {
                self.unrouted.push(object);
            }
        }
        Ok(())
    }

    /// Waits until the process listens, and then turns its webhooks on. If it never does, they stay off.
    pub async fn open(mut self, cluster: &Cluster, runs: impl Fn() -> Result<()>) -> Result<Self> {
        let limit = if self.serves == Some(true) { READY_WITHIN } else { MAY_LISTEN_WITHIN };
        let listens = async || {
            ensure!(
                cluster.server.version.number().minor >= 15,
                "before Kubernetes 1.15, a webhook's port cannot be set"
            );
            if let Some(port) = self.taken {
                bail!("another process has its port {port}; give the operator {WEBHOOK_PORT} instead");
            }
            self.wait_until_listening(limit, &runs).await
        };
        if self.are_in_use()
            && let Err(error) = listens().await
        {
            if self.serves == Some(true) {
                return Err(error.context("the operator does not serve its webhooks"));
            }
            Warning::serious(format!(
                "the webhooks are left out: {error:#}\nSet `webhooks` to true or false in [operator.local]."
            ))
            .raise();
            self.unrouted.append(&mut self.callers);
            (self.services, self.ports, self.serves) = (BTreeSet::new(), BTreeSet::new(), Some(false));
        }
        self.take_added_cas(cluster).await?;
        self.verify_certificates()?;
        warn_of_conversions(&self.unrouted);
        for object in
            self.unrouted.iter().filter(|object| object["webhooks"].is_array() && self.serves != Some(false))
        {
            let why = "it is not tested, because another container serves it, or it gets its caBundle only in a real cluster";
            Warning::minor(why).of(describe(object)).raise();
        }

        let server = &cluster.server;
        let to_loopback = Patch::Merge(json!({"spec": {
            "type": "ExternalName", "externalName": "127.0.0.1",
            "clusterIP": null, "clusterIPs": null, "ipFamilies": null, "ipFamilyPolicy": null,
        }}));
        for (namespace, name) in &self.services {
            let api = server.api_of("v1", "Service", namespace, Duration::ZERO).await?;
            api.patch(name, &PatchParams::default(), &to_loopback)
                .await
                .with_context(|| format!("cannot redirect Service {name}"))?;
        }
        for object in &self.callers {
            let api = server.api_of_object(object, "", Duration::ZERO).await?;
            server.apply(&api, object, READY_WITHIN).await?;
        }
        Ok(self)
    }

    fn verify_certificates(&self) -> Result<()> {
        let mut verified = BTreeSet::new();
        for mut object in self.callers.iter().cloned() {
            let title = describe(&object);
            for client in client_configs(&mut object) {
                let (service, ca) = (&client["service"], text(&client["caBundle"]));
                let Some(port) = service["port"].as_u64().and_then(|port| u16::try_from(port).ok()) else {
                    continue;
                };
                let host = format!("{}.{}.svc", text(&service["name"]), text(&service["namespace"]));
                if verified.insert((port, host.clone(), ca.to_owned())) {
                    blocking(|| handshake::verify(port, &host, ca))
                        .with_context(|| format!("{title} could not work in a real cluster"))?;
                }
            }
        }
        Ok(())
    }

    /// It ends early if `runs` fails, as it does once the process has exited.
    pub async fn wait_until_listening(&self, limit: Duration, runs: impl Fn() -> Result<()>) -> Result<()> {
        for port in &self.ports {
            let connect = || async {
                runs()?;
                let silence =
                    || Expired(format!("nothing listens on port {port} after {}", deadline::shown(limit)));
                TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await.ok().with_context(silence)
            };
            deadline::retry(limit, Duration::from_millis(50), anyhow::Error::is::<Expired>, connect).await?;
        }
        Ok(())
    }
}

fn lacks_a_ca(object: &Value) -> bool {
    client_configs(&mut object.clone())
        .iter()
        .any(|client| client["service"].is_object() && !client["caBundle"].is_string())
}

/// Says which CRDs have lost their conversion, among objects that were held back.
pub(in crate::operator) fn warn_of_conversions(held_back: &[Value]) {
    for crd in held_back.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
        let why = "its conversion webhook cannot run here, so its versions differ only in `apiVersion`";
        Warning::minor(why).of(describe(crd)).raise();
    }
}
