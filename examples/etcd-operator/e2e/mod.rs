//! The cases that are particular to this operator. tests/e2e.rs includes them.

mod writer;

use std::time::Duration;

use anyhow::Result;
use kind_e2e::{
    Case, Context, Suite,
    conditions::{condition, count, each, has, ready},
    json,
    k8s_openapi::api::core::v1::{Node, Pod},
    kube::api::DynamicObject,
};

use self::writer::Writer;

const SAMPLE: &str = "examples/etcd-operator/sample.yaml";
const LONGEST_STALL: Duration = Duration::from_secs(10);
const GATEWAYS: &str = "app.kubernetes.io/instance=demo,app.kubernetes.io/component=gateway";
const PODS: &str = "app.kubernetes.io/instance=demo";

pub fn suite() -> Suite {
    let on_host =
        |case: Case| case.needs_operator().needs_workers(3).lock("host-port/2379").lock("host-port/23790");
    let switch = Case::new("keeps_serving_through_a_switch", keeps_serving_through_a_switch)
        .about("writes never stall for over 10 s during a switch, and every acknowledged key reads back");
    let frozen = Case::new("keeps_serving_with_a_node_frozen", keeps_serving_with_a_node_frozen)
        .about("on the host network it serves while one node is frozen, and is whole again afterwards")
        .disrupts_nodes();
    let quiet =
        Case::new("goes_quiet", goes_quiet).about("once the resource is ready, nothing is written for 6 s");
    Suite::new("etcd").cases([switch, frozen].map(on_host)).case(quiet.needs_operator().needs_kubelet())
}

async fn goes_quiet(cx: Context) -> Result<()> {
    let cluster = cx.apply_file(SAMPLE).await?.remove(0);
    cx.wait_object(&cluster).await?.until(ready()).await?;
    cx.operator_goes_quiet(Duration::from_secs(6)).await
}

async fn keeps_serving_with_a_node_frozen(cx: Context) -> Result<()> {
    let mut sample = cx.read_objects(SAMPLE)?.remove(0);
    sample["spec"]["members"]["hostNetwork"] = json!(true);
    sample["spec"]["gateway"]["hostNetwork"] = json!(true);
    let cluster = cx.apply(&sample).await?;
    cx.wait_object(&cluster).await?.until(ready()).await?;
    all_on_the_host_network(&cx).await?;
    // With three workers, a node with a gateway has a member too, so this breaks one of each.
    let gateways = cx.wait_all::<Pod>(GATEWAYS).until(each(ready())).await?;
    let node = cx.node(json!(gateways[0].spec)["nodeName"].as_str().unwrap_or_default()).await?;

    let writer = Writer::new(&cx, "demo-gateway:client");
    let outage = async {
        let frozen = node.freeze().await?;
        cx.wait::<Node>(node.name()).until(condition("Ready", "Unknown")).await?;
        cx.wait_object(&cluster).await?.until(condition("Ready", "False")).await?;
        cx.wait::<Node>(node.name()).stays(condition("Ready", "Unknown"), Duration::from_secs(3)).await?;
        Ok(frozen)
    };
    let (history, frozen) = writer.write_during(outage).await?;
    history.never_stalled_for(cx.scaled(LONGEST_STALL))?;

    frozen.undo().await?;
    all_on_the_host_network(&cx).await?;
    cx.wait_object(&cluster).await?.until(ready()).await?;
    for member in 0..3 {
        Writer::of_member(&cx, &format!("demo-member-{member}:2379")).reads_back(&history).await?;
    }
    Ok(())
}

async fn keeps_serving_through_a_switch(cx: Context) -> Result<()> {
    let cluster = cx.apply_file(SAMPLE).await?.remove(0);
    cx.wait_object(&cluster).await?.until(ready()).await?;

    let writer = Writer::new(&cx, "demo-gateway:client");
    let (history, ()) = writer.write_during(move_to_the_host_network(&cx, &cluster)).await?;
    history.never_stalled_for(cx.scaled(LONGEST_STALL))?;
    writer.reads_back(&history).await
}

async fn move_to_the_host_network(cx: &Context, cluster: &DynamicObject) -> Result<()> {
    let on = json!({"hostNetwork": true});
    cx.patch_object(cluster, json!({"spec": {"members": on, "gateway": on}})).await?;
    cx.wait_object(cluster).await?.until(ready()).await?;
    all_on_the_host_network(cx).await
}

async fn all_on_the_host_network(cx: &Context) -> Result<()> {
    let serving = each(|pod| has(json!({"spec": {"hostNetwork": true}}))(pod).and(ready()(pod)));
    cx.wait_all::<Pod>(PODS).until(|pods| serving(pods).and(count(5)(pods))).await.map(drop)
}
