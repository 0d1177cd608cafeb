//! Traits that let one function serve any Kubernetes kind, namespaced or cluster-scoped.

use std::fmt::Debug;

use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::{Api, Client, Resource};
use serde::{Serialize, de::DeserializeOwned};

/// A typed Kubernetes object: any from k8s-openapi, or one made by `#[derive(CustomResource)]`.
pub trait Object: Watchable + Resource<DynamicType = (), Scope: Scoped<Self>> {}

impl<K: Watchable + Resource<DynamicType = (), Scope: Scoped<K>>> Object for K {}

/// Any Kubernetes object that can be watched: a typed one or a `DynamicObject`.
pub trait Watchable: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static> Watchable for K {}

/// Lets one method serve namespaced and cluster-wide kinds alike.
pub trait Scoped<K> {
    fn api(client: Client, namespace: &str) -> Api<K>;
}

impl<K: Resource<DynamicType = (), Scope = Self>> Scoped<K> for NamespaceResourceScope {
    fn api(client: Client, namespace: &str) -> Api<K> {
        Api::namespaced(client, namespace)
    }
}

impl<K: Resource<DynamicType = (), Scope = Self>> Scoped<K> for ClusterResourceScope {
    fn api(client: Client, _: &str) -> Api<K> {
        Api::all(client)
    }
}

pub(crate) fn api_for<K: Object>(client: &Client, namespace: &str) -> Api<K> {
    K::Scope::api(client.clone(), namespace)
}
