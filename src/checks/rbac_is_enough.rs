//! The operator's own RBAC rules allow all that it does for the sample.

use anyhow::Result;

use super::common::settled;
use crate::trial::{CaseKind, Check, Expectation, Outcome, Step, Trials, not_judged};

pub(super) const CHECK: Check = Check {
    name: "rbac_is_enough",
    about: "the operator's ServiceAccount is denied nothing from its creation to its deletion",
    decides: &[CaseKind::Lifecycle],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    if trials.facts.operator_is_admin {
        return not_judged(
            "the operator runs as an admin",
            "`service_account` is false, or its manifests have no workload",
        );
    }
    // An operator that is denied its first request never acts, and the denial says why.
    let mut trace = trials.run(&[Step::Apply(trials.facts.spec.clone())]).await?;
    if trace.last().denials.is_empty() {
        let settled = settled(trials).await?;
        trace = trials.then(&settled, Step::DELETE).await?;
    }
    let denials = Vec::from_iter(trace.last().denials.iter().take(10).map(String::as_str)).join("\n");
    if denials.is_empty() {
        return Ok(Outcome::Passed);
    }
    let seen = format!("its ServiceAccount was denied; add rules to its Role:\n{denials}");
    Expectation::Reconciled.but(trace, seen, "the operator lacks a right").into()
}
