//! Writes the volumes that the operator's container mounts into a folder.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::{Value, json};

use super::pod::downward;
use crate::{
    api::Server,
    operator::Manager,
    output::secrets,
    tools::{blocking, items, text},
};

type Files = BTreeMap<String, Vec<u8>>;

pub(super) struct Volumes {
    server: Server,
    /// Each of the container's mounts, with its volume.
    mounts: Vec<(Value, Value)>,
    pod: Value,
    container: Value,
    /// Each file lies at its path in the container, below this folder.
    root: PathBuf,
}

impl Volumes {
    pub fn new(server: &Server, manager: Manager<'_>, pod: &Value, root: &Path) -> Self {
        let _ = blocking(|| fs::remove_dir_all(root));
        let mounts = manager.mounts().map(|(mount, volume)| (mount.clone(), volume.clone())).collect();
        Self {
            server: server.clone(),
            mounts,
            pod: pod.clone(),
            container: manager.container.clone(),
            root: root.to_owned(),
        }
    }

    /// Writes what has changed. A volume that is not made of objects is an empty folder.
    pub async fn write(&self) -> Result<()> {
        for (mount, volume) in &self.mounts {
            let (place, mut files) = (below(&self.root, text(&mount["mountPath"])), Files::new());
            for source in items(&volume["projected"]["sources"]).chain([volume]) {
                files.extend(self.files_of(source).await?);
            }
            let files: Vec<_> = match mount["subPath"].as_str() {
                Some(only) if files.contains_key(only) => vec![(place, &files[only])],
                _ => {
                    fs::create_dir_all(&place)?;
                    files.iter().map(|(name, bytes)| (below(&place, name), bytes)).collect()
                }
            };
            for (path, bytes) in
                files.into_iter().filter(|(path, bytes)| fs::read(path).ok().as_ref() != Some(bytes))
            {
                blocking(|| {
                    fs::create_dir_all(path.parent().unwrap_or(&self.root))
                        .and_then(|()| fs::write(&path, bytes))
                })?;
            }
        }
        Ok(())
    }

    /// An operator may make its own certificate's Secret, and wait for the kubelet to bring it.
    pub async fn keep_current(self) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let _ = self.write().await;
        }
    }

    /// The path of each mount in the container, with what is there.
    pub fn places(&self) -> BTreeMap<PathBuf, PathBuf> {
        let paths = self.mounts.iter().map(|(mount, _)| below(Path::new("/"), text(&mount["mountPath"])));
        paths.map(|path| (path.clone(), below(&self.root, &path.to_string_lossy()))).collect()
    }

    async fn files_of(&self, source: &Value) -> Result<Files> {
        let [secret, map] = [
            source["secret"].get("secretName").unwrap_or(&source["secret"]["name"]),
            &source["configMap"]["name"],
        ];
        let entries =
            entries_of(&self.server, text(&self.pod["metadata"]["namespace"]), secret.as_str(), map.as_str())
                .await?
                // The operator may make it itself.
                .unwrap_or_default();
        let Some(picked) =
            ["secret", "configMap", "downwardAPI"].iter().find_map(|key| source[key]["items"].as_array())
        else {
            return Ok(entries);
        };
        let file = |item: &Value| {
            let of_the_pod = || downward(item, &self.pod, &self.container).map(String::into_bytes);
            Some((
                item["path"].as_str()?.to_owned(),
                entries.get(text(&item["key"])).cloned().or_else(of_the_pod)?,
            ))
        };
        Ok(picked.iter().filter_map(file).collect())
    }
}

/// The entries of a Secret or a ConfigMap, if it exists.
pub(super) async fn entries_of(
    server: &Server,
    namespace: &str,
    secret: Option<&str>,
    map: Option<&str>,
) -> Result<Option<Files>> {
    let (client, mut files) = (server.client.clone(), Files::new());
    if let Some(name) = secret {
        let Some(secret) = Api::<Secret>::namespaced(client, namespace).get_opt(name).await? else {
            return Ok(None);
        };
        secrets::learn(&json!(secret));
        files.extend(secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)));
    } else if let Some(name) = map {
        let Some(map) = Api::<ConfigMap>::namespaced(client, namespace).get_opt(name).await? else {
            return Ok(None);
        };
        files.extend(map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())));
        files.extend(map.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)));
    }
    Ok(Some(files))
}

/// Joins a path from a manifest so that it cannot lead out of `folder`.
pub(super) fn below(folder: &Path, path: &str) -> PathBuf {
    let parts = Path::new(path).components().filter(|part| matches!(part, Component::Normal(_)));
    folder.join(parts.collect::<PathBuf>())
}
