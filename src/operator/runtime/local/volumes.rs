//! Writes the Secrets and ConfigMaps that the operator's container mounts into a folder.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::Value;

use crate::{api::Server, operator::Manager, tools::blocking};

/// Each file goes to its path in the container, below `root`. Any other volume is an empty folder.
pub(super) async fn write(server: &Server, manager: Manager<'_>, namespace: &str, root: &Path) -> Result<()> {
    let _ = blocking(|| fs::remove_dir_all(root));
    for (mount, volume) in manager.mounts() {
        let place = below(root, mount["mountPath"].as_str().unwrap_or_default());
        let files = files_of(server, volume, namespace).await?;
        let files: Vec<_> = match mount["subPath"].as_str() {
            Some(only) if files.contains_key(only) => vec![(place, &files[only])],
            _ => {
                fs::create_dir_all(&place)?;
                files.iter().map(|(name, bytes)| (below(&place, name), bytes)).collect()
            }
        };
        for (path, bytes) in files {
            blocking(|| {
                fs::create_dir_all(path.parent().unwrap_or(root)).and_then(|()| fs::write(&path, bytes))
            })?;
        }
    }
    Ok(())
}

/// A Secret or a ConfigMap that does not exist has no files, since the operator may make it itself.
async fn files_of(server: &Server, volume: &Value, namespace: &str) -> Result<BTreeMap<String, Vec<u8>>> {
    let (client, mut files) = (server.client.clone(), BTreeMap::new());
    if let Some(name) = volume["secret"]["secretName"].as_str() {
        let secret = Api::<Secret>::namespaced(client, namespace).get_opt(name).await?.unwrap_or_default();
        files.extend(secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)));
    } else if let Some(name) = volume["configMap"]["name"].as_str() {
        let map = Api::<ConfigMap>::namespaced(client, namespace).get_opt(name).await?.unwrap_or_default();
        files.extend(map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())));
        files.extend(map.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)));
    }
    let Some(items) = volume["secret"]["items"].as_array().or(volume["configMap"]["items"].as_array()) else {
        return Ok(files);
    };
    let picked =
        |item: &Value| Some((item["path"].as_str()?.to_owned(), files.get(item["key"].as_str()?)?.clone()));
    Ok(items.iter().filter_map(picked).collect())
}

/// Joins a path from a manifest so that it cannot lead out of `folder`.
fn below(folder: &Path, path: &str) -> PathBuf {
    let parts = Path::new(path).components().filter(|part| matches!(part, Component::Normal(_)));
    folder.join(parts.collect::<PathBuf>())
}
