//! The cases that are particular to this operator. tests/e2e.rs includes them.

mod writer;

use std::time::Duration;

use anyhow::Result;
use kind_e2e::{
    Case, Context, Suite,
    conditions::{count, each, has, ready},
    json,
    k8s_openapi::api::core::v1::Pod,
    kube::api::DynamicObject,
};

use self::writer::Writer;

const PODS: &str = "app.kubernetes.io/instance=demo";

pub fn suite() -> Suite {
    let on_host =
        |case: Case| case.needs_operator().needs_workers(3).lock("host-port/2379").lock("host-port/23790");
    Suite::new("etcd")
        .case(on_host(Case::new("keeps_serving_through_a_switch", keeps_serving_through_a_switch)))
}

async fn keeps_serving_through_a_switch(cx: Context) -> Result<()> {
    let cluster = cx.apply_file("examples/etcd-operator/sample.yaml").await?.remove(0);
    cx.wait_object(&cluster).await?.until(ready()).await?;

    let writer = Writer::new(&cx, "demo-gateway:client");
    let history = writer.write_during(move_to_the_host_network(&cx, &cluster)).await?;
    history.never_stalled_for(Duration::from_secs(10))?;
    writer.reads_back(&history).await
}

async fn move_to_the_host_network(cx: &Context, cluster: &DynamicObject) -> Result<()> {
    let on = json!({"hostNetwork": true});
    cx.patch_object(cluster, json!({"spec": {"members": on, "gateway": on}})).await?;
    cx.wait_object(cluster).await?.until(ready()).await?;
    let on_host = each(has(json!({"spec": on})));
    cx.wait_all::<Pod>(PODS).until(|pods| on_host(pods).and(count(5)(pods))).await.map(drop)
}
