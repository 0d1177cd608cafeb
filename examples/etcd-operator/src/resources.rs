//! The objects that make up one EtcdCluster.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::{cluster::EtcdCluster, fault::Fault};

pub const MANAGED: &str = "app.kubernetes.io/managed-by=etcd-operator";
const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
const GATEWAY_PORT: u16 = 23790;

#[derive(Clone, Copy)]
pub enum Role {
    Member,
    Gateway,
}

pub struct Resources<'a> {
    pub cluster: &'a EtcdCluster,
    pub fault: Option<Fault>,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Member => "member",
            Self::Gateway => "gateway",
        }
    }
}

impl Resources<'_> {
    /// The name of a role's workload, and of its Service.
    pub fn name(&self, role: Role) -> String {
        format!("{}-{}", self.cluster.name_any(), role.name())
    }

    pub fn selector(&self, role: Role) -> String {
        format!(
            "app.kubernetes.io/instance={},app.kubernetes.io/component={}",
            self.cluster.name_any(),
            role.name()
        )
    }

    pub fn services(&self) -> [Value; 3] {
        let client = json!({"name": "client", "port": CLIENT_PORT});
        // Members must find each other before any of them can be ready.
        let peers = json!({
            "selector": self.labels(Role::Member),
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "ports": [client, {"name": "peer", "port": PEER_PORT}],
        });
        let healthy = json!({"selector": self.labels(Role::Member), "ports": [client]});
        let mut healthy = self.object("v1", "Service", Role::Member, healthy);
        healthy["metadata"]["name"] = json!(self.healthy_members());
        let gateway = json!({
            "selector": self.labels(Role::Gateway),
            "ports": [{"name": "client", "port": CLIENT_PORT, "targetPort": GATEWAY_PORT}],
        });
        [
            self.object("v1", "Service", Role::Member, peers),
            healthy,
            self.object("v1", "Service", Role::Gateway, gateway),
        ]
    }

    pub fn members(&self) -> Value {
        let storage =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let spec = json!({
            "replicas": self.cluster.spec.members.replicas,
            "serviceName": self.name(Role::Member),
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": self.labels(Role::Member)},
            "template": self.pod(Role::Member),
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}],
        });
        self.object("apps/v1", "StatefulSet", Role::Member, spec)
    }

    pub fn gateway(&self) -> Value {
        let spec = json!({
            "replicas": self.cluster.spec.gateway.replicas,
            // On the host network, an extra pod might find no node with a free port.
            "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "selector": {"matchLabels": self.labels(Role::Gateway)},
            "template": self.pod(Role::Gateway),
        });
        self.object("apps/v1", "Deployment", Role::Gateway, spec)
    }

    fn pod(&self, role: Role) -> Value {
        let spec = &self.cluster.spec;
        let host_network = match role {
            Role::Gateway if self.fault != Some(Fault::GatewayReadsMembersFlag) => spec.gateway.host_network,
            _ => spec.members.host_network,
        };
        // With ClusterFirst, a pod on the host network would get the node's DNS.
        let needs_policy = host_network && self.fault != Some(Fault::DnsPolicyUnchanged);
        let (mut container, port) = match role {
            Role::Member => (self.member_container(), CLIENT_PORT),
            Role::Gateway => (self.gateway_container(), GATEWAY_PORT),
        };
        container["name"] = json!(role.name());
        container["image"] = json!(spec.image);
        container["readinessProbe"] =
            json!({"httpGet": {"path": "/health", "port": port}, "periodSeconds": 1});
        json!({
            "metadata": {"labels": self.labels(role)},
            "spec": {
                "hostNetwork": host_network,
                "dnsPolicy": if needs_policy { "ClusterFirstWithHostNet" } else { "ClusterFirst" },
                "automountServiceAccountToken": false,
                "terminationGracePeriodSeconds": 3,
                // A volume ties a member to its node, and two on one node could never both switch.
                "topologySpreadConstraints": [{
                    "maxSkew": 1,
                    "topologyKey": "kubernetes.io/hostname",
                    "whenUnsatisfiable": if matches!(role, Role::Member) { "DoNotSchedule" } else { "ScheduleAnyway" },
                    "nodeTaintsPolicy": "Honor",
                    "labelSelector": {"matchLabels": self.labels(role)},
                }],
                "containers": [container],
            },
        })
    }

    fn member_container(&self) -> Value {
        let own_host = self.host("$(POD)");
        let peers =
            self.member_names().map(|member| format!("{member}=http://{}:{PEER_PORT}", self.host(&member)));
        json!({
            "command": [
                "etcd",
                "--name=$(POD)",
                "--data-dir=/data/etcd",
                format!("--listen-client-urls=http://0.0.0.0:{CLIENT_PORT}"),
                format!("--listen-peer-urls=http://0.0.0.0:{PEER_PORT}"),
                format!("--advertise-client-urls=http://{own_host}:{CLIENT_PORT}"),
                format!("--initial-advertise-peer-urls=http://{own_host}:{PEER_PORT}"),
                format!("--initial-cluster={}", peers.collect::<Vec<_>>().join(",")),
                format!("--initial-cluster-token={}", self.cluster.uid().unwrap_or_default()),
            ],
            "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "ports": [{"name": "client", "containerPort": CLIENT_PORT}, {"name": "peer", "containerPort": PEER_PORT}],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        })
    }

    fn gateway_container(&self) -> Value {
        let namespace = self.cluster.namespace().unwrap_or_default();
        json!({
            "command": [
                "etcd",
                "gateway",
                "start",
                format!("--listen-addr=0.0.0.0:{GATEWAY_PORT}"),
                format!("--endpoints={}.{namespace}.svc:{CLIENT_PORT}", self.healthy_members()),
                "--retry-delay=1s",
            ],
            "ports": [{"name": "client", "containerPort": GATEWAY_PORT}],
        })
    }

    /// The gateway exits if a name does not resolve, so it is not given the members' own names.
    fn healthy_members(&self) -> String {
        format!("{}-healthy", self.cluster.name_any())
    }

    fn member_names(&self) -> impl Iterator<Item = String> {
        (0..self.cluster.spec.members.replicas)
            .map(|ordinal| format!("{}-{ordinal}", self.name(Role::Member)))
    }

    /// A name that stays while the member's address changes.
    fn host(&self, member: &str) -> String {
        format!("{member}.{}.{}.svc", self.name(Role::Member), self.cluster.namespace().unwrap_or_default())
    }

    fn labels(&self, role: Role) -> Value {
        json!({
            "app.kubernetes.io/managed-by": "etcd-operator",
            "app.kubernetes.io/instance": self.cluster.name_any(),
            "app.kubernetes.io/component": role.name(),
        })
    }

    fn object(&self, api_version: &str, kind: &str, role: Role, spec: Value) -> Value {
        let owners = Vec::from_iter(self.cluster.controller_owner_ref(&()));
        let metadata =
            json!({"name": self.name(role), "labels": self.labels(role), "ownerReferences": owners});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::{Component, EtcdClusterSpec};

    #[test]
    fn each_pod_spec_follows_its_own_switch() {
        let network =
            |on| if on { json!([true, "ClusterFirstWithHostNet"]) } else { json!([false, "ClusterFirst"]) };
        for (members, gateway) in [(false, false), (false, true), (true, false), (true, true)] {
            let component = |host_network| Component { replicas: 3, host_network };
            let spec = EtcdClusterSpec {
                image: "etcd".into(),
                members: component(members),
                gateway: component(gateway),
            };
            let resources = Resources { cluster: &EtcdCluster::new("demo", spec), fault: None };
            for (workload, on, port) in
                [(resources.members(), members, 2379), (resources.gateway(), gateway, 23790)]
            {
                let pod = &workload["spec"]["template"]["spec"];
                assert_eq!(json!([pod["hostNetwork"], pod["dnsPolicy"]]), network(on));
                assert_eq!(pod["containers"][0]["ports"][0]["containerPort"], port);
            }
        }
    }
}
