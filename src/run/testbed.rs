//! One cluster of a run, and all that the run puts on it: the operator and the suites' set-ups.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Error, Result};
use futures::FutureExt;
use tokio::sync::oneshot;

use super::{hooks::OpenSuites, plan::Plan, signals::Interrupt};
use crate::{
    api::within,
    case::{Case, Environment},
    cluster::{Census, Cluster, ClusterGuard, Retention},
    config::{Image, Settings, Target},
    operator::{Builder, Operator},
    output::{Warning, explain},
    report,
};

pub(super) struct Testbed<'a> {
    settings: &'a Settings,
    interrupt: &'a Interrupt,
    guard: ClusterGuard,
    /// The cluster from its start until `prepare`, with the builds that began while it booted.
    started: Option<(Cluster, Builder)>,
    pub environment: Option<Arc<Environment>>,
    suites: OpenSuites<'a>,
    /// What the cluster held before the run, and what the run has deployed, if it is to be kept.
    census: Option<Census>,
    /// Under `--coverage`, `tear_down` sets it.
    pub unused_rights: Option<BTreeSet<String>>,
}

impl<'a> Testbed<'a> {
    pub fn new(settings: &'a Settings, interrupt: &'a Interrupt) -> Self {
        let (guard, suites) = (ClusterGuard::new(settings.project.dir()), OpenSuites::new(interrupt));
        Self {
            settings,
            interrupt,
            guard,
            started: None,
            environment: None,
            suites,
            census: None,
            unused_rights: None,
        }
    }

    /// Provides the cluster, and builds `images` meanwhile. With `may_reuse`, a kept cluster will do.
    pub async fn start(&mut self, target: &Target, may_reuse: bool, images: Vec<Image>) -> Result<()> {
        let (booting, nodes) = oneshot::channel();
        let outputs = report::paths_in(&self.settings.artifacts);
        let builder = Builder::start(images, self.settings.project.dir(), outputs, nodes);
        let cluster = self.interrupt.guard(self.guard.start(target, may_reuse, booting)).await?;
        self.started = Some((cluster, builder));
        Ok(())
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.started.as_ref().map(|(cluster, _)| cluster)
    }

    /// The logs of a cluster that failed to start, each with a file name.
    pub async fn logs(&self) -> Vec<(String, String)> {
        self.interrupt.guard(self.guard.logs().map(Ok)).await.unwrap_or_default()
    }

    /// Deploys the operator and sets the suites up, as far as the cases that will run need them.
    pub async fn prepare(&mut self, plan: &'a Plan, will_run: &[&Case]) -> Result<()> {
        let Some((cluster, builder)) = self.started.take() else { return Ok(()) };

        let environment =
            self.environment.insert(Arc::new(Environment::new(cluster, self.settings, will_run)));
        let mut census = None;
        if self.settings.keep && environment.cluster.can.is_ours {
            census = Some(self.interrupt.guard(Census::take(&environment.cluster.server)).await?);
        }
        match &environment.operator {
            Some(operator) => {
                let needs_previous = will_run.iter().any(|case| case.gates.previous_operator);
                let deploying = operator.deploy(environment.destination(), builder, needs_previous);
                let deployed = self.interrupt.guard(deploying).await;
                if deployed.is_err() && self.interrupt.signal().is_none() {
                    // The error may quote the operator's log, and nothing has watched its Secrets yet.
                    let _ = within(Duration::from_secs(20), environment.observer()).await;
                }
                deployed?;
                if let (Some(census), Some(table)) = (&mut census, &self.settings.operator) {
                    let mut packages = table.dependencies.iter().chain([&table.current]);
                    let has_command = packages.any(|package| package.command.is_some());
                    self.interrupt.guard(census.add_deployed(&environment.cluster, has_command)).await?;
                }
            }
            None => drop(builder),
        }
        self.census = census;
        for (suite, hooks) in &plan.hooks {
            if will_run.iter().any(|case| case.name.starts_with(&format!("{suite}::{}", hooks.for_cases))) {
                self.suites.set_up(environment, suite, hooks).await?;
            }
        }
        Ok(())
    }

    /// Undoes `prepare`, and checks for what no case has noticed. It goes on after an error, and returns them all.
    pub async fn tear_down(&mut self, has_failure: bool, retention: Retention) -> Vec<Error> {
        let (interrupt, mut errors) = (self.interrupt, Vec::new());
        let Some(environment) = self.environment.take() else { return errors };
        if has_failure && interrupt.signal().is_none() {
            // A case that fails because the cluster has died says nothing about the operator.
            errors.extend(interrupt.guard(environment.cluster.server.ensure_healthy()).await.err());
        }
        errors.extend(self.suites.tear_down().await);
        if let Some(operator) = &environment.operator {
            // An error is ignored here: if the server is gone, the cases have failed already.
            let _ = interrupt.guard(operator.refresh()).await;
            errors.extend(unexplained_crash(operator).err());
            if self.settings.args.coverage && interrupt.signal().is_none() {
                let cluster = &environment.cluster;
                errors.extend(interrupt.guard(operator.fetch_counters(cluster)).await.err());
                self.unused_rights =
                    interrupt.guard(operator.unused_rights(cluster)).await.unwrap_or_default();
            }
            let stays_for_inspection = retention == Retention::KeepForInspection
                || (self.settings.args.keep_failed && !errors.is_empty() && interrupt.signal().is_none());
            let removes_objects = !environment.cluster.can.is_ours && !stays_for_inspection;
            let removed = interrupt.bound(operator.remove(environment.destination(), removes_objects)).await;
            errors.extend(removed.flatten().err());
        }
        if let Some(deleter) =
            environment.namespace_deleter.as_ref().filter(|_| retention != Retention::Remove)
            && let Err(error) = interrupt.bound(deleter.delete_late_objects()).await.flatten()
        {
            Warning::minor(format!("a deleted namespace may have left objects: {}", explain(&error))).raise();
        }
        if let Some(census) = self.census.take().filter(|_| retention == Retention::KeepForReuse)
            && interrupt.bound(census.record_leftovers(&environment.cluster)).await.flatten().is_err()
        {
            // With its leftovers unknown, the cluster is replaced.
            errors.extend(environment.cluster.state.update(|record| record.has_case_objects = true).err());
        }
        errors
    }

    /// Keeps or removes the cluster.
    pub async fn release(self, retention: Retention) -> Result<()> {
        drop((self.started, self.environment, self.suites));
        self.guard.release(retention).await
    }
}

/// Fails if the operator had a crash that is attributed to no case, so that the run does not end green.
fn unexplained_crash(operator: &Operator) -> Result<()> {
    let Some(crash) = operator.monitor.unclaimed().into_iter().find(|exit| exit.is_crash) else {
        return Ok(());
    };
    let log = operator.monitor.last_lines_at(crash.at);
    anyhow::bail!("the operator crashed while no case was using it: {}. Its last log:{log}", crash.what)
}
