//! A pod template that follows a map's random order restarts pods whenever the operator writes it.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::common::{at_rest, fresh};
use crate::{
    schema::Purpose,
    trial::{
        CaseKind, Check, Difference, DoesNotApply, Expectation, Goal, Observation, Outcome, Rules, Step,
        Trials,
    },
};

pub(super) const CHECK: Check = Check {
    name: "unstable_order",
    about: "with many entries in a map or a list, pod templates are the same in two runs and after a restart",
    decides: &[CaseKind::Field],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let variant = trials.variant()?;
    if variant.purpose != Purpose::Many || !trials.facts.has_proxy {
        bail!(DoesNotApply);
    }
    let (fresh, create) = (fresh(trials).await?.observations.remove(0), Step::Apply(variant.to));
    if fresh.looping.is_some() || !fresh.is_at_rest() || !fresh.snapshot.has_workloads() {
        bail!(DoesNotApply);
    }
    let cause = format!("pod templates follow a random order of {}", variant.path.name());
    let trace = trials.run(&[create.clone(), Step::Restart]).await?;
    at_rest(trace.last())?;
    let mut differences = of_pods(&trace.observations[0], trace.last());
    if !differences.is_empty() {
        // What a restart changes in the sample too has another cause.
        let plain = trials.run(&[Step::Apply(trials.facts.spec.clone()), Step::Restart]).await?;
        let anyway = of_pods(&plain.observations[0], plain.last());
        differences.retain(|it| anyway.iter().all(|other| other.path != it.path));
    }
    if !differences.is_empty() {
        return Expectation::Unchanged(differences).but(trace, "", cause).into();
    }
    if reordered(&fresh, &trace.observations[0]).is_empty() {
        return Ok(Outcome::Passed);
    }
    // Two runs in one namespace show the same, and a reproducer can repeat them.
    let trace = trials
        .run(&[create.clone(), Step::DELETE, Step::Await(Goal::Collected), Step::Restart, create])
        .await?;
    match reordered(&trace.observations[0], trace.last()) {
        differences if differences.is_empty() => Ok(Outcome::Passed),
        differences => Expectation::Unchanged(differences).but(trace, "", cause).into(),
    }
}

fn of_pods(one: &Observation, other: &Observation) -> Vec<Difference> {
    let all = one.snapshot.diff(&other.snapshot, &Rules::exact()).into_iter();
    all.filter(|it| it.object.is_a_workload() && it.path.starts_with(".spec.template.")).collect()
}

/// The differences, if they only put the made-up entries in another order.
fn reordered(one: &Observation, other: &Observation) -> Vec<Difference> {
    let entries = |text: &Option<String>| {
        let words = text.as_deref().unwrap_or_default().split(|c: char| !c.is_alphanumeric() && c != '-');
        words.filter(|word| word.to_lowercase().contains("explore")).map(str::to_owned).collect_vec()
    };
    let mut all = of_pods(one, other);
    all.retain(|it| entries(&it.expected) != entries(&it.seen));
    let expected = all.iter().flat_map(|it| entries(&it.expected)).sorted();
    if expected.eq(all.iter().flat_map(|it| entries(&it.seen)).sorted()) { all } else { Vec::new() }
}
