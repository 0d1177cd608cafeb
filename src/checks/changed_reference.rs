//! What the operator makes of the values in a Secret or a ConfigMap follows a change of them.

use anyhow::Result;

use super::common::{at_rest, must_follow, references, why_it_is_bad};
use crate::trial::{CaseKind, Check, Condition, Found, Outcome, Step, Trials, not_judged};

pub(super) const CHECK: Check = Check {
    name: "changed_reference",
    about: "a change of a Secret or a ConfigMap that it names gives the same objects as a creation with the new values",
    decides: &[CaseKind::Scenario("references::changed")],
    also_in: &[CaseKind::Field],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    for (spec, name, sound) in references(trials).await? {
        let fresh = trials.run(&[Step::ApplyWith(spec.clone(), Condition::Changed(name.clone()))]).await?;
        let (expected, baseline) = (fresh.last(), trials.baseline()?);
        at_rest(expected)?;
        if let Some(why) = why_it_is_bad(expected, &sound) {
            return not_judged(
                "the operator cannot run with other values in a reference",
                format_args!("{name}: {why}"),
            );
        }
        let rules = baseline.across.with_hashes_of(&sound.snapshot, &baseline.created.snapshot);
        // Pods that mount it get the new values from their kubelet.
        if sound.snapshot.diff(&expected.snapshot, &rules).is_empty() {
            continue;
        }
        let trace = trials.run(&[Step::Apply(spec), Step::ChangeReference(name)]).await?;
        let what = "as if it had been created with those values";
        if let Outcome::Found(found) = must_follow(trials, trace, expected, what, &rules).await? {
            return Found { cause: format!("{} after a reference has changed", found.cause), ..*found }
                .into();
        }
    }
    Ok(Outcome::Passed)
}
