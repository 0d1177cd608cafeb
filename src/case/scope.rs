//! One running case: its namespace, log, policy, recording and clean-up.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{
    CasePolicy, Environment, Severity,
    cleanup::{CleanupStack, REQUEST_LIMIT},
    gates::Gates,
    node::OpenFaults,
    watchdog::Watchdog,
};
use crate::{
    api::{self, Retried, Timeout},
    cluster::{ClusterHandle, RUN_LABEL},
    deadline,
    observe::Recording,
    output::{CaseLog, Warning, secrets::scrub},
};

/// The state of one running case. A suite's set-up, fixtures and teardown also share one `CaseScope`.
pub(crate) struct CaseScope {
    pub environment: Arc<Environment>,
    pub suite: String,
    /// The cluster, with the namespace that was made for the case as its default.
    pub home: ClusterHandle,
    pub log: CaseLog,
    pub policy: CasePolicy,
    pub recording: Recording,
    pub cleanup: CleanupStack,
    pub watchdog: Watchdog,
    /// `None` unless the case has declared that it breaks nodes.
    pub(super) faults: Option<Arc<Mutex<OpenFaults>>>,
    pub retried: Retried,
    pub findings: super::Findings,
    /// The namespace has a name that a later case may use again.
    has_fixed_namespace: bool,
    warnings: Mutex<Vec<Warning>>,
}

impl CaseScope {
    /// Creates the namespace, and starts recording. `name` is `suite::case`, or `suite` for a set-up.
    pub async fn open(
        environment: &Arc<Environment>,
        name: &str,
        wanted_namespace: Option<&str>,
        policy: CasePolicy,
        gates: &Gates,
    ) -> Result<Arc<Self>> {
        let log = CaseLog::new(environment.echo.then_some(name));
        let observer = api::within(REQUEST_LIMIT, environment.observer()).await?;
        let created =
            api::within(REQUEST_LIMIT, provide_namespace(environment, name, wanted_namespace)).await;
        let (namespace, is_new) = created.context("cannot create the case's namespace")?;
        environment.namespaces.lock().unwrap().extend(is_new.then(|| namespace.clone()));
        log.write(format_args!("namespace {namespace}"));
        let timeout = Timeout { limit: environment.wait_timeout, log: log.clone() };
        let home = ClusterHandle::new(environment.cluster.clone(), &namespace, timeout);
        Ok(Arc::new(Self {
            environment: environment.clone(),
            suite: name.split("::").next().unwrap_or(name).to_owned(),
            recording: observer.record(&namespace, is_new, policy.records_all_namespaces).await,
            cleanup: CleanupStack::new(home.clone(), policy, is_new),
            watchdog: Watchdog::new(environment.operator.clone(), log.started, gates.operator, policy),
            faults: gates.node_faults.then(Arc::default),
            retried: Retried::default(),
            findings: Default::default(),
            has_fixed_namespace: wanted_namespace.is_some(),
            warnings: Mutex::default(),
            home,
            log,
            policy,
        }))
    }

    /// Waits until pods can be created in the case's namespace.
    pub async fn wait_until_pods_are_admitted(&self) -> Result<()> {
        let recorded = self.recording.has_account(|account| self.home.admits_pods(account));
        // Asking the recording saves two requests. But its watch may lag or be refused, so the server is asked next.
        let is_watched = self.cleanup.owns_namespace && self.environment.observer().await?.watches_accounts();
        if deadline::timeout(Duration::from_millis(if is_watched { 3000 } else { 250 }), recorded)
            .await
            .is_ok()
        {
            return Ok(());
        }
        let admitted = self.home.wait_until_pods_are_admitted().await;
        // A namespace that was there before may be one whose ServiceAccounts this user cannot read.
        admitted.or_else(|error| {
            if !self.cleanup.owns_namespace && api::refusal(&error).is_some() { Ok(()) } else { Err(error) }
        })
    }

    /// Returns when an operator exit, or an image that cannot be pulled, fails the case. That may be never.
    pub async fn outside_failure(&self) -> Error {
        let operator_exit = async {
            self.watchdog.unexpected_exit().await;
            self.judge_operator_exits().err()
        };
        tokio::select! {
            Some(error) = operator_exit => error,
            cause = self.recording.stuck_on_an_image(), if !self.policy.allows_pull_errors => anyhow!(
                "{cause}\nList the image in operator.images, or if this is meant, mark the case `allows_pull_errors()`."
            ),
            else => std::future::pending().await,
        }
    }

    /// Runs `work`, during which no exit of the operator fails the case. Returns each that would have, with its time.
    pub async fn collecting_operator_exits<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> (T, Vec<(Instant, Error)>) {
        self.watchdog.allow_exits();
        (work.await, self.watchdog.end_allowance())
    }

    /// Checks with the server whether the operator has exited unexpectedly, and fails or warns if it has.
    pub async fn check_operator(&self) -> Result<()> {
        self.watchdog.refresh().await?;
        self.judge_operator_exits()
    }

    fn judge_operator_exits(&self) -> Result<()> {
        self.watchdog.claim_exits().or_else(|exit| self.fail_or_warn(self.policy.operator_exit, exit))
    }

    /// Returns the error, or records it as a warning of the case. The same warning is recorded once.
    pub fn fail_or_warn(&self, severity: Severity, error: Error) -> Result<()> {
        if self.fails_on(severity) {
            return Err(error);
        }
        let (text, mut warnings) = (format!("{error:#}"), self.warnings.lock().unwrap());
        if warnings.iter().all(|earlier| earlier.text.lines().next() != text.lines().next()) {
            self.log.write(format_args!("warning: {text}"));
            warnings.push(Warning { text, is_serious: severity == Severity::FailIfStrict });
        }
        Ok(())
    }

    pub fn fails_on(&self, severity: Severity) -> bool {
        severity == Severity::Fail || (severity == Severity::FailIfStrict && self.environment.strict)
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let scrubbed = |warning: &Warning| Warning { text: scrub(&warning.text), ..*warning };
        self.warnings.lock().unwrap().iter().map(scrubbed).collect()
    }

    /// Whether the namespace is one that was made for this case.
    pub fn owns(&self, namespace: Option<&str>) -> bool {
        self.cleanup.owns_namespace && namespace == Some(&self.home.namespace)
    }

    /// Cleans up until the case's pods are gone. It goes on after an error, and returns them all.
    ///
    /// If there was no error, [`finish_closing`](Self::finish_closing) then waits for the namespace.
    pub async fn close(&self, has_failed: bool) -> Vec<Error> {
        self.log.write("clean up");
        let mut errors = self.cleanup.run_deferred().await;
        errors.extend(self.cleanup.delete_objects().await);
        // This is the last check, because a later exit of the operator may be the next case's doing.
        errors.extend(self.check_operator().await.err().filter(|_| !has_failed));
        errors
    }

    /// Waits until the namespace and the remaining objects are gone.
    pub async fn finish_closing(&self) -> Vec<Error> {
        // Kubernetes may still be sweeping a namespace that the runner has finalized, and it does so by name.
        let deleter = self.environment.namespace_deleter.as_ref().filter(|_| !self.has_fixed_namespace);
        let (namespace, objects) = self.cleanup.wait_until_all_is_gone(deleter).await;
        let judged = objects.into_iter().map(|error| self.fail_or_warn(self.policy.object_stays, error));
        namespace.into_iter().chain(judged.filter_map(Result::err)).collect()
    }
}

/// Returns the namespace's name, and whether it is new.
async fn provide_namespace(
    environment: &Environment,
    case: &str,
    wanted: Option<&str>,
) -> Result<(String, bool)> {
    let api = Api::<Namespace>::all(environment.cluster.server.client.clone());
    if let Some(name) = wanted {
        match api.get_opt(name).await {
            Ok(None) => {}
            // A user who may work in only this namespace may not be allowed to read the Namespace itself.
            Err(kube::Error::Api(status)) if status.code == 403 => return Ok((name.to_owned(), false)),
            found => return Ok((found.map(|_| name.to_owned())?, false)),
        }
    }
    let own_name = case.rsplit("::").next().unwrap_or(case).to_lowercase();
    let slug: String = own_name.replace(|c: char| !c.is_ascii_alphanumeric(), "-").chars().take(24).collect();
    let namespace: Namespace = serde_json::from_value(json!({"metadata": {
        "name": wanted,
        "generateName": format!("e2e-{}-", slug.trim_matches('-')),
        "labels": {"app.kubernetes.io/managed-by": "kind-e2e", RUN_LABEL: environment.cluster.state.name},
        "annotations": {"kind-e2e.local/case": case},
    }}))?;
    Ok((api.create(&Default::default(), &namespace).await?.name_any(), true))
}
