//! What a case does to the operator, and asks of it.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use super::Context;
use crate::operator::{Build, Operator};

/// The operator.
impl Context {
    /// Kills the operator, and returns once it is dead. The next case that needs it waits for the new one.
    ///
    /// The case must be marked `needs_operator` and `alone`.
    pub async fn kill_operator(&self) -> Result<()> {
        let operator = self.operator()?;
        self.log("kill the operator");
        self.debts.lock().unwrap().has_killed_operator = true;
        operator.kill(&self.patience()).await
    }

    /// Replaces the operator with the build of `[operator.previous]`, and waits until that is ready.
    ///
    /// The case must be marked `needs_previous_operator`. However it ends, the current build is back afterwards.
    pub async fn deploy_previous_operator(&self) -> Result<()> {
        let cx = self.clone();
        self.defer(async move {
            let is_back = !cx.debts.lock().unwrap().has_previous_operator;
            let (operator, restored) =
                (cx.operator()?, if is_back { Ok(()) } else { cx.upgrade_operator().await });
            restored.inspect_err(|error| operator.give_up(error))
        });
        self.debts.lock().unwrap().has_previous_operator = true;
        self.switch_operator(Build::Previous, "deploy the previous operator").await
    }

    /// Deploys the current build over the previous one, and waits until it is ready.
    pub async fn upgrade_operator(&self) -> Result<()> {
        let has_previous = self.debts.lock().unwrap().has_previous_operator;
        ensure!(has_previous, "there is nothing to upgrade; call `deploy_previous_operator` first");
        self.switch_operator(Build::Current, "upgrade the operator").await?;
        self.debts.lock().unwrap().has_previous_operator = false;
        Ok(())
    }

    async fn switch_operator(&self, build: Build, step: &str) -> Result<()> {
        self.log(step);
        self.debts.lock().unwrap().has_killed_operator = true;
        self.operator()?.switch_to(build, self.stage.site()).await.with_context(|| format!("cannot {step}"))
    }

    fn operator(&self) -> Result<&Operator> {
        self.stage.operator.as_ref().context("the operator is not deployed; mark the case `needs_operator()`")
    }

    /// Waits until none of the case's objects has been written for `time`. A reconcile loop fails this.
    ///
    /// That stretch must begin within `wait_timeout`. Events and Leases do not count, and a write
    /// that changes nothing cannot be seen.
    pub async fn operator_goes_quiet(&self, time: Duration) -> Result<()> {
        ensure!(self.conduct.needs_operator, "nothing would be checked; mark the case `needs_operator()`");
        let (shown, patience) = (humantime::format_duration(time), self.stage.wait_timeout);
        self.log(format_args!("waiting for {shown} with no write"));
        self.recording.quiet_for(time, patience).await.with_context(|| {
            format!("the operator did not go quiet for {shown} within {}", crate::deadline::shown(patience))
        })
    }
}
