//! The operator under test: building and deploying it, waiting until it is ready, and noticing its exits.

mod build;
mod certificates;
mod child;
mod declared;
mod dedicated;
mod helm;
mod installed;
mod leader;
mod local;
mod manager;
mod manifests;
mod monitor;
mod package;
mod panic;
mod pods;
mod policies;
mod process;
mod proxy;
mod sharing;
mod sources;
mod stale;
mod webhooks;
mod wiring;
mod workload;

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::TryFutureExt;
use k8s_openapi::jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::{
    build::Builder,
    certificates::is_of_cert_manager,
    dedicated::Dedicated,
    local::{VOLUMES, WEBHOOK_PORT},
    manager::Manager,
    manifests::defined_kind,
    monitor::{Monitor, OperatorExit},
    package::{Destination, check, render, render_chart, render_kustomization},
    panic::Panic,
    proxy::WriteId,
};
use self::{
    declared::Declared,
    leader::{AsksForElection, LocalElection},
    local::Routes,
    package::Deployed,
    pods::PodWatch,
    process::Process,
    workload::Workload,
};
use crate::{
    api::{Server, Timeout, within},
    config::{LocalProcess, OperatorSettings, Package},
    output::progress,
    tools::Cmd,
};

const READY_WITHIN: Duration = Duration::from_mins(3);
const DEPLOYED_WITHIN: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Build {
    Current,
    Previous,
}

pub(crate) struct Operator {
    server: Server,
    settings: OperatorSettings,
    /// The ids of the images of the current and of the previous build.
    images: [OnceLock<Vec<String>>; 2],
    /// The objects of the dependencies.
    dependencies: Mutex<Declared>,
    /// The operator's workloads and the watch on their pods, in a cluster with kubelets.
    running: Mutex<Option<Arc<Running>>>,
    /// The operator's local process and the task that supervises it, on a bare cluster.
    process: Option<(Arc<Process>, AbortOnDropHandle<()>)>,
    launch: OnceLock<Arc<local::Launch>>,
    /// Some case uses the one process that serves all namespaces.
    is_shared: bool,
    sharing: sharing::Sharing,
    /// The webhooks that lead to the local process.
    routes: OnceLock<Routes>,
    /// The ServiceAccount that the local process runs as, and since when.
    local_user: OnceLock<(String, Timestamp)>,
    pub monitor: Arc<Monitor>,
    /// Set from the start of a switch to the previous build, until the current one is ready again.
    runs_previous: AtomicBool,
    /// Set when the operator did not come back. Later cases then fail at once.
    lost: OnceLock<String>,
    /// The runner may delete the Lease of a dead leader.
    may_release: bool,
}

struct Running {
    workloads: Vec<Workload>,
    pods: PodWatch,
}

impl Operator {
    /// Starts nothing yet, so that `remove` can undo a `deploy` that failed half way.
    pub fn new(settings: &OperatorSettings, destination: Destination<'_>, is_shared: bool) -> Self {
        let (cluster, monitor) = (destination.cluster, Arc::new(Monitor::new()));
        let local = settings.local.as_ref().filter(|_| !cluster.can.runs_pods);
        let process = local.map(|local| {
            let variables: Vec<_> = settings
                .current
                .env
                .iter()
                .chain(&local.env)
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            let asks = AsksForElection::by(local.command.0.iter().chain(&variables).map(String::as_str));
            let election = LocalElection::new(cluster, asks);
            let process = Arc::new(Process::new(monitor.clone(), election));
            (process.clone(), AbortOnDropHandle::new(tokio::spawn(process.supervise())))
        });
        Self {
            server: cluster.server.clone(),
            settings: settings.clone(),
            images: Default::default(),
            dependencies: Mutex::default(),
            running: Mutex::default(),
            launch: OnceLock::new(),
            is_shared,
            sharing: Default::default(),
            routes: OnceLock::new(),
            local_user: OnceLock::new(),
            process,
            monitor,
            runs_previous: AtomicBool::default(),
            lost: OnceLock::new(),
            may_release: cluster.can.is_ours,
        }
    }

    /// Deploys the dependencies and the current build. `prepare_previous` also loads the previous images.
    pub async fn deploy(
        &self,
        destination: Destination<'_>,
        mut builder: Builder,
        prepare_previous: bool,
    ) -> Result<()> {
        let _ = self.images[Build::Current as usize]
            .set(builder.images(&self.settings.current, destination).await?);
        if let Some(previous) = self.settings.previous.as_ref().filter(|_| prepare_previous) {
            let _ = self.images[Build::Previous as usize].set(builder.images(previous, destination).await?);
        }
        if let Some(LocalProcess { build: Some(build), built, .. }) =
            self.settings.local.as_ref().filter(|_| self.process.is_some())
        {
            let command = Cmd::of_user(&build.0, destination.project);
            built
                .get_or_try_init(|| {
                    progress::step("Building the operator", async { command.run().await.map(drop) })
                })
                .await?;
        }

        stale::remove(&self.settings, destination).await?;
        if !self.settings.dependencies.is_empty() {
            // A chart of CRDs may ask for the CA of a Certificate that comes with the operator.
            let later = render(&self.settings.current).await.unwrap_or_default();
            self.dependencies.lock().unwrap().add(&later, &self.settings.current.namespace);
        }
        for dependency in &self.settings.dependencies {
            let (images, key) = (builder.images(dependency, destination).await?, &dependency.key);
            let deployed = progress::step(
                format!("Deploying {key}"),
                self.deploy_package(dependency, &images, destination),
            )
            .await;
            let (deployed, _) = deployed.with_context(|| format!("cannot deploy {key}"))?;
            local::warn_of_conversions(&deployed.held_back);
            *self.dependencies.lock().unwrap() = deployed.declared;
        }
        progress::step("Deploying the operator", self.switch_to(Build::Current, destination)).await
    }

    /// Deploys a build over whatever runs, and waits until it is ready.
    pub async fn switch_to(&self, build: Build, destination: Destination<'_>) -> Result<()> {
        let package = if build == Build::Current {
            Some(&self.settings.current)
        } else {
            self.settings.previous.as_ref()
        };
        let (package, images) = package
            .zip(self.images[build as usize].get())
            .context("mark the case `needs_previous_operator()`")?;
        self.runs_previous.fetch_or(build == Build::Previous, Ordering::SeqCst);
        let (deployed, workloads) = self.deploy_package(package, images, destination).await?;
        self.runs_previous.store(build == Build::Previous, Ordering::SeqCst);
        if let (Some((process, _)), Some(local)) = (&self.process, &self.settings.local) {
            let local::Prepared { launch, user, routes } =
                local::prepare(local, package, &deployed, destination).await?;
            user.into_iter().for_each(|user| _ = self.local_user.set((user, Timestamp::now())));
            let launch = self.launch.get_or_init(|| Arc::new(launch));
            if !self.is_shared && !routes.are_in_use() {
                return routes.open(destination.cluster, || Ok(())).await.map(drop);
            }
            process.start(launch.shared()).await?;
            let _ = self.routes.set(routes.open(destination.cluster, || process.ensure_running()).await?);
            return process.wait_until_leading().await;
        }
        let images = |workloads: &[Workload]| {
            workloads.iter().flat_map(|workload| workload.images.clone()).collect::<Vec<_>>()
        };
        let is_the_same =
            self.running().is_some_and(|before| images(&before.workloads) == images(&workloads));
        let queries = workloads.iter().map(Workload::pod_query).collect();
        let pods = PodWatch::start(&self.server, queries, self.monitor.clone()).await;
        *self.running.lock().unwrap() = Some(Arc::new(Running { workloads, pods }));
        ensure!(
            build == Build::Current || !is_the_same,
            "it runs the same images as the current build, so an upgrade would test nothing; check [operator.previous]"
        );
        Ok(())
    }

    /// Makes later cases fail at once with `why`, because the build under test is not running.
    pub fn give_up(&self, why: &anyhow::Error) {
        let _ = self.lost.set(format!("{why:#}"));
    }

    /// The user name of the ServiceAccount that the local process runs as, and when it first started.
    pub fn local_user(&self) -> Option<&(String, Timestamp)> {
        self.local_user.get()
    }

    pub fn runs_previous(&self) -> bool {
        self.runs_previous.load(Ordering::SeqCst)
    }

    pub fn may_be_down(&self) -> bool {
        self.lost.get().is_some() || self.monitor.has_exits()
    }

    /// Waits until the operator is ready again after a possible exit. If it is not, later calls fail at once.
    pub async fn ready(&self) -> Result<()> {
        if let Some(why) = self.lost.get() {
            bail!("{why}");
        }
        let ready = match (&self.process, self.running()) {
            (Some((process, _)), _) => {
                process
                    .ready()
                    .and_then(|()| async {
                        // A process that crashes again is restarted, and may listen then.
                        let Some(routes) = self.routes.get() else { return Ok(()) };
                        routes.wait_until_listening(READY_WITHIN, || Ok(())).await
                    })
                    .await
            }
            (None, Some(running)) => {
                wait_until_ready(&running.workloads, &self.server, false, self.may_release).await
            }
            (None, None) => Ok(()),
        };
        ready.inspect_err(|error| self.give_up(error))
    }

    /// Updates the monitor now, so that an exit that has just happened is not missed.
    pub async fn refresh(&self) -> Result<()> {
        if let Some((process, _)) = &self.process {
            process.refresh().await;
        }
        match self.running() {
            Some(running) => within(Duration::from_secs(30), running.pods.refresh()).await,
            None => Ok(()),
        }
    }

    /// Ends the running operator without warning, and returns once it is dead. A new one starts.
    pub async fn kill(&self, timeout: &Timeout) -> Result<()> {
        if let Some((process, _)) = &self.process {
            return process.kill().await;
        }
        let running = self.running();
        let workloads = running.as_ref().map_or(&[][..], |running| &running.workloads);
        ensure!(!workloads.is_empty(), "the operator has no Deployment, StatefulSet or DaemonSet to kill");
        let kills = workloads.iter().map(|workload| workload.kill_pods(&self.server, timeout));
        futures::future::try_join_all(kills).await.map(drop).context("cannot kill the operator")
    }

    /// Stops a local process. With `objects` it also uninstalls the packages, for a cluster that stays.
    pub async fn remove(&self, destination: Destination<'_>, objects: bool) -> Result<()> {
        if let Some((process, _)) = &self.process {
            process.stop().await?;
        }
        if let Some(routes) = self.routes.get() {
            within(Duration::from_secs(30), routes.close(destination.cluster)).await?;
        }
        let mut first_error = Ok(());
        for package in
            self.settings.dependencies.iter().chain([&self.settings.current]).rev().filter(|_| objects)
        {
            let removed = within(Duration::from_mins(5), package::remove(package, destination)).await;
            first_error =
                first_error.and(removed.with_context(|| format!("cannot remove the {}", package.key)));
        }
        first_error
    }

    fn running(&self) -> Option<Arc<Running>> {
        self.running.lock().unwrap().clone()
    }

    /// Installs a package, and waits for its workloads and webhooks.
    async fn deploy_package(
        &self,
        package: &Package,
        images: &[String],
        destination: Destination<'_>,
    ) -> Result<(Deployed, Vec<Workload>)> {
        let (earlier, can) = (self.dependencies.lock().unwrap().clone(), destination.cluster.can);
        let deployed =
            within(DEPLOYED_WITHIN, package::install(package, images, &earlier, destination)).await?;
        let is_all_declared =
            can.is_ours && self.settings.dependencies.iter().chain([package]).all(|it| it.command.is_none());
        let has_webhooks = can.runs_pods || !self.settings.leaves_webhooks_out();
        if package.key == self.settings.current.key && is_all_declared && has_webhooks {
            wiring::check(
                if can.runs_pods { &deployed.applied } else { &deployed.held_back },
                &deployed.declared,
            )?;
        }
        let objects = &deployed.applied;
        let enforced =
            || policies::wait_until_enforced(destination.cluster, objects, &package.namespace, READY_WITHIN);
        if !destination.cluster.can.runs_pods {
            return enforced().await.map(|()| (deployed, Vec::new()));
        }
        let workloads: Vec<_> =
            objects.iter().filter_map(|object| Workload::of(object, &package.namespace)).collect();
        within(
            DEPLOYED_WITHIN,
            wait_until_ready(&workloads, &destination.cluster.server, true, destination.cluster.can.is_ours),
        )
        .await?;
        let namespaces = workloads.iter().map(|workload| workload.namespace.as_str()).collect();
        webhooks::wait_until_answering(destination.cluster, &namespaces, READY_WITHIN).await?;
        enforced().await?;
        Ok((deployed, workloads))
    }
}

/// Waits for each rollout and its leader. A crash loop fails at once only if `is_new`: a build that has run
/// may recover.
async fn wait_until_ready(
    workloads: &[Workload],
    server: &Server,
    is_new: bool,
    may_release: bool,
) -> Result<()> {
    for workload in workloads {
        let ready = async {
            workload.ready(server, &Timeout::unlogged(READY_WITHIN), is_new).await?;
            leader::wait_for_pods(server, workload, may_release).await
        };
        if let Err(error) = ready.await {
            let log = within(Duration::from_secs(10), workload.log_tail(server)).await;
            let advice = crate::deadline::advice(&error);
            bail!("it is not ready: {error:#}{advice}\n{}", log.unwrap_or_default());
        }
    }
    Ok(())
}
