//! How the StatefulSet controller handles a change of hostNetwork. This case needs no operator or nodes.

use anyhow::{Context as _, Result};
use kind_e2e::{
    Context, Mismatch,
    conditions::{exists, has},
    json,
    k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod},
    symptom,
};

pub(super) async fn partitioned_pod_keeps_its_revision(cx: Context) -> Result<()> {
    let labels = json!({"app": "held"});
    cx.apply(&json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "held"},
        "spec": {
            "serviceName": "held",
            "replicas": 1,
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 1}},
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    // No node has this label, so the pod never starts and is deleted at once.
                    "nodeSelector": {"kind-e2e.local/nowhere": "true"},
                    "containers": [{"name": "idle", "image": cx.probe_image()}],
                },
            },
        },
    }))
    .await?;
    let original = cx.wait::<Pod>("held-0").until(exists()).await?;
    let has_revision =
        |set: &StatefulSet| Mismatch::unless(current_revision(set).is_some(), "it has no currentRevision");
    let set = cx.wait::<StatefulSet>("held").until(has_revision).await?;
    let old_revision = current_revision(&set).context("checked by the wait")?;

    let on_host = json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"});
    cx.patch::<StatefulSet>("held", json!({"spec": {"template": {"spec": on_host}}})).await?;
    let has_new_revision = |set: &StatefulSet| {
        let update = set.status.as_ref().and_then(|status| status.update_revision.as_deref());
        Mismatch::unless(update.is_some_and(|update| update != old_revision), "it has no new updateRevision")
    };
    cx.wait::<StatefulSet>("held").until(has_new_revision).await?;

    cx.delete::<Pod>("held-0").await?;
    let is_new =
        |pod: &Pod| Mismatch::unless(pod.metadata.uid != original.metadata.uid, "it is still the first pod");
    let replacement = cx.wait::<Pod>("held-0").until(is_new).await?;
    has(json!({"metadata": {"labels": {"controller-revision-hash": old_revision}}}))(&replacement)?;
    symptom(has(json!({"spec": {"hostNetwork": null, "dnsPolicy": "ClusterFirst"}}))(&replacement))
        .context("the pod was recreated at the old revision, with a field of the new one")
}

fn current_revision(set: &StatefulSet) -> Option<&str> {
    set.status.as_ref()?.current_revision.as_deref().filter(|revision| !revision.is_empty())
}
