//! The operator as a local process, beside a bare cluster.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use tokio::sync::Mutex;

use super::{Monitor, leader::LocalElection};
use crate::tools::{Cmd, Daemon};

/// The delay before a crashed operator is restarted, as a kubelet would restart its container.
const RESTART_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Process {
    daemon: Daemon,
    monitor: Arc<Monitor>,
    election: LocalElection,
    /// `None` before `start` and after `stop`, when the process must not be restarted.
    state: Mutex<Option<State>>,
}

struct State {
    command: Cmd,
    log: File,
    pending: Vec<u8>,
    died: Option<Instant>,
    /// The present process has been seen to lead, or has no election.
    leads: bool,
}

impl Process {
    pub fn new(daemon: Daemon, monitor: Arc<Monitor>, election: LocalElection) -> Self {
        Self { daemon, monitor, election, state: Mutex::default() }
    }

    pub async fn start(&self, command: Cmd) -> Result<()> {
        let mut state = self.state.lock().await;
        self.daemon.stop(Duration::ZERO).await?;
        let earlier = self.daemon.open_log().and_then(|log| Ok(log.metadata()?.len())).unwrap_or(0);
        if state.is_some() {
            self.election.release().await?
        } else {
            self.election.begin().await?
        }
        self.daemon.start(&command)?;
        let mut log = self.daemon.open_log()?;
        log.seek(SeekFrom::Start(earlier))?;
        *state = Some(State { command, log, pending: Vec::new(), died: None, leads: false });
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
                (state.died, state.leads) = (Some(Instant::now()), false);
            }
            Some(moment) if moment.elapsed() > RESTART_AFTER => {
                self.release().await;
                state.died = self.daemon.start(&state.command).err().map(|_| Instant::now());
            }
            _ => {}
        }
    }

    pub async fn ready(&self) -> Result<()> {
        // Another case's object may keep crashing the operator until that case has cleaned up.
        let runs = || async { self.daemon.ensure_running() };
        crate::deadline::retry(Duration::from_secs(30), Duration::from_millis(50), |_| true, runs).await?;
        self.wait_until_leading().await
    }

    pub async fn wait_until_leading(&self) -> Result<()> {
        if self.state.lock().await.as_ref().is_some_and(|state| !state.leads) {
            self.election.wait(|| self.daemon.pid().is_some()).await?;
            self.state.lock().await.iter_mut().for_each(|state| state.leads = state.died.is_none());
        }
        Ok(())
    }

    pub async fn kill(&self) -> Result<()> {
        self.refresh().await;
        self.daemon.ensure_running()?;
        self.monitor.report(false, None, "its process was killed".to_owned());
        let command = self.state.lock().await.as_ref().map(|state| state.command.clone());
        self.start(command.context("the operator has been stopped")?).await
    }

    pub fn ensure_running(&self) -> Result<()> {
        self.daemon.ensure_running()
    }

    pub async fn stop(&self) -> Result<()> {
        let state = self.state.lock().await.take();
        if state.as_ref().is_some_and(|state| state.died.is_none()) {
            // The process may have exited since the last refresh, and left children.
            self.daemon.end_orphans();
        }
        self.daemon.stop(Duration::ZERO).await?;
        if state.is_some() {
            self.release().await;
        }
        Ok(())
    }

    /// An error is ignored: the server may be gone, and otherwise the Lease only runs out later.
    async fn release(&self) {
        let _ = crate::api::within(Duration::from_secs(5), self.election.release()).await;
    }
}
