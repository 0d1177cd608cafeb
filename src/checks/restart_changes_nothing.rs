//! A new process of the operator finds nothing to do. Otherwise each of its restarts may restart its users' pods.

use anyhow::{Result, bail};

use super::common::{at_rest, created, settled};
use crate::{
    manifest::ObjectKey,
    trial::{CaseKind, Check, DoesNotApply, End, Expectation, Outcome, Rules, Step, Trials, not_judged},
};

pub(super) const CHECK: Check = Check {
    name: "restart_changes_nothing",
    about: "a new process of the operator changes no object and replaces no pod",
    decides: &[CaseKind::Lifecycle],
    also_in: &[CaseKind::Sample],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let settled = match (trials.facts.baseline.is_some(), trials.facts.has_proxy) {
        (false, _) => settled(trials).await?,
        (true, true) => created(trials).await?,
        // Other cases use the same operator meanwhile.
        (true, false) => bail!(DoesNotApply),
    };
    let trace = trials.then(&settled, Step::Restart).await?;
    let (before, after, rules) = (
        &trace.observations[trace.steps.len().saturating_sub(2)].clone(),
        trace.last().clone(),
        Rules::exact(),
    );
    at_rest(&after)?;
    let mut differences = before.snapshot.diff(&after.snapshot, &rules);
    differences.extend(rules.compare(&ObjectKey::of(&before.resource), &before.resource, &after.resource));
    differences
        .retain(|it| before.looping.iter().chain(&after.looping).all(|looping| looping.object != it.object));
    let pods = after.replaced_pods(before, |pod| !pod.may_end);
    match (differences.first().map(|it| it.object.kind.clone()), &after.end) {
        (Some(kind), _) => Expectation::Unchanged(differences)
            .but(trace, pods.join(", "), format_args!("a restart changes a {kind}"))
            .into(),
        _ if !pods.is_empty() => {
            Expectation::Undisturbed.but(trace, pods.join(", "), "a restart replaces pods").into()
        }
        (_, End::Ignored) => Expectation::Undisturbed
            .but(
                trace,
                "the new process ignores a new resource",
                "the operator does not work after a restart",
            )
            .into(),
        (_, End::Refused(message)) => not_judged(
            "the server refuses a second resource, so nothing shows that the new process works",
            message,
        ),
        _ => Ok(Outcome::Passed),
    }
}
