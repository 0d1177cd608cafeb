//! The custom resource. Its schema and defaults are in deploy/crd.yaml.

use kube::CustomResource;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "etcd.example.com", version = "v1", kind = "EtcdCluster", namespaced, schema = "disabled")]
pub struct EtcdClusterSpec {
    pub image: String,
    pub members: Component,
    pub gateway: Component,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    pub replicas: i32,
    #[serde(default)]
    pub host_network: bool,
}
