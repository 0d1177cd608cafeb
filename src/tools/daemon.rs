//! Background processes that can outlive the runner, tracked by PID files.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Error, Result, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use procfs_core::{FromRead, process::Stat};

use super::{Cmd, end_of};
use crate::deadline::{self, Expired};

/// A process that may outlive this one. Its files are `NAME.pid` and `NAME.log`. Linux only.
///
/// It is identified by its PID and start time, so a process that reuses the PID is never signalled.
pub(crate) struct Daemon {
    name: String,
    dir: PathBuf,
}

impl Daemon {
    pub fn named(name: &str, dir: &Path) -> Self {
        Self { name: name.to_owned(), dir: dir.to_owned() }
    }

    pub fn start(&self, command: &Cmd) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.file("log"))?;
        fs::write(self.file("pid"), boot())?;
        let record = Arc::new(File::options().append(true).open(self.file("pid"))?);
        let prepare = move |command: &mut std::process::Command| {
            let record = record.clone();
            // The child writes the PID file itself, so it is recorded even if the runner is killed now.
            let write_record = move || {
                let mut stat = [0; 1024];
                let length = File::open("/proc/self/stat")?.read(&mut stat)?;
                (&*record).write_all(&stat[..length])
            };
            // SAFETY: the closure only opens, reads and writes files, and allocates nothing.
            unsafe { command.process_group(0).pre_exec(write_record) };
        };
        let child = command.start(log.try_clone()?, log, prepare)?;
        // Where the first process reaps nothing, as in many CI containers, a child that is not waited for
        // stays.
        Ok(std::thread::Builder::new().spawn(move || _ = child.wait()).map(drop)?)
    }

    /// The daemon's PID, if it is still running.
    pub fn pid(&self) -> Option<u32> {
        self.process().filter(|stat| stat.state != 'Z').map(|stat| stat.pid.cast_unsigned())
    }

    /// The process that the PID file names, which may be a zombie.
    fn process(&self) -> Option<Stat> {
        let record = fs::read_to_string(self.file("pid")).ok()?;
        let recorded = Stat::from_read(record.strip_prefix(&boot())?.as_bytes()).ok()?;
        let now = Stat::from_file(format!("/proc/{}/stat", recorded.pid)).ok()?;
        (now.starttime == recorded.starttime).then_some(now)
    }

    pub fn ensure_running(&self) -> Result<()> {
        ensure!(self.pid().is_some(), "{} has exited. Its last lines:\n{}", self.name, self.log_tail());
        Ok(())
    }

    /// Polls `probe` until it succeeds. It fails early if the process exits.
    pub async fn wait_until<F: Future<Output = Result<()>>>(&self, probe: impl Fn() -> F) -> Result<()> {
        let limit = Duration::from_mins(2);
        let attempt = || async {
            self.ensure_running()?;
            let probed = deadline::timeout(Duration::from_secs(10), probe()).await;
            probed.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
                let (name, limit, log) = (&self.name, deadline::shown(limit), self.log_tail());
                Expired(format!("{name} is not ready after {limit}: {error:#}\nIts last lines:\n{log}"))
                    .into()
            })
        };
        deadline::retry(limit, Duration::from_millis(100), Error::is::<Expired>, attempt).await
    }

    fn log_tail(&self) -> String {
        self.open_log().map(|log| end_of(&log, 15)).unwrap_or_default()
    }

    pub fn open_log(&self) -> Result<File> {
        Ok(File::open(self.file("log"))?)
    }

    /// Sends TERM, then KILL after `grace`. With no grace it sends only KILL.
    pub async fn stop(&self, grace: Duration) -> Result<()> {
        let has_ended = || async {
            let file = self.file("pid");
            ensure!(self.pid().is_none(), "{} survived SIGKILL; see {}", self.name, file.display());
            Ok(())
        };
        for (signal, limit) in [(Signal::SIGTERM, grace), (Signal::SIGKILL, Duration::from_secs(20))] {
            let Some(pid) = self.pid().filter(|_| !limit.is_zero()) else { continue };
            let _ = killpg(Pid::from_raw(pid.cast_signed()), signal);
            let _ = deadline::retry(limit, Duration::from_millis(20), |_| true, has_ended).await;
        }
        let is_reaped = || async {
            let is_our_child = |stat: Stat| stat.ppid.cast_unsigned() == std::process::id();
            ensure!(!self.process().is_some_and(is_our_child), "it is a zombie");
            Ok(())
        };
        let _ = deadline::retry(Duration::from_secs(20), Duration::from_millis(5), |_| true, is_reaped).await;
        has_ended().await
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.dir.join(&self.name).with_extension(extension)
    }
}

fn boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reused_id_is_not_signalled() {
        let dir = tempfile::tempdir().unwrap();
        let (live, stale) = (Daemon::named("live", dir.path()), Daemon::named("stale", dir.path()));
        live.start(&Cmd::new("sleep").arg("600")).unwrap();
        let earlier = format!("{}{} (sleep) S{}", boot(), live.pid().unwrap(), " 1".repeat(50));
        fs::write(stale.file("pid"), earlier).unwrap();

        stale.stop(Duration::ZERO).await.unwrap();
        assert!(live.pid().is_some());
        let process = PathBuf::from(format!("/proc/{}", live.pid().unwrap()));
        live.stop(Duration::ZERO).await.unwrap();
        assert!(live.pid().is_none() && !process.exists(), "it is left as a zombie");
    }
}
