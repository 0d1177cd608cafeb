//! A case's actions on the operator: killing it, switching its build, and waiting for it to go quiet.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};

use super::CaseScope;
use crate::{
    deadline,
    operator::{Build, Operator, Stop},
};

pub(super) async fn kill(scope: &CaseScope, how: Stop) -> Result<()> {
    let operator = deployed(scope)?;
    if operator.local.as_ref().is_some_and(|local| local.is_attached()) {
        return Err(super::Skip("restarts the operator, which --attach leaves to you".to_owned()).into());
    }
    scope.log.write(if how == Stop::Abruptly { "kill the operator" } else { "restart the operator" });
    scope.watchdog.expect_restart();
    operator.kill(how, &scope.home.timeout).await
}

pub(super) async fn deploy_previous(scope: &Arc<CaseScope>) -> Result<()> {
    let later = scope.clone();
    scope.cleanup.allow_for_recovery();
    scope.cleanup.defer(async move {
        let operator = deployed(&later)?;
        let restored = if operator.runs_previous() { restore(&later).await } else { Ok(()) };
        restored.inspect_err(|error| operator.give_up(error))
    });
    let switched = deployed(scope)?.switch_to(Build::Previous, scope.environment.destination());
    take_step(scope, "deploy the previous operator", switched).await
}

pub(super) async fn upgrade(scope: &CaseScope) -> Result<()> {
    let operator = deployed(scope)?;
    ensure!(operator.runs_previous(), "there is nothing to upgrade; call `deploy_previous_operator` first");
    take_step(
        scope,
        "upgrade the operator",
        operator.deploy_over(Build::Current, scope.environment.destination()),
    )
    .await
}

/// Unlike an upgrade, this also works where the server refuses a CRD's change.
pub(super) async fn restore(scope: &CaseScope) -> Result<()> {
    let switched = deployed(scope)?.switch_to(Build::Current, scope.environment.destination());
    take_step(scope, "deploy the current operator", switched).await
}

pub(super) async fn goes_quiet(scope: &CaseScope, time: Duration) -> Result<()> {
    ensure!(scope.watchdog.watched().is_some(), "nothing would be checked; mark the case `needs_operator()`");
    let (shown, limit) = (humantime::format_duration(time), scope.home.timeout.limit);
    scope.log.write(format_args!("waiting for {shown} with no write"));
    let quiet = scope.recording.quiet_for(time, limit).await;
    quiet.with_context(|| {
        format!("the operator did not go quiet for {shown} within {}", deadline::shown(limit))
    })
}

async fn take_step(scope: &CaseScope, step: &str, switch: impl Future<Output = Result<()>>) -> Result<()> {
    scope.log.write(step);
    scope.watchdog.expect_restart();
    Box::pin(switch).await.with_context(|| format!("cannot {step}"))
}

pub(super) fn deployed(scope: &CaseScope) -> Result<&Operator> {
    let operator = scope.environment.operator.as_deref();
    operator.context("the operator is not deployed; mark the case `needs_operator()`")
}
