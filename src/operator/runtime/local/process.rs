//! One process of the operator on this machine, with all that it starts.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    process::ExitStatus,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tokio::task::JoinSet;

use super::{Launch, Monitor, sandbox};
use crate::{
    operator::proxy::{Proxy, Traffic, View},
    output::Line,
    tools::{Group, OwnNetwork, blocking, end_of, processor_time},
};

/// What keeps a process apart from others.
pub(crate) struct Isolation {
    pub view: View,
    /// It gets a network namespace with loopback alone, if this machine allows that.
    pub has_own_network: bool,
}

/// It and its descendants are killed when it is dropped, and also if the runner is killed.
pub(crate) struct Process {
    launch: Mutex<Arc<Launch>>,
    monitor: Arc<Monitor>,
    /// `None` if it speaks to the API server itself.
    isolation: Option<Isolation>,
    traffic: Arc<Mutex<Traffic>>,
    running: Mutex<Option<Running>>,
}

struct Running {
    group: Group,
    handle: Arc<duct::Handle>,
    output: File,
    /// How much of `output` the monitor has got.
    offset: u64,
    unfinished_line: Vec<u8>,
    has_own_network: bool,
    proxy: Option<Proxy>,
    /// They carry connections into and out of its sandbox.
    relays: JoinSet<Result<()>>,
    /// It has been stopped, and what it prints from then on says nothing of its work.
    is_stopped: bool,
}

impl Process {
    pub(super) fn new(launch: Arc<Launch>, monitor: Arc<Monitor>, isolation: Option<Isolation>) -> Self {
        Self { launch: launch.into(), monitor, isolation, traffic: Arc::default(), running: Mutex::default() }
    }

    /// Makes its next start one of another build.
    pub(super) fn replace_launch(&self, launch: Arc<Launch>) {
        *self.launch.lock().unwrap() = launch;
    }

    /// Starts it. If it runs, it is stopped first.
    pub fn start(&self) -> Result<()> {
        self.stop();
        let launch = self.launch.lock().unwrap().clone();
        self.traffic().begin_process();
        let (sandbox, loss) =
            (launch.sandbox.as_ref(), "the operator's processes share this machine's network");
        let is_apart = sandbox.is_some()
            || self.isolation.as_ref().is_some_and(|it| it.has_own_network && sandbox::is_allowed(loss));
        let port = is_apart.then(|| sandbox.map_or(sandbox::OTHER_PORT, |it| it.api_ports[0]));
        let network = port
            .map(|port| OwnNetwork::new(port, sandbox.map(|it| it.mounts.clone())).map(Arc::new))
            .transpose()?;
        let (mut command, mut proxy, mut relays) = (launch.shared(), None, JoinSet::new());
        if let Some(Isolation { view, .. }) = &self.isolation {
            let upstream = launch.upstream.get().context("the proxy has no server")?;
            let proxy = proxy.insert(Proxy::new(upstream, view, &self.traffic, port, sandbox.is_some())?);
            command = launch.behind(proxy.kubeconfig.path(), view)?;
        }
        let (output, has_own_network) = (tempfile::tempfile()?, network.is_some());
        let command = command.with_all_descendants();
        let (group, handle) =
            command.spawn_in(network.as_deref(), output.try_clone()?, output.try_clone()?)?;
        if let Some(network) = network {
            let listener = network.listener().context("cannot listen in the operator's network")?;
            match (&mut proxy, sandbox) {
                (Some(proxy), _) => proxy.serve(listener)?,
                (None, sandbox) => {
                    sandbox.context("it has no way to the server")?.reach_the_server(listener, &mut relays)
                }
            }
            if self.isolation.as_ref().is_none_or(|it| matches!(it.view, View::WebhooksOnly)) {
                launch.published.iter().for_each(|(inside, outside)| {
                    _ = relays.spawn(sandbox::publish(network.clone(), *inside, *outside))
                });
            }
        }
        *self.running.lock().unwrap() = Some(Running {
            group,
            handle,
            output,
            offset: 0,
            unfinished_line: Vec::new(),
            has_own_network,
            proxy,
            relays,
            is_stopped: false,
        });
        launch.note_start();
        Ok(())
    }

    /// Ends it in order, so that a coverage tool can write its counters. Behind a proxy it loses the server first, so to
    /// the cluster that is a crash.
    pub fn stop(&self) {
        self.end_with(Group::end);
    }

    /// Kills it with no warning.
    pub fn kill(&self) {
        self.end_with(Group::kill);
    }

    /// It returns when the ports are free.
    fn end_with(&self, end: fn(&Group)) {
        self.read_log();
        if let Some(running) = self.running.lock().unwrap().as_mut().filter(|running| !running.is_stopped) {
            running.proxy.iter_mut().for_each(Proxy::disconnect);
            running.is_stopped = true;
            end(&running.group);
            running.relays.abort_all();
            let _ = blocking(|| running.handle.wait_timeout(Duration::from_secs(20)));
        }
    }

    pub fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap()
    }

    /// How it has exited, if it has.
    pub fn exit(&self) -> Option<ExitStatus> {
        self.running.lock().unwrap().as_ref()?.handle.try_wait().ok()?.map(|output| output.status)
    }

    pub fn ensure_running(&self) -> Result<()> {
        match (self.exit(), &*self.running.lock().unwrap()) {
            (Some(_), Some(running)) => {
                bail!("the operator has exited. Its last lines:\n{}", end_of(&running.output, 15))
            }
            _ => Ok(()),
        }
    }

    pub fn log_since(&self, start: Instant) -> Vec<Line> {
        self.read_log();
        self.monitor.log_since(start)
    }

    pub fn processor_time(&self) -> Duration {
        let pid = self.running.lock().unwrap().as_ref().map(|running| running.handle.pids()[0]);
        pid.map(|pid| blocking(|| processor_time(pid.cast_signed()))).unwrap_or_default()
    }

    /// How often it has dialled something other than the API server. Only a network of its own shows that.
    pub fn failed_dials(&self) -> u64 {
        match &*self.running.lock().unwrap() {
            Some(running) if running.has_own_network => OwnNetwork::failed_dials(running.handle.pids()[0]),
            _ => 0,
        }
    }

    /// Passes what it has printed since the last call to the monitor.
    pub(super) fn read_log(&self) {
        let (has_exited, mut buffer) = (self.exit().is_some(), [0; 16 << 10]);
        let mut running = self.running.lock().unwrap();
        let Some(running) = running.as_mut().filter(|running| !running.is_stopped) else { return };
        // The loop is bounded, so that an operator that floods its log cannot keep it from returning.
        for _ in 0..256 {
            let Ok(length @ 1..) = running.output.read_at(&mut buffer, running.offset) else { break };
            self.monitor.add_output(&mut running.unfinished_line, &buffer[..length]);
            running.offset += length as u64;
        }
        if has_exited {
            self.monitor.end_line(&mut running.unfinished_line);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
