//! The `upgrade` suite, which goes from the operator's previous build to the current one.

use std::{sync::Arc, time::Duration};

use super::tables::{Upgrade, own_or_first_sample};
use crate::{
    case::{Case, Context, Suite},
    checks,
    trial::{Accepts, CaseKind, Judge, Sample, Setup, Subject},
};

const NAME: &str = "upgrade";

/// Checks that upgrading an operator disturbs nothing that its previous build has made.
///
/// It works for any operator. e2e.toml gives the previous build in `[operator.previous]`, and the
/// resource in `[suite.upgrade]`.
pub fn upgrade() -> Suite {
    Suite::new(NAME).cases_from(|table: Option<Upgrade>, project| {
        let checks = checks::of_case(CaseKind::Upgrade, None);
        let (name, about) = (checks[0].name, checks[0].about);
        let Some(table) = table else {
            let case = Case::new(name, |_| async { anyhow::bail!("no settings") })
                .skip("needs [suite.upgrade] in e2e.toml");
            return Ok(vec![case.about(about).needs_previous_operator()]);
        };
        // A new operator may wait 15 s for its predecessor's lease before it does anything.
        let observe = table.observe.map_or(Duration::from_secs(30), |time| time.0);
        let sample = Arc::new(Sample {
            observe,
            selector: table.selector.filter(|labels| !labels.is_empty()),
            quiet: Duration::from_secs(2),
            ..own_or_first_sample(project, table.sample.as_deref(), table.ready)?
        });
        let subject = Subject::new(checks, &sample, Some("spec".to_owned()));
        let accepts = Arc::new(Accepts::new(NAME, &table.accept, std::slice::from_ref(&subject))?);
        let body = move |cx: Context| {
            let (sample, subject, accepts) = (sample.clone(), subject.clone(), accepts.clone());
            async move {
                // The sample is of a version that the previous build serves, and the current one may not.
                cx.deploy_previous_operator().await?;
                let setup = Setup::new(&cx, sample).await?;
                let mut judge = Judge::new(&cx, setup, CaseKind::Upgrade, &subject);
                judge.check().await?;
                judge.conclude(&accepts, "spec").await
            }
        };
        // Two deployments of the operator come on top of the usual deadline.
        Ok(vec![
            Case::new(name, body)
                .about(about)
                .timeout(Duration::from_mins(12) + observe)
                .needs_previous_operator(),
        ])
    })
}
