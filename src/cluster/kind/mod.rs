//! Clusters made by the real `kind` program.

mod boot_failure;
mod faults;
mod images;
mod logs;
mod node_image;
mod nodes;
mod patches;
mod program;
mod ready;

use std::{
    fs::{self, File},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kube::config::Kubeconfig;
use serde_json::json;

use self::program::KUBECONFIG;
pub(crate) use self::{
    faults::{Fault, open_faults},
    nodes::Nodes,
    ready::wait_until_usable,
};
pub(super) use self::{logs::logs, program::find as find_program, ready::ensure_intact};
use super::{Cluster, host, slot::Slot};
use crate::{
    api::within,
    config::{Provider, Shape},
    engine::{self, Engine, EngineKind, Route},
    event::progress,
    tools::{Located, PINS, cache, end_of},
    version::WantedVersion,
};

/// Holds the id of the engine that has the nodes.
const ENGINE_ID: &str = "docker.id";
const CONFIG: &str = "kind.json";
/// All that `kind create` printed.
const OUTPUT: &str = "kind.log";
const API_PORT_ON_NODE: u16 = 6443;

pub(super) struct Recipe {
    engine: Engine,
    kind: Located,
    image: Option<String>,
    shape: Shape,
    probe_image: Option<String>,
}

impl Recipe {
    pub async fn prepare(
        engine: Engine,
        wanted: WantedVersion,
        shape: &Shape,
        probe_image: Option<String>,
    ) -> Result<Self> {
        let mut shape = shape.clone();
        let version = if shape.has_images { shape.version } else { Some(wanted) };
        let kind = program::find(&engine, version.map(WantedVersion::minor)).await?;
        let image = if shape.has_images {
            None
        } else if engine.is_isolated() {
            let mut patches = shape.config["kubeadmConfigPatches"].as_array().cloned().unwrap_or_default();
            patches.push(json!(node_image::KUBEADM_PATCH));
            shape.config["kubeadmConfigPatches"] = json!(patches);
            Some(node_image::ensure(&engine, wanted).await?)
        } else {
            Some(PINS.published_node_image(wanted, &kind.version)?)
        };
        Ok(Self { engine, kind, image, shape, probe_image })
    }

    pub fn fingerprint(&self) -> String {
        cache::fingerprint([self.image.clone().unwrap_or_default(), self.shape.config.to_string()])
    }

    pub async fn create(&self, slot: &Slot) -> Result<Cluster> {
        let info = self.engine.info().await?;
        host::ensure_cgroups(self.engine.kind, info)?;
        let warnings = host::warnings(self.engine.shares_our_kernel().await);
        warnings.iter().for_each(|warning| progress::note(format_args!("warning: {warning}")));
        // The private engine is known by its folder.
        if !self.engine.is_isolated() {
            fs::write(slot.dir.join(ENGINE_ID), &info.id)?;
        }
        let config = patches::for_this_machine(&self.shape.config, info.has_cgroup_v2);
        fs::write(slot.dir.join(CONFIG), config.to_string())?;

        let nodes = Nodes::new(slot, self.engine.clone());
        match Box::pin(self.boot(slot, &nodes)).await {
            Ok(cluster) => Ok(cluster),
            Err(error) => Err(nodes.explain_failure(&error, &warnings).await),
        }
    }

    async fn boot(&self, slot: &Slot, nodes: &Nodes) -> Result<Cluster> {
        let image =
            self.image.as_ref().and_then(|image| image.split('@').next()).unwrap_or("the configured images");
        let create = async {
            tokio::select! {
                created = self.run_kind(slot) => created,
                error = nodes.kubelet_crash_loop() => Err(error),
            }
        };
        progress::step(format!("Creating the kind cluster {} from {image}", slot.name), create).await?;

        let mut cluster = connect(self.engine.clone(), slot).await?;
        cluster.probe_image = self.probe_image.clone().unwrap_or(cluster.probe_image);
        nodes.provide_probe_image(&cluster.probe_image).await;
        if self.shape.has_pod_network {
            let usable = within(Duration::from_mins(10), wait_until_usable(&cluster, &[]));
            progress::step("Waiting for the nodes and cluster DNS", usable).await?;
        }
        Ok(cluster)
    }

    async fn run_kind(&self, slot: &Slot) -> Result<()> {
        let create = program::command(&self.kind, "create", &self.engine, slot)
            .arg("--retain")
            .flag("config", slot.dir.join(CONFIG))
            .args(self.image.iter().map(|image| format!("--image={image}")))
            .timeout(Duration::from_mins(15));
        let output = File::options().create(true).read(true).append(true).open(slot.dir.join(OUTPUT))?;
        match create.finish(output.try_clone()?, output.try_clone()?).await?.0 {
            Some(ending) => Err(ending.error(format!("`{create}` {ending}\n{}", end_of(&output, 5000)))),
            None => Ok(()),
        }
    }
}

pub(super) async fn connect(engine: Engine, slot: &Slot) -> Result<Cluster> {
    let nodes = Nodes::new(slot, engine.clone());
    let mut kubeconfig = Kubeconfig::read_from(slot.dir.join(KUBECONFIG))?;
    let server = kubeconfig.clusters.first_mut().and_then(|named| named.cluster.as_mut());
    let server = server.context("kind's kubeconfig names no cluster")?;
    let url: http::Uri = server.server.as_deref().unwrap_or_default().parse()?;
    let (host, port) = url.host().zip(url.port_u16()).context("kind's kubeconfig names no server")?;

    let (address, tunnel) = match engine.route_to(host, port).await? {
        Route::Direct => (None, None),
        Route::Via(address) => (Some(address), None),
        Route::Unreachable => {
            let control_plane = format!("{}-control-plane", slot.name);
            let (address, tunnel) = engine.tunnel(&control_plane, API_PORT_ON_NODE).await?;
            (Some(address.to_string()), Some(tunnel))
        }
    };
    if let Some(address) = address {
        server.server = Some(format!("https://{address}"));
        // kind puts this name into every API server's certificate.
        server.tls_server_name = Some("localhost".to_owned());
    }
    let mut cluster = Cluster::connect(Provider::Kind, &kubeconfig, &slot.dir).await?;
    if engine.is_isolated() {
        node_image::PROBE_IMAGE.clone_into(&mut cluster.probe_image);
    }
    (cluster.nodes, cluster.tunnel) = (Some(nodes), tunnel);
    Ok(cluster)
}

pub(super) async fn delete(engine: EngineKind, slot: &Slot) -> Result<()> {
    if !slot.dir.join(CONFIG).exists() {
        return Ok(());
    }
    let engine = engine.open().await?;
    // Another daemon would find nothing to delete, and the nodes would be forgotten.
    if let Ok(maker) = fs::read_to_string(slot.dir.join(ENGINE_ID)) {
        ensure!(
            maker.trim() == engine.info().await?.id,
            "it is on another {} daemon. Point `{}` at that one, or if it is gone, delete {}",
            engine.kind.title(),
            engine.program(),
            slot.dir.display()
        );
    }
    let kind = program::find(&engine, None).await?;
    let delete = program::command(&kind, "delete", &engine, slot).timeout(Duration::from_mins(3));
    // A kind that was killed leaves its lock on the kubeconfig behind.
    let _ = fs::remove_file(slot.dir.join(format!("{KUBECONFIG}.lock")));
    let first = delete.clone().run().await;
    if !slot.record.fingerprint.is_empty() {
        return first.map(drop);
    }
    // The engine goes on with a container that an interrupted kind had asked for.
    let nodes = Nodes::new(slot, engine);
    for _ in 0..10 {
        tokio::time::sleep_until(crate::deadline::after(Duration::from_secs(2))).await;
        if nodes.names().await?.is_empty() {
            return Ok(());
        }
        let _ = delete.clone().run().await;
    }
    delete.run().await.map(drop)
}

/// Stops the private engine unless a cluster lives on it. Returns whether it did.
pub(super) async fn stop_idle_engine() -> Result<bool> {
    let has_a_cluster =
        || Ok(Slot::read_all()?.iter().any(|slot| slot.record.engine == Some(EngineKind::Private)));
    engine::stop_private_engine_unless(has_a_cluster).await
}
