//! The operator as a local process, beside a bare cluster.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::sync::Mutex;

use super::{Monitor, child::Child, leader::LocalElection};
use crate::tools::Cmd;

/// The delay before a crashed operator is restarted, as a kubelet would restart its container.
const RESTART_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Process {
    /// The latest process, which may have exited.
    child: std::sync::Mutex<Option<Child>>,
    monitor: Arc<Monitor>,
    election: LocalElection,
    /// `None` before `start` and after `stop`, when the process must not be restarted.
    state: Mutex<Option<State>>,
}

struct State {
    command: Cmd,

    died: Option<Instant>,
    /// The present process has been seen to lead, or has no election.
    leads: bool,
}

impl Process {
    pub fn new(monitor: Arc<Monitor>, election: LocalElection) -> Self {
        Self { child: Default::default(), monitor, election, state: Mutex::default() }
    }

    pub async fn start(&self, command: Cmd) -> Result<()> {
        let mut state = self.state.lock().await;
        self.end_child();
        if state.is_some() {
            self.election.release().await?
        } else {
            self.election.begin().await?
        }
        self.start_child(&command)?;
        *state = Some(State { command, died: None, leads: false });
        Ok(())
    }

    fn start_child(&self, command: &Cmd) -> Result<()> {
        let ended = self.child.lock().unwrap().replace(Child::start(command, None)?);
        drop(ended);
        Ok(())
    }

    /// Kills all that is left of the latest process, and reads its last lines.
    fn end_child(&self) {
        if let Some(child) = &mut *self.child.lock().unwrap() {
            child.kill();
            child.read_log(&self.monitor);
        }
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
        let is_dead = self.ensure_running().is_err();
        self.child.lock().unwrap().iter_mut().for_each(|child| child.read_log(&self.monitor));
        match state.died {
            None if is_dead => {
                self.end_child();
                self.monitor.report(true, None, "its process exited".to_owned());
                (state.died, state.leads) = (Some(Instant::now()), false);
            }
            Some(moment) if moment.elapsed() > RESTART_AFTER => {
                self.release().await;
                state.died = self.start_child(&state.command).err().map(|_| Instant::now());
            }
            _ => {}
        }
    }

    pub async fn ready(&self) -> Result<()> {
        // Another case's object may keep crashing the operator until that case has cleaned up.
        let runs = || async { self.ensure_running() };
        crate::deadline::retry(Duration::from_secs(30), Duration::from_millis(50), |_| true, runs).await?;
        self.wait_until_leading().await
    }

    pub async fn wait_until_leading(&self) -> Result<()> {
        if self.state.lock().await.as_ref().is_some_and(|state| !state.leads) {
            self.election.wait(|| self.ensure_running().is_ok()).await?;
            self.state.lock().await.iter_mut().for_each(|state| state.leads = state.died.is_none());
        }
        Ok(())
    }

    pub async fn kill(&self) -> Result<()> {
        self.refresh().await;
        self.ensure_running()?;
        self.monitor.report(false, None, "its process was killed".to_owned());
        let command = self.state.lock().await.as_ref().map(|state| state.command.clone());
        self.start(command.context("the operator has been stopped")?).await
    }

    pub fn ensure_running(&self) -> Result<()> {
        self.child.lock().unwrap().as_ref().context("the operator has not been started")?.ensure_running()
    }

    pub async fn stop(&self) -> Result<()> {
        let state = self.state.lock().await.take();
        self.end_child();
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
