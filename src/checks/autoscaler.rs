//! An operator that makes an autoscaler leaves the number of replicas to it.

use anyhow::{Result, bail};
use serde_json::json;

use super::common::{at_rest, fresh, subject};
use crate::{
    schema::Purpose,
    trial::{
        CaseKind, Check, Difference, DoesNotApply, Edit, Entry, Expectation, Outcome, Step, Target, Trials,
    },
};

pub(super) const CHECK: Check = Check {
    name: "autoscaler",
    about: "the operator does not undo what its own autoscaler does",
    decides: &[],
    also_in: &[CaseKind::Sample, CaseKind::Field],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let (spec, first) = match trials.variant() {
        Ok(variant) if variant.purpose == Purpose::Presence => {
            (variant.to, fresh(trials).await?.observations.remove(0))
        }
        _ => subject(trials).await?,
    };
    let is_of_the_sample = |entry: &Entry| {
        !matches!(trials.target, Target::Sample)
            && trials.baseline().is_ok_and(|it| it.created.snapshot.get(&entry.key).is_some())
    };
    let scaled = |entry: &Entry| {
        let (workload, spec) = (first.snapshot.get(&entry.scale_target()?)?, &entry.object["spec"]);
        let most = spec["maxReplicas"].as_u64().or(spec["maxReplicaCount"].as_u64())?;
        // Kubernetes' own controller keeps the number within the bounds.
        let least =
            spec["minReplicas"].as_u64().unwrap_or(1).max(workload.object["spec"]["replicas"].as_u64()?);
        (least < most).then(|| (workload.key.clone(), least + 1))
    };
    let Some((object, count)) = first.snapshot.created().filter(|it| !is_of_the_sample(it)).find_map(scaled)
    else {
        bail!(DoesNotApply)
    };
    let edit = Edit { object: object.clone(), pointer: "/spec/replicas".to_owned(), value: json!(count) };
    let mut steps = vec![Step::Apply(spec), Step::Edit(vec![edit])];
    // A restart makes the operator look at a workload that it does not watch.
    for _ in 0..=usize::from(trials.facts.has_proxy) {
        let trace = trials.run(&steps).await?;
        at_rest(trace.last())?;
        let now = trace.last().snapshot.get(&object).and_then(|it| it.object["spec"]["replicas"].as_u64());
        if let Some(now) = now.filter(|now| *now != count && trace.last().changed.contains(&object)) {
            let [expected, seen] = [count, now].map(|number| Some(number.to_string()));
            let difference = Difference { object, path: ".spec.replicas".to_owned(), expected, seen };
            return Expectation::Like("as its autoscaler has scaled them", vec![difference])
                .but(trace, "", "the operator fights its own autoscaler")
                .into();
        }
        steps.push(Step::Restart);
    }
    Ok(Outcome::Passed)
}
