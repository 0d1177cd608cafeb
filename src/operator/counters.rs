//! Under `--coverage` on kind, the folder of each node into which the operator's pods write their counters.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Nodes},
    config::{Counters, Package},
    tools::{blocking, cache},
};

const NAME: &str = "kind-e2e-counters";

/// Each run has its own, so that a pod of an earlier run on a kept cluster adds nothing.
fn folder(counters: &Counters) -> String {
    format!("/var/{NAME}/{}", cache::fingerprint([counters.dir.display().to_string()]))
}

pub(super) async fn prepare_nodes(package: &Package, cluster: &Cluster) -> Result<()> {
    let Some((counters, nodes)) = package.counters.as_ref().zip(cluster.nodes.as_ref()) else {
        return Ok(());
    };
    for node in nodes.names().await? {
        // The operator's user is seldom root.
        nodes.exec(&node, &["install", "--directory", "--mode=777", &folder(counters)]).await?;
    }
    Ok(())
}

/// Gives that folder to each container of a pod spec that runs one of the package's own images.
pub(super) fn mount(pod: &mut Value, package: &Package) {
    let Some(counters) = &package.counters else { return };
    let add = |list: &mut Value, item: Value| {
        let others = crate::tools::items(list).filter(|other| other["name"] != item["name"]).cloned();
        *list = others.chain([item.clone()]).collect();
    };
    let is_counted = |container: &&mut Value| {
        package.images.iter().any(|image| image.is_built() && image.is(&container["image"]))
    };
    let mut is_needed = false;
    for container in pod["containers"].as_array_mut().into_iter().flatten().filter(is_counted) {
        add(&mut container["env"], json!({"name": "GOCOVERDIR", "value": format!("/{NAME}")}));
        add(&mut container["volumeMounts"], json!({"name": NAME, "mountPath": format!("/{NAME}")}));
        is_needed = true;
    }
    if is_needed {
        add(&mut pod["volumes"], json!({"name": NAME, "hostPath": {"path": folder(counters)}}));
    }
}

pub(super) async fn fetch(counters: &Counters, nodes: &Nodes) -> Result<()> {
    for node in nodes.names().await? {
        let script = r#"tar -C "$1" -cf - . | base64 -w 0"#;
        let archive = BASE64_STANDARD
            .decode(nodes.exec(&node, &["sh", "-c", script, "sh", &folder(counters)]).await?)?;
        blocking(|| tar::Archive::new(&archive[..]).unpack(&counters.dir))?;
    }
    Ok(())
}
