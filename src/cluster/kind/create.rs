//! Choosing the node image, and running `kind create`.

use std::{
    fs::{self, File},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use serde_json::json;

use super::{CONFIG, Nodes, OUTPUT, connect, delete, node_image, patches, program, wait_until_usable};
use crate::{
    api::within,
    cluster::{Booting, Cluster, StateDir, host, provider::Prepared},
    config::{KindConfig, Target},
    output::{Warning, progress},
    tools::{Located, PINS, cache, end_of, items},
    version::WantedVersion,
};

pub(super) struct NewCluster {
    nodes: Nodes,
    kind: Located,
    /// `None` if the kind configuration names the nodes' images.
    image: Option<String>,
    kind_config: KindConfig,
    probe_image: Option<String>,
}

#[async_trait(?Send)]
impl Prepared for NewCluster {
    fn fingerprint(&self) -> String {
        cache::fingerprint([self.image.clone().unwrap_or_default(), self.kind_config.config.to_string()])
    }

    async fn create(&self, state: &StateDir, booting: Booting) -> Result<Cluster> {
        let (nodes, engine) = (&self.nodes, &self.nodes.engine);
        let _ = booting.send(nodes.clone());
        let info = engine.info().await?;
        host::ensure_cgroups(engine.kind, info)?;
        for warning in host::warnings(engine.shares_our_kernel().await) {
            Warning::minor(warning).raise();
        }
        // A cache has only one private engine, so its id need not be recorded.
        state.update(|record| record.engine_id = (!engine.is_isolated()).then(|| info.id.clone()))?;
        let config = patches::for_this_machine(&self.kind_config.config, info.has_cgroup_v2);
        fs::write(state.dir.join(CONFIG), config.to_string())?;

        let first = match self.boot().await {
            Ok(cluster) => return Ok(cluster),
            Err(error) => nodes.explain_failure(&error).await,
        };
        if first.is_certain {
            return Err(first.error);
        }
        Warning::minor(format!("{:#}\nThe cluster is created once more.", first.error)).raise();
        delete(nodes).await?;
        state.update(|record| (record.images, record.probe_image) = Default::default())?;
        match self.boot().await {
            Ok(cluster) => Ok(cluster),
            Err(error) => Err(nodes.explain_failure(&error).await.error),
        }
    }
}

impl NewCluster {
    pub async fn prepare(nodes: Nodes, target: &Target) -> Result<Self> {
        let engine = &nodes.engine;
        let wanted = target.version.unwrap_or(PINS.default_kubernetes);
        let mut kind_config = target.kind_config.clone();
        let version = if kind_config.has_images { kind_config.version } else { Some(wanted) };
        let kind = program::find(engine, version.map(WantedVersion::minor)).await?;
        let image = if kind_config.has_images {
            None
        } else if engine.is_isolated() {
            let patches = &mut kind_config.config["kubeadmConfigPatches"];
            *patches = items(patches).cloned().chain([json!(node_image::KUBEADM_PATCH)]).collect();
            Some(node_image::ensure(engine, wanted).await?)
        } else {
            Some(PINS.published_node_image(wanted, &kind.version)?)
        };
        Ok(Self { nodes, kind, image, kind_config, probe_image: target.probe_image.clone() })
    }

    async fn boot(&self) -> Result<Cluster> {
        let image =
            self.image.as_ref().and_then(|image| image.split('@').next()).unwrap_or("the configured images");
        let create = async {
            tokio::select! {
                created = self.run_kind() => created,
                error = self.nodes.kubelet_crash_loop() => Err(error),
            }
        };
        let label = format!("Creating the kind cluster {} from {image}", self.nodes.state.name);
        progress::step(label, create).await?;

        let mut cluster = connect(&self.nodes).await?;
        cluster.use_probe_image(self.probe_image.as_deref()).await;
        if self.kind_config.has_pod_network {
            let usable = within(Duration::from_mins(10), wait_until_usable(&cluster, &[]));
            progress::step("Waiting for the nodes and cluster DNS", usable).await?;
        }
        Ok(cluster)
    }

    async fn run_kind(&self) -> Result<()> {
        let Nodes { state, engine } = &self.nodes;
        let wrapper = tempfile::tempdir_in(&state.dir)?;
        let create = program::command(&self.kind, "create", &self.nodes)
            .env(&program::waiting_for_boot(engine, wrapper.path()).await?)
            .arg("--retain")
            .flag("config", state.dir.join(CONFIG))
            .args(self.image.iter().map(|image| format!("--image={image}")))
            .timeout(Duration::from_mins(15));
        let output = File::options().create(true).read(true).append(true).open(state.dir.join(OUTPUT))?;
        output.set_len(0)?;
        match create.finish(output.try_clone()?, output.try_clone()?).await?.0 {
            Some(ending) => Err(ending.error(format!("`{create}` {ending}\n{}", end_of(&output, 5000)))),
            None => Ok(()),
        }
    }
}
