//! The operator as a local process, beside a bare cluster. One process serves all namespaces, and is restarted as
//! a kubelet would restart it. It is paused while cases start processes of their own.

mod attach;
mod build;
mod handshake;
mod identity;
mod launch;
mod pod;
mod process;
mod sandbox;
mod volumes;
mod webhooks;

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use async_trait::async_trait;

pub(in crate::operator) use self::webhooks::warn_of_conversions;
use self::{launch::Launch, webhooks::Routes};
pub(crate) use self::{
    launch::{ARGS, WEBHOOK_PORT},
    process::{Isolation, Process},
};
use super::{Build, Deployed, Destination, Monitor, READY_WITHIN, Runtime, Stop, leader::LocalElection};
use crate::{
    api::{Server, Timeout, within},
    cluster::{Account, Cluster},
    config::{LocalProcess, OperatorSettings, Package},
    deadline,
    operator::proxy::{Upstream, UsedRights, View},
};

const RESTART_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Local {
    /// For each build.
    settings: [Option<LocalProcess>; 2],
    server: Server,
    monitor: Arc<Monitor>,
    election: LocalElection,
    /// Some case uses the shared process.
    is_shared: bool,
    /// For each build that has been deployed, and which was the last.
    launches: Mutex<([Option<Arc<Launch>>; 2], Build)>,
    /// The webhooks that lead to the shared process.
    routes: Mutex<Option<Arc<Routes>>>,
    pub(in crate::operator) used_rights: UsedRights,
    /// The shared process, which may have exited.
    process: Mutex<Option<Arc<Process>>>,
    /// It is locked while the shared process is started or stopped.
    state: tokio::sync::Mutex<State>,
    /// Whether the shared process is paused. It is locked until a pause or its end has taken effect.
    is_paused: tokio::sync::Mutex<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Stopped,
    /// It runs, and has not been seen to win its leader election yet.
    Starting,
    Leading,
    Died(Instant),
}

impl Local {
    pub(in crate::operator) fn new(
        settings: &LocalProcess,
        operator: &OperatorSettings,
        cluster: &Cluster,
        monitor: Arc<Monitor>,
        is_shared: bool,
    ) -> Arc<Self> {
        let local = Arc::new(Self {
            settings: [Some(settings.clone()), operator.previous.as_ref().and_then(|it| it.local.clone())],
            server: cluster.server.clone(),
            monitor,
            election: LocalElection::new(cluster),
            is_shared,
            launches: Mutex::new((Default::default(), Build::Current)),
            routes: Mutex::default(),
            used_rights: UsedRights::default(),
            process: Mutex::default(),
            state: State::Stopped.into(),
            is_paused: false.into(),
        });
        let watched = Arc::downgrade(&local);
        // It polls, because there is no portable way to watch a log or a process.
        tokio::spawn(async move {
            while let Some(local) = watched.upgrade() {
                let _ = local.refresh().await;
                drop(local);
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        local
    }

    pub(in crate::operator) async fn build(&self, build: Build, project: &Path) -> Result<()> {
        build::once(self.settings(build)?, project).await
    }

    fn settings(&self, build: Build) -> Result<&LocalProcess> {
        self.settings[build as usize].as_ref().context("the previous build does not run on `bare`")
    }

    pub fn is_attached(&self) -> bool {
        self.settings(Build::Current).is_ok_and(|settings| settings.is_attached)
    }

    /// The user as which the operator's processes act.
    pub fn account(&self) -> Option<Account> {
        self.launch(None).ok().map(|launch| launch.account.clone())
    }

    /// A process beside the shared one, not yet started.
    pub async fn process_for(&self, build: Build, isolation: Isolation) -> Result<Process> {
        Ok(Process::new(self.behind_a_proxy(build).await?, Arc::new(Monitor::new()), Some(isolation)))
    }

    /// Has a process of the previous build start as the current one from now on.
    pub async fn upgrade(&self, process: &Process) -> Result<()> {
        process.replace_launch(self.behind_a_proxy(Build::Current).await?);
        Ok(())
    }

    /// Keeps the shared process from acting on any resource, until the next case that needs it. It still serves webhooks.
    pub async fn pause(&self) -> Result<()> {
        let mut is_paused = self.is_paused.lock().await;
        match self.routes().filter(|routes| routes.are_in_use()) {
            _ if *is_paused => {}
            None => self.replace(None).await?,
            Some(routes) => {
                let isolation = Isolation { view: View::WebhooksOnly, has_own_network: false };
                let launch = self.behind_a_proxy(Build::Current).await?;
                self.replace(Some(Process::new(launch, self.monitor.clone(), Some(isolation)))).await?;
                routes.wait_until_listening(READY_WITHIN, || self.ensure_running()).await?;
            }
        }
        *is_paused = true;
        Ok(())
    }

    pub async fn resume(&self) -> Result<()> {
        let mut is_paused = self.is_paused.lock().await;
        if *is_paused && self.is_shared {
            self.start_shared().await?;
            *is_paused = false;
            self.ready().await?;
        }
        Ok(())
    }

    /// With `None`, it is that of the build that is deployed.
    fn launch(&self, build: Option<Build>) -> Result<Arc<Launch>> {
        let (launches, deployed) = &*self.launches.lock().unwrap();
        launches[build.unwrap_or(*deployed) as usize]
            .clone()
            .context("that build of the operator could not be deployed")
    }

    async fn behind_a_proxy(&self, build: Build) -> Result<Arc<Launch>> {
        let launch = self.launch(Some(build))?;
        let used = if build == Build::Current { self.used_rights.clone() } else { UsedRights::default() };
        launch
            .upstream
            .get_or_try_init(|| Upstream::new(&launch.proxy_kubeconfig, &self.server, used))
            .await?;
        Ok(launch)
    }

    fn routes(&self) -> Option<Arc<Routes>> {
        self.routes.lock().unwrap().clone()
    }

    async fn start_shared(&self) -> Result<()> {
        if self.is_attached() {
            return attach::explain(&*self.launch(None)?);
        }
        self.replace(Some(Process::new(self.launch(None)?, self.monitor.clone(), None))).await
    }

    /// Stops the shared process and frees its Lease. `next` then takes its place.
    async fn replace(&self, next: Option<Process>) -> Result<()> {
        let mut state = self.state.lock().await;
        self.process().inspect(|process| process.stop());
        if std::mem::replace(&mut *state, State::Stopped) != State::Stopped {
            self.release().await;
        } else if next.is_some() {
            self.election.begin().await?;
        }
        if let Some(process) = next {
            process.start()?;
            (*self.process.lock().unwrap(), *state) = (Some(Arc::new(process)), State::Starting);
        }
        Ok(())
    }

    fn process(&self) -> Option<Arc<Process>> {
        self.process.lock().unwrap().clone()
    }

    fn ensure_running(&self) -> Result<()> {
        if self.is_attached() {
            return Ok(());
        }
        self.process().context("the operator has not been started")?.ensure_running()
    }

    async fn wait_until_leading(&self) -> Result<()> {
        if !matches!(*self.state.lock().await, State::Leading | State::Stopped) {
            self.election.wait(|| self.ensure_running().is_ok()).await?;
            let mut state = self.state.lock().await;
            *state = if *state == State::Starting { State::Leading } else { *state };
        }
        Ok(())
    }

    /// An error is ignored: the server may be gone, and otherwise the Lease only runs out later.
    async fn release(&self) {
        let _ = within(Duration::from_secs(5), self.election.release()).await;
    }
}

#[async_trait]
impl Runtime for Local {
    async fn start(
        &self,
        build: Build,
        package: &Package,
        deployed: &Deployed,
        destination: Destination<'_>,
    ) -> Result<()> {
        let (launch, routes) =
            launch::prepare(build, self.settings(build)?, package, deployed, destination).await?;
        let variables: Vec<_> =
            launch.variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        self.election.expect(variables.iter().chain(&launch.words).map(String::as_str));
        routes.add_dormant(destination.cluster).await?;
        {
            let (launches, deployed) = &mut *self.launches.lock().unwrap();
            (launches[build as usize], *deployed) = (Some(Arc::new(launch)), build);
        }
        *self.is_paused.lock().await = false;
        if !self.is_shared && !routes.are_in_use() {
            return routes.open(destination.cluster, || Ok(())).await.map(drop);
        }
        self.start_shared().await?;
        let routes = routes.open(destination.cluster, || self.ensure_running()).await?;
        *self.routes.lock().unwrap() = Some(Arc::new(routes));
        self.wait_until_leading().await
    }

    async fn ready(&self) -> Result<()> {
        // Another case's object may keep crashing the operator until that case has cleaned up.
        let runs = || async { self.ensure_running() };
        deadline::retry(Duration::from_secs(30), Duration::from_millis(50), |_| true, runs).await?;
        self.wait_until_leading().await?;
        // A process that crashes again is restarted, and may listen then.
        let Some(routes) = self.routes() else { return Ok(()) };
        routes.wait_until_listening(READY_WITHIN, || Ok(())).await
    }

    async fn refresh(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        let Some(process) = self.process() else { return Ok(()) };
        process.read_log();
        match *state {
            State::Starting | State::Leading if process.exit().is_some() => {
                process.kill();
                self.monitor.report(true, None, "its process exited".to_owned());
                *state = State::Died(Instant::now());
            }
            State::Died(moment) if moment.elapsed() > RESTART_AFTER => {
                self.release().await;
                *state = process.start().map_or(State::Died(Instant::now()), |()| State::Starting);
            }
            _ => {}
        }
        Ok(())
    }

    async fn kill(&self, how: Stop, _: &Timeout) -> Result<()> {
        self.refresh().await?;
        self.ensure_running()?;
        self.monitor.report(false, None, "its process was killed".to_owned());
        if how == Stop::Abruptly && !self.launch(None)?.has_counters() {
            let _state = self.state.lock().await;
            self.process.lock().unwrap().take().inspect(|process| process.kill());
        }
        self.start_shared().await
    }

    async fn stop(&self, cluster: &Cluster) -> Result<()> {
        self.replace(None).await?;
        if let Some(workload) = self.launch(None).ok().as_ref().and_then(|launch| launch.workload.as_ref()) {
            // The server may be gone.
            let _ = within(Duration::from_secs(5), workload.delete()).await;
        }
        let Some(routes) = self.routes.lock().unwrap().take() else { return Ok(()) };
        within(Duration::from_secs(30), routes.close(cluster)).await
    }
}
