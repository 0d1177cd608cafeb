//! Runs the sample undisturbed, to learn what is normal for this operator and how long it pauses.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Result, bail};
use kube::api::PostParams;
use serde::{Deserialize, Serialize};

use super::{
    End, Observation, Pods, Rules, Sample, Setup, Step, Trace, Trials, leaves, setup::Waits,
    snapshot::NAMESPACE,
};
use crate::{
    api,
    case::Context,
    manifest::ObjectKey,
    output::{Warning, last_lines},
    schema::Schema,
};

/// How many changes of a pod's fields are tried, to see whether the operator makes any without its application.
const CONTROLS: usize = 3;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// The sample's creation.
    pub created: Observation,
    /// The rules for comparing two namespaces, and for comparing one at two times.
    pub across: Rules,
    pub over_time: Rules,
    pub is_deletable: bool,
    /// What is left after the sample's deletion.
    #[serde(default)]
    pub left: Vec<ObjectKey>,
    /// The length of the longest name that the server takes for the resource.
    #[serde(default)]
    pub longest_name: usize,
    /// The operator has been seen to change a workload although its application does not run.
    pub updates_workloads: bool,
}

/// The setup for short trials, each in a namespace of its own. On `bare`, each also has a process of its own.
pub(crate) async fn learn(cx: &Context, sample: &Sample, schema: &Schema) -> Result<Setup> {
    // The sample's cluster-wide objects stay until the suite ends, so that trials need not take turns for them.
    let mut own = Sample { companions: Vec::new(), ..sample.clone() };
    for object in &sample.companions {
        match cx.cluster.api_of(object).await?.namespace() {
            Some(_) => own.companions.push(object.clone()),
            None => drop(cx.writer().apply_from_sample(object, true).await?),
        }
    }
    let mut setup = Setup::new(cx, Arc::new(own)).await?;
    let (is_real, seconds) =
        (setup.facts.pods == Pods::Real, |seconds: f32| cx.scaled(Duration::from_secs_f32(seconds)));
    let limit = setup.waits.limit.max(Duration::from_secs(if is_real { 120 } else { 30 }));
    (setup.facts.has_proxy, setup.facts.baseline) = (!is_real, Some(Baseline::default()));
    setup.facts.spec.clone_from(&schema.spec);
    setup.waits = Waits {
        quiet: Duration::from_secs(6),
        stall: seconds(if is_real { 45.0 } else { 15.0 }),
        deletion: seconds(30.0),
        limit,
    };

    let create = Step::Apply(schema.spec.clone());
    let restarted = Vec::from_iter([create.clone()].into_iter().chain((!is_real).then_some(Step::Restart)));
    let deleted = [create, Step::DELETE];
    let together = futures::future::join(run(cx, &setup, &restarted), run(cx, &setup, &deleted)).await;
    let (one, other) = match why_not_side_by_side(&together) {
        Some(why) if !setup.runs_alone => {
            Warning::minor(format!("explore runs one trial at a time, because {why}")).raise();
            setup.runs_alone = true;
            (run(cx, &setup, &restarted).await?, run(cx, &setup, &deleted).await?)
        }
        _ => (together.0?, together.1?),
    };
    cx.scope.environment.trials_run_alone.fetch_or(setup.runs_alone, Ordering::Relaxed);
    let (first, created) = (&one.observations[0], other.observations[0].clone());
    match &created.end {
        End::Refused(message) => bail!("the server refuses the sample: {message}"),
        End::Ignored if created.refused_writes.is_empty() && created.reconcile_error.is_none() => bail!(
            "the operator does nothing with the sample; it must take its server from KUBECONFIG, and watch all namespaces or the one in WATCH_NAMESPACE. Its log:\n{}",
            last_lines(&created.log, 15)
        ),
        _ => {}
    }

    let mut baseline = Baseline {
        is_deletable: other.last().resource.is_null() && !other.has_ended(),
        left: other
            .last()
            .snapshot
            .left_of(&created.resource, &created.snapshot)
            .map(|it| it.key.clone())
            .collect(),
        longest_name: longest_name(cx, &setup).await?,
        ..Baseline::default()
    };
    if one.last().is_at_rest() {
        baseline.over_time.learn(&first.snapshot, &one.last().snapshot);
        baseline.across.clone_from(&baseline.over_time);
        baseline.across.learn(&first.snapshot, &created.snapshot);
        baseline.over_time.add_metadata_of(&baseline.across);
    }
    let pause = |of: fn(&Observation) -> Duration| of(first).min(of(&created)).mul_f32(1.3);
    let quiet = seconds(if is_real { 3.0 } else { 0.7 }).max(pause(|it| it.pauses.0));
    let stall = seconds(if is_real { 30.0 } else { 4.0 })
        .max(pause(|it| it.pauses.1) * created.looping.is_none().into())
        .max(quiet);
    setup.waits = Waits { quiet, stall, deletion: (stall * 2).max(other.last().took * 2), limit };
    let needs_application = created.missing_application.is_some();
    setup.facts.baseline = Some(Baseline { created, ..baseline });
    let updates_workloads = !needs_application || updates_workloads(cx, &setup, schema).await?;
    setup.facts.baseline.iter_mut().for_each(|baseline| baseline.updates_workloads = updates_workloads);
    setup.known = vec![other, one];
    // The set-ups of other suites may need the shared process.
    cx.resume_operator().await?;
    Ok(setup)
}

pub(super) async fn run(cx: &Context, setup: &Setup, steps: &[Step]) -> Result<Trace> {
    let mut trials = Trials::new(cx, setup.clone());
    let trace = trials.run(steps).await;
    trials.finish().await.and(trace)
}

/// Dry runs tell, since a CRD or a webhook may set a limit below that of Kubernetes.
async fn longest_name(cx: &Context, setup: &Setup) -> Result<usize> {
    let (api, mut resource) =
        (setup.kind.api(&cx.cluster.server, Some(cx.namespace())), setup.sample.resource.clone());
    let (mut taken, mut refused) = (ObjectKey::of(&resource).name.len(), 254);
    let shortest = taken;
    // A server before 1.13 would store the resource.
    if cx.cluster.server.version.is_in("<1.13")? {
        return Ok(refused - 1);
    }
    while taken + 1 < refused {
        let length = taken.midpoint(refused);
        resource["metadata"]["name"] =
            format!("{:x<length$}", ObjectKey::of(&setup.sample.resource).name).into();
        let (params, object) =
            (PostParams { dry_run: true, ..Default::default() }, serde_json::from_value(resource.clone())?);
        let create = || async { Ok(api.create(&params, &object).await?) };
        match api::retry_while_webhook_is_down(cx.cluster.timeout.limit, create).await {
            Err(error) if api::refusal(&error).is_some() => refused = length,
            created => taken = created.map(|_| length)?,
        }
    }
    // A webhook that needs the sample's other objects refuses every length here.
    Ok(if taken == shortest { 253 } else { taken })
}

/// Some operators change their pods only while the application answers. A few changes show whether this one does.
async fn updates_workloads(cx: &Context, setup: &Setup, schema: &Schema) -> Result<bool> {
    let fields = schema.fields.iter().filter(|field| field.skip.is_none() && !field.path.needs_a_port());
    let first = fields.filter_map(|field| schema.first_change(&field.path, &schema.spec));
    let controls = first.filter(|it| it.must_have_effect || it.path.name() == "image").take(CONTROLS);
    let scenarios: Vec<_> = controls.map(|variant| [variant.from, variant.to].map(Step::Apply)).collect();
    let traces = futures::future::try_join_all(scenarios.iter().map(|steps| run(cx, setup, steps))).await?;
    let changes_pods = |trace: &Trace| {
        let differences = trace.observations[0].snapshot.diff(&trace.last().snapshot, &Rules::default());
        differences.iter().any(|it| it.object.is_a_workload() && it.path.starts_with(".spec.template."))
    };
    Ok(traces.iter().any(changes_pods))
}

/// Why two trials cannot run at once, judged by two that have.
fn why_not_side_by_side((one, other): &(Result<Trace>, Result<Trace>)) -> Option<String> {
    let [one, other] = match (one, other) {
        (Ok(one), Ok(other)) => [one, other].map(|trace| &trace.observations[0]),
        (Err(error), _) | (_, Err(error)) => {
            return Some(format!("one of two at once has failed: {error:#}"));
        }
    };
    let objects = || one.snapshot.created().chain(other.snapshot.created());
    let takes_a_port = |object| {
        let mut all = leaves(object, &Rules::default()).into_iter();
        all.any(|(path, value)| {
            path.ends_with(".hostPort") || (path.ends_with(".hostNetwork") && value == "true")
        })
    };
    let shared = objects().find(|it| {
        it.key.namespace != NAMESPACE
            && !it.key.name.contains(NAMESPACE)
            && !it.key.namespace.contains(NAMESPACE)
    });
    let contested = one.looping.iter().map(|it| &it.object).find(|key| key.namespace != NAMESPACE);
    if let Some(key) = shared.map(|entry| &entry.key).or(contested) {
        Some(format!("all trials would share {key}"))
    } else if objects().any(|entry| takes_a_port(&entry.object))
        || one.resource["spec"].to_string().contains("\"nodePort\":3")
    {
        Some("the sample has a host port or a node port".to_owned())
    } else {
        (std::mem::discriminant(&one.end) != std::mem::discriminant(&other.end))
            .then(|| "two at once have ended in different ways".to_owned())
    }
}
