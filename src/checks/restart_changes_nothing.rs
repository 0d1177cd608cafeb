//! A new process of the operator finds nothing to do. Otherwise each of its restarts may restart its users' pods.

use anyhow::{Result, bail};

use super::common::{WAITS, at_rest, created, settled};
use crate::{
    manifest::ObjectKey,
    trial::{
        CaseKind, Check, DoesNotApply, End, Expectation, Outcome, Pods, Rules, Step, Trace, Trials,
        not_judged,
    },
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
        (false, _) => acted_on(trials).await?,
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
    // A new process may go on with a creation in which the old one was waiting for the application.
    differences.retain(|it| before.unfinished_wait.is_none() || before.snapshot.get(&it.object).is_some());
    let pods = after.replaced_pods(before, |pod| !pod.may_end);
    match (differences.first().map(|it| it.object.kind.clone()), &after.end) {
        (Some(kind), _) => Expectation::Unchanged(differences)
            .but(trace, pods.join(", "), format_args!("a restart changes a {kind}"))
            .into(),
        _ if !pods.is_empty() => {
            Expectation::Undisturbed.but(trace, pods.join(", "), "a restart replaces pods").into()
        }
        (_, End::Ignored) if after.unfinished_wait.is_some() => {
            not_judged(WAITS, after.unfinished_wait.unwrap_or_default())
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

/// This case runs last. By then the operator may be stuck in waits for the applications of the other cases, which a
/// new process is not. `is_acted_on` judges whether it ignores the sample.
async fn acted_on(trials: &mut Trials) -> Result<Trace> {
    let trace = trials.run(&[Step::Apply(trials.facts.spec.clone())]).await?;
    if trace.last().end == End::Ignored && trials.facts.pods == Pods::Simulated {
        let trace = trials.then(&trace, Step::Restart).await?;
        if trace.last().is_at_rest() && trace.last().snapshot.created().next().is_some() {
            return Ok(trace);
        }
    }
    settled(trials).await
}
