use std::{
    collections::BTreeSet,
    fmt::Display,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout_at;
use tokio_util::task::TaskTracker;

use super::{Conduct, Stage};
use crate::{
    api::{self, Created, Ledger, Object, Patience, PodHandle, Server, Wait, WaitAll, conditions::ready},
    deadline::{self, Expired},
    event::{CaseLog, secrets},
    manifest::{self, Mismatch},
    observe::Recording,
    version::ServerVersion,
};

/// A case's way to the cluster. It is cheap to clone.
///
/// Every case has a namespace of its own, where names are looked up and objects go by default.
/// However the case ends, its clean-ups run, the objects that it created are deleted in reverse
/// order, and then its namespace is.
#[derive(Clone)]
pub struct Context {
    pub(crate) stage: Arc<Stage>,
    pub(super) namespace: Arc<str>,
    /// The namespace that was made for the case, which `in_namespace` does not change.
    pub(super) home: Arc<str>,
    pub(super) log: CaseLog,
    pub(super) debts: Arc<Mutex<Debts>>,
    pub(super) conduct: Conduct,
    pub(super) recording: Arc<Recording>,
    /// Those that may create an object. The clean-up waits for them.
    pub(super) writes: TaskTracker,
}

/// What the clean-up has to undo, oldest first.
#[derive(Default)]
pub(super) struct Debts {
    pub clean_ups: Vec<BoxFuture<'static, Result<()>>>,
    pub objects: Vec<Created>,
    /// Deleted, and not waited for yet.
    pub going: Vec<Created>,
    /// Each as its node and its description.
    pub open_faults: BTreeSet<(String, &'static str)>,
    /// Nodes that must be shown to work again.
    pub mended_nodes: BTreeSet<String>,
    pub has_killed_operator: bool,
    pub has_previous_operator: bool,
    pub warnings: Vec<String>,
}

/// The cluster.
impl Context {
    /// The case's namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The same context, with another namespace as the default for names and objects.
    ///
    /// What it creates there is cleaned up as usual. That namespace itself is not deleted.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// A name for a cluster-wide object that no other case uses.
    pub fn unique_name(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.home)
    }

    /// A client with full rights, for anything that the helpers do not cover.
    pub fn client(&self) -> Client {
        self.server().client.clone()
    }

    /// The API of a kind, in the case's namespace if the kind has namespaces.
    pub fn api<K: Object>(&self) -> Api<K> {
        api::api_for(&self.server().client, &self.namespace)
    }

    /// The version that the server reports.
    pub fn server_version(&self) -> &ServerVersion {
        &self.server().version
    }

    /// Whether the server serves a kind, as in `serves("batch/v1", "CronJob")`.
    pub async fn serves(&self, api_version: &str, kind: &str) -> Result<bool> {
        self.server().serves(api_version, kind).await
    }

    /// The nodes that are ready and take ordinary pods.
    pub async fn workers(&self) -> Result<Vec<Node>> {
        self.server().workers().await
    }

    /// Adds a line to the case's output. Unlike `println!`, it is captured and reported.
    pub fn log(&self, message: impl Display) {
        self.log.write(message);
    }

    /// Runs `clean_up` when the case ends, before its objects are deleted. The last one added runs first.
    pub fn defer(&self, clean_up: impl Future<Output = Result<()>> + Send + 'static) {
        self.debts.lock().unwrap().clean_ups.push(clean_up.boxed());
    }
}

/// Changing objects.
impl Context {
    /// Creates or updates an object, typed or written with `json!`, and returns it as stored.
    pub async fn apply(&self, object: &(impl Serialize + Sync)) -> Result<DynamicObject> {
        let object = serde_json::to_value(object)?;
        self.log(format_args!("apply {}", manifest::describe(&object)));
        let api = self.api_of(&object).await?;
        self.check_reach(&api)?;
        let cx = self.clone();
        self.create(async move { cx.server().apply(&api, &object, cx.stage.wait_timeout).await }).await
    }

    /// Checks that the server refuses an object, with `reason` somewhere in its message.
    ///
    /// A webhook that cannot be reached has refused nothing: that is retried, and then an error.
    pub async fn apply_is_refused(&self, object: &(impl Serialize + Sync), reason: &str) -> Result<()> {
        ensure!(!reason.is_empty(), "give some words of the expected message, or any mistake would pass");
        let error = match self.apply(object).await {
            Ok(_) => Mismatch::new("it was accepted").into(),
            Err(error) => match api::refusal(&error) {
                Some(message) if message.contains(reason) => return Ok(()),
                Some(message) => Mismatch::new(format!("it was refused with {message:?}")).into(),
                None => error,
            },
        };
        Err(error.context(format!("expected a refusal with {reason:?}")))
    }

    /// Applies the objects in a YAML or JSON text, in order.
    pub async fn apply_yaml(&self, text: &str) -> Result<Vec<DynamicObject>> {
        self.apply_each(manifest::objects(text).context("in the YAML text")?).await
    }

    /// Applies the objects in a file or a folder. The path is relative to e2e.toml.
    pub async fn apply_file(&self, path: impl AsRef<Path>) -> Result<Vec<DynamicObject>> {
        self.apply_each(self.read_objects(path)?).await
    }

    /// Reads what [`apply_file`](Self::apply_file) would apply, so that it can be changed first.
    pub fn read_objects(&self, path: impl AsRef<Path>) -> Result<Vec<Value>> {
        self.stage.project.read_objects(path)
    }

    /// Changes an object with a JSON merge patch: maps merge, lists are replaced, `null` removes.
    pub async fn patch<K: Object>(&self, name: &str, patch: Value) -> Result<K> {
        self.patch_in(self.api(), &K::kind(&()), name, patch).await
    }

    /// Like [`patch`](Self::patch), for an object that `apply` returned.
    pub async fn patch_object(&self, object: &DynamicObject, patch: Value) -> Result<DynamicObject> {
        let (api, kind) = self.locate(object).await?;
        self.patch_in(api, &kind, &object.name_any(), patch).await
    }

    /// Asks for an object's deletion. [`Wait::gone`] waits for it.
    pub async fn delete<K: Object>(&self, name: &str) -> Result<()> {
        self.delete_in(self.api::<K>(), &K::kind(&()), name).await
    }

    /// Like [`delete`](Self::delete), for an object that `apply` returned.
    pub async fn delete_object(&self, object: &DynamicObject) -> Result<()> {
        let (api, kind) = self.locate(object).await?;
        self.delete_in(api, &kind, &object.name_any()).await
    }
}

/// Waiting.
impl Context {
    /// Waits for one object, by watching it.
    pub fn wait<K: Object>(&self, name: &str) -> Wait<K> {
        Wait::new(self.api(), &K::kind(&()), name, self.patience())
    }

    /// Like [`wait`](Self::wait), for an object that `apply` returned. It needs no Rust type.
    pub async fn wait_object(&self, object: &DynamicObject) -> Result<Wait<DynamicObject>> {
        let (api, kind) = self.locate(object).await?;
        Ok(Wait::new(api, &kind, &object.name_any(), self.patience()))
    }

    /// Waits for the objects that a label selector, such as `"app=db"`, matches.
    pub fn wait_all<K: Object>(&self, labels: &str) -> WaitAll<K> {
        WaitAll::new(self.api(), &K::kind(&()), labels, self.patience())
    }

    /// A time limit of your own, multiplied by `--timeout-scale`.
    ///
    /// It is for a limit that you enforce yourself. Those that you hand to a wait, to
    /// [`eventually`](Self::eventually) or to [`Case::timeout`](crate::Case::timeout) are scaled already.
    pub fn scaled(&self, limit: Duration) -> Duration {
        deadline::scaled(limit)
    }

    /// Repeats `attempt` while it fails with a [`Mismatch`], for at most `limit`.
    ///
    /// This polls. It is for what cannot be watched, such as the result of a command.
    pub async fn eventually<T, F>(&self, limit: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let deadline = deadline::after(limit);
        let mut last = anyhow::anyhow!("the first attempt did not end");
        while let Ok(result) = timeout_at(deadline, attempt()).await {
            match result {
                Err(error) if error.is::<Mismatch>() => last = error,
                result => return result,
            }
            if timeout_at(deadline, tokio::time::sleep(Duration::from_millis(250))).await.is_err() {
                break;
            }
        }
        Err(last.context(Expired(format!("gave up after {}", deadline::shown(limit)))))
    }
}

/// Pods.
impl Context {
    /// A pod to run commands in, read the log of, or forward a port to.
    pub fn pod(&self, name: &str) -> PodHandle {
        PodHandle::new(self.api(), name, self.probe_image(), self.patience())
    }

    /// A BusyBox image that this cluster's nodes can run.
    pub fn probe_image(&self) -> &str {
        &self.stage.cluster.probe_image
    }

    /// Starts an idle BusyBox pod, and waits until it is ready.
    ///
    /// `spec` is merged into the pod's spec, as in `json!({"nodeName": node})`. Under the key
    /// `container` it can also hold fields for the pod's one container.
    pub async fn start_probe(&self, name: &str, mut spec: Value) -> Result<PodHandle> {
        let mut pod = api::probe_pod(name, self.probe_image());
        let fields = spec.as_object_mut().context("a probe's spec is a map, such as `json!({})`")?;
        json_patch::merge(
            &mut pod["spec"]["containers"][0],
            &fields.remove("container").unwrap_or(json!({})),
        );
        json_patch::merge(&mut pod["spec"], &spec);
        self.apply(&pod).await?;
        self.wait::<Pod>(name).until(ready()).await?;
        Ok(self.pod(name))
    }
}

impl Context {
    pub(crate) fn server(&self) -> &Server {
        &self.stage.cluster.server
    }

    pub(crate) fn patience(&self) -> Patience {
        Patience { limit: self.stage.wait_timeout, log: self.log.clone() }
    }

    /// On an existing cluster, a case that forgot `cluster_wide()` must not get further than one that has it.
    pub(crate) fn check_reach<K: kube::Resource>(&self, api: &Api<K>) -> Result<()> {
        if self.stage.may_disrupt || api.namespace() == Some(&self.home) {
            return Ok(());
        }
        let advice = "mark the case `cluster_wide()`, and pass --allow-disruption";
        self.object(anyhow::anyhow!("{} is outside the case's namespace; {advice}", api.resource_url()))
    }

    /// Has the object of a write recorded, and if it is new, removed at the end.
    ///
    /// The write outlives a case that is cut short, or its object could exist with nobody to remove it.
    pub(crate) async fn create(
        &self,
        write: impl Future<Output = Result<(DynamicObject, Option<Created>)>> + Send + 'static,
    ) -> Result<DynamicObject> {
        let cx = self.clone();
        let write_and_note = async move {
            let (stored, created) = write.await?;
            let is_outside = created.is_some() && stored.metadata.namespace.as_deref() != Some(&cx.home);
            cx.debts.lock().unwrap().objects.extend(created);
            if is_outside {
                Ledger::of_cases(&cx.stage.cluster.dir).add(&stored)?;
            }
            anyhow::Ok(stored)
        };
        let stored = self.writes.spawn(write_and_note).await??;
        let types = stored.types.clone().unwrap_or_default();
        let kind = self.server().kind(&types.api_version, &types.kind, Duration::ZERO).await?;
        self.recording.include(kind, stored.metadata.namespace.as_deref(), &stored.name_any()).await;
        Ok(stored)
    }

    async fn api_of(&self, object: &Value) -> Result<Api<DynamicObject>> {
        self.server().api_of_object(object, &self.namespace, self.stage.wait_timeout).await
    }

    async fn locate(&self, object: &DynamicObject) -> Result<(Api<DynamicObject>, String)> {
        let kind = object.types.as_ref().map(|types| types.kind.clone()).unwrap_or_default();
        Ok((self.api_of(&serde_json::to_value(object)?).await?, kind))
    }

    async fn apply_each(&self, objects: Vec<Value>) -> Result<Vec<DynamicObject>> {
        let mut stored = Vec::new();
        for object in &objects {
            stored.push(self.apply(object).await?);
        }
        Ok(stored)
    }

    async fn patch_in<K: api::Watchable>(
        &self,
        api: Api<K>,
        kind: &str,
        name: &str,
        patch: Value,
    ) -> Result<K> {
        self.log(format_args!("patch {kind} {name}"));
        self.check_reach(&api)?;
        if kind == "Secret" {
            secrets::learn_fields(&patch);
        }
        let (params, patch) = (PatchParams::default().validation_strict(), Patch::Merge(patch));
        let write = || async { Ok(api.patch(name, &params, &patch).await?) };
        let patched = api::past_webhooks(self.stage.wait_timeout, write).await;
        patched.with_context(|| format!("cannot patch {kind} {name}"))
    }

    async fn delete_in<K: api::Watchable>(&self, api: Api<K>, kind: &str, name: &str) -> Result<()> {
        self.log(format_args!("delete {kind} {name}"));
        self.check_reach(&api)?;
        api.delete(name, &DeleteParams::background())
            .await
            .map(drop)
            .with_context(|| format!("cannot delete {kind} {name}"))
    }
}
