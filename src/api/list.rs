//! Lists objects, also where the server leaves out `items`.

use kube::{
    Api, Resource,
    api::{ListParams, ObjectList, TypeMeta},
    core::{ListMeta, Request},
};
use serde::{Deserialize, de::DeserializeOwned};

#[derive(Deserialize)]
struct List<K> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<K>>,
}

/// In Kubernetes 1.30, an empty list of admission policies has no `items`, which `Api::list` takes for an error.
pub(super) async fn list<K: Resource + Clone + DeserializeOwned>(
    api: &Api<K>,
    params: &ListParams,
) -> kube::Result<ObjectList<K>> {
    let request = Request::new(api.resource_url()).list(params).map_err(kube::Error::BuildRequest)?;
    let List { metadata, items } = api.clone().into_client().request(request).await?;
    Ok(ObjectList { types: TypeMeta::default(), metadata, items: items.unwrap_or_default() })
}
