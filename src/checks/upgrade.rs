//! The current build takes over what the previous one has made, and disturbs none of it.

use anyhow::{Result, bail};

use crate::{
    manifest::ObjectKey,
    trial::{CaseKind, Check, End, Expectation, Goal, Outcome, Step, Trials, conditions, not_judged},
};

pub(super) const CHECK: Check = Check {
    name: "keeps_the_resource_ready_and_its_pods",
    about: "a resource that the previous build made stays ready through the upgrade, and no pod is replaced or restarted",
    decides: &[CaseKind::Upgrade],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let mut trace = trials.run(&[Step::Apply(trials.facts.spec.clone())]).await?;
    if !matches!(trace.last().end, End::Settled) {
        trace = trials.then(&trace, Step::Await(Goal::Ready)).await?;
    }
    let before = trace.last().clone();
    if let End::Refused(message) = &before.end {
        bail!("the server refuses the sample: {message}");
    }
    let Some(ready) = trials.facts.readiness_of(&before.resource) else {
        return not_judged(
            "`ready` is not set",
            format_args!("it has the conditions [{}]", conditions(&before.resource).join(", ")),
        );
    };
    let pods = Vec::from_iter(before.pods.values().filter(|pod| !pod.is_deleted));
    match (ready.check(&before.resource), !pods.is_empty(), pods.iter().find(|pod| !pod.is_ready)) {
        (Err(why), ..) => {
            bail!("with the previous build, {} does not become ready: {why}", ObjectKey::of(&before.resource))
        }
        (_, false, _) => bail!("0 pods matched, apart from those of Jobs; check `selector`"),
        (_, _, Some(pod)) => bail!("with the previous build, Pod {} does not become ready", pod.name),
        _ => {}
    }

    let trace = trials.then(&trace, Step::Upgrade).await?;
    let after = trace.last().clone();
    let mut pods: Vec<_> = after.replaced_pods(&before, |_| true);
    let restarted = after
        .pods
        .iter()
        .filter(|(uid, pod)| before.pods.get(*uid).is_some_and(|old| old.restarts != pod.restarts));
    pods.extend(restarted.map(|(_, pod)| format!("Pod {} has restarted a container", pod.name)));
    let lapse = after.lapse.clone().or(ready.check(&after.resource).err().map(|why| why.to_string()));
    // A replaced pod explains a failure better than the unready resource that results.
    let (seen, cause) = match (&after.end, lapse) {
        _ if !pods.is_empty() => (pods.join(", "), "the upgrade replaces or restarts pods"),
        (End::Refused(message), _) => (message.clone(), "the upgrade makes stored resources unreadable"),
        (_, Some(why)) => {
            (format!("the resource did not stay ready: {why}"), "the upgrade makes the resource unready")
        }
        _ => return Ok(Outcome::Passed),
    };
    Expectation::Undisturbed.but(trace, seen, cause).into()
}
