//! Programs that a case runs on this machine, against its cluster.

use std::{ffi::OsStr, fs::File, os::unix::process::ExitStatusExt, time::Duration};

use anyhow::Result;

use super::Context;
use crate::{
    api::{ExecOutput, MAX_OUTPUT_BYTES},
    tools::{Cmd, Ending, Env, end_of, start_of},
};

/// A program set up for the case's cluster. Get it from [`Context::command`](crate::Context::command).
///
/// It runs in the project's folder with `KUBECONFIG`, `NAMESPACE` and a matching `kubectl` on PATH. No shell
/// reads its arguments. It and its descendants are ended when the case ends.
#[must_use = "a command does nothing until `output` or `spawn` is awaited"]
pub struct Command {
    cx: Context,
    command: Cmd,
    env: Env,
}

impl Command {
    pub(super) fn new(cx: Context, program: &str) -> Self {
        // The case's own deadline ends a command that hangs.
        let command = Cmd::of_user(&[program.to_owned()], cx.project_dir())
            .timeout(Duration::MAX)
            .with_all_descendants();
        Self { cx, command, env: Env::default() }
    }

    /// Adds arguments.
    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { command: self.command.args(args), ..self }
    }

    /// Sets an environment variable.
    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        Self { env: self.env.set(name, value), ..self }
    }

    /// Runs the program until it exits. A non-zero exit code is not an error, and signal N gives 128+N.
    pub async fn output(self) -> Result<ExecOutput> {
        let (command, stdout, stderr) = (self.prepare().await, tempfile::tempfile()?, tempfile::tempfile()?);
        let (ending, group) = command.finish(stdout.try_clone()?, stderr.try_clone()?).await?;
        self.cx.defer(async move {
            drop(group);
            Ok(())
        });
        let code = match ending {
            Some(Ending::Failed(status)) => {
                status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1)
            }
            Some(overdue) => return Err(overdue.error(format!("`{}` {overdue}", self.command))),
            None => 0,
        };
        let read = |file: File| start_of(file, MAX_OUTPUT_BYTES.into());
        Ok(ExecOutput {
            stdout: read(stdout)?,
            stderr: read(stderr)?,
            code,
            command: format!("`{}`", self.command),
        })
    }

    /// Starts the program in the background. When the case ends, it is stopped and its last lines are logged.
    pub async fn spawn(self) -> Result<()> {
        let output = tempfile::tempfile()?;
        let (group, _) = self.prepare().await.spawn(output.try_clone()?, output.try_clone()?)?;
        let (log, command) = (self.cx.scope.log.clone(), self.command);
        self.cx.defer(async move {
            drop(group);
            log.write(format_args!("end `{command}`\n{}", end_of(&output, 200)));
            Ok(())
        });
        Ok(())
    }

    async fn prepare(&self) -> Cmd {
        self.cx.log(format_args!("run `{}`", self.command));
        self.command.clone().env(&self.cx.cluster.command_env().await).env(&self.env)
    }
}
