//! The requests that it takes to empty and finalize a namespace.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde::Deserialize;

use super::{Kind, REQUESTS_AT_ONCE, Server};

/// A consistent list of a quiet kind waits up to 100 ms for the server's cache, so all wait side by side.
const LISTS_AT_ONCE: usize = 48;
/// Servers before 1.15 take the second form, and send whole objects.
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json";

/// An object in a namespace.
pub(super) struct Content {
    kind: Arc<Kind>,
    pub metadata: Metadata,
}

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    name: String,
    namespace: String,
    pub uid: String,
    pub deletion_timestamp: Option<String>,
}

impl Content {
    pub fn is_pod(&self) -> bool {
        self.kind.is(&Kind::pod())
    }
}

impl Server {
    /// Whether admission refuses new objects in the namespace. The probe has no name, so it is never stored.
    pub(super) async fn refuses_objects_in(&self, namespace: &str) -> Result<bool> {
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
        match api.create(&Default::default(), &ConfigMap::default()).await {
            Err(kube::Error::Api(status)) => Ok(status.code == 403 && status.message.contains("terminated")),
            created => Ok(created.map(|_| false)?),
        }
    }

    /// The objects of every kind that can be deleted, by namespace. A kind that cannot be listed is an error.
    pub(super) async fn contents(&self) -> Result<HashMap<String, Vec<Content>>> {
        let list = |kind: Kind| async move {
            let request = http::Request::get(kind.api(self, None).resource_url());
            let listed =
                self.client.request::<List>(request.header("accept", METADATA_ONLY).body(Vec::new())?);
            let listed = listed.await.with_context(|| format!("cannot list every {}", kind.resource.kind))?;
            anyhow::Ok((Arc::new(kind), listed.items.unwrap_or_default()))
        };
        let mut lists = stream::iter(self.deletable_kinds().await?).map(list).buffered(LISTS_AT_ONCE);
        let mut contents = Vec::new();
        while let Some((kind, items)) = lists.try_next().await? {
            contents
                .extend(items.into_iter().map(|Item { metadata }| Content { kind: kind.clone(), metadata }));
        }
        Ok(contents.into_iter().into_group_map_by(|content| content.metadata.namespace.clone()))
    }

    pub(super) async fn delete_contents(&self, objects: &[Content]) -> Result<()> {
        let mut deletions = Vec::new();
        for Content { kind, metadata } in objects {
            let api = kind.api(self, Some(&metadata.namespace));
            deletions.push(async move {
                match api.delete(&metadata.name, &only(&metadata.uid)).await {
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
                    deleted => deleted.map(drop).with_context(|| format!("cannot delete {}", metadata.name)),
                }
            });
        }
        stream::iter(deletions).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }

    /// Removes the entry `kubernetes` from an empty namespace's finalizers. Returns `false` if the namespace
    /// has changed since it was read, and an error if it stays.
    pub(super) async fn finalize(&self, namespace: &Namespace) -> Result<bool> {
        let (mut namespace, name) = (namespace.clone(), namespace.name_any());
        let finalizers = namespace.spec.get_or_insert_default().finalizers.get_or_insert_default();
        finalizers.retain(|finalizer| finalizer != "kubernetes");
        let api = Api::<Namespace>::all(self.client.clone());
        match api.replace_subresource("finalize", &name, &Default::default(), &namespace).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return Ok(false),
            finalized => drop(finalized?),
        }
        // Old servers remove a finalized namespace only when it is deleted once more.
        match api.delete(&name, &only(&namespace.uid().unwrap_or_default())).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(true),
            _ => bail!("{name} may be held by another finalizer"),
        }
    }

    /// Whether the cluster has an admission webhook.
    pub(super) async fn has_webhooks(&self) -> Result<bool> {
        let has_some = async |kind: &str| {
            for version in ["admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1"] {
                if self.serves(version, kind).await? {
                    let api = self.api_of(version, kind, "", std::time::Duration::ZERO).await?;
                    return anyhow::Ok(!api.list(&Default::default()).await?.items.is_empty());
                }
            }
            Ok(false)
        };
        let (validating, mutating) = tokio::try_join!(
            has_some("ValidatingWebhookConfiguration"),
            has_some("MutatingWebhookConfiguration")
        )?;
        Ok(validating || mutating)
    }
}

fn only(uid: &str) -> DeleteParams {
    DeleteParams::background()
        .preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None })
}
