//! The kubeadm patches that the runner adds to a kind configuration to fit this machine.

use std::time::Duration;

use serde_json::{Value, json};

use crate::deadline;

/// How long kubeadm waits by default for the kubelet and for the control plane.
const KUBEADM_WAITS: Duration = Duration::from_mins(4);

/// The added patches come first, so that the user's own can override them.
pub(super) fn for_this_machine(config: &Value, has_cgroup_v2: bool) -> Value {
    let mut patches = Vec::new();
    if !has_cgroup_v2 {
        // From 1.35 the kubelet refuses cgroup v1 by default. Before 1.31, kubeadm drops this key.
        patches.push(json!({"kind": "KubeletConfiguration", "failCgroupV1": false}));
    }
    if deadline::scaled(KUBEADM_WAITS) != KUBEADM_WAITS {
        patches.extend(kubeadm_timeouts());
    }
    let added = patches.iter().map(|patch| json!(patch.to_string()));
    let own = config["kubeadmConfigPatches"].as_array().into_iter().flatten().cloned();
    let mut config = config.clone();
    config["kubeadmConfigPatches"] = added.chain(own).collect();
    config
}

/// Scales kubeadm's timeouts in both API versions. kind skips the patches for the version it does not use.
fn kubeadm_timeouts() -> [Value; 4] {
    let scaled = |limit| format!("{}s", deadline::seconds(limit));
    let (wait, join) = (scaled(KUBEADM_WAITS), scaled(Duration::from_mins(5)));
    let patch = |version: &str, kind: &str, key: &str, value: &Value| json!({"apiVersion": format!("kubeadm.k8s.io/{version}"), "kind": kind, key: value});
    let timeouts = json!({
        "controlPlaneComponentHealthCheck": wait,
        "kubeletHealthCheck": wait,
        "kubernetesAPICall": scaled(Duration::from_mins(1)),
        "discovery": join,
        "tlsBootstrap": join,
    });
    [
        patch("v1beta3", "ClusterConfiguration", "apiServer", &json!({"timeoutForControlPlane": wait})),
        patch("v1beta3", "JoinConfiguration", "discovery", &json!({"timeout": join})),
        patch("v1beta4", "InitConfiguration", "timeouts", &timeouts),
        patch("v1beta4", "JoinConfiguration", "timeouts", &timeouts),
    ]
}
