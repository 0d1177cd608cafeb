//! The `taint_eviction` suite: NoExecute taints and tolerations, on simulated and real nodes.

use std::time::{Duration, Instant};

use anyhow::Result;
use kind_e2e::{
    Case, Context, Mismatch, NodeFault, NodeHandle, SimulatedNode, Suite, Value,
    conditions::{Check, condition, has, ready, scheduled, terminating},
    json,
    k8s_openapi::api::core::v1::{Node, Pod},
};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// How long a pod must stay. It spans several passes of the node controller, which evicts within one.
const STAYS_FOR: Duration = Duration::from_secs(3);

/// Checks how pods are evicted from a node that is not ready, or not reachable.
pub fn taint_eviction() -> Suite {
    let simulated = [
        Case::new("tolerating_pod_stays", tolerating_pod_stays).about(
            "a node that is not ready is tainted NoExecute, and a pod that tolerates that for 200 s stays",
        ),
        Case::new("toleration_defaults_to_300", toleration_defaults_to_300)
            .about("a pod with no toleration is given one of 300 s, and stays"),
        Case::new("intolerant_pod_is_evicted", intolerant_pod_is_evicted)
            .about("a pod that tolerates the taint for 0 s gets a deletionTimestamp"),
        Case::new("silent_node_is_unreachable", silent_node_is_unreachable)
            .about("a node whose heartbeats stop turns Unknown, and is tainted unreachable"),
        Case::new("short_toleration_runs_out", short_toleration_runs_out)
            .about("a pod that tolerates the taint for 10 s stays that long, and then goes"),
    ];
    let real = [
        Case::new("stopped_runtime_evicts", stopped_runtime_evicts)
            .about("a real node without its runtime is tainted not-ready, and only the intolerant pod goes"),
        Case::new("cut_off_node_evicts", cut_off_node_evicts).about(
            "a real node without its network is tainted unreachable, and only the intolerant pod goes",
        ),
    ];
    let cases = simulated.map(Case::cluster_wide).into_iter().chain(real.map(Case::disrupts_nodes));
    Suite::new("taint_eviction").cases(cases.map(|case| case.needs_version(">=1.13")))
}

async fn tolerating_pod_stays(cx: Context) -> Result<()> {
    let node = node_with_pod(&cx, json!([toleration(NOT_READY, 200)])).await?;
    turn_not_ready(&cx, &node).await?;
    cx.wait::<Pod>("guest").stays(is_kept(NOT_READY, 200), STAYS_FOR).await
}

async fn toleration_defaults_to_300(cx: Context) -> Result<()> {
    let node = node_with_pod(&cx, json!([])).await?;
    turn_not_ready(&cx, &node).await?;
    cx.wait::<Pod>("guest").stays(is_kept(NOT_READY, 300), STAYS_FOR).await
}

async fn intolerant_pod_is_evicted(cx: Context) -> Result<()> {
    let node = node_with_pod(&cx, json!([toleration(NOT_READY, 0)])).await?;
    cx.wait::<Pod>("guest").stays(is_kept(NOT_READY, 0), STAYS_FOR).await?;
    turn_not_ready(&cx, &node).await?;
    cx.wait::<Pod>("guest").until(terminating()).await.map(drop)
}

async fn silent_node_is_unreachable(cx: Context) -> Result<()> {
    let node = node_with_pod(&cx, json!([])).await?;
    node.stop_heartbeat().await;
    cx.wait::<Node>(node.name()).until(is_tainted("Unknown", UNREACHABLE)).await.map(drop)
}

async fn short_toleration_runs_out(cx: Context) -> Result<()> {
    let node = node_with_pod(&cx, json!([toleration(NOT_READY, 10)])).await?;
    // The toleration's clock starts later, with the taint, so a slow machine cannot fail this.
    let since = Instant::now();
    turn_not_ready(&cx, &node).await?;
    cx.wait::<Pod>("guest").stays(is_kept(NOT_READY, 10), STAYS_FOR).await?;
    cx.wait::<Pod>("guest").until(terminating()).await?;
    let stayed = since.elapsed();
    Ok(Mismatch::unless(
        stayed >= Duration::from_secs(10),
        format!("it tolerates 10s, and was evicted after {stayed:.1?}"),
    )?)
}

async fn stopped_runtime_evicts(cx: Context) -> Result<()> {
    let node = cx.some_node().await?;
    evicts_only_the_intolerant(&cx, &node, node.stop_runtime(), "False", NOT_READY).await
}

async fn cut_off_node_evicts(cx: Context) -> Result<()> {
    let node = cx.some_node().await?;
    evicts_only_the_intolerant(&cx, &node, node.cut_off(), "Unknown", UNREACHABLE).await
}

async fn evicts_only_the_intolerant(
    cx: &Context,
    node: &NodeHandle,
    fault: impl Future<Output = Result<NodeFault>>,
    readiness: &str,
    taint: &str,
) -> Result<()> {
    for (name, seconds) in [("tolerant", 200), ("intolerant", 0)] {
        let spec = json!({"nodeName": node.name(), "tolerations": [toleration(taint, seconds)]});
        cx.start_probe(name, spec).await?;
    }
    let fault = fault.await?;
    cx.wait::<Node>(node.name()).until(is_tainted(readiness, taint)).await?;
    cx.wait::<Pod>("intolerant").until(terminating()).await?;
    cx.wait::<Pod>("tolerant").stays(is_kept(taint, 200), STAYS_FOR).await?;

    fault.undo().await?;
    cx.wait::<Pod>("intolerant").gone().await?;
    cx.wait::<Pod>("tolerant").until(ready()).await.map(drop)
}

/// A ready node with the pod `guest` on it.
async fn node_with_pod(cx: &Context, tolerations: Value) -> Result<SimulatedNode> {
    // The controller stops evicting when most nodes are unhealthy.
    cx.simulate_node(&cx.unique_name("healthy")).await?;
    let node = cx.simulate_node(&cx.unique_name("failing")).await?;
    cx.apply(&node.pod("guest", json!({"tolerations": tolerations}))).await?;
    cx.wait::<Pod>("guest").until(scheduled()).await?;
    Ok(node)
}

async fn turn_not_ready(cx: &Context, node: &SimulatedNode) -> Result<()> {
    node.set_ready(false).await?;
    cx.wait::<Node>(node.name()).until(is_tainted("False", NOT_READY)).await.map(drop)
}

fn toleration(key: &str, seconds: u32) -> Value {
    json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds})
}

fn is_tainted(readiness: &str, key: &str) -> impl Fn(&Node) -> Check {
    move |node| {
        condition("Ready", readiness)(node)?;
        has(json!({"spec": {"taints": [{"key": key, "effect": "NoExecute"}]}}))(node)
    }
}

fn is_kept(key: &str, seconds: u32) -> impl Fn(&Pod) -> Check {
    has(json!({"metadata": {"deletionTimestamp": null}, "spec": {"tolerations": [toleration(key, seconds)]}}))
}
