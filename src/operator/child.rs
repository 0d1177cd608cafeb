//! One process of the operator on this machine, with all that it starts.

use std::{fs::File, os::unix::fs::FileExt, process::ExitStatus, sync::Arc, time::Duration};

use anyhow::{Result, ensure};

use super::Monitor;
use crate::tools::{Cmd, Group, OwnNetwork, blocking, end_of};

/// It and its descendants are killed when it is dropped, and also if the runner is killed.
pub(super) struct Child {
    group: Group,
    handle: Arc<duct::Handle>,
    output: File,
    /// How much of `output` the monitor has got.
    offset: u64,
    unfinished_line: Vec<u8>,
}

impl Child {
    pub fn start(command: &Cmd, network: Option<&OwnNetwork>) -> Result<Self> {
        let (command, output) = (command.clone().with_all_descendants(), tempfile::tempfile()?);
        let (group, handle) = command.spawn_in(network, output.try_clone()?, output.try_clone()?)?;
        Ok(Self { group, handle, output, offset: 0, unfinished_line: Vec::new() })
    }

    pub fn pid(&self) -> Option<u32> {
        self.handle.pids().first().copied()
    }

    /// How it has exited, if it has.
    pub fn exit(&self) -> Option<ExitStatus> {
        self.handle.try_wait().ok()?.map(|output| output.status)
    }

    pub fn ensure_running(&self) -> Result<()> {
        ensure!(
            self.exit().is_none(),
            "the operator has exited. Its last lines:\n{}",
            end_of(&self.output, 15)
        );
        Ok(())
    }

    /// Passes what it has printed since the last call to the monitor.
    pub fn read_log(&mut self, monitor: &Monitor) {
        let (has_exited, mut buffer) = (self.exit().is_some(), [0; 16 << 10]);
        // The loop is bounded, so that an operator that floods its log cannot keep it from returning.
        for _ in 0..256 {
            let Ok(length @ 1..) = self.output.read_at(&mut buffer, self.offset) else { break };
            monitor.add_output(&mut self.unfinished_line, &buffer[..length]);
            self.offset += length as u64;
        }
        if has_exited {
            monitor.end_line(&mut self.unfinished_line);
        }
    }

    /// Kills it with no warning, as a crash would, and waits until its ports are free.
    pub fn kill(&self) {
        self.group.kill();
        let _ = blocking(|| self.handle.wait_timeout(Duration::from_secs(20)));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
