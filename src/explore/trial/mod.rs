//! A trial: a few actions on one copy of the resource, with a namespace and a process of the operator for itself.

mod health;
mod observe;
mod references;
mod settle;
mod state;
mod step;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, bail, ensure};
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

pub(super) use self::{
    references::references,
    settle::{Pace, Wait},
    state::{COUNT, Difference, Leaves, NAMESPACE, Noise, ObjectId, State, VARIES, is_a_workload},
    step::{Action, Crash, Loop, Step},
};
use super::plan::Subject;
use crate::{
    api::{self, Kind},
    case::{CaseScope, Context, Gates},
    deadline,
    manifest::describe,
    operator::Dedicated,
    output::last_lines,
    suites::sample::Readiness,
};

/// How the trials on one cluster are run.
#[derive(Clone)]
pub(super) struct Trials {
    pub subject: Arc<Subject>,
    pub kind: Kind,
    /// The sample's other objects, but for the cluster-wide ones, which all trials share.
    pub companions: Arc<[Value]>,
    pub pace: Pace,
    /// `None` if the sample itself does not become ready here.
    pub ready: Option<Readiness>,
    /// The objects that the operator keeps changing even with the sample. No trial waits for them.
    pub restless: BTreeSet<String>,
    /// Set if two trials cannot run at once.
    pub turn: Option<Arc<tokio::sync::Mutex<()>>>,
}

struct Trial<'a> {
    trials: &'a Trials,
    scope: Arc<CaseScope>,
    process: Arc<Dedicated>,
    api: Api<DynamicObject>,
    /// The resource's kind and name.
    title: String,
    /// The failed dials of the trial's earlier processes, and all that came before the present step.
    dials: u64,
    earlier_dials: u64,
}

impl Trials {
    /// The same trials with longer waits, slower pods and restarts, to tell a fault from an operator that is only slow.
    pub fn patient(&self) -> Self {
        let pace = Pace {
            quiet: self.pace.quiet + Duration::from_millis(1500),
            stall: self.pace.stall * 2,
            deletion: self.pace.deletion * 2,
            is_patient: true,
        };
        Self { pace, ..self.clone() }
    }

    /// Runs one trial. It has a step for each action, up to the first that is refused or crashes the operator.
    pub async fn run(&self, cx: &Context, actions: &[Action]) -> Result<Vec<Step>> {
        let _turn = futures::future::OptionFuture::from(self.turn.as_ref().map(|turn| turn.lock())).await;
        let scope = CaseScope::open(
            &cx.scope.environment,
            "explore::trial",
            None,
            cx.scope.policy,
            &Gates::default(),
        )
        .await?;
        // If the case is interrupted, its own clean-up closes the trial.
        let open = Arc::new(Mutex::new(Some((scope.clone(), None))));
        cx.defer(close(open.clone()));
        let process = scope.dedicate_operator(self.subject.own_network).await?;
        *open.lock().unwrap() = Some((scope.clone(), Some(process.clone())));
        let api = self.kind.api(&cx.cluster.server, Some(&scope.home.namespace));
        let mut trial = Trial {
            trials: self,
            scope,
            process,
            api,
            title: describe(&self.subject.resource),
            dials: 0,
            earlier_dials: 0,
        };
        let steps = trial
            .run(actions)
            .await
            .with_context(|| format!("in the trial in {}", trial.scope.home.namespace));
        let closed = close(open).await;
        steps.and_then(|steps| closed.map(|()| steps))
    }
}

impl Trial<'_> {
    async fn run(&mut self, actions: &[Action]) -> Result<Vec<Step>> {
        let cluster = self.scope.home.clone();
        if self.trials.pace.is_patient {
            cluster.slow_down_pods_in(&cluster.namespace);
        }
        for object in self.trials.companions.iter().chain(&references(actions.iter())) {
            cluster.server.apply(&cluster.api_of(object).await?, object, cluster.timeout.limit).await?;
        }
        self.start().await?;
        ensure!(
            self.process.exit().is_none(),
            "the operator has exited before it had a resource:\n{}",
            self.last_lines()
        );
        self.scope.wait_until_pods_are_admitted().await?;
        let mut steps = Vec::<Step>::new();
        for action in actions {
            if steps.last().is_some_and(|step| step.refused.is_some() || step.crash.is_some()) {
                break;
            }
            let (began, mut wait) = (Instant::now(), Wait::default());
            self.earlier_dials = self.dials + self.process.failed_dials();
            self.process.traffic().begin_step();
            let refused = self.act(action, steps.is_empty()).await?;
            let settles = refused.is_none() && !matches!(action, Action::Delete);
            if settles {
                self.settle(&mut wait).await?;
            }
            let mut step = Step { refused, ..self.observe(action, began, wait.clone()).await? };
            // A creation that only prepares a change is not judged.
            let is_judged = !steps.is_empty() || matches!(actions, [_] | [_, Action::Delete]);
            if self.trials.pace.is_patient && settles && is_judged && step.has_settled() {
                self.start().await?;
                self.settle(&mut wait).await?;
                let restarted = self.observe(action, began, wait).await?;
                (step.crash, step.restarted) = (restarted.crash.clone(), Some(Box::new(restarted)));
            }
            steps.push(step);
        }
        Ok(steps)
    }

    /// Returns the server's message if it refuses.
    async fn act(&mut self, action: &Action, is_first: bool) -> Result<Option<String>> {
        let (subject, cluster) = (self.trials.subject.clone(), self.scope.home.clone());
        let spec = match action {
            Action::Restart => return self.start().await.map(|()| None),
            Action::Delete => return self.delete().await,
            Action::Set(spec) => spec,
            Action::SetAndKill(spec, write) => {
                self.process.traffic().cut_after = Some(write.clone());
                spec
            }
        };
        if is_first {
            return refusal(
                cluster.server.create(&self.api, &subject.with_spec(spec), cluster.timeout.limit).await,
            );
        }
        // A merge patch would not remove a key from a map.
        let patch = Patch::<()>::Json(serde_json::from_value(
            json!([{"op": "add", "path": "/spec", "value": spec}]),
        )?);
        let change = || async { Ok(self.api.patch(subject.name(), &PatchParams::default(), &patch).await?) };
        refusal(api::retry_while_webhook_is_down(cluster.timeout.limit, change).await)
    }

    /// Starts a process in place of the present one, and waits until it watches the resource or has exited.
    async fn start(&mut self) -> Result<()> {
        self.dials += self.process.failed_dials();
        self.process.start()?;
        let (limit, plural) =
            (self.scope.home.timeout.limit.max(Duration::from_mins(1)), &self.trials.kind.resource.plural);
        let deadline = deadline::after(limit);
        while !self.process.traffic().listed.contains(plural) && self.process.exit().is_none() {
            if tokio::time::Instant::now() > deadline {
                bail!(
                    "the operator has not listed {plural} within {}; it must take its server from KUBECONFIG. Its log:\n{}",
                    deadline::shown(limit),
                    self.last_lines()
                );
            }
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        Ok(())
    }

    /// Waits until the resource is gone, or the operator has stopped working on that.
    async fn delete(&self) -> Result<Option<String>> {
        let (name, began) = (self.trials.subject.name(), Instant::now());
        if let Some(message) =
            refusal(self.api.delete(name, &DeleteParams::background()).await.map_err(Into::into))?
        {
            return Ok(Some(message));
        }
        loop {
            tokio::time::sleep(Duration::from_millis(300)).await;
            let changed =
                self.scope.recording.last_change_of(&health::BUSY_KINDS).map_or(began, |at| at.max(began));
            let has_stalled = changed.elapsed() > self.trials.pace.deletion
                || began.elapsed() > deadline::scaled(Duration::from_mins(2));
            if has_stalled
                || self.process.exit().is_some()
                || self.api.get_metadata_opt(name).await?.is_none()
            {
                return Ok(None);
            }
        }
    }

    fn last_lines(&self) -> String {
        last_lines(&self.scope.log.dated(&self.process.log()), 15)
    }
}

fn refusal<T>(reply: Result<T>) -> Result<Option<String>> {
    reply
        .map(|_| None)
        .or_else(|error| api::refusal(&error).map(|message| Some(message.to_owned())).ok_or(error))
}

type Open = Arc<Mutex<Option<(Arc<CaseScope>, Option<Arc<Dedicated>>)>>>;

/// Kills the trial's operator and removes its namespace. Nobody is left to remove a finalizer, so that is done here.
async fn close(open: Open) -> Result<()> {
    let Some((scope, process)) = open.lock().unwrap().clone() else { return Ok(()) };
    process.inspect(|process| process.kill());

    for object in scope.recording.objects() {
        let is_the_operators = |finalizer: &Value| finalizer != "kubernetes.io/pvc-protection";
        if object["metadata"]["finalizers"].as_array().is_some_and(|all| all.iter().any(is_the_operators)) {
            let (name, patch) = (
                object["metadata"]["name"].as_str().unwrap_or_default(),
                Patch::Merge(json!({"metadata": {"finalizers": null}})),
            );
            // If this fails for an object that is still there, the wait for the namespace names it.
            let _ = scope.home.api_of(&object).await?.patch(name, &PatchParams::default(), &patch).await;
        }
    }
    let mut errors = scope.close(true).await;
    errors.extend(scope.finish_closing().await);
    *open.lock().unwrap() = None;
    errors.into_iter().next().map_or(Ok(()), Err)
}
