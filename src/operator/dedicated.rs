//! A process of the operator that serves one namespace alone, so that it can crash or be killed with no harm to others.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    Monitor,
    local::Launch,
    proxy::{Proxy, Traffic, Upstream},
};
use crate::{
    output::Line,
    tools::{Group, OwnNetwork, blocking, processor_time},
};

/// It is killed when it is dropped.
pub(crate) struct Dedicated {
    launch: Arc<Launch>,
    upstream: Arc<Upstream>,
    namespace: String,
    has_own_network: bool,
    traffic: Arc<Mutex<Traffic>>,
    running: Mutex<Option<Running>>,
    monitor: Monitor,
}

struct Running {
    group: Group,
    child: Arc<duct::Handle>,
    started: Instant,
    output: File,
    /// How much of `output` the monitor has got, and its unfinished line.
    read: (u64, Vec<u8>),
    _proxy: Proxy,
}

impl Dedicated {
    pub(super) fn new(
        launch: Arc<Launch>,
        upstream: Arc<Upstream>,
        namespace: &str,
        has_own_network: bool,
    ) -> Self {
        let (traffic, running, monitor) = (Arc::default(), Mutex::default(), Monitor::new());
        Self { launch, upstream, namespace: namespace.to_owned(), has_own_network, traffic, running, monitor }
    }

    /// Starts a process. One that runs is killed first.
    pub fn start(&self) -> Result<()> {
        self.kill();
        self.traffic().begin_process();
        let network = self.has_own_network.then(OwnNetwork::new).transpose()?;
        let mut proxy = match network {
            Some(_) => {
                Proxy::new(&self.upstream, &self.namespace, &self.traffic, OwnNetwork::PORT, String::new())?
            }
            None => Proxy::on_loopback(&self.upstream, &self.namespace, &self.traffic)?,
        };
        let (command, output) =
            (self.launch.for_namespace(&self.namespace, proxy.kubeconfig.path())?, tempfile::tempfile()?);
        let (group, child) = command.spawn_in(network.as_ref(), output.try_clone()?, output.try_clone()?)?;
        if let Some(network) = network {
            proxy.serve(network.listener().context("cannot listen in the operator's network")?)?;
        }
        let running = Running {
            group,
            child,
            started: Instant::now(),
            output,
            read: Default::default(),
            _proxy: proxy,
        };
        *self.running.lock().unwrap() = Some(running);
        Ok(())
    }

    pub fn kill(&self) {
        self.read_log();
        let running = self.running.lock().unwrap().take();
        running.inspect(|running| running.group.kill());
    }

    /// Restarts the process if it has made the write that `Traffic::cut_after` names. Returns whether it has.
    pub fn restart_if_cut(&self) -> Result<bool> {
        let is_cut = self.traffic().is_cut();
        if is_cut {
            self.start()?;
        }
        Ok(is_cut)
    }

    pub fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap()
    }

    /// How the present process has exited, if it has.
    pub fn exit(&self) -> Option<std::process::ExitStatus> {
        let running = self.running.lock().unwrap();
        running.as_ref()?.child.try_wait().ok()?.map(|output| output.status)
    }

    /// What the present process has logged.
    pub fn log(&self) -> Vec<Line> {
        let started = self.running.lock().unwrap().as_ref().map(|running| running.started);
        started.map(|started| self.log_since(started)).unwrap_or_default()
    }

    pub fn log_since(&self, start: Instant) -> Vec<Line> {
        self.read_log();
        self.monitor.log_since(start)
    }

    pub fn processor_time(&self) -> Duration {
        self.pid().map(|pid| blocking(|| processor_time(pid.cast_signed()))).unwrap_or_default()
    }

    /// How often the present process has dialled something other than the API server. Without a network of its own,
    /// that is not known.
    pub fn failed_dials(&self) -> u64 {
        self.pid().filter(|_| self.has_own_network).map_or(0, OwnNetwork::failed_dials)
    }

    fn pid(&self) -> Option<u32> {
        self.running.lock().unwrap().as_ref()?.child.pids().first().copied()
    }

    fn read_log(&self) {
        let Some(Running { output, read: (offset, pending), .. }) = &mut *self.running.lock().unwrap() else {
            return;
        };
        let mut buffer = [0; 16 << 10];
        // The loop is bounded, so that an operator that floods its log cannot keep it from returning.
        for _ in 0..256 {
            let Ok(length @ 1..) = output.read_at(&mut buffer, *offset) else { break };
            self.monitor.add_output(pending, &buffer[..length]);
            *offset += length as u64;
        }
    }
}

impl Drop for Dedicated {
    fn drop(&mut self) {
        self.kill();
    }
}
