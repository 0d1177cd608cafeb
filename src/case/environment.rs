//! What all cases on one cluster share.

use std::{
    any::{Any, TypeId, type_name},
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::sync::{OnceCell, RwLock};

use super::Case;
use crate::{
    api::NamespaceDeleter,
    cluster::Cluster,
    config::{Project, Settings},
    observe::Observer,
    operator::{Destination, Operator},
};

pub(crate) struct Environment {
    pub cluster: Arc<Cluster>,
    /// The operator under test. It is `None` unless a case that will run needs it.
    pub operator: Option<Arc<Operator>>,
    pub project: Arc<Project>,
    pub case_timeout: Duration,
    pub wait_timeout: Duration,
    /// Cases may change state outside their namespaces.
    pub may_disrupt: bool,
    /// What cases log is printed as it happens, as with `--nocapture`.
    pub echo: bool,
    /// `None` on an existing cluster, where namespaces are left to Kubernetes.
    pub namespace_deleter: Option<NamespaceDeleter>,
    pub strict: bool,
    pub started: Instant,
    /// Each trial holds this for reading, and one that must run alone holds it for writing.
    pub trials: Arc<RwLock<()>>,
    /// Whether every trial of the generated cases must run alone. A suite's set-up learns it.
    pub trials_run_alone: AtomicBool,
    pub fixtures: Fixtures,
    /// The namespaces that have been made for cases, by which the operator's log lines are told apart.
    pub(super) namespaces: Mutex<HashSet<String>>,
    operator_namespaces: Vec<String>,
    observer: OnceCell<Observer>,
}

impl Environment {
    pub fn new(cluster: Cluster, settings: &Settings, will_run: &[&Case]) -> Self {
        let operator = settings.operator.as_ref().filter(|_| will_run.iter().any(|case| case.gates.operator));
        let is_shared = will_run.iter().any(|case| case.gates.shares_operator());
        let may_disrupt = cluster.can.is_ours || settings.allow_disruption;
        let destination =
            Destination { cluster: &cluster, project: settings.project.dir(), may_replace: may_disrupt };
        Self {
            operator: operator.map(|operator| Arc::new(Operator::new(operator, destination, is_shared))),
            project: settings.project.clone(),
            case_timeout: settings.case_timeout(),
            wait_timeout: settings.wait_timeout,
            may_disrupt,
            echo: settings.selection.nocapture,
            namespace_deleter: cluster.can.is_ours.then(|| NamespaceDeleter::start(&cluster.server)),
            strict: settings.strict,
            started: Instant::now(),
            trials: Arc::default(),
            trials_run_alone: AtomicBool::default(),
            fixtures: Fixtures::default(),
            namespaces: Mutex::default(),
            operator_namespaces: operator.iter().map(|operator| operator.current.namespace.clone()).collect(),
            observer: OnceCell::new(),
            cluster: Arc::new(cluster),
        }
    }

    pub fn destination(&self) -> Destination<'_> {
        Destination { cluster: &self.cluster, project: self.project.dir(), may_replace: self.may_disrupt }
    }

    pub fn is_of_a_case(&self, namespace: &str) -> bool {
        self.namespaces.lock().unwrap().contains(namespace)
    }

    /// The observer starts on first use, which is after the operator's CRDs have been installed.
    pub async fn observer(&self) -> Result<&Observer> {
        let start = || Observer::start(&self.cluster.server, self.may_disrupt, &self.operator_namespaces);
        self.observer.get_or_try_init(start).await
    }
}

type FixtureValue = Arc<dyn Any + Send + Sync>;

/// The values that suites have set up on this cluster, by suite and type.
#[derive(Default)]
pub(crate) struct Fixtures(Mutex<HashMap<(String, TypeId), FixtureValue>>);

impl Fixtures {
    pub fn insert<T: Send + Sync + 'static>(&self, suite: &str, value: T) -> Result<()> {
        let earlier = self.0.lock().unwrap().insert((suite.to_owned(), TypeId::of::<T>()), Arc::new(value));
        ensure!(earlier.is_none(), "two fixtures give a {}; wrap one in a type of its own", type_name::<T>());
        Ok(())
    }

    pub fn get<T: Send + Sync + 'static>(&self, suite: &str) -> Result<Arc<T>> {
        let value = self.0.lock().unwrap().get(&(suite.to_owned(), TypeId::of::<T>())).cloned();
        value.and_then(|value| value.downcast().ok()).with_context(|| {
            format!(
                "the suite {suite} has no fixture that gives a {}; add one with `Suite::fixture`",
                type_name::<T>()
            )
        })
    }

    /// Drops a suite's values. One that holds a `Context` would otherwise keep this environment alive.
    pub fn remove(&self, suite: &str) {
        let removed: Vec<_> = self.0.lock().unwrap().extract_if(|(owner, _), _| owner == suite).collect();
        drop(removed);
    }
}
