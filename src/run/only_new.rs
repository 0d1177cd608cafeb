//! `--only-new`: a case that fails on findings runs on the previous build too, and fails only on those that are new.
//!
//! That build gets a cluster of its own, with its own CRDs and roles, since a regression may lie in those. The cluster
//! is made when the first case fails.

use std::sync::Arc;

use anyhow::Result;
use futures::future::join_all;
use tokio::sync::{Notify, SetOnce};

use super::{
    attempt::{Attempt, Ended},
    plan::Plan,
    signals::Interrupt,
    testbed::Testbed,
};
use crate::{
    case::{Case, Environment},
    cluster::Retention,
    config::{Settings, Target},
    output::{Outcome, Warning, explain, progress},
};

/// The previous build's counterpart of one cluster. A case keeps its locks while it runs there.
#[derive(Default)]
pub(super) struct Twin {
    is_wanted: Notify,
    /// It is `None` if the previous build could not be set up.
    environment: SetOnce<Option<Arc<Environment>>>,
}

pub(super) struct Twins<'a>(Vec<(Arc<Twin>, Testbed<'a>)>);

/// It is `None` without `--only-new`.
pub(super) fn settings_of_previous(settings: &Settings) -> Option<Settings> {
    let operator = settings.operator.as_ref().filter(|_| settings.args.only_new)?.of_previous();
    let mut previous = Settings { operator, keep: false, ..settings.clone() };
    (previous.args.coverage, previous.args.keep_failed) = (false, false);
    Some(previous)
}

impl<'a> Twins<'a> {
    pub fn new(settings: Option<&'a Settings>, count: usize, interrupt: &'a Interrupt) -> Self {
        let twin = |settings| (Arc::default(), Testbed::new(settings, interrupt));
        Self(std::iter::repeat_n(settings, count).flatten().map(twin).collect())
    }

    pub fn handles(&self) -> Vec<Arc<Twin>> {
        self.0.iter().map(|(twin, _)| twin.clone()).collect()
    }

    /// Sets each cluster up when `work` first wants it.
    pub async fn serve_during<T>(
        &mut self,
        work: impl Future<Output = T>,
        target: &Target,
        plan: &'a Plan,
        will_run: &[&Case],
    ) -> T {
        let cases: &Vec<_> = &will_run.iter().copied().filter(|case| case.policy.has_checks).collect();
        let serve = async |(twin, testbed): &mut (Arc<Twin>, Testbed<'a>)| {
            twin.is_wanted.notified().await;
            let prepare = async {
                testbed.start(target, false, Vec::new()).await?;
                testbed.prepare(plan, cases).await
            };
            let prepared = progress::about(Some("previous build".to_owned()), prepare).await;
            if let Err(error) = &prepared {
                Warning::minor(format!(
                    "every finding counts as new, because the previous build does not run: {}",
                    explain(error)
                ))
                .raise();
            }
            let _ = twin.environment.set(testbed.environment.clone().filter(|_| prepared.is_ok()));
        };
        let serving = async {
            join_all(self.0.iter_mut().map(serve)).await;
            std::future::pending().await
        };
        tokio::select! { done = work => done, never = serving => never }
    }

    /// How the previous build behaves as it ends is not on trial.
    pub async fn remove(self) -> Result<()> {
        let mut first_error = Ok(());
        for (_, mut testbed) in self.0 {
            testbed.tear_down(false, Retention::Remove).await;
            first_error = first_error.and(testbed.release(Retention::Remove).await);
        }
        first_error
    }
}

impl Twin {
    pub async fn pass_old_findings(&self, attempt: Attempt<'_>, ended: &mut Ended<'_>) {
        let is_comparable = attempt.members[0].case.policy.has_checks && (ended.is_clean || ended.is_kept);
        let Some(findings) =
            ended.findings().filter(|findings| is_comparable && findings.are_all_that_failed())
        else {
            return;
        };
        self.is_wanted.notify_one();
        let Some(environment) = self.environment.wait().await else { return };
        let mut old = Box::pin(Attempt { environment, keeps_failure: false, ..attempt }.run()).await;
        old.finish().await;
        let still_failing = findings.accept_old(&old.findings().map(|it| it.symptoms()).unwrap_or_default());
        let judged = &mut ended.judged[0];
        if still_failing.is_empty() {
            (judged.outcome, judged.reason) = (Outcome::Passed, None);
        } else {
            judged.reason = Some(still_failing);
        }
    }
}
