use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::Cmd;
use crate::event::last_lines;

/// A process that may outlive this one. Its files are `NAME.pid` and `NAME.log`. Linux only.
///
/// It is known by its id and the moment it started, so a reused id is never signalled.
#[derive(Clone)]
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
        let pid = command.start(log.try_clone()?, log, true)?.pids()[0];
        Ok(fs::write(self.file("pid"), format!("{pid} {}", birth(pid).unwrap_or_default()))?)
    }

    /// Its id, if it is still running.
    pub fn pid(&self) -> Option<u32> {
        let record = fs::read_to_string(self.file("pid")).ok()?;
        let (pid, born) = record.split_once(' ')?;
        pid.parse().ok().filter(|pid| birth(*pid).as_deref() == Some(born))
    }

    pub fn ensure_running(&self) -> Result<()> {
        ensure!(self.pid().is_some(), "{} has exited. Its last lines:\n{}", self.name, self.log_tail());
        Ok(())
    }

    /// Polls `probe` until it succeeds. Ends early if the process does.
    pub async fn wait_until<F: Future<Output = Result<()>>>(&self, probe: impl Fn() -> F) -> Result<()> {
        let deadline = Instant::now() + Duration::from_mins(2);
        loop {
            self.ensure_running()?;
            let attempt = tokio::time::timeout(Duration::from_secs(10), probe()).await;
            match attempt.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(()) => return Ok(()),
                Err(error) if Instant::now() > deadline => {
                    bail!(
                        "{} is not ready after 2m: {error:#}\nIts last lines:\n{}",
                        self.name,
                        self.log_tail()
                    )
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    pub fn log_tail(&self) -> String {
        last_lines(&String::from_utf8_lossy(&fs::read(self.file("log")).unwrap_or_default()), 15)
    }

    /// Sends TERM, then KILL after `grace`. With no grace it sends only KILL.
    pub async fn stop(&self, grace: Duration) -> Result<()> {
        for (signal, patience) in [(Signal::SIGTERM, grace), (Signal::SIGKILL, Duration::from_secs(20))] {
            let Some(pid) = self.pid().filter(|_| !patience.is_zero()) else { continue };
            let _ = killpg(Pid::from_raw(pid.cast_signed()), signal);
            let deadline = Instant::now() + patience;
            while self.pid().is_some() && Instant::now() < deadline {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        ensure!(self.pid().is_none(), "{} survived SIGKILL; see {}", self.name, self.file("pid").display());
        Ok(())
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.dir.join(&self.name).with_extension(extension)
    }
}

/// The boot and the tick at which a live process started.
fn birth(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, start_tick) = (fields.first()?, fields.get(19)?);
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    (*state != "Z").then(|| format!("{}/{start_tick}", boot.trim()))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reused_id_is_not_signalled() {
        let dir = tempfile::tempdir().unwrap();
        let (live, stale) = (Daemon::named("live", dir.path()), Daemon::named("stale", dir.path()));
        live.start(&Cmd::new("sleep").arg("600")).unwrap();
        fs::write(stale.file("pid"), format!("{} earlier-boot/1", live.pid().unwrap())).unwrap();

        stale.stop(Duration::ZERO).await.unwrap();
        assert!(live.pid().is_some());
        live.stop(Duration::ZERO).await.unwrap();
        assert!(live.pid().is_none());
    }
}
