//! The keys of kind-e2e.toml that are about the operator's process: `kill_operator`, `disturb_operator`,
//! `must_reconcile` and `must_not_panic`.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    case::{Context, Severity},
    config::{CaseSettings, Disturbance, FaultKind, Kill},
    operator::{Fault, Injection, Panic, Process, WriteId, reconcile_error},
};

/// A process of the operator for one case.
pub(super) struct OwnOperator<'a> {
    settings: &'a CaseSettings,
    process: Arc<Process>,
    /// It restarts the process after the chosen write, and ends.
    restart: AbortOnDropHandle<Result<()>>,
}

impl<'a> OwnOperator<'a> {
    pub fn is_needed(settings: &CaseSettings) -> bool {
        settings.kill_operator.is_some() || settings.disturb_operator.is_some() || settings.must_reconcile
    }

    pub async fn start(cx: &Context, settings: &'a CaseSettings) -> Result<Self> {
        let process = cx.start_own_operator().await?;
        let (watched, cx) = (process.clone(), cx.clone());
        let restart = AbortOnDropHandle::new(tokio::spawn(async move {
            while !watched.traffic().injection.has_stopped(FaultKind::Kill) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            cx.log("the operator was killed and restarted");
            watched.start()
        }));
        Ok(Self { settings, process, restart })
    }

    /// The operator's writes are counted from the start of the chosen step, and may come after its end.
    pub fn begin_step(&self, index: u32) -> Result<()> {
        match (self.disturbance(), &self.settings.kill_operator) {
            (Some(it), _) if it.step == index => {
                let write = WriteId { write: it.write, occurrence: it.occurrence.map_or(1, Into::into) };
                let mut traffic = self.process.traffic();
                traffic.begin_step();
                traffic.injection = Injection::of(Fault { kind: it.fault, write });
            }
            (Some(it), _) if it.until == Some(index) => self.process.traffic().injection.resume(),
            (None, Some(kill)) if kill.step == index => return self.process.start(),
            _ => {}
        }
        Ok(())
    }

    fn disturbance(&self) -> Option<Disturbance> {
        let of_a_kill = |Kill { step, after, occurrence }| {
            Some(Disturbance { step, fault: FaultKind::Kill, write: after?, occurrence, until: None })
        };
        self.settings.disturb_operator.clone().or(self.settings.kill_operator.clone().and_then(of_a_kill))
    }

    pub async fn finish(self, cx: &Context) -> Result<()> {
        if let Some(status) = self.process.exit() {
            cx.fail_or_warn(cx.policy().operator_exit, anyhow!("the operator has ended with {status}"))?;
        }
        if self.settings.must_reconcile {
            let errors: Vec<_> =
                cx.operator_log().iter().filter_map(|line| reconcile_error(&line.text)).collect();
            let (traffic, repeated) = (self.process.traffic(), errors.last().filter(|_| errors.len() >= 4));
            if let Some(error) = traffic.refusals.values().next().or(traffic.denial.as_ref()).or(repeated) {
                bail!("the operator's reconciles should succeed, but: {error}");
            }
        }
        match self.disturbance() {
            _ if self.restart.is_finished() => self.restart.await?,
            Some(Disturbance { step, fault, write, .. })
                if !self.process.traffic().injection.has_happened =>
            {
                let what = if fault == FaultKind::Kill { "killed" } else { "disturbed" };
                let error = anyhow!(
                    "the operator was not {what}, because from step {step} on it made no write `{write}`"
                );
                cx.fail_or_warn(Severity::FailIfStrict, error)
            }
            _ => Ok(()),
        }
    }
}

/// Fails if the operator has logged a panic during the case.
pub(super) fn ensure_no_panic(cx: &Context) -> Result<()> {
    Panic::first_in(&cx.operator_log()).map_or(Ok(()), |panic| bail!("the operator has panicked: {panic}"))
}
