//! The operator survives every resource that the server accepts.

use anyhow::Result;

use super::common::first_problem_before;
use crate::trial::{CaseKind, Check, End, Expectation, Found, Observation, Outcome, Trials};

pub(super) const CHECK: Check = Check {
    name: "crash",
    about: "the operator does not exit, panic or leave an exception uncaught",
    decides: &[],
    also_in: &[
        CaseKind::Lifecycle,
        CaseKind::Sample,
        CaseKind::Field,
        CaseKind::Fault,
        CaseKind::Scenario(""),
        CaseKind::Upgrade,
    ],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let crash = |seen: &Observation| match &seen.end {
        End::Crash { text, cause, is_a_panic } => Some((text.clone(), cause.clone(), *is_a_panic)),
        _ => None,
    };
    match first_problem_before(trials, |_| false, crash)? {
        Some((trace, (text, cause, is_certain))) => {
            Found { is_certain, ..Expectation::NoCrash.but(trace, text, cause) }.into()
        }
        None => Ok(Outcome::Passed),
    }
}
