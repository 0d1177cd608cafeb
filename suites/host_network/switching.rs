//! Cases that change the switches of a running resource.

use anyhow::{Result, ensure};
use futures::{FutureExt, future::BoxFuture};
use kind_e2e::{
    Context, Mismatch,
    conditions::{Check, exists},
    k8s_openapi::api::core::v1::Pod,
    kube::api::ListParams,
    symptom,
};

use super::{pods, sample::Sample, settings::Component};

pub(super) async fn switch_on_then_off(cx: Context, mut sample: Sample) -> Result<()> {
    sample.start().await?;
    for on in [true, false] {
        switch(&cx, &mut sample, |_| on, async { Ok(()) }).await?;
    }
    Ok(())
}

pub(super) async fn components_are_independent(cx: Context, mut sample: Sample) -> Result<()> {
    sample.start().await?;
    for chosen in &sample.settings.clone().components {
        switch(&cx, &mut sample, |component| component.switch.0 == chosen.switch.0, async { Ok(()) }).await?;
    }
    Ok(())
}

pub(super) async fn survives_operator_restart(cx: Context, mut sample: Sample) -> Result<()> {
    sample.start().await?;

    let settings = sample.settings.clone();
    let any_changed =
        |pods: &[Pod]| Mismatch::unless(pods.iter().any(pods::uses_host_network), "no pod has changed");
    let mut first_changes = Vec::new();
    for component in &settings.components {
        first_changes.push(cx.wait_all(&component.selector).open().await?.until(any_changed).boxed());
    }
    let kill_half_way = async {
        futures::future::select_ok(first_changes).await?;
        cx.kill_operator().await?;
        let mut untouched = 0;
        for component in &settings.components {
            let pods = cx.api::<Pod>().list(&ListParams::default().labels(&component.selector)).await?;
            untouched += pods
                .iter()
                .filter(|pod| !pods::uses_host_network(pod) && pod.metadata.deletion_timestamp.is_none())
                .count();
        }
        cx.log(format_args!("the operator died with {untouched} pods still to change"));
        ensure!(
            untouched > 0,
            "the switch was over before the operator died, so nothing was tested; give the sample more replicas"
        );
        Ok(())
    };
    switch(&cx, &mut sample, |_| true, kill_half_way).await
}

/// Sets the switches, runs `meanwhile`, and waits for the outcome. Watches that were opened
/// beforehand see every version of every pod.
async fn switch(
    cx: &Context,
    sample: &mut Sample,
    on: impl Fn(&Component) -> bool + Send + Sync,
    meanwhile: impl Future<Output = Result<()>> + Send,
) -> Result<()> {
    let settings = sample.settings.clone();
    let unchanged: Vec<_> =
        settings.components.iter().map(|component| sample.is_on(component) == on(component)).collect();
    let mut work: BoxFuture<'_, Result<()>> = Box::pin(async {
        sample.switch(&on).await?;
        meanwhile.await?;
        sample.settled().await
    });
    for (component, unchanged) in settings.components.iter().zip(unchanged) {
        if unchanged {
            work = cx
                .wait_all(&component.selector)
                .each_during(stays_put(component, on(component)), work)
                .boxed();
        }
        work = keeping_cluster_dns(cx, component, work).boxed();
    }
    work.await?;

    for component in &settings.components {
        for pod in sample.pods(component, exists()).await? {
            pods::agrees_with_its_controller(cx, &pod).await?;
        }
    }
    Ok(())
}

/// Runs `work`, and fails if a pod loses cluster DNS meanwhile. Only that failure is the bug's symptom.
async fn keeping_cluster_dns(
    cx: &Context,
    component: &Component,
    work: BoxFuture<'_, Result<()>>,
) -> Result<()> {
    symptom(cx.wait_all(&component.selector).each_during(pods::keeps_cluster_dns, work.map(Ok)).await)?
}

fn stays_put(component: &Component, on: bool) -> impl Fn(&Pod) -> Check {
    move |pod| {
        let message = format!(
            "its hostNetwork changed, although {} stayed {on}: it follows another switch",
            component.switch.0
        );
        Mismatch::unless(pods::uses_host_network(pod) == on, message)
    }
}
