//! The `scheduling` suite: preemption, host port conflicts and the node affinity of local volumes.

use std::time::Duration;

use anyhow::Result;
use kind_e2e::{
    Case, Context, Mismatch, SimulatedNode, Suite,
    conditions::{condition, has, scheduled, terminating},
    json,
    k8s_openapi::api::core::v1::{Node, Pod},
    kube::api::DeleteParams,
    symptom,
};

use super::claims::bind_claim;

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Checks the scheduler's decisions, on simulated nodes.
pub fn scheduling() -> Suite {
    let cases = [
        Case::new("preemption_nominates_a_node", preemption_nominates_a_node)
            .about("a pod of higher priority evicts another, gets nominatedNodeName, and lands there")
            .needs_version(">=1.11"),
        Case::new("pending_reason_is_readable", pending_reason_is_readable)
            .about("a pod whose host port is taken says that the node \"didn't have free ports\"")
            .needs_version(">=1.10"),
        Case::new("local_volume_follows_hostname_label", local_volume_follows_hostname_label)
            .about("a pod lands on the node with the hostname label that its local volume selects, whatever that node's name")
            .needs_version(">=1.10")
            .broken_on(
                ">=1.27, <1.29.11 || >=1.30.0, <1.30.7 || >=1.31.0, <1.31.3",
                "kubernetes#125336: the label's value is taken for a node's name",
            ),
        Case::new("local_volume_with_labels_equal_to_names", local_volume_with_labels_equal_to_names)
            .about("the same holds when labels equal names: the control for the case above")
            .needs_version(">=1.10"),
    ];
    Suite::new("scheduling").cases(cases.map(Case::cluster_wide))
}

async fn preemption_nominates_a_node(cx: Context) -> Result<()> {
    let (node, class) = (cx.simulate_node(&cx.unique_name("node")).await?, cx.unique_name("urgent"));
    let version = if cx.server_version().is_in(">=1.14")? { "v1" } else { "v1beta1" };
    let api_version = format!("scheduling.k8s.io/{version}");
    cx.apply(&json!({"apiVersion": api_version, "kind": "PriorityClass", "metadata": {"name": class}, "value": 1000})).await?;
    let most_of_it =
        json!([{"name": "idle", "image": cx.probe_image(), "resources": {"requests": {"cpu": "3"}}}]);
    cx.apply(&node.pod("victim", json!({"containers": most_of_it}))).await?;
    cx.wait::<Pod>("victim").until(scheduled()).await?;

    // The watch opens first, because on a real node the nomination can be over in under a second.
    let watch = cx.wait::<Pod>("urgent").open().await?;
    cx.apply(&node.pod("urgent", json!({"containers": most_of_it, "priorityClassName": class}))).await?;
    watch.until(has(json!({"status": {"nominatedNodeName": node.name()}}))).await?;
    cx.wait::<Pod>("victim").until(terminating()).await?;

    // The node has no kubelet, so the case finishes the victim's deletion as a kubelet would.
    cx.api::<Pod>().delete("victim", &DeleteParams::default().grace_period(0)).await?;
    cx.wait::<Pod>("urgent").until(has(json!({"spec": {"nodeName": node.name()}}))).await.map(drop)
}

async fn pending_reason_is_readable(cx: Context) -> Result<()> {
    let node = cx.simulate_node(&cx.unique_name("node")).await?;
    let container = json!({"name": "idle", "image": cx.probe_image(), "ports": [{"containerPort": 80, "hostPort": 8080}]});
    cx.apply(&node.pod("first", json!({"containers": [container]}))).await?;
    cx.wait::<Pod>("first").until(scheduled()).await?;

    cx.apply(&node.pod("second", json!({"containers": [container]}))).await?;
    let says_why = |pod: &Pod| {
        condition("PodScheduled", "False")(pod)?;
        Mismatch::unless(
            json!(pod.status)["conditions"].to_string().contains("didn't have free ports"),
            "it gives another reason",
        )
    };
    cx.wait::<Pod>("second").until(says_why).await.map(drop)
}

async fn local_volume_follows_hostname_label(cx: Context) -> Result<()> {
    // The label's value must be the name of another Node, or some of the affected schedulers crash.
    let (labelled, named) = two_nodes(&cx).await?;
    for (node, label) in [(&named, cx.unique_name("other").as_str()), (&labelled, named.name())] {
        cx.patch::<Node>(node.name(), json!({"metadata": {"labels": {HOSTNAME: label}}})).await?;
    }
    lands_on(&cx, &labelled, named.name()).await
}

async fn local_volume_with_labels_equal_to_names(cx: Context) -> Result<()> {
    let (_, wanted) = two_nodes(&cx).await?;
    lands_on(&cx, &wanted, wanted.name()).await
}

async fn two_nodes(cx: &Context) -> Result<(SimulatedNode, SimulatedNode)> {
    Ok((cx.simulate_node(&cx.unique_name("n-a")).await?, cx.simulate_node(&cx.unique_name("n-b")).await?))
}

/// Checks that a pod whose volume selects this hostname label lands on `node`.
async fn lands_on(cx: &Context, node: &SimulatedNode, label: &str) -> Result<()> {
    let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [label]}]});
    bind_claim(
        cx,
        json!({"local": {"path": "/unused"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}),
    )
    .await?;
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    cx.apply(&node.pod("user", json!({"nodeSelector": null, "volumes": [volume]}))).await?;

    // This wait is outside `symptom`, because a scheduler that never answers does not confirm the bug.
    let has_answer = |pod: &Pod| has(json!({"status": {"conditions": [{"type": "PodScheduled"}]}}))(pod);
    cx.wait::<Pod>("user").until(has_answer).await?;
    let landed = has(json!({"spec": {"nodeName": node.name()}}));
    symptom(cx.wait::<Pod>("user").within(Duration::from_secs(15)).until(landed).await).map(drop)
}
