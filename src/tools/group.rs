use std::{io::PipeWriter, os::unix::process::CommandExt, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::blocking;
use crate::deadline;

const GRACE: Duration = Duration::from_secs(3);
/// Its input ends only when the runner has died. `0` is its own process group.
const WATCHDOG: &str = "trap '' TERM; read -r _; kill -TERM 0; sleep 1; kill -KILL 0";

/// A process group that ends when this is dropped, or when the runner is killed: TERM, then KILL.
pub(crate) struct Group {
    /// Leads the group, so its id cannot be reused before the last signal.
    watchdog: duct::Handle,
    _lifeline: PipeWriter,
    pub(super) child: Option<Arc<duct::Handle>>,
}

impl Group {
    pub fn new() -> Result<Self> {
        let (input, lifeline) = std::io::pipe()?;
        let watchdog = duct::cmd!("/bin/sh", "-c", WATCHDOG)
            .dir("/")
            .stdin_file(input)
            .stdout_null()
            .stderr_null()
            .unchecked()
            .before_spawn(|command| {
                command.process_group(0);
                Ok(())
            });
        Ok(Self {
            watchdog: watchdog.start().context("cannot start /bin/sh")?,
            _lifeline: lifeline,
            child: None,
        })
    }

    pub fn id(&self) -> i32 {
        self.watchdog.pids()[0].cast_signed()
    }

    /// The watchdog is reaped only on drop, so this can be repeated.
    pub fn end(&self) {
        let group = Pid::from_raw(self.id());
        if let Some(child) = &self.child {
            let _ = killpg(group, Signal::SIGTERM);
            let _ = blocking(|| child.wait_timeout(deadline::scaled(GRACE)));
        }
        let _ = killpg(group, Signal::SIGKILL);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end();
        let _ = blocking(|| self.watchdog.wait());
    }
}
