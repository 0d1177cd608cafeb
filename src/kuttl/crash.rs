//! The keys of kind-e2e.toml that are about crashes: `kill_operator` and `must_not_panic`.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    case::{Context, Severity},
    config::Kill,
    operator::{Dedicated, Panic, WriteId},
};

/// A process of the operator for one case, which is killed and restarted after the chosen write.
pub(super) struct Killer {
    kill: Kill,
    process: Arc<Dedicated>,
    task: AbortOnDropHandle<Result<()>>,
}

impl Killer {
    pub async fn start(cx: &Context, kill: Kill) -> Result<Self> {
        let process = cx.scope.dedicate_operator(true).await?;
        process.start()?;
        let (watched, log) = (process.clone(), cx.scope.log.clone());
        let task = tokio::spawn(async move {
            while !watched.restart_if_cut()? {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            log.write("the operator was killed and restarted");
            Ok(())
        });
        Ok(Self { kill, process, task: AbortOnDropHandle::new(task) })
    }

    /// The operator's writes are counted from the start of the chosen step, and may come after its end.
    pub fn begin_step(&self, index: u32) {
        if index == self.kill.step {
            let (mut traffic, occurrence) =
                (self.process.traffic(), self.kill.occurrence.map_or(1, Into::into));
            traffic.begin_step();
            traffic.cut_after = Some(WriteId { write: self.kill.after.clone(), occurrence });
        }
    }

    pub async fn finish(self, cx: &Context) -> Result<()> {
        if let Some(status) = self.process.exit() {
            cx.scope.fail_or_warn(
                cx.scope.policy.operator_exit,
                anyhow::anyhow!("the operator has ended with {status}"),
            )?;
        }
        if self.task.is_finished() {
            return self.task.await?;
        }
        let text = anyhow::anyhow!(
            "the operator was not killed, because from step {} on it made no write `{}`",
            self.kill.step,
            self.kill.after
        );
        cx.scope.fail_or_warn(Severity::FailIfStrict, text)
    }
}

/// Fails if the operator has logged a panic during the case.
pub(super) fn ensure_no_panic(cx: &Context) -> Result<()> {
    let mut log = cx.scope.operator_log();
    log.retain(|line| line.at >= cx.scope.log.started);
    match Panic::first_in(&log) {
        Some(panic) => bail!("the operator has panicked: {panic}"),
        None => Ok(()),
    }
}
