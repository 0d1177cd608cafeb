//! For a resource that the server has accepted, the operator writes only what the server accepts too.

use anyhow::Result;
use regex::regex;

use super::common::{first_problem, is_no_trial};
use crate::{
    output::shorten,
    trial::{CaseKind, Check, Expectation, Observation, Outcome, Trials},
};

pub(super) const CHECK: Check = Check {
    name: "refused_write",
    about: "the server accepts each of the operator's writes",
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
    let refusal = |seen: &Observation| {
        seen.refused_writes.iter().find(|message| !is_no_trial(trials, message)).cloned()
    };
    let Some((trace, message)) = first_problem(trials, refusal)? else { return Ok(Outcome::Passed) };
    // A message goes on with the values, which differ between the fields that have one cause.
    let start = message.splitn(3, ": ").take(2).collect::<Vec<_>>().join(": ");
    let start = regex!(r"\[\d+\]|\[").replace_all(&start, "");
    let seen = format!("the server refuses its write: {}", shorten(&message, 600));
    Expectation::Reconciled
        .but(trace, seen, format_args!("a write is refused: {}", shorten(&start, 160)))
        .into()
}
