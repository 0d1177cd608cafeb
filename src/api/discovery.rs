//! Finds kinds one group version at a time. Old servers answer aggregated discovery with nothing.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::Server;
use crate::manifest;

#[derive(Default)]
pub(super) struct Discovery(Mutex<HashMap<String, Vec<APIResource>>>);

impl Server {
    pub async fn serves(&self, api_version: &str, kind: &str) -> Result<bool> {
        Ok(self.find(api_version, kind).await?.is_some())
    }

    /// The API of a kind. A kind that is not served may be a new CRD's, so it gets `patience`.
    pub async fn api_of(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        patience: Duration,
    ) -> Result<Api<DynamicObject>> {
        let deadline = Instant::now() + patience;
        let found = loop {
            match self.find(api_version, kind).await? {
                Some(found) => break found,
                None if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(100)).await,
                None => {
                    let known = self.discovery.0.lock().unwrap();
                    let kinds = known.get(api_version).into_iter().flatten().map(|api| api.kind.as_str());
                    let advice = match manifest::nearest(kind, kinds, 1)[..] {
                        [nearest] => format!("did you mean {nearest}?"),
                        _ => "check the apiVersion, and that its CRD is installed".to_owned(),
                    };
                    bail!("the server ({}) does not serve {kind} in {api_version}; {advice}", self.version);
                }
            }
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), &found.name);
        let client = self.client.clone();
        Ok(if found.namespaced {
            Api::namespaced_with(client, namespace, &resource)
        } else {
            Api::all_with(client, &resource)
        })
    }

    async fn find(&self, api_version: &str, kind: &str) -> Result<Option<APIResource>> {
        let cached = || {
            self.discovery.0.lock().unwrap().get(api_version)?.iter().find(|api| api.kind == kind).cloned()
        };
        if let Some(found) = cached() {
            return Ok(Some(found));
        }
        let listed = if api_version.contains('/') {
            self.client.list_api_group_resources(api_version).await
        } else {
            self.client.list_core_api_resources(api_version).await
        };
        let mut resources = match listed {
            Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
            listed => listed.with_context(|| format!("cannot discover {api_version}"))?.resources,
        };
        resources.retain(|api| !api.name.contains('/'));
        self.discovery.0.lock().unwrap().insert(api_version.to_owned(), resources);
        Ok(cached())
    }
}
