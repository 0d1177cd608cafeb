//! Running a command, with the moment of each line that it prints and what it has used.

use std::{
    io::{BufRead, BufReader, PipeReader},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver, TryRecvError},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use nix::{
    libc,
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use procfs_core::{FromRead, process::Status};

pub struct Timed {
    /// Standard output and standard error, each line with the seconds since the start.
    lines: Vec<(f64, String)>,
    pub has_passed: bool,
    pub seconds: f64,
    pub processor_seconds: f64,
    pub peak_mb: f64,
}

impl Timed {
    /// Runs a command that must succeed.
    pub async fn run(command: Command) -> Result<Self> {
        let line = format!("{command:?}");
        let timed = Self::attempt(command).await?;
        ensure!(timed.has_passed, "{line} failed:\n{}", timed.ending());
        Ok(timed)
    }

    pub async fn attempt(mut command: Command) -> Result<Self> {
        let (output, input) = std::io::pipe()?;
        command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).process_group(0);
        let started = Instant::now();
        let pid = command.spawn().with_context(|| format!("cannot start {command:?}"))?.id().cast_signed();
        // It holds the pipe open.
        drop(command);
        let (running, ended) = mpsc::channel();
        let _child = Child { pid, ended };
        let follow = move || {
            let _running = running;
            Self::to_the_end(pid, output, started)
        };
        tokio::task::spawn_blocking(follow).await?
    }

    pub fn text(&self) -> String {
        self.lines.iter().map(|(_, line)| line.as_str()).collect::<Vec<_>>().join("\n")
    }

    /// When it first printed a line with `part` in it.
    pub fn seconds_until(&self, part: &str) -> Result<f64> {
        let found = self.lines.iter().find(|(_, line)| line.contains(part));
        found
            .map(|(seconds, _)| *seconds)
            .with_context(|| format!("no line has {part:?}:\n{}", self.ending()))
    }

    pub fn ending(&self) -> String {
        let last = &self.lines[self.lines.len().saturating_sub(40)..];
        last.iter().map(|(seconds, line)| format!("{seconds:7.2}s {line}\n")).collect()
    }

    fn to_the_end(pid: i32, output: PipeReader, started: Instant) -> Result<Self> {
        let (mut lines, mut peak_bytes) = (Vec::new(), 0);
        for line in BufReader::new(output).split(b'\n') {
            let text = String::from_utf8_lossy(&line?).into_owned();
            lines.push((started.elapsed().as_secs_f64(), text));
            // `wait4` would give the peak of the command's largest child, such as an API server.
            if lines
                .last()
                .is_some_and(|(_, text)| !text.starts_with("test ") || text.starts_with("test result"))
            {
                let status = Status::from_file(format!("/proc/{pid}/status"));
                peak_bytes = status.ok().and_then(|status| status.vmhwm).map_or(peak_bytes, |kb| kb * 1024);
            }
        }
        let (status, usage) = reap(pid)?;
        let seconds_of = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        Ok(Self {
            lines,
            has_passed: status == 0,
            seconds: started.elapsed().as_secs_f64(),
            processor_seconds: seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime),
            peak_mb: peak_bytes as f64 / 1e6,
        })
    }
}

/// Dropped early, it ends the child's group and lets it clean up.
struct Child {
    pid: i32,
    /// Closes when the child has been reaped.
    ended: Receiver<()>,
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.ended.try_recv() == Err(TryRecvError::Empty) {
            let _ = killpg(Pid::from_raw(self.pid), Signal::SIGTERM);
            let _ = self.ended.recv();
        }
    }
}

/// Only `wait4` tells what one child has used.
fn reap(pid: i32) -> Result<(i32, libc::rusage)> {
    // SAFETY: `rusage` is plain numbers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed() });
    // SAFETY: both pointers are to live values of the right type.
    nix::errno::Errno::result(unsafe { libc::wait4(pid, &raw mut status, 0, &raw mut usage) })?;
    Ok((status, usage))
}
