//! The operator under test: building and deploying it, waiting until it is ready, and noticing its exits.

mod counters;
mod install;
mod proxy;
mod runtime;

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};

use self::{
    install::Declared,
    runtime::{InCluster, Runtime},
};
pub(crate) use self::{
    install::{
        Builder, Destination, Manager, check, defined_kind, is_of_cert_manager, render, render_chart,
        render_kustomization,
    },
    proxy::{Fault, Injection, Traffic, View, WriteId, Written},
    runtime::{
        ARGS, Isolation, Local, Monitor, OperatorExit, Panic, Process, Stop, WEBHOOK_PORT,
        is_a_network_error, is_transient, reconcile_error,
    },
};
use crate::{
    api::{Right, Timeout, within},
    cluster::{Account, Cluster},
    config::{OperatorSettings, Package},
    output::progress,
};

const READY_WITHIN: Duration = Duration::from_mins(3);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Build {
    Current,
    Previous,
}

pub(crate) struct Operator {
    settings: OperatorSettings,
    /// The ids of the images of the current and of the previous build.
    images: [OnceLock<Vec<String>>; 2],
    /// The objects of the dependencies.
    dependencies: Mutex<Declared>,
    runtime: Arc<dyn Runtime>,
    /// The same runtime, if it is a process on this machine. Only that can start more processes.
    pub local: Option<Arc<Local>>,
    pub monitor: Arc<Monitor>,
    /// Set from the start of a switch to the previous build, until the current one is ready again.
    runs_previous: AtomicBool,
    /// The namespace and the name of the deployed build's ServiceAccount.
    service_account: Mutex<Option<(String, String)>>,
    /// The account of its local process, from the run's first deployment on.
    audited: OnceLock<Account>,
    /// Set when the operator did not come back. Later cases then fail at once.
    lost: OnceLock<String>,
}

impl Operator {
    /// Starts nothing yet, so that `remove` can undo a `deploy` that failed half way. `is_shared` says whether
    /// some case uses the one process that serves all namespaces.
    pub fn new(settings: &OperatorSettings, destination: Destination<'_>, is_shared: bool) -> Self {
        let (cluster, monitor) = (destination.cluster, Arc::new(Monitor::new()));
        let local = settings.local.as_ref().filter(|_| !cluster.can.runs_pods);
        let local = local.map(|local| Local::new(local, settings, cluster, monitor.clone(), is_shared));
        Self {
            settings: settings.clone(),
            images: Default::default(),
            dependencies: Mutex::default(),
            runtime: match local.clone() {
                Some(local) => local,
                None => Arc::new(InCluster::new(cluster, monitor.clone())),
            },
            local,
            monitor,
            runs_previous: AtomicBool::default(),
            service_account: Mutex::default(),
            audited: OnceLock::new(),
            lost: OnceLock::new(),
        }
    }

    /// Deploys the dependencies and the current build. `prepare_previous` also loads the previous images.
    pub async fn deploy(
        &self,
        destination: Destination<'_>,
        mut builder: Builder,
        prepare_previous: bool,
    ) -> Result<()> {
        let settings = &self.settings;
        let _ =
            self.images[Build::Current as usize].set(builder.images(&settings.current, destination).await?);
        let previous = settings.previous.as_ref().filter(|_| prepare_previous);
        if let Some(previous) = previous {
            let _ = self.images[Build::Previous as usize]
                .set(builder.images(&previous.package, destination).await?);
        }
        let local_previous = self.local.as_ref().filter(|_| previous.is_some());
        for (local, build) in [(self.local.as_ref(), Build::Current), (local_previous, Build::Previous)] {
            if let Some(local) = local {
                local.build(build, destination.project).await?;
            }
        }
        counters::prepare_nodes(&settings.current, destination.cluster).await?;

        install::remove_stale(settings, destination).await?;
        let mut declared = Declared::default();
        if !settings.dependencies.is_empty() {
            // A chart of CRDs may ask for the CA of a Certificate that comes with the operator.
            declared.add(&render(&settings.current).await.unwrap_or_default(), &settings.current.namespace);
        }
        for dependency in &settings.dependencies {
            let (images, key) = (builder.images(dependency, destination).await?, &dependency.key);
            let deploy = install::deploy(settings, dependency, &images, &declared, destination);
            let deployed = progress::step(format!("Deploying {key}"), deploy).await;
            let deployed = deployed.with_context(|| format!("cannot deploy {key}"))?;
            runtime::warn_of_conversions(&deployed.held_back);
            declared = deployed.declared;
        }
        *self.dependencies.lock().unwrap() = declared;
        if local_previous.is_some() {
            // A case can then start a process of that build. If this fails, so does the case that deploys it again, and says why.
            let _ = self.switch_to(Build::Previous, destination).await;
        }
        progress::step("Deploying the operator", self.switch_to(Build::Current, destination)).await?;
        let _ =
            self.local.as_ref().and_then(|local| local.account()).map(|account| self.audited.set(account));
        Ok(())
    }

    /// Like `deploy_over`, and first removes each CRD that the server would not let that build's replace.
    pub async fn switch_to(&self, build: Build, destination: Destination<'_>) -> Result<()> {
        if self.images[Build::Previous as usize].get().is_some() && destination.cluster.can.is_ours {
            install::remove_crds_in_the_way(self.package(build)?.0, &destination.cluster.server).await?;
        }
        self.deploy_over(build, destination).await
    }

    /// Deploys a build over whatever runs, and waits until it is ready.
    pub async fn deploy_over(&self, build: Build, destination: Destination<'_>) -> Result<()> {
        let (package, images) = self.package(build)?;
        self.runs_previous.fetch_or(build == Build::Previous, Ordering::SeqCst);
        self.runtime.stop(destination.cluster).await?;
        let earlier = self.dependencies.lock().unwrap().clone();
        let deployed = install::deploy(&self.settings, package, images, &earlier, destination).await?;
        let objects = if self.local.is_some() { &deployed.held_back } else { &deployed.applied };
        *self.service_account.lock().unwrap() =
            Manager::among(objects, package.images.first()).map(|manager| {
                (manager.namespace(&package.namespace).to_owned(), manager.service_account().to_owned())
            });
        self.runs_previous.store(build == Build::Previous, Ordering::SeqCst);
        self.runtime.start(build, package, &deployed, destination).await
    }

    pub fn package(&self, build: Build) -> Result<(&Package, &Vec<String>)> {
        let package = match build {
            Build::Current => Some(&self.settings.current),
            Build::Previous => self.settings.previous.as_ref().map(|previous| &previous.package),
        };
        package.zip(self.images[build as usize].get()).context("mark the case `needs_previous_operator()`")
    }

    /// What the deployed build's ServiceAccount may do, and where.
    pub async fn rights(&self, cluster: &Cluster) -> Result<BTreeSet<(Right, String)>> {
        let Some((namespace, name)) = self.service_account.lock().unwrap().clone() else {
            return Ok(BTreeSet::new());
        };
        cluster.server.rights_of(&namespace, &name).await
    }

    /// The rights that no request has needed. `None` unless the runner has seen all requests.
    pub async fn unused_rights(&self, cluster: &Cluster) -> Result<Option<BTreeSet<String>>> {
        let Some((mut used, local)) =
            self.audited.get().and_then(|it| cluster.used_rights(it)).zip(self.local.as_ref())
        else {
            return Ok(None);
        };
        used.extend(local.used_rights.lock().unwrap().clone());
        let granted = self.rights(cluster).await?.into_iter().map(|(right, _)| right);
        let unused = granted
            .filter(|right| right.shows_in_requests() && !used.iter().any(|request| right.allows(request)));
        Ok(Some(unused.map(|right| right.to_string()).collect()))
    }

    /// Has its pods write their counters, and fetches those from the nodes.
    pub async fn fetch_counters(&self, cluster: &Cluster) -> Result<()> {
        let Some((counters, nodes)) = self.settings.current.counters.as_ref().zip(cluster.nodes.as_ref())
        else {
            return Ok(());
        };
        self.runtime.kill(Stop::InOrder, &Timeout::unlogged(READY_WITHIN)).await?;
        counters::fetch(counters, nodes).await
    }

    /// Makes later cases fail at once with `why`, because the build under test is not running.
    pub fn give_up(&self, why: &anyhow::Error) {
        let _ = self.lost.set(format!("{why:#}"));
    }

    pub fn runs_previous(&self) -> bool {
        self.runs_previous.load(Ordering::SeqCst)
    }

    /// Waits until the operator that serves all namespaces works. If it does not come back, later calls fail at once.
    pub async fn ready(&self) -> Result<()> {
        if let Some(why) = self.lost.get() {
            bail!("{why}");
        }
        if let Some(local) = &self.local {
            local.resume().await?;
        }
        if !self.monitor.has_exits() {
            return Ok(());
        }
        self.runtime.ready().await.inspect_err(|error| self.give_up(error))
    }

    /// Updates the monitor now, so that an exit that has just happened is not missed.
    pub async fn refresh(&self) -> Result<()> {
        self.runtime.refresh().await
    }

    /// Ends the running operator, and returns once it is dead. A new one starts.
    pub async fn kill(&self, how: Stop, timeout: &Timeout) -> Result<()> {
        self.runtime.kill(how, timeout).await?;
        self.runtime.refresh().await
    }

    /// Stops a local process. With `objects` it also uninstalls the packages, for a cluster that stays.
    pub async fn remove(&self, destination: Destination<'_>, objects: bool) -> Result<()> {
        self.runtime.stop(destination.cluster).await?;
        let mut first_error = Ok(());
        for package in
            self.settings.dependencies.iter().chain([&self.settings.current]).rev().filter(|_| objects)
        {
            let removed = within(Duration::from_mins(5), install::remove(package, destination)).await;
            first_error =
                first_error.and(removed.with_context(|| format!("cannot remove the {}", package.key)));
        }
        first_error
    }
}
