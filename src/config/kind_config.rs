//! Reading and validating a kind configuration file.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{manifest, version::WantedVersion};

const DEFAULT: &str = include_str!("../../kind-configs/three-workers.yaml");

/// A kind configuration file. kind itself checks the keys that the runner does not read.
#[derive(Clone)]
pub(crate) struct KindConfig {
    pub config: Value,
    /// Every node names its own image, so the runner picks none.
    pub has_images: bool,
    /// The version in the tag of the first node's image, as in `kindest/node:v1.37.0`.
    pub version: Option<WantedVersion>,
    /// Without kind's pod network, nodes stay unready until something else installs one.
    pub has_pod_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KnownKeys {
    kind: Value,
    nodes: Vec<Node>,
    networking: Value,
    #[serde(rename = "kubeadmConfigPatches")]
    _patches: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Node {
    image: Option<String>,
    role: Option<Role>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Role {
    ControlPlane,
    Worker,
}

impl KindConfig {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Self::parse(DEFAULT) };
        Self::parse(&manifest::read_text(path)?).with_context(|| format!("in {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let Ok([config]) = <[Value; 1]>::try_from(manifest::documents(text)?) else {
            bail!("a kind configuration is exactly one YAML document");
        };
        let known = KnownKeys::deserialize(&config)?;
        ensure!(known.kind == "Cluster", "a kind configuration has `kind: Cluster`");
        ensure!(
            known.nodes.is_empty() || known.nodes.iter().any(|node| node.role != Some(Role::Worker)),
            "add a node with `role: control-plane`"
        );
        let images = known.nodes.iter().filter(|node| node.image.is_some()).count();
        ensure!(images == 0 || images == known.nodes.len(), "give every node an `image`, or none");
        let has_pod_network = known.networking["disableDefaultCNI"] != true;
        let tag =
            known.nodes.first().and_then(|node| node.image.as_ref()?.split('@').next()?.rsplit_once(":v"));
        let version = tag.and_then(|(_, tag)| tag.split('-').next()?.parse().ok());
        Ok(Self { config, has_images: images > 0, version, has_pod_network })
    }
}
