//! The life of a context: its namespace, and undoing what its case did.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context as _, Error, Result, anyhow};
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Namespace, Pod, ServiceAccount};
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::{Conduct, Context, Stage};
use crate::{
    api::{self, Patience, Wait, WaitAll},
    cluster::RUN_LABEL,
    deadline::{self, timeout},
    event::CaseLog,
    manifest::Mismatch,
};

const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const RECOVERY: Duration = Duration::from_mins(6);

impl Context {
    pub(crate) async fn open(
        stage: &Arc<Stage>,
        case: &str,
        conduct: Conduct,
        log: &CaseLog,
    ) -> Result<Self> {
        let observer = api::within(REQUEST_LIMIT, stage.observer()).await?;
        let own_name = case.rsplit("::").next().unwrap_or(case);
        let slug: String = own_name
            .to_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-")
            .chars()
            .take(24)
            .collect();
        let metadata = json!({
            "generateName": format!("e2e-{}-", slug.trim_matches('-')),
            "labels": {"app.kubernetes.io/managed-by": "kind-e2e", RUN_LABEL: stage.cluster.name()},
            "annotations": {"kind-e2e.local/case": case},
        });
        let namespace: Namespace = serde_json::from_value(json!({"metadata": metadata}))?;
        let (api, params) = (Api::all(stage.cluster.server.client.clone()), Default::default());
        let created = api::within(REQUEST_LIMIT, async { Ok(api.create(&params, &namespace).await?) });
        let name = created.await.context("cannot create the case's namespace")?.name_any();
        log.write(format_args!("namespace {name}"));
        Ok(Self {
            stage: stage.clone(),
            recording: Arc::new(observer.record(&name).await),
            namespace: name.as_str().into(),
            home: name.into(),
            log: log.clone(),
            debts: Arc::default(),
            writes: TaskTracker::new(),
            conduct,
        })
    }

    /// A pod is refused until its ServiceAccount exists and, before 1.24, has a token.
    pub(crate) async fn accepts_pods(&self) -> Result<()> {
        let needs_token = self.server_version().number().minor < 24;
        let recorded = self.recording.has_account(|account| !needs_token || account["secrets"].is_array());
        // That costs no request. But it may have come before the recording began, or a watch may lag.
        if self.namespace == self.home && timeout(Duration::from_millis(250), recorded).await.is_ok() {
            return Ok(());
        }
        let usable = |account: &ServiceAccount| {
            Mismatch::unless(!needs_token || account.secrets.is_some(), "it has no token")
        };
        let patience = Patience::unlogged(self.stage.wait_timeout.max(Duration::from_secs(30)));
        Wait::new(self.api(), "ServiceAccount", "default", patience).until(usable).await.map(drop)
    }

    /// Runs the case's clean-ups alone, and leaves its objects and its namespace.
    pub(crate) async fn leave(&self) -> Vec<Error> {
        self.writes.close();
        let _ = timeout(Duration::from_secs(5), self.writes.wait()).await;
        // Mending a node or the operator has its own deadlines, and is worth waiting for.
        let is_mending = self.conduct.breaks_nodes || self.debts.lock().unwrap().has_previous_operator;
        let limit = self.clean_up_limit();
        self.run_clean_ups(if is_mending { limit.max(RECOVERY) } else { limit * 2 }).await
    }

    /// Runs the case's clean-ups, deletes its objects in reverse, and waits until its pods are gone.
    ///
    /// It goes on after an error. If there was none, `wait_for_the_rest` ends the clean-up.
    pub(crate) async fn close(&self, has_failed: bool) -> Vec<Error> {
        self.log("clean up");
        let mut errors = self.leave().await;
        if !self.conduct.leaves_objects {
            errors.extend(self.delete_objects().await);
            errors.extend(api::within(REQUEST_LIMIT, self.start_emptying()).await.err());
            let pods = WaitAll::new(self.api::<Pod>(), "Pod", "", Patience::unlogged(self.clean_up_limit()));
            errors.extend(pods.gone().await.err());
        }
        // Later deaths may be the doing of the next case.
        errors.extend(self.check_operator().await.err().filter(|_| !has_failed));
        errors
    }

    /// Waits until the namespace is gone, and the objects that `close` did not wait for.
    pub(crate) async fn wait_for_the_rest(&self) -> Vec<Error> {
        let (limit, mut errors) = (self.clean_up_limit(), Vec::new());
        let deadline = deadline::after(limit);
        let mut objects = std::mem::take(&mut self.debts.lock().unwrap().going);
        if self.awaits_its_namespace() {
            let namespace =
                Wait::new(self.api::<Namespace>(), "Namespace", &self.namespace, Patience::unlogged(limit));
            match namespace.gone().await {
                Ok(()) => objects.retain(|object| !object.is_in(&self.namespace)),
                Err(error) => errors.push(error),
            }
        }
        for object in objects {
            errors.extend(object.gone(&until(deadline)).await.or_else(|error| self.object(error)).err());
        }
        errors
    }

    /// Whether only the namespace is still to be waited for, and a fresh look shows nothing that could hold it.
    pub(crate) async fn is_only_waiting(&self) -> bool {
        let is_all_inside =
            self.debts.lock().unwrap().going.iter().all(|object| object.is_in(&self.namespace));
        let look = api::within(Duration::from_secs(5), self.server().has_finalizers_in(&self.namespace));
        self.awaits_its_namespace() && is_all_inside && matches!(look.await, Ok(false))
    }

    fn awaits_its_namespace(&self) -> bool {
        // In kuttl a namespace that stays fails its case, so there it is always waited for.
        !self.conduct.leaves_objects && (!self.stage.is_disposable || self.conduct.is_lenient)
    }

    async fn delete_objects(&self) -> Vec<Error> {
        let (deadline, mut errors) = (deadline::after(self.clean_up_limit()), Vec::new());
        let objects = std::mem::take(&mut self.debts.lock().unwrap().objects);
        for object in objects.into_iter().rev() {
            match api::within(REQUEST_LIMIT, object.delete()).await {
                Err(error) => errors.push(error),
                // A volume stays while an earlier object uses it. And kuttl waits for no single object.
                Ok(()) if object.kind.starts_with("PersistentVolume") || self.conduct.is_lenient => {
                    self.debts.lock().unwrap().going.push(object);
                }
                Ok(()) => errors.extend(object.gone(&until(deadline)).await.err()),
            }
        }
        errors
    }

    /// A wait's own timeout may be short on purpose. A namespace takes over five seconds to go.
    fn clean_up_limit(&self) -> Duration {
        self.stage.wait_timeout.max(Duration::from_secs(30)).max(self.conduct.clean_up_limit)
    }

    async fn run_clean_ups(&self, limit: Duration) -> Vec<Error> {
        let mut errors = Vec::new();
        let next = || self.debts.lock().unwrap().clean_ups.pop();
        while let Some(clean_up) = next() {
            errors.extend(match timeout(limit, AssertUnwindSafe(clean_up).catch_unwind()).await {
                Ok(Ok(result)) => result.err(),
                Ok(Err(_)) => Some(anyhow!("a deferred clean-up panicked")),
                Err(_) => Some(anyhow!("a deferred clean-up did not end within {}", deadline::shown(limit))),
            });
        }
        errors
    }

    /// The namespace's controller would get to the pods only after five seconds.
    async fn start_emptying(&self) -> Result<()> {
        match self.api::<Namespace>().delete(&self.namespace, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            deleted => drop(deleted.context("cannot delete the namespace")?),
        }
        let deleted =
            self.api::<Pod>().delete_collection(&DeleteParams::default(), &Default::default()).await;
        deleted.map(drop).context("cannot delete the pods")
    }
}

fn until(deadline: Instant) -> Patience {
    Patience::unlogged(Duration::from_secs(deadline::left_until(deadline).as_secs().max(1)))
}
