//! The operator as a local process, beside a bare cluster.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::Mutex;

use super::Monitor;
use crate::tools::{Cmd, Daemon};

/// The delay before a crashed operator is restarted, as a kubelet would restart its container.
const RESTART_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Process {
    daemon: Daemon,
    command: Cmd,
    monitor: Arc<Monitor>,
    /// `None` before `start` and after `stop`, when the process must not be restarted.
    state: Mutex<Option<State>>,
}

struct State {
    log: File,
    pending: Vec<u8>,
    died: Option<Instant>,
}

impl Process {
    pub fn new(daemon: Daemon, command: Cmd, monitor: Arc<Monitor>) -> Self {
        Self { daemon, command, monitor, state: Mutex::default() }
    }

    pub async fn start(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        self.daemon.stop(Duration::ZERO).await?;
        let earlier = self.daemon.open_log().and_then(|log| Ok(log.metadata()?.len())).unwrap_or(0);
        self.daemon.start(&self.command)?;
        let mut log = self.daemon.open_log()?;
        log.seek(SeekFrom::Start(earlier))?;
        *state = Some(State { log, pending: Vec::new(), died: None });
        Ok(())
    }

    /// Follows the log and restarts the process. It polls, because there is no portable way to watch either.
    pub async fn supervise(self: Arc<Self>) {
        loop {
            self.refresh().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Tells the monitor what has happened up to now.
    pub async fn refresh(&self) {
        let Some(state) = &mut *self.state.lock().await else { return };
        let is_dead = self.daemon.pid().is_none();
        let mut buffer = [0; 16 << 10];
        // The loop is bounded, so that an operator that floods its log cannot keep it from returning.
        for _ in 0..256 {
            let Ok(length @ 1..) = state.log.read(&mut buffer) else { break };
            self.monitor.add_output(&mut state.pending, &buffer[..length]);
        }
        match state.died {
            None if is_dead => {
                self.daemon.end_orphans();
                self.monitor.end_line(&mut state.pending);
                self.monitor.report(true, None, "its process exited".to_owned());
                state.died = Some(Instant::now());
            }
            Some(moment) if moment.elapsed() > RESTART_AFTER && self.daemon.start(&self.command).is_ok() => {
                state.died = None
            }
            _ => {}
        }
    }

    pub async fn ready(&self) -> Result<()> {
        // Another case's object may keep crashing the operator until that case has cleaned up.
        let runs = || async { self.daemon.ensure_running() };
        crate::deadline::retry(Duration::from_secs(30), Duration::from_millis(50), |_| true, runs).await
    }

    pub async fn kill(&self) -> Result<()> {
        self.refresh().await;
        self.daemon.ensure_running()?;
        self.monitor.report(false, None, "its process was killed".to_owned());
        self.start().await
    }

    pub async fn stop(&self) -> Result<()> {
        self.state.lock().await.take();
        self.daemon.stop(Duration::ZERO).await
    }
}
