//! One trial: it takes steps on one copy of the resource, and cleans up after itself.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use kube::{Api, api::DynamicObject, runtime::watcher::ListSemantic};
use serde_json::Value;

use super::{
    Condition, End, Observation, Setup, Step, Trace,
    closing::{Opened, close},
    references::{applied_in, generated},
    tracker::Tracker,
};
use crate::{
    api::{self, Informer, Query},
    case::{CaseScope, Context, Gates, Skip},
    deadline,
    manifest::ObjectKey,
    operator::{Build, Isolation, Operator, Process, View},
};

pub(super) struct Trial {
    pub setup: Setup,
    /// Its default namespace is the trial's.
    pub cx: Context,
    pub operator: Arc<Operator>,
    /// The process that serves this trial alone, if it has one.
    pub process: Option<Arc<Process>>,
    pub tracker: Arc<Mutex<Tracker>>,
    pub trace: Trace,
    /// The resource as the server first stored it. It is null until then.
    pub created: Value,
    /// The sample's other objects, and those that are made up for the spec.
    pub supplies: Vec<Value>,
    /// Some step so far provokes errors.
    pub is_provoked: bool,
    /// When the last step began that did more than wait.
    pub began: Instant,
    /// The objects that the operator keeps changing. No step waits for them.
    pub looping: BTreeSet<ObjectKey>,
    /// The failed dials of the present process that came before it had a resource.
    pub early_dials: u64,
    pub opened: Arc<Opened>,
    informers: Vec<Informer>,
}

impl Trial {
    /// Starts a trial in the case's own namespace, or else in a new one. The end of the case closes it.
    pub async fn open(case: &Context, setup: Setup, is_in_own_namespace: bool) -> Result<Self> {
        let environment = &case.scope.environment;
        if setup.runs_alone && !environment.may_disrupt {
            return Err(Skip(
                "the sample has a cluster-wide object, which on an existing cluster takes --allow-disruption"
                    .to_owned(),
            )
            .into());
        }
        let turn = environment.trials.clone();
        let turn: Box<dyn Send> = if setup.runs_alone {
            Box::new(turn.write_owned().await)
        } else {
            Box::new(turn.read_owned().await)
        };
        let mut trial = Self::beside(case, setup, is_in_own_namespace).await?;
        if trial.setup.facts.has_proxy {
            let local =
                trial.operator.local.as_ref().context("the operator does not run as a local process")?;
            local.pause().await?;
            let process = Arc::new(local.process_for(trial.setup.build, trial.isolation()).await?);
            trial.process = Some(trial.opened.process.get_or_init(|| process).clone());
        } else {
            ensure!(
                trial.operator.runs_previous() == (trial.setup.build == Build::Previous),
                "the other build is deployed"
            );
            trial.operator.ready().await?;
        }
        *trial.opened.turn.lock().unwrap() = Some(turn);
        Ok(trial)
    }

    /// Like `open`, for a trial that shares the turn of another.
    pub(super) async fn beside(case: &Context, setup: Setup, is_in_own_namespace: bool) -> Result<Self> {
        let (environment, mut cx) = (&case.scope.environment, case.clone());
        if !is_in_own_namespace {
            cx = Context::new(
                CaseScope::open(environment, "trial", None, case.scope.policy, &Gates::default()).await?,
            );
        }
        let tracker = Arc::<Mutex<Tracker>>::default();
        let opened = Arc::new(Opened::new(&cx, !is_in_own_namespace, &tracker));
        case.defer(close(opened.clone()));
        if setup.facts.is_confirming {
            // A rollout that ends within one pass of the operator causes races that real pods do not.
            cx.cluster.slow_down_pods_in(cx.namespace(), Duration::from_millis(800));
        }
        Ok(Self {
            operator: environment.operator.clone().context("the operator is not deployed")?,
            looping: setup
                .facts
                .baseline
                .iter()
                .flat_map(|it| &it.created.looping)
                .map(|it| it.object.clone())
                .collect(),
            process: None,
            trace: Trace::default(),
            created: Value::Null,
            supplies: Vec::new(),
            is_provoked: false,
            began: Instant::now(),
            early_dials: 0,
            informers: Vec::new(),
            setup,
            cx,
            tracker,
            opened,
        })
    }

    /// Takes one more step, and adds what follows from it to the trace.
    pub async fn take(&mut self, step: &Step, later: &[Step]) -> Result<()> {
        if self.created.is_null() && step.spec().is_some() {
            self.prepare([std::slice::from_ref(step), later].concat()).await?;
        }
        self.is_provoked |= step.provokes_errors();
        if !matches!(step, Step::Await(_)) {
            self.began = Instant::now();
            self.tracker().begin_step(&self.setup.facts);
            self.process.iter().for_each(|process| process.traffic().begin_step());
        }
        let observation = match self.act(step).await {
            Ok(Some(end)) => self.observe(Observation { end, ..Observation::default() }).await?,
            Ok(None) => {
                let waited = self.settle(step).await?;
                self.observe(waited).await?
            }
            Err(error) => Observation {
                end: End::Refused(api::refusal(&error).map(str::to_owned).ok_or(error)?),
                ..Observation::default()
            },
        };
        self.trace.steps.push(step.clone());
        self.trace.observations.push(observation);
        Ok(())
    }

    pub fn tracker(&self) -> MutexGuard<'_, Tracker> {
        self.tracker.lock().unwrap()
    }

    pub fn isolation(&self) -> Isolation {
        let view = if self.setup.kind.is_namespaced && !self.setup.sees_all_namespaces {
            View::Namespace
        } else {
            View::Cluster
        };
        Isolation {
            view: view(self.cx.namespace().to_owned()),
            has_own_network: self.setup.sample.own_network,
        }
    }

    pub fn name(&self) -> String {
        ObjectKey::of(&self.setup.sample.resource).name
    }

    pub(super) fn api(&self) -> Api<DynamicObject> {
        self.setup.kind.api(&self.cx.cluster.server, Some(self.cx.namespace()))
    }

    /// Applies the objects that the resource needs, starts the trial's own operator, and begins to follow changes.
    async fn prepare(&mut self, steps: Vec<Step>) -> Result<()> {
        if let Some(Condition::Name(name)) = steps[0].condition() {
            self.setup.sample = Arc::new(self.setup.sample.named(name));
        }
        let (cx, sample) = (self.cx.clone(), self.setup.sample.clone());
        self.supplies = [sample.companions.clone(), generated(&steps, &self.setup.keys)].concat();
        self.supply(applied_in(&steps[0], true, &self.supplies)).await?;
        cx.scope.wait_until_pods_are_admitted().await?;
        if self.process.is_some() {
            self.start_process().await?;
        } else {
            if !sample.companions.is_empty()
                || !cx.scope.owns(Some(cx.namespace()))
                || !cx.cluster.can.is_ours
            {
                // What others make for the earlier objects or the namespace must not be taken for the resource's.
                let _ = cx.scope.recording.quiet_for(Duration::from_secs(1), Duration::from_secs(10)).await;
            }
            self.refresh().await?;
            let tracker = &mut *self.tracker();
            tracker.passed_over.extend(tracker.objects.drain().map(|(uid, _)| uid));
        }
        let namespace = Some(cx.namespace()).filter(|_| self.setup.kind.is_namespaced);
        let key = ObjectKey {
            namespace: namespace.unwrap_or_default().to_owned(),
            ..ObjectKey::of(&sample.resource)
        };
        self.tracker().resource.0.clone_from(&key);

        let (tracker, watches_all_pods) = (self.tracker.clone(), sample.selector.is_none());
        // The recording may have the resource in another version, whose status differs.
        cx.scope.recording.follow(move |object, is_deleted| {
            if ObjectKey::of(object) != key {
                let mut tracker = tracker.lock().unwrap();
                tracker.see(object, is_deleted);
                watches_all_pods.then(|| tracker.see_pod(object, is_deleted));
            }
        });
        let resource = Query { name: Some(self.name()), ..Query::new(self.setup.kind.clone(), namespace) };
        let pods = sample.selector.clone().map(|labels| Query {
            labels: Some(labels),
            ..Query::new(api::Kind::pod(), Some(cx.namespace()))
        });
        let watches = [(resource, Tracker::see as fn(&mut Tracker, &Value, bool))].into_iter();
        for (query, see) in watches.chain(pods.map(|query| (query, Tracker::see_pod as _))) {
            let tracker = self.tracker.clone();
            let see = move |object, is_deleted| see(&mut tracker.lock().unwrap(), &object, is_deleted);
            self.informers.push(query.informer(&cx.cluster.server, ListSemantic::Any, see).await);
        }
        Ok(())
    }

    /// Starts a process in place of the present one, and waits until it has listed the resources or has exited.
    pub async fn start_process(&mut self) -> Result<()> {
        let Some(process) = &self.process else { return Ok(()) };
        process.start()?;
        let deadline = deadline::after(self.setup.waits.limit);
        // The requests that an operator makes as it starts must not be taken for a resource's.
        let is_up = || {
            let traffic = process.traffic();
            let is_calm = !self.created.is_null()
                || traffic.last_new_request.is_some_and(|at| at.elapsed() > Duration::from_millis(150));
            is_calm && traffic.listed.contains(&self.setup.kind.resource.plural)
        };
        while !is_up() && process.exit().is_none() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        self.early_dials = process.failed_dials();
        if self.created.is_null() {
            process.ensure_running().context("it had no resource yet")
        } else {
            Ok(())
        }
    }
}
