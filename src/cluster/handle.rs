//! Reading from a cluster and waiting for it, with a default namespace and a default deadline.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use derive_more::Deref;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::Cluster;
use crate::{
    api::{self, Object, PodHandle, Timeout, Wait, WaitAll},
    manifest::Mismatch,
    tools::Env,
};

/// A cluster with a default namespace and timeout. It is cheap to clone, and independent of any case.
#[derive(Clone, Deref)]
pub(crate) struct ClusterHandle {
    #[deref(forward)]
    cluster: Arc<Cluster>,
    pub namespace: Arc<str>,
    pub timeout: Timeout,
}

impl ClusterHandle {
    pub fn new(cluster: Arc<Cluster>, namespace: &str, timeout: Timeout) -> Self {
        Self { cluster, namespace: namespace.into(), timeout }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    pub fn api<K: Object>(&self) -> Api<K> {
        api::api_for(&self.server.client, &self.namespace)
    }

    /// The API that serves an object. A kind that is not served yet gets the default deadline to appear.
    pub async fn api_of(&self, object: &Value) -> Result<Api<DynamicObject>> {
        self.server.api_of_object(object, &self.namespace, self.timeout.limit).await
    }

    /// The API and the kind of an object that the server has returned.
    pub async fn locate(&self, object: &DynamicObject) -> Result<(Api<DynamicObject>, String)> {
        let kind = object.types.as_ref().map(|types| types.kind.clone()).unwrap_or_default();
        Ok((self.api_of(&json!(object)).await?, kind))
    }

    pub async fn get<K: Object>(&self, name: &str) -> Result<K> {
        self.api().get(name).await.with_context(|| format!("cannot get {} {name}", K::kind(&())))
    }

    pub fn wait<K: Object>(&self, name: &str) -> Wait<K> {
        Wait::new(self.api(), &K::kind(&()), name, self.timeout.clone())
    }

    pub async fn wait_object(&self, object: &DynamicObject) -> Result<Wait<DynamicObject>> {
        let (api, kind) = self.locate(object).await?;
        Ok(Wait::new(api, &kind, &object.name_any(), self.timeout.clone()))
    }

    pub fn wait_all<K: Object>(&self, labels: &str) -> WaitAll<K> {
        WaitAll::new(self.api(), &K::kind(&()), labels, self.timeout.clone())
    }

    pub fn pod(&self, name: &str) -> PodHandle {
        PodHandle::new(self.api(), name, &self.probe_image, self.timeout.clone())
    }

    /// The server refuses a pod until its ServiceAccount exists and, before 1.24, has a token.
    pub fn admits_pods(&self, account: &Value) -> bool {
        self.server.version.number().minor >= 24 || account["secrets"].is_array()
    }

    /// Waits until pods can be created in the namespace.
    pub async fn wait_until_pods_are_admitted(&self) -> Result<()> {
        let is_usable =
            |account: &ServiceAccount| Mismatch::unless(self.admits_pods(&json!(account)), "it has no token");
        let timeout = Timeout::unlogged(self.timeout.limit.max(Duration::from_secs(30)));
        Wait::new(self.api(), "ServiceAccount", "default", timeout).until(is_usable).await.map(drop)
    }

    /// The environment of a user's command: the cluster's variables, a matching kubectl, and `NAMESPACE`.
    pub async fn command_env(&self) -> Env {
        self.env_with_kubectl().await.set("NAMESPACE", &*self.namespace)
    }
}
