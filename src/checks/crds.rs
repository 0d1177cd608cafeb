//! The resources that users have stored must fit the new build's CRDs, and mean the same there.

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::{
    schema::compare_crds,
    tools::text,
    trial::{CaseKind, Check, DoesNotApply, Expectation, Observation, Outcome, Step, Target, Trace, Trials},
};

pub(super) const CHECK: Check = Check {
    name: "crds_stay_compatible",
    about: "no CRD loses a field or a version, retypes or narrows a field, makes one required, or changes a default",
    decides: &[CaseKind::Crds],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let Target::Crd { crds, field } = &trials.target else { bail!(DoesNotApply) };
    let breaks = compare_crds(&crds[0], &crds[1])
        .into_iter()
        .filter(|it| it.breaks && it.field == *field)
        .collect_vec();
    let Some(first) = breaks.first() else { return Ok(Outcome::Passed) };
    let kind = text(&crds[0]["spec"]["names"]["kind"]);
    let seen = breaks.iter().map(|it| format!("{kind} {it}")).join("\n");
    let trace = Trace { steps: vec![Step::Upgrade], observations: vec![Observation::default()] };
    Expectation::Compatible
        .but(
            trace,
            seen,
            format_args!(
                "in the CRD of {kind}, {} {}",
                first.field.rsplit('.').next().unwrap_or_default(),
                first.what
            ),
        )
        .into()
}
