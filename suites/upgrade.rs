//! The `upgrade` suite, which goes from the operator's previous build to the current one.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Error, Result};
use kind_e2e::{
    Case, Context, Mismatch, Project, Suite, Value,
    conditions::{Check, exists, ready},
    k8s_openapi::api::core::v1::Pod,
    kube::{
        ResourceExt,
        api::{DynamicObject, TypeMeta},
    },
};
use serde::Deserialize;

use super::sample::{self, Readiness};

const NAME: &str = "keeps_the_resource_ready_and_its_pods";

/// `[suite.upgrade]` in e2e.toml.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[cfg_attr(test, schemars(rename = "Upgrade"))]
pub(crate) struct Table {
    sample: PathBuf,
    ready: Readiness,
    #[serde(default)]
    selector: String,
    observe: Option<String>,
}

struct Settings {
    companions: Vec<Value>,
    resource: Value,
    ready: Readiness,
    selector: String,
    observe: Duration,
}

/// Checks that upgrading an operator disturbs nothing that its previous build has made.
///
/// It works for any operator. e2e.toml gives the previous build in `[operator.previous]`, and the
/// resource in `[suite.upgrade]`.
pub fn upgrade() -> Suite {
    Suite::new("upgrade").cases_from(|table, project| {
        let case = match table {
            Some(table) => {
                let settings = Arc::new(Settings::check(table, project)?);
                // Two deployments of the operator come on top of the usual deadline.
                let deadline = Duration::from_mins(12) + settings.observe;
                Case::new(NAME, move |cx| keeps_the_resource_ready_and_its_pods(cx, settings.clone())).timeout(deadline)
            }
            None => Case::new(NAME, |_| async { anyhow::bail!("no settings") }).skip("needs [suite.upgrade] in e2e.toml"),
        };
        let about = "a resource that the previous build made stays ready through the upgrade, and no pod is replaced or restarted";
        Ok(vec![case.about(about).needs_previous_operator()])
    })
}

impl Settings {
    fn check(Table { sample, ready, selector, observe }: Table, project: &Project) -> Result<Self> {
        ready.validate()?;
        let (companions, resource) = sample::read(project, &sample)?;
        // A new operator may wait 15 s for its predecessor's lease before it does anything.
        let observe = humantime::parse_duration(observe.as_deref().unwrap_or("30s")).ok();
        let observe = observe
            .filter(|time| (1..86_400).contains(&time.as_secs()))
            .context("write `observe` as a time like 30s")?;
        Ok(Self { companions, resource, ready, selector, observe })
    }
}

async fn keeps_the_resource_ready_and_its_pods(cx: Context, settings: Arc<Settings>) -> Result<()> {
    cx.deploy_previous_operator().await?;
    for object in &settings.companions {
        cx.writer().apply_from_sample(object, true).await?;
    }
    let resource = cx.writer().apply_from_sample(&settings.resource, false).await?;
    let is_ready = |resource: &DynamicObject| settings.ready.check(resource);
    cx.wait_object(&resource).await?.until(is_ready).await?;
    let pods = cx.wait_all(&settings.selector).until(all_serve).await?;
    let before: BTreeMap<_, _> = pods.iter().map(|pod| (pod.uid(), restarts(pod))).collect();

    let is_undisturbed = |pod: &Pod| match before.get(&pod.uid()) {
        _ if is_passing(pod) => Ok(()),
        None => Err(Mismatch::new("the upgrade has made this new pod")),
        Some(_) if pod.metadata.deletion_timestamp.is_some() => {
            Err(Mismatch::new("the upgrade is replacing this pod"))
        }
        Some(count) => {
            Mismatch::unless(restarts(pod) == *count, "the upgrade has restarted a container of this pod")
        }
    };
    let upgrade = async {
        cx.upgrade_operator().await?;
        cx.log(format_args!("observe for {}", humantime::format_duration(settings.observe)));
        tokio::time::sleep(settings.observe).await;
        Ok(())
    };
    let mut lapse = None;
    let follow = async {
        lapse = Some(first_lapse(&cx, &resource, is_ready).await);
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = follow => never,
        upgraded = cx.wait_all(&settings.selector).each_during(is_undisturbed, upgrade) => upgraded?,
    }
    // This comes last, because a replaced pod explains a failure better than the unready resource that
    // results.
    if let Some(lapse) = lapse {
        return Err(lapse.context("the resource did not stay ready"));
    }
    ensure_readable(&cx, &resource).await?;
    cx.wait_object(&resource)
        .await?
        .stays(is_ready, Duration::ZERO)
        .await
        .context("the resource did not stay ready")
}

/// Reads the resource in the version in which it was made, and in every other that the server now serves.
async fn ensure_readable(cx: &Context, resource: &DynamicObject) -> Result<()> {
    let own = resource.types.clone().unwrap_or_default();
    let group = own.api_version.split_once('/').map(|(group, _)| group);
    let groups =
        cx.client().list_api_groups().await?.groups.into_iter().filter(|other| Some(&*other.name) == group);
    let listed = groups.flat_map(|group| group.versions).map(|version| version.group_version);
    for api_version in listed.chain([own.api_version.clone()]).collect::<BTreeSet<_>>() {
        if api_version == own.api_version || cx.serves(&api_version, &own.kind).await? {
            let unreadable = format!("the stored resource can no longer be read as {api_version}");
            let same =
                DynamicObject { types: Some(TypeMeta { api_version, ..own.clone() }), ..resource.clone() };
            async { cx.wait_object(&same).await?.until(exists()).await }.await.context(unreadable)?;
        }
    }
    Ok(())
}

/// Returns when the resource is seen to be unready, which may be never.
///
/// A change of its CRD ends every watch of the kind, and the server cannot resume them, so it starts again.
async fn first_lapse(
    cx: &Context,
    resource: &DynamicObject,
    is_ready: impl Fn(&DynamicObject) -> Check,
) -> Error {
    loop {
        match async { cx.wait_object(resource).await?.stays(&is_ready, Duration::from_hours(24)).await }.await
        {
            Err(error) if error.is::<Mismatch>() => return error,
            Err(error) => cx.log(format_args!("{error:#}")),
            Ok(()) => {}
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn all_serve(pods: &[Pod]) -> Check {
    let mut lasting = pods.iter().filter(|pod| !is_passing(pod)).peekable();
    Mismatch::unless(lasting.peek().is_some(), "0 matched, apart from those of Jobs")?;
    lasting.try_for_each(|pod| ready()(pod).map_err(|wrong| wrong.of(pod.name_any())))
}

fn is_passing(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| owner.kind == "Job")
}

fn restarts(pod: &Pod) -> i32 {
    pod.status
        .iter()
        .flat_map(|status| &status.container_statuses)
        .flatten()
        .map(|container| container.restart_count)
        .sum()
}
