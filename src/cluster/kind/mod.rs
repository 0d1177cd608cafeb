//! Clusters made by the real `kind` program.

mod engine;
mod faults;
mod images;
mod logs;
mod node_image;
mod nodes;
mod private_engine;
mod ready;
#[cfg(target_os = "linux")]
mod relay;

use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::Kubeconfig;
use serde_json::json;

pub(super) use self::{
    engine::Engine, logs::logs, private_engine::stop_if_idle as stop_idle_engine, ready::ensure_intact,
};
pub(crate) use self::{
    faults::{Fault, open_faults},
    images::image_id,
    nodes::Nodes,
    ready::wait_until_usable,
};
use super::{Cluster, slot::Slot};
use crate::{
    api::within,
    config::{Provider, Shape},
    event::progress,
    tools::{Cmd, Env, PINS, Program, cache},
    version::WantedVersion,
};

const KUBECONFIG: &str = "kind.kubeconfig";
const DAEMON: &str = "docker.id";
const CONFIG: &str = "kind.json";

pub(super) struct Recipe {
    engine: Engine,
    kind: Cmd,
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
        let image = match engine {
            _ if shape.has_images => None,
            Engine::Docker => Some(PINS.published_node_image(wanted)?),
            Engine::Private => {
                let mut patches =
                    shape.config["kubeadmConfigPatches"].as_array().cloned().unwrap_or_default();
                patches.push(json!(node_image::KUBEADM_PATCH));
                shape.config["kubeadmConfigPatches"] = json!(patches);
                Some(node_image::ensure(wanted).await?)
            }
        };
        let env = match engine {
            Engine::Docker => Env::default(),
            // kind would hand proxy settings on to nodes that cannot reach the proxy.
            Engine::Private => private_engine::without_proxies(&engine.start().await?),
        };
        Ok(Self { engine, kind: kind(&env).await?, image, shape, probe_image })
    }

    pub fn fingerprint(&self) -> String {
        cache::fingerprint([self.image.clone().unwrap_or_default(), self.shape.config.to_string()])
    }

    pub async fn create(&self, slot: &Slot) -> Result<Cluster> {
        if self.engine == Engine::Docker {
            std::fs::write(slot.dir.join(DAEMON), engine::docker_id().await?)?;
        }
        std::fs::write(slot.dir.join(CONFIG), self.shape.config.to_string())?;
        let create = on_cluster(self.kind.clone().args(["create", "cluster", "--retain"]), slot)
            .flag("config", slot.dir.join(CONFIG))
            .args(self.image.iter().map(|image| format!("--image={image}")))
            .timeout(Duration::from_mins(15));
        let image =
            self.image.as_ref().and_then(|image| image.split('@').next()).unwrap_or("the configured images");
        progress::step(format!("Creating the kind cluster {} from {image}", slot.name), create.run()).await?;

        let mut cluster = connect(self.engine, slot).await?;
        cluster.probe_image = self.probe_image.clone().unwrap_or(cluster.probe_image);
        if self.shape.has_pod_network {
            progress::step(
                "Waiting for the nodes and cluster DNS",
                within(Duration::from_mins(10), wait_until_usable(&cluster, &[])),
            )
            .await?;
        }
        Ok(cluster)
    }
}

pub(super) async fn connect(engine: Engine, slot: &Slot) -> Result<Cluster> {
    let mut kubeconfig = Kubeconfig::read_from(slot.dir.join(KUBECONFIG))?;
    if engine == Engine::Private {
        let named = kubeconfig.clusters.first_mut().and_then(|named| named.cluster.as_mut()?.server.as_mut());
        let address = named.context("kind's kubeconfig names no server")?;
        *address = private_engine::expose(address)?;
    }
    let mut cluster = Cluster::connect(Provider::Kind, &kubeconfig, &slot.dir).await?;
    if engine == Engine::Private {
        node_image::PROBE_IMAGE.clone_into(&mut cluster.probe_image);
    }
    cluster.nodes = Some(Nodes::new(slot, engine.start().await?));
    Ok(cluster)
}

pub(super) async fn delete(engine: Engine, slot: &Slot) -> Result<()> {
    if slot.dir.join(CONFIG).exists() {
        // Another daemon would find nothing to delete, and the nodes would be forgotten.
        if let Ok(maker) = std::fs::read_to_string(slot.dir.join(DAEMON)) {
            anyhow::ensure!(
                maker == engine::docker_id().await?,
                "it is on another Docker daemon. Point `docker` at that one, or if it is gone, delete {}",
                slot.dir.display()
            );
        }
        let env = engine.start().await?;
        let delete =
            on_cluster(kind(&env).await?.args(["delete", "cluster"]), slot).timeout(Duration::from_mins(3));
        // A kind that was killed leaves its lock on the kubeconfig behind.
        let _ = std::fs::remove_file(slot.dir.join(format!("{KUBECONFIG}.lock")));
        let first = delete.clone().run().await;
        if !slot.record.fingerprint.is_empty() {
            return first.map(drop);
        }
        // The engine goes on with a container that an interrupted kind had asked for.
        let nodes = Nodes::new(slot, env);
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_secs(2)).await;
            if nodes.names().await?.is_empty() {
                return Ok(());
            }
            let _ = delete.clone().run().await;
        }
        delete.run().await?;
    }
    Ok(())
}

async fn kind(engine: &Env) -> Result<Cmd> {
    let env = engine.clone().set("KIND_EXPERIMENTAL_PROVIDER", "docker");
    Ok(Cmd::new(Program::kind().locate().await?).env(&env))
}

fn on_cluster(command: Cmd, slot: &Slot) -> Cmd {
    command.flag("name", &slot.name).flag("kubeconfig", slot.dir.join(KUBECONFIG))
}
