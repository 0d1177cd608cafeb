//! What a pod's network should look like.

use anyhow::{Context as _, Result};
use kind_e2e::{
    Context, Mismatch, Value,
    conditions::{Check, has},
    json,
    k8s_openapi::api::{
        apps::v1::{ControllerRevision, DaemonSet, ReplicaSet, StatefulSet},
        core::v1::Pod,
    },
    kube::ResourceExt,
    symptom,
};

pub(super) fn uses_host_network(pod: &Pod) -> bool {
    network(&json!(pod)).0
}

pub(super) fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub(super) fn node_address(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.host_ip.as_deref()
}

pub(super) fn has_address(pod: &Pod) -> Check {
    Mismatch::unless(
        pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some()),
        "it has no address yet",
    )
}

/// Checks that a pod is on the host network with cluster DNS and its node's address, or off it with its own.
pub(super) fn on_network(host: bool) -> impl Fn(&Pod) -> Check {
    move |pod| {
        let seen = uses_host_network(pod);
        Mismatch::unless(seen == host, format!("spec.hostNetwork: expected {host}, saw {seen}"))?;
        if host {
            has(json!({"spec": {"dnsPolicy": "ClusterFirstWithHostNet"}}))(pod)?;
        }
        has_address(pod)?;
        let shares_address = has(json!({"status": {"podIP": node_address(pod)}}))(pod);
        if host {
            shares_address
        } else {
            Mismatch::unless(shares_address.is_err(), "it has its node's address")
        }
    }
}

/// Rejects hostNetwork with dnsPolicy ClusterFirst, where a pod silently gets the node's DNS.
pub(super) fn keeps_cluster_dns(pod: &Pod) -> Check {
    Mismatch::unless(
        network(&json!(pod)) != (true, "ClusterFirst".to_owned()),
        "it has hostNetwork with dnsPolicy ClusterFirst, so it cannot resolve cluster names",
    )
}

/// Compares a pod with the template of its controller, and with the revision that it is labelled with.
pub(super) async fn agrees_with_its_controller(cx: &Context, pod: &Pod) -> Result<()> {
    let Some(owner) = pod.owner_references().iter().find(|owner| owner.controller == Some(true)) else {
        cx.log(format_args!("{} has no controller, so it has no template to agree with", pod.name_any()));
        return Ok(());
    };
    let hash = || {
        pod.labels().get("controller-revision-hash").context("the pod has no controller-revision-hash label")
    };
    // The objects are read as JSON, because k8s-openapi's version features differ in what is optional.
    let (controller, revision) = match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "StatefulSet") => {
            (json!(cx.get::<StatefulSet>(&owner.name).await?), Some(hash()?.clone()))
        }
        ("apps/v1", "DaemonSet") => {
            (json!(cx.get::<DaemonSet>(&owner.name).await?), Some(format!("{}-{}", owner.name, hash()?)))
        }
        ("apps/v1", "ReplicaSet") => (json!(cx.get::<ReplicaSet>(&owner.name).await?), None),
        (_, kind) => {
            cx.log(format_args!("{} belongs to a {kind}, whose template is not compared", pod.name_any()));
            return Ok(());
        }
    };
    agrees(pod, &controller["spec"]["template"], &format!("the template of {} {}", owner.kind, owner.name))?;
    if let Some(name) = revision {
        let revision = json!(cx.get::<ControllerRevision>(&name).await?);
        symptom(agrees(
            pod,
            &revision["data"]["spec"]["template"],
            &format!("its ControllerRevision {name}"),
        ))?;
    }
    Ok(())
}

fn agrees(pod: &Pod, template: &Value, source: &str) -> Check {
    Mismatch::unless(template["spec"].is_object(), format!("{source} holds no pod spec"))?;
    let (seen, wanted) = (network(&json!(pod)), network(template));
    let message = format!("hostNetwork and dnsPolicy are {seen:?}, but {wanted:?} in {source}");
    Mismatch::unless(seen == wanted, message).map_err(|wrong| wrong.of(pod.name_any()))
}

/// The hostNetwork and the dnsPolicy of a pod or a template.
fn network(pod: &Value) -> (bool, String) {
    (
        pod["spec"]["hostNetwork"] == true,
        pod["spec"]["dnsPolicy"].as_str().unwrap_or("ClusterFirst").to_owned(),
    )
}
