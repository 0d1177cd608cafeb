//! The operator notices the sample.

use anyhow::Result;

use super::common::at_rest;
use crate::trial::{CaseKind, Check, End, Expectation, Outcome, Step, Trials};

pub(super) const CHECK: Check = Check {
    name: "is_acted_on",
    about: "the server accepts it, and the operator changes it or makes an object for it",
    decides: &[CaseKind::Lifecycle],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let trace = trials.run(&[Step::Apply(trials.facts.spec.clone())]).await?;
    let (seen, cause) = match &trace.last().end {
        End::Refused(message) => {
            (format!("the server refuses it: {message}"), "the server refuses the sample")
        }
        End::Ignored => (
            "it is unchanged, and nothing was made in its namespace; does the operator watch this namespace?"
                .to_owned(),
            "the operator ignores the sample",
        ),
        End::Overdue => return Ok(Outcome::Passed),
        _ => return at_rest(trace.last()).map(|()| Outcome::Passed),
    };
    Expectation::ActedOn.but(trace, seen, cause).into()
}
