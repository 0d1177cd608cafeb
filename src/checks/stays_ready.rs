//! A running application keeps serving while a field changes. Only real pods show that.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::common::{changed, fresh};
use crate::trial::{CaseKind, Check, DoesNotApply, End, Expectation, Outcome, Pods, Trials};

pub(super) const CHECK: Check = Check {
    name: "stays_ready",
    about: "through a change, each StatefulSet keeps a majority of its pods ready, and each Deployment one",
    decides: &[CaseKind::Field],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    if trials.facts.pods != Pods::Real || fresh(trials).await?.observations[0].end != End::Settled {
        bail!(DoesNotApply);
    }
    let (trace, mut is_judged) = (changed(trials, 3).await?, false);
    for (index, pair) in trace.observations.windows(2).enumerate() {
        let [before, after] = pair else { continue };
        // One workload may take another down with it, so the finding names all.
        let mut down = Vec::new();
        for (key, fewest) in after.fewest_ready.iter().filter(|_| before.end == End::Settled) {
            let (Some(old), Some(new)) = (before.snapshot.get(key), after.snapshot.get(key)) else {
                continue;
            };
            let replicas = [old, new]
                .map(|entry| entry.object["spec"]["replicas"].as_u64().unwrap_or(1))
                .into_iter()
                .min()
                .unwrap_or(0);
            // With fewer pods, a rollout that takes one at a time could not keep enough either.
            let needed = match &*key.kind {
                "StatefulSet" if replicas >= 3 => replicas / 2 + 1,
                _ if replicas >= 2 && new.object["spec"]["strategy"]["type"] != "Recreate" => 1,
                _ => continue,
            };
            is_judged = true;
            if *fewest < needed {
                down.push((
                    key,
                    format!("{key} had only {fewest} of {replicas} pods ready, and needs {needed}"),
                ));
            }
        }
        if !down.is_empty() {
            let seen = down.iter().map(|(_, text)| text).join("; ");
            let cause = format!("a change takes {} down", down.iter().map(|(key, _)| key).join(" and "));
            return Expectation::Undisturbed.but(trace.first(index + 2), seen, cause).into();
        }
    }
    if is_judged { Ok(Outcome::Passed) } else { bail!(DoesNotApply) }
}
