//! A process of the operator that serves one namespace alone, so that it can crash or be killed with no harm to others.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    Monitor,
    child::Child,
    local::Launch,
    proxy::{Proxy, Traffic, Upstream},
};
use crate::{
    output::Line,
    tools::{OwnNetwork, blocking, processor_time},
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
    child: Child,
    started: Instant,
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
        let command = self.launch.for_namespace(&self.namespace, proxy.kubeconfig.path())?;
        let child = Child::start(&command, network.as_ref())?;
        if let Some(network) = network {
            proxy.serve(network.listener().context("cannot listen in the operator's network")?)?;
        }
        *self.running.lock().unwrap() = Some(Running { child, started: Instant::now(), _proxy: proxy });
        Ok(())
    }

    pub fn kill(&self) {
        self.read_log();
        let running = self.running.lock().unwrap().take();
        drop(running);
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
        self.running.lock().unwrap().as_ref()?.child.exit()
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
        self.running.lock().unwrap().as_ref()?.child.pid()
    }

    fn read_log(&self) {
        if let Some(running) = &mut *self.running.lock().unwrap() {
            running.child.read_log(&self.monitor);
        }
    }
}
