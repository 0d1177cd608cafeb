//! The checks of a resource's life, from its creation to its deletion.

use std::time::Duration;

use anyhow::{Context as _, Result};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{
    instance::{Instance, cannot_be_judged},
    objects::{Objects, differences, is_claim, owners, uid},
};
use crate::{
    api::{
        Query,
        conditions::{condition, exists},
    },
    case::{CaseScope, Context, Gates, Skip},
    manifest::{Mismatch, describe},
};

/// The conditions that say, by convention, that a resource is ready.
const READY_CONDITIONS: [&str; 2] = ["Ready", "Available"];
/// Kubernetes' garbage collector looks for new kinds every 30 seconds.
const COLLECTED_WITHIN: Duration = Duration::from_mins(1);
/// The cluster-wide kinds that operators make for a resource.
const CLUSTER_WIDE_KINDS: [(&str, &str); 4] = [
    ("rbac.authorization.k8s.io/v1", "ClusterRole"),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding"),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
];

pub(super) async fn is_acted_on(instance: Instance) -> Result<()> {
    instance.is_acted_on().await
}

pub(super) async fn becomes_ready(instance: Instance) -> Result<()> {
    let (cx, skip) = (&instance.cx, |why: &str| Err(Skip(why.to_owned()).into()));
    let wait = || cx.wait_object(&instance.created);
    instance.is_acted_on().await.or_else(cannot_be_judged("the operator does not act on it"))?;
    // Whether the operator goes quiet is another case's to say.
    let _ = tokio::time::timeout(Duration::from_secs(5), instance.is_quiet_for(Duration::from_secs(1))).await;
    if instance.lacks_a_kubelet() {
        return skip("its pods need a kubelet, and `bare` has none; set simulate_pods = true");
    }
    if let Some(ready) = &instance.sample.ready {
        return wait().await?.until(|resource| ready.check(resource)).await.map(drop);
    }

    // The recording may have the resource in another version, whose status differs.
    let usual_condition = async || {
        let now = wait().await?.until(exists()).await?;
        let conditions = now.data["status"]["conditions"].as_array().cloned().unwrap_or_default();
        anyhow::Ok(
            READY_CONDITIONS.into_iter().find(|kind| conditions.iter().any(|found| found["type"] == *kind)),
        )
    };
    if usual_condition().await?.is_none() {
        let _ = instance.is_quiet_for(instance.sample.quiet).await;
    }
    let Some(kind) = usual_condition().await? else {
        return skip("it has no condition Ready or Available; set `ready` in [suite.lifecycle]");
    };
    if cx.cluster.simulates_pods() && instance.objects().has_pods() {
        let waited = wait()
            .await?
            .within(instance.limit().min(Duration::from_secs(30)))
            .until(condition(kind, "True"))
            .await;
        return waited.map(drop).or_else(cannot_be_judged(
            "it is not ready with simulated pods, and may wait for its application; set `ready` to insist",
        ));
    }
    wait().await?.until(condition(kind, "True")).await.map(drop)
}

pub(super) async fn goes_quiet(instance: Instance) -> Result<()> {
    instance.is_acted_on().await.or_else(cannot_be_judged("the operator does not act on it"))?;
    if let Some(ready) = &instance.sample.ready {
        // A loop may begin only once the resource is ready. One that never is must go quiet too.
        let is_ready = |objects: &Objects| match objects.resource.clone().map(serde_json::from_value) {
            Some(Ok(resource)) if !instance.lacks_a_kubelet() => ready.check(&resource),
            _ => Ok(()),
        };
        let _ = instance.until(instance.limit(), "it to be ready", is_ready).await;
    }
    instance.is_quiet_for(instance.sample.quiet).await
}

pub(super) async fn owned_objects_come_back(instance: Instance) -> Result<()> {
    instance.settle().await?;
    let owned: Vec<_> =
        instance.objects().owned().filter(|object| !instance.sample.ignores(object)).cloned().collect();
    if owned.is_empty() {
        return Err(Skip(format!("{} owns no lasting object in its namespace", instance.title())).into());
    }
    let mut deleted = Vec::new();
    for object in &owned {
        let is_alike = |other: &Value| {
            let same = |key: &str| {
                object["metadata"][key].is_string() && other["metadata"][key] == object["metadata"][key]
            };
            other["kind"] == object["kind"] && (same("name") || same("generateName"))
        };
        // An earlier deletion may have had this one replaced.
        let alike: Vec<_> = instance.objects().owned().filter(|other| is_alike(other)).cloned().collect();
        let Some(victim) = alike.iter().find(|other| uid(other) == uid(object)).or(alike.first()) else {
            continue;
        };
        instance.cx.delete_object(&serde_json::from_value(victim.clone())?).await?;
        deleted.push(uid(victim).to_owned());
        let is_back = |objects: &Objects| {
            let count = objects
                .owned()
                .filter(|other| is_alike(other) && !deleted.iter().any(|gone| gone == uid(other)))
                .count();
            let advice = "if that is meant, list it under `ignore` in [suite.lifecycle]";
            Mismatch::unless(
                count >= alike.len(),
                format!("the operator has not made it again; does it watch that kind? {advice}"),
            )
        };
        instance.until(instance.limit(), &format!("{} to come back", describe(victim)), is_back).await?;
        // A pass that this deletion has caused must not repair the next.
        instance.is_quiet_for(Duration::from_secs(1)).await?;
    }
    Ok(())
}

pub(super) async fn restart_changes_nothing(instance: Instance) -> Result<()> {
    let cx = &instance.cx;
    instance.settle().await?;
    let before = instance.objects().lasting();
    cx.kill_operator().await?;
    cx.scope.environment.operator.as_ref().context("the operator is not deployed")?.ready().await?;
    let witness = act_on_another(&instance).await.context("after its restart, the operator does not work")?;
    instance.is_quiet_for(instance.sample.quiet).await?;
    let mut changes = differences(&before, &instance.objects().lasting());
    // In a shared namespace, what is new may be the second resource's.
    let is_shared = witness.as_ref().is_some_and(|witness| witness.cx.namespace() == cx.namespace());
    changes.retain(|(_, change)| change != "created" || !is_shared);
    let lines: Vec<_> = changes.iter().map(|(title, change)| format!("{title}: {change}")).collect();
    Mismatch::unless(lines.is_empty(), lines.join("\n"))
        .context("the restart of the operator has changed something")?;
    witness.ok_or_else(|| {
        Skip("a second resource is refused, so nothing shows that the new process works".to_owned())
    })?;
    instance.ensure_objects_are_seen(before.len() > 1)
}

/// An operator that has not started to work changes nothing either. A second resource shows that it has.
/// `None` if the server refuses one.
async fn act_on_another(instance: &Instance) -> Result<Option<Instance>> {
    let (cx, sample) = (&instance.cx, instance.sample.clone());
    cx.log("create a second resource, to see that the new process works");
    let mut resource = sample.resource.clone();
    if instance.created.namespace().is_none() || sample.namespace.is_some() {
        resource["metadata"]["name"] = json!(format!("{}-2", instance.created.name_any()));
        return match Instance::beside(cx.clone(), resource, sample).await {
            Err(error) if crate::api::refusal(&error).is_some() => Ok(None),
            Err(error) => Err(error),
            Ok(witness) => witness.is_acted_on().await.map(|()| Some(witness)),
        };
    }
    let scope = CaseScope::open(
        &cx.scope.environment,
        "lifecycle::witness",
        None,
        cx.scope.policy,
        &Gates::default(),
    )
    .await?;
    let other = Context::new(scope.clone());
    cx.defer(async move {
        let mut errors = scope.close(false).await;
        errors.extend(scope.finish_closing().await);
        errors.into_iter().next().map_or(Ok(()), Err)
    });
    for object in &sample.companions {
        other.writer().apply_from_sample(object, true).await?;
    }
    let witness = Instance::beside(other, resource, sample).await?;
    witness.is_acted_on().await.map(|()| Some(witness))
}

pub(super) async fn deletion_leaves_nothing(instance: Instance) -> Result<()> {
    instance.is_acted_on().await.or_else(cannot_be_judged("the operator does not act on it"))?;
    // A resource that never settles must be deletable too.
    instance.settle().await.or_else(|error| if error.is::<Skip>() { Ok(()) } else { Err(error) })?;
    let has_made_some = !instance.objects().made.is_empty();
    delete(&instance).await?;

    let none_of = |objects: &Objects, has_owner: bool| {
        // Kubernetes itself keeps the claims of a StatefulSet.
        let left = objects.made.iter().filter(|object| !is_claim(object) && !instance.sample.ignores(object));
        nothing_is_left(left.filter(|object| has_owner || owners(object).next().is_none()))
    };
    instance
        .until(instance.limit(), "the objects with no owner to go", |objects| none_of(objects, false))
        .await?;
    instance
        .until(instance.limit().max(COLLECTED_WITHIN), "the owned objects to go", |objects| {
            none_of(objects, true)
        })
        .await?;
    instance.cx.scope.recording.refresh().await?;
    instance.until(instance.limit(), "late objects to go", |objects| none_of(objects, true)).await?;
    instance.cx.eventually(instance.limit(), || nothing_cluster_wide_is_left(&instance)).await?;
    instance.ensure_objects_are_seen(has_made_some)
}

pub(super) async fn delete(instance: &Instance) -> Result<()> {
    let resource: &DynamicObject = &instance.created;
    instance.cx.delete_object(resource).await?;
    instance.cx.wait_object(resource).await?.gone().await
}

/// A cluster-wide object is known as this case's by the case's namespace or the resource's UID in it.
async fn nothing_cluster_wide_is_left(instance: &Instance) -> Result<()> {
    let (cx, mut left) = (&instance.cx, Vec::new());
    let own_namespace = cx.scope.owns(Some(cx.namespace())).then(|| cx.namespace().to_owned());
    let marks: Vec<_> = own_namespace.into_iter().chain(instance.created.uid()).collect();
    for (api_version, kind) in CLUSTER_WIDE_KINDS {
        let Ok(kind) = cx.cluster.server.kind(api_version, kind, Duration::ZERO).await else { continue };
        match Query::new(kind, None).list(&cx.cluster.server).await {
            Err(kube::Error::Api(status)) if status.code == 403 => {}
            listed => left.extend(listed?),
        }
    }
    left.retain(|object| {
        let text = object.to_string();
        marks.iter().any(|mark| text.contains(mark))
            && !cx.scope.cleanup.has_created(uid(object))
            && !instance.sample.ignores(object)
    });
    Ok(nothing_is_left(left.iter())?)
}

fn nothing_is_left<'a>(left: impl Iterator<Item = &'a Value>) -> Result<(), Mismatch> {
    let titles: Vec<_> = left.map(describe).collect();
    let advice = "if that is meant, list them under `ignore` in [suite.lifecycle]";
    Mismatch::unless(titles.is_empty(), format!("these are left: {}; {advice}", titles.join(", ")))
}
