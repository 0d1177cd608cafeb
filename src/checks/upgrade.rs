//! The current build takes over what the previous one has made, and disturbs none of it.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::common::upgrade::{Upgraded, of_the_sample, own_spec, upgraded, without};
use crate::trial::{CaseKind, Check, Difference, End, Expectation, Outcome, Pods, Rules, Trials};

pub(super) const CHECK: Check = Check {
    name: "keeps_the_resource_ready_and_its_pods",
    about: "a resource that the previous build made stays ready through the upgrade, and no pod is replaced or restarted",
    decides: &[CaseKind::Upgrade],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let own = upgraded(trials, own_spec(trials)).await?;
    let (Upgraded { before, after, trace }, usual) = (&own, of_the_sample(trials).await);
    let is_selective = trials.facts.has_selector && trials.facts.pods != Pods::Absent;
    ensure!(
        !is_selective || !before.pods.is_empty(),
        "0 pods matched, apart from those of Jobs; check `selector`"
    );
    if let End::Refused(message) = &after.end {
        return Expectation::Undisturbed
            .but(
                trace.clone(),
                message,
                "the upgrade cannot be applied, or makes stored resources unreadable",
            )
            .into();
    }
    let new = |rules: &Rules| {
        without(changes(&own, rules), &usual.as_ref().map(|it| changes(it, rules)).unwrap_or_default())
    };
    let rolls_pods = |it: &Difference| {
        let counts = !is_selective || before.pods.values().any(|pod| pod.name.starts_with(&it.object.name));
        it.object.is_a_workload() && it.path.starts_with(".spec.template.") && counts
    };
    let (of_pods, others): (Vec<_>, Vec<_>) = new(&Rules::default()).into_iter().partition(rolls_pods);
    trials.note_changes(others.iter().map(Difference::as_a_change).collect());

    let (exact, mut pods) = (
        new(&Rules::exact()).into_iter().filter(rolls_pods).collect_vec(),
        after.replaced_pods(before, |_| true),
    );
    let restarted = after
        .pods
        .iter()
        .filter(|(uid, pod)| before.pods.get(*uid).is_some_and(|old| old.restarts != pod.restarts));
    pods.extend(restarted.map(|(_, pod)| format!("Pod {} has restarted a container", pod.name)));
    if !exact.is_empty() {
        // Without their order, the items of a list go by their names, which is easier to read.
        let (hashes, _): (Vec<_>, Vec<_>) =
            exact.iter().cloned().partition(|it| it.path.starts_with(".spec.template.metadata."));
        let content = others
            .iter()
            .find(|it| matches!(&*it.object.kind, "ConfigMap" | "Secret") && it.path.starts_with(".data."));
        let why = match (of_pods.is_empty(), content.filter(|_| !hashes.is_empty())) {
            (_, Some(content)) => {
                Some(format!("A hash may stand for this change: {}", &content.as_a_change()[2..]))
            }
            (true, _) if hashes.is_empty() => {
                Some("Only an order differs, which is enough for a rollout.".to_owned())
            }
            _ => None,
        };
        let shown =
            if of_pods.is_empty() { exact } else { [of_pods.clone(), without(hashes, &of_pods)].concat() };
        // One line stands for an item that has come or gone, and a value that has changed says the most.
        let is_one_sided = |it: &Difference| it.expected.is_none() || it.seen.is_none();
        let item = |it: &Difference| {
            (
                it.object.to_string(),
                it.path.rsplit_once(']').filter(|_| is_one_sided(it)).map_or(&*it.path, |it| it.0).to_owned(),
            )
        };
        let shown = shown.into_iter().sorted_by_key(is_one_sided).unique_by(item).collect_vec();
        let part = shown[0].cause().split(" not ").next().unwrap_or_default().to_owned();
        let seen = why.into_iter().chain((!pods.is_empty()).then(|| pods.join(", "))).join("\n");
        return Expectation::NoRollout(shown)
            .but(trace.clone(), seen, format_args!("the upgrade restarts pods: {part} changes"))
            .into();
    }
    if usual.is_some_and(|it| {
        !it.after.replaced_pods(&it.before, |_| true).is_empty() || it.after.lapse.is_some()
    }) {
        return Ok(Outcome::Passed);
    }
    let ready =
        trials.facts.readiness_of(&before.resource).filter(|ready| ready.check(&before.resource).is_ok());
    let lapse = ready.and_then(|ready| {
        after.lapse.clone().or(ready.check(&after.resource).err().map(|why| why.to_string()))
    });
    // A replaced pod explains a failure better than the unready resource that results.
    let (seen, cause) = match lapse {
        _ if !pods.is_empty() => (pods.join(", "), "the upgrade replaces or restarts pods"),
        Some(why) => {
            (format!("the resource did not stay ready: {why}"), "the upgrade makes the resource unready")
        }
        None => return Ok(Outcome::Passed),
    };
    Expectation::Undisturbed.but(trace.clone(), seen, cause).into()
}

fn changes(Upgraded { before, after, .. }: &Upgraded, rules: &Rules) -> Vec<Difference> {
    let mut all = before.snapshot.diff(&after.snapshot, rules);
    all.retain(|it| before.looping.iter().all(|looping| looping.object != it.object));
    all
}
