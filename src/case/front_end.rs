//! What front ends need of a `Context` beyond its public methods.

use std::{collections::BTreeSet, fmt::Display, path::Path, sync::Arc};

use anyhow::{Context as _, Error, Result};
use serde_json::Value;

use super::{CasePolicy, Context, Severity, operator, operator_log::OperatorLog};
use crate::{
    operator::{Build, Isolation, Process, Stop, View, render},
    output::Line,
};

impl Context {
    pub(crate) fn project_dir(&self) -> &Path {
        self.scope.environment.project.dir()
    }

    pub(crate) fn policy(&self) -> CasePolicy {
        self.scope.policy
    }

    pub(crate) fn fails_on(&self, severity: Severity) -> bool {
        self.scope.fails_on(severity)
    }

    /// Returns the error, or records it as a warning of the case.
    pub(crate) fn fail_or_warn(&self, severity: Severity, error: Error) -> Result<()> {
        self.scope.fail_or_warn(severity, error)
    }

    /// Lets a failure with this error name a place in the case's files.
    pub(crate) fn note_error(&self, error: &Error, place: impl Display) {
        self.scope.log.note_error(error, place);
    }

    /// Whether all objects in a namespace, or in the whole cluster, are the run's to change.
    pub(crate) fn may_change_all_in(&self, namespace: Option<&str>) -> bool {
        self.scope.environment.may_disrupt || self.scope.owns(namespace)
    }

    pub(crate) fn has_created(&self, uid: &str) -> bool {
        self.scope.cleanup.has_created(uid)
    }

    /// What the operator has logged during the case, without the lines about other cases.
    pub(crate) fn operator_log(&self) -> Vec<Line> {
        OperatorLog::of(&self.scope).without_other_cases()
    }

    /// Starts a process of the operator for the case's namespace alone. The case must be marked `starts_operators`.
    pub(crate) async fn start_own_operator(&self) -> Result<Arc<Process>> {
        let operator = self.scope.environment.operator.as_ref();
        let local = operator
            .and_then(|it| it.local.as_ref())
            .context("the operator does not run as a local process")?;
        local.pause().await?;
        let isolation =
            Isolation { view: View::Namespace(self.namespace().to_owned()), has_own_network: true };
        let process = Arc::new(local.process_for(Build::Current, isolation).await?);
        self.scope.watchdog.follow(process.clone());
        process.start().map(|()| process)
    }

    /// Ends the operator that serves all namespaces as a rollout would, and returns once it is dead.
    pub(crate) async fn restart_operator(&self) -> Result<()> {
        operator::kill(&self.scope, Stop::InOrder).await
    }

    /// Deploys the current build after `deploy_previous_operator`, whether or not an upgrade could.
    pub(crate) async fn restore_operator(&self) -> Result<()> {
        operator::restore(&self.scope).await
    }

    /// What the deployed build's ServiceAccount may do, a line for each right.
    pub(crate) async fn operator_rights(&self) -> Result<BTreeSet<String>> {
        let rights = operator::deployed(&self.scope)?.rights(&self.cluster).await?;
        Ok(rights.iter().map(|(right, place)| format!("{right} {place}")).collect())
    }

    /// The manifests of the previous build, as far as they are known without deploying it.
    pub(crate) async fn previous_manifests(&self) -> Result<Vec<Value>> {
        render(operator::deployed(&self.scope)?.package(Build::Previous)?.0).await
    }

    /// Notes differences between the two builds that fail nothing, for the reports.
    pub(crate) fn note_changes(&self, lines: impl IntoIterator<Item = String>) {
        self.scope.findings.note_changes(lines);
    }

    /// Puts the operator that serves all namespaces back to work, if it was paused for processes of single cases.
    pub(crate) async fn resume_operator(&self) -> Result<()> {
        let local = self.scope.environment.operator.as_ref().and_then(|operator| operator.local.as_ref());
        if let Some(local) = local { local.resume().await } else { Ok(()) }
    }
}
