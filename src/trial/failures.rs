//! The ways in which the operator can fail during a step.

use std::{collections::BTreeSet, time::Duration};

use regex::regex;

use super::{End, Pods, run::Trial, status, trace::steady};
use crate::{
    operator::{Panic, is_transient, reconcile_error},
    output::{Line, last_lines, shorten},
};

/// A log line is read up to this long after it was written, so one that is dated later has come after a change.
const LOG_LAG: Duration = Duration::from_millis(500);

impl Trial {
    pub(super) fn has_exited(&self) -> bool {
        match &self.process {
            Some(process) => process.exit().is_some(),
            None => self.operator.monitor.crash_since(self.began).is_some(),
        }
    }

    pub(super) async fn crash(&self) -> Option<End> {
        let exit = match &self.process {
            Some(process) => process.exit().map(|status| format!("its process ended with {status}")),
            None => self
                .operator
                .refresh()
                .await
                .ok()
                .and_then(|()| self.operator.monitor.crash_since(self.began)),
        };
        // The operator's last lines may still be on their way.
        tokio::time::sleep(if exit.is_some() { LOG_LAG / 2 } else { Duration::ZERO }).await;
        let log = &self.log_since(self.began);
        // A panic from which the previous build recovers may be just what the upgrade mends, and is not its doing.
        let is_old = |panic: &Panic| {
            exit.is_none()
                && self.trace.observations.iter().any(|it| it.old_panic == Some(steady(&panic.to_string())))
        };
        let panic = Panic::first_in(log).filter(|panic| !self.operator.runs_previous() && !is_old(panic));
        // Python and Java log a stack for an error of the API, and try again.
        let of_the_api = regex!(
            r"HTTP ?Error|A(pi|PI)\w*(Error|Exception)|KubernetesClientException|ResponseError|NotFound"
        );
        let is_provoked =
            |panic: &Panic| self.is_provoked && exit.is_none() && of_the_api.is_match(&panic.message);
        let panic = panic.filter(|panic| !is_provoked(panic)).map(|panic| End::Crash {
            text: format!("it panicked: {panic}"),
            cause: format!("a panic at {}", panic.place.unwrap_or(panic.message)),
            is_a_panic: true,
        });
        panic.or(exit.map(|how| End::Crash {
            text: format!("{how}, after:\n{}", last_lines(&self.cx.scope.log.dated(log), 5)),
            cause: "the operator exits".to_owned(),
            is_a_panic: false,
        }))
    }

    /// The errors that the operator has logged about this resource since the step began.
    pub(super) fn errors(&self) -> Vec<Line> {
        let subject =
            if self.setup.kind.is_namespaced { self.cx.namespace().to_owned() } else { self.name() };
        let lines = self.log_since(self.began).into_iter();
        let own = lines.filter(|line| line.text.contains(&subject) || line.text.contains("Reconciler error"));
        own.filter_map(|line| Some(Line { text: reconcile_error(&line.text)?, ..line })).collect()
    }

    /// Whether an error is the last that was heard of the operator, and the resource does not say that it is ready.
    pub(super) fn has_open_error(&self) -> bool {
        let (last, written) =
            (self.errors().pop(), self.changes().last().map_or(self.began, |change| change.at));
        let resource = self.tracker().resource().clone();
        let is_ready =
            self.setup.facts.readiness_of(&resource).is_some_and(|ready| ready.check(&resource).is_ok());
        !is_ready
            && last.is_some_and(|last| last.at + LOG_LAG > written && !last.text.contains("already exists"))
    }

    /// Errors are usual while things change. They are a failure if they go on once nothing does, or if the status says so.
    pub(super) fn reconcile_error(&self) -> Option<String> {
        // Real pods that do not run yet, or cannot get their image, explain any error.
        if self.setup.facts.pods == Pods::Real
            && matches!(self.unready(), Some(End::NotReady(key, _)) if key.is_a_workload())
        {
            return None;
        }
        let (errors, changes, pods_changed) =
            (self.errors(), self.changes(), self.tracker().pods_changed.unwrap_or(self.began));
        let written = changes.last().map_or(self.began, |change| change.at);
        let of_objects = changes.iter().rfind(|change| change.object.kind != self.setup.kind.resource.kind);
        let objects_rest = of_objects.map_or(self.began, |change| change.at).max(pods_changed) + LOG_LAG;
        let goes_on = |last: &&Line| match errors.len() {
            // After many failures an operator waits long before it tries again.
            10.. if last.at > written => true,
            3.. if last.at > objects_rest.max(written + LOG_LAG) => true,
            // An operator that retries slowly may note each failure in the resource. Once that is gone, a reconcile
            // that was under way fails once or twice.
            2.. => last.at > objects_rest && self.has_open_error() && !self.tracker().resource().is_null(),
            _ => false,
        };
        let (logged, reported) = (errors.last().filter(goes_on), status::failure(self.tracker().resource()));
        let logged =
            logged.map(|last| format!("it has logged {} errors, the last: {}", errors.len(), last.text));
        logged
            .into_iter()
            .chain(reported)
            .reduce(|logged, reported| format!("{logged}\nIts status has {reported}"))
    }

    /// The writes that the server has refused, and what RBAC has denied. They come from the proxy, or else from the
    /// server's audit log, or else from the operator's own log.
    pub(super) fn refusals(&self) -> (Vec<String>, BTreeSet<String>) {
        if let Some(process) = &self.process {
            return (
                process.traffic().refusals.values().filter(|text| !is_transient(text)).cloned().collect(),
                BTreeSet::new(),
            );
        }
        let (here, environment) = (self.cx.namespace(), &self.cx.scope.environment);
        let account = self.operator.local.as_ref().and_then(|local| local.account());
        let mut audited =
            account.as_ref().map(|account| self.cx.cluster.refusals(account, here)).unwrap_or_default();
        audited.retain(|it| {
            (it.namespace == here || !environment.is_of_a_case(&it.namespace)) && !is_transient(&it.message)
        });
        let (denied, refused): (Vec<_>, Vec<_>) = audited.into_iter().partition(|it| it.is_by_rbac);
        let mut refused: Vec<_> = refused.into_iter().map(|it| it.message).collect();
        if account.is_none() {
            refused.extend(self.reconcile_error().filter(|error| error.contains(" is invalid: ")));
        }
        let mut denials: BTreeSet<_> = denied.into_iter().map(|it| it.message).collect();
        if denials.is_empty() {
            denials
                .extend(self.log_since(environment.started).iter().filter_map(|line| denial_in(&line.text)));
        }
        (refused, denials)
    }
}

fn denial_in(line: &str) -> Option<String> {
    let denial = line.split_once("system:serviceaccount:")?.1.split_once(' ')?.1;
    let is_denial = line.contains("forbidden")
        && (denial.starts_with("cannot ") || denial.contains("attempting to grant"));
    is_denial.then(|| format!("it {}", shorten(&denial.replace('\\', ""), 200)))
}
