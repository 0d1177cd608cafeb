//! A case's actions on the operator: killing it, switching its build, and waiting for it to go quiet.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};

use super::CaseScope;
use crate::{
    deadline,
    operator::{Build, Operator},
};

pub(super) async fn kill(scope: &CaseScope) -> Result<()> {
    let operator = deployed(scope)?;
    scope.log.write("kill the operator");
    scope.watchdog.expect_restart();
    operator.kill(&scope.home.timeout).await
}

pub(super) async fn deploy_previous(scope: &Arc<CaseScope>) -> Result<()> {
    let later = scope.clone();
    scope.cleanup.allow_for_recovery();
    scope.cleanup.defer(async move {
        let operator = deployed(&later)?;
        let restored = if operator.runs_previous() { upgrade(&later).await } else { Ok(()) };
        restored.inspect_err(|error| operator.give_up(error))
    });
    switch(scope, Build::Previous, "deploy the previous operator").await
}

pub(super) async fn upgrade(scope: &CaseScope) -> Result<()> {
    let runs_previous = deployed(scope)?.runs_previous();
    ensure!(runs_previous, "there is nothing to upgrade; call `deploy_previous_operator` first");
    switch(scope, Build::Current, "upgrade the operator").await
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

async fn switch(scope: &CaseScope, build: Build, step: &str) -> Result<()> {
    scope.log.write(step);
    scope.watchdog.expect_restart();
    let switched = deployed(scope)?.switch_to(build, scope.environment.destination()).await;
    switched.with_context(|| format!("cannot {step}"))
}

fn deployed(scope: &CaseScope) -> Result<&Operator> {
    let operator = scope.environment.operator.as_deref();
    operator.context("the operator is not deployed; mark the case `needs_operator()`")
}
