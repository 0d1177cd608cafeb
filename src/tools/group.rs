//! Process groups that are killed when the runner is done with them or dies.

use std::{
    io::PipeWriter,
    os::unix::process::CommandExt,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::{
    blocking,
    descendants::{Descendant, Mark},
};
use crate::deadline;

const GRACE: Duration = Duration::from_secs(3);
/// A script that kills its own process group when its standard input closes, as when the runner dies.
/// It also kills the processes that have the variable in `$1`, if one is given.
const WATCHDOG: &str = r#"trap '' TERM; read -r _; kill -TERM 0; sleep 1
[ -z "$1" ] || kill -KILL $(grep -lszx "$1=1" /proc/[0-9]*/environ | cut -d / -f 3)
kill -KILL 0"#;

/// A process group that ends when this is dropped, or when the runner is killed: TERM, then KILL.
pub(crate) struct Group {
    /// The watchdog leads the group, so the group's id cannot be reused before the last signal is sent.
    watchdog: duct::Handle,
    _lifeline: PipeWriter,
    mark: Option<Mark>,
    pub(super) child: Option<Arc<duct::Handle>>,
}

impl Group {
    pub(super) fn new(mark: Option<Mark>) -> Result<Self> {
        let (input, lifeline) = std::io::pipe()?;
        let watchdog = duct::cmd!("/bin/sh", "-c", WATCHDOG, "sh", mark.as_ref().map_or("", Mark::variable))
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
            mark,
            child: None,
        })
    }

    pub fn id(&self) -> i32 {
        self.watchdog.pids()[0].cast_signed()
    }

    /// Kills the group and its descendants with no warning, as a crash would.
    pub fn kill(&self) {
        self.kill_with(self.descendants());
    }

    /// Asks all to end, and kills what has not after a grace period. It is safe to repeat, because the watchdog holds
    /// the group's id until drop reaps it.
    pub fn end(&self) {
        let (all, deadline) = (self.descendants(), Instant::now() + deadline::scaled(GRACE));
        all.iter().filter(|it| !it.is_in_the_group).for_each(|it| _ = it.signal(Signal::SIGTERM));
        if let Some(child) = &self.child {
            let _ = killpg(Pid::from_raw(self.id()), Signal::SIGTERM);
            let _ = blocking(|| child.wait_deadline(deadline));
        }
        // A wrapper such as `go run` ends before the program that it has started.
        while all.iter().any(Descendant::is_running) && Instant::now() < deadline {
            blocking(|| std::thread::sleep(Duration::from_millis(10)));
        }
        self.kill_with(all);
    }

    /// `known` were found before the first signal, while those that are known only by their parent still had one.
    fn kill_with(&self, mut known: Vec<Descendant>) {
        let _ = killpg(Pid::from_raw(self.id()), Signal::SIGKILL);
        // A process may fork between the look and the signal, so the look is repeated.
        for _ in 0..100 {
            known.extend(self.descendants());
            known.retain(|it| it.signal(Signal::SIGKILL));
            if known.is_empty() {
                break;
            }
            blocking(|| std::thread::sleep(Duration::from_millis(10)));
        }
    }

    fn descendants(&self) -> Vec<Descendant> {
        self.mark.as_ref().map(|mark| blocking(|| mark.processes(self.id()))).unwrap_or_default()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end();
        let _ = blocking(|| self.watchdog.wait());
    }
}
