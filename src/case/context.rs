//! `Context`, the API that a running case calls. Its methods only delegate.

use std::{fmt::Display, panic::Location, path::Path, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use futures::TryFutureExt;
use k8s_openapi::{
    api::core::v1::Node, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, ResourceExt, api::DynamicObject};
use serde::Serialize;
use serde_json::Value;

use super::{CaseScope, Command, NodeHandle, SimulatedNode, operator, writer::Writer};
use crate::{
    api::{self, Object, PodHandle, Wait, WaitAll},
    cluster::ClusterHandle,
    deadline, manifest,
    tools::blocking,
    version::ServerVersion,
};

/// A case's access to the cluster. It is cheap to clone.
///
/// Every case has a namespace of its own, where names are looked up and objects go by default.
/// However the case ends, its clean-ups run, the objects that it created are deleted in reverse
/// order, and then its namespace is.
#[derive(Clone)]
pub struct Context {
    pub(crate) cluster: ClusterHandle,
    pub(crate) scope: Arc<CaseScope>,
}

impl Context {
    pub(crate) fn new(scope: Arc<CaseScope>) -> Self {
        Self { cluster: scope.home.clone(), scope }
    }

    pub(crate) fn writer(&self) -> Writer<'_> {
        Writer { scope: &self.scope, cluster: &self.cluster }
    }

    /// Lets a failure name the line of the case that has called the method. An `async fn` cannot know that.
    #[track_caller]
    fn located<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        let caller = Location::caller();
        work.inspect_err(move |error| self.scope.log.note_error(error, caller))
    }

    /// The case's namespace.
    pub fn namespace(&self) -> &str {
        &self.cluster.namespace
    }

    /// The same context, with another namespace as the default for names and objects.
    ///
    /// What it creates there is cleaned up as usual. That namespace itself is not deleted.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { cluster: self.cluster.in_namespace(namespace), scope: self.scope.clone() }
    }

    /// A name for a cluster-wide object that no other case uses.
    pub fn unique_name(&self, prefix: &str) -> String {
        format!("{prefix}-{}", self.scope.home.namespace)
    }

    /// A client with full rights, for anything that the helpers do not cover.
    pub fn client(&self) -> Client {
        self.cluster.server.client.clone()
    }

    /// The path of a kubeconfig for the cluster. The file is removed when the run ends.
    pub fn kubeconfig(&self) -> &Path {
        self.cluster.kubeconfig()
    }

    /// A program on this machine that is set up for the cluster, and that ends with the case.
    ///
    /// ```
    /// async fn can_list(cx: kind_e2e::Context) -> anyhow::Result<()> {
    ///     let kubectl = cx.command("kubectl").args(["get", "pods", "--namespace", cx.namespace()]);
    ///     cx.log(kubectl.output().await?.success()?);
    ///     cx.command("./bin/load-generator").env("CONFIG", cx.kubeconfig()).spawn().await
    /// }
    /// ```
    pub fn command(&self, program: &str) -> Command {
        Command::new(self.clone(), program)
    }

    /// The value of this type that a [fixture](crate::Suite::fixture) of the suite has made on this cluster.
    pub fn fixture<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        self.scope.environment.fixtures.get(&self.scope.suite)
    }

    /// The API of a kind, in the case's namespace if the kind has namespaces.
    pub fn api<K: Object>(&self) -> Api<K> {
        self.cluster.api()
    }

    /// The version that the server reports.
    pub fn server_version(&self) -> &ServerVersion {
        &self.cluster.server.version
    }

    /// Whether the server serves a kind, as in `serves("batch/v1", "CronJob")`.
    pub async fn serves(&self, api_version: &str, kind: &str) -> Result<bool> {
        self.cluster.server.serves(api_version, kind).await
    }

    /// The nodes that are ready and take ordinary pods.
    pub async fn workers(&self) -> Result<Vec<Node>> {
        self.cluster.server.workers().await
    }

    /// Adds a line to the case's output. Unlike `println!`, it is captured and reported.
    pub fn log(&self, message: impl Display) {
        self.scope.log.write(message);
    }

    /// Runs `clean_up` when the case ends, before its objects are deleted. The last one added runs first.
    pub fn defer(&self, clean_up: impl Future<Output = Result<()>> + Send + 'static) {
        self.scope.cleanup.defer(clean_up);
    }

    /// Creates or updates an object, typed or written with `json!`, and returns it as stored.
    #[track_caller]
    pub fn apply(&self, object: &(impl Serialize + Sync)) -> impl Future<Output = Result<DynamicObject>> {
        self.located(async move { self.writer().apply(serde_json::to_value(object)?).await })
    }

    /// Like [`apply`](Self::apply), and returns the stored object as its own type.
    ///
    /// ```
    /// use kind_e2e::{Context, k8s_openapi::api::core::v1::ConfigMap, kube::api::ObjectMeta};
    ///
    /// async fn keeps_its_uid(cx: Context) -> anyhow::Result<()> {
    ///     let metadata = ObjectMeta { name: Some("settings".into()), ..Default::default() };
    ///     let mut map = ConfigMap { metadata, ..Default::default() };
    ///     let created = cx.create(&map).await?;
    ///     map.data = Some([("level".into(), "debug".into())].into());
    ///     assert_eq!(cx.apply_typed(&map).await?.metadata.uid, created.metadata.uid);
    ///     assert_eq!(cx.get::<ConfigMap>("settings").await?.data, map.data);
    ///     Ok(())
    /// }
    /// ```
    #[track_caller]
    pub fn apply_typed<K: Object>(&self, object: &K) -> impl Future<Output = Result<K>> {
        self.located(async move { Ok(self.apply(object).await?.try_parse()?) })
    }

    /// Creates an object, and returns it as stored. It is an error if the name is taken.
    #[track_caller]
    pub fn create<K: Object>(&self, object: &K) -> impl Future<Output = Result<K>> {
        self.located(
            async move { Ok(self.writer().create(serde_json::to_value(object)?).await?.try_parse()?) },
        )
    }

    /// Reads an object as it is now. It is an error if there is none; [`wait`](Self::wait) waits for one.
    #[track_caller]
    pub fn get<K: Object>(&self, name: &str) -> impl Future<Output = Result<K>> {
        self.located(self.cluster.get(name))
    }

    /// Applies a CRD, and waits until the server serves its kind. Needs Kubernetes 1.16.
    ///
    /// A new CRD is deleted when the case that installed it ends, so install it in the suite's set-up.
    ///
    /// ```
    /// use kind_e2e::{Suite, kube::CustomResourceExt};
    ///
    /// fn with_crd<MyKind: CustomResourceExt>(suite: Suite) -> Suite {
    ///     suite.set_up(|cx| async move { cx.install_crd(&MyKind::crd()).await })
    /// }
    /// ```
    #[track_caller]
    pub fn install_crd(&self, crd: &CustomResourceDefinition) -> impl Future<Output = Result<()>> {
        self.located(async move { self.writer().install_crd(crd).await })
    }

    /// Checks that the server refuses an object, with `reason` somewhere in its message.
    ///
    /// A webhook that cannot be reached has refused nothing: that is retried, and then an error.
    #[track_caller]
    pub fn apply_is_refused(
        &self,
        object: &(impl Serialize + Sync),
        reason: &str,
    ) -> impl Future<Output = Result<()>> {
        self.located(
            async move { self.writer().apply_is_refused(serde_json::to_value(object)?, reason).await },
        )
    }

    /// Applies the objects in a YAML or JSON text, in order.
    #[track_caller]
    pub fn apply_yaml(&self, text: &str) -> impl Future<Output = Result<Vec<DynamicObject>>> {
        self.located(async move {
            self.writer().apply_each(manifest::objects(text).context("in the YAML text")?).await
        })
    }

    /// Applies the objects in a file or a folder. The path is relative to e2e.toml.
    #[track_caller]
    pub fn apply_file(&self, path: impl AsRef<Path>) -> impl Future<Output = Result<Vec<DynamicObject>>> {
        self.located(async move { self.writer().apply_each(self.read_objects(path)?).await })
    }

    /// Reads what [`apply_file`](Self::apply_file) would apply, so that it can be changed first.
    pub fn read_objects(&self, path: impl AsRef<Path>) -> Result<Vec<Value>> {
        blocking(|| self.scope.environment.project.read_objects(path))
    }

    /// Changes an object with a JSON merge patch: maps merge, lists are replaced, `null` removes.
    #[track_caller]
    pub fn patch<K: Object>(&self, name: &str, patch: Value) -> impl Future<Output = Result<K>> {
        self.located(async move { self.writer().patch(self.api(), &K::kind(&()), name, patch).await })
    }

    /// Like [`patch`](Self::patch), for an object that `apply` returned.
    #[track_caller]
    pub fn patch_object(
        &self,
        object: &DynamicObject,
        patch: Value,
    ) -> impl Future<Output = Result<DynamicObject>> {
        self.located(async move {
            let (api, kind) = self.cluster.locate(object).await?;
            self.writer().patch(api, &kind, &object.name_any(), patch).await
        })
    }

    /// Asks for an object's deletion. [`Wait::gone`] waits for it.
    #[track_caller]
    pub fn delete<K: Object>(&self, name: &str) -> impl Future<Output = Result<()>> {
        self.located(async move { self.writer().delete(self.api::<K>(), &K::kind(&()), name).await })
    }

    /// Like [`delete`](Self::delete), for an object that `apply` returned.
    #[track_caller]
    pub fn delete_object(&self, object: &DynamicObject) -> impl Future<Output = Result<()>> {
        self.located(async move {
            let (api, kind) = self.cluster.locate(object).await?;
            self.writer().delete(api, &kind, &object.name_any()).await
        })
    }

    /// Waits for one object, by watching it.
    #[track_caller]
    pub fn wait<K: Object>(&self, name: &str) -> Wait<K> {
        self.cluster.wait(name).begun_at(Location::caller())
    }

    /// Like [`wait`](Self::wait), for an object that `apply` returned. It needs no Rust type.
    #[track_caller]
    pub fn wait_object(&self, object: &DynamicObject) -> impl Future<Output = Result<Wait<DynamicObject>>> {
        let caller = Location::caller();
        self.located(async move { Ok(self.cluster.wait_object(object).await?.begun_at(caller)) })
    }

    /// Waits for the objects that a label selector, such as `"app=db"`, matches.
    #[track_caller]
    pub fn wait_all<K: Object>(&self, labels: &str) -> WaitAll<K> {
        self.cluster.wait_all(labels).begun_at(Location::caller())
    }

    /// A time limit of your own, multiplied by `--timeout-scale`.
    ///
    /// It is for a limit that you enforce yourself. Those that you hand to a wait, to
    /// [`eventually`](Self::eventually) or to [`Case::timeout`](crate::Case::timeout) are scaled already.
    pub fn scaled(&self, limit: Duration) -> Duration {
        deadline::scaled(limit)
    }

    /// Repeats `attempt` while it fails with a [`Mismatch`](crate::Mismatch), for at most `limit`.
    ///
    /// This polls. It is for what cannot be watched, such as the result of a command.
    #[track_caller]
    pub fn eventually<T, F>(
        &self,
        limit: Duration,
        attempt: impl FnMut() -> F,
    ) -> impl Future<Output = Result<T>>
    where
        F: Future<Output = Result<T>>,
    {
        self.located(api::eventually(limit, attempt))
    }

    /// A pod to run commands in, read the log of, or forward a port to.
    pub fn pod(&self, name: &str) -> PodHandle {
        self.cluster.pod(name)
    }

    /// A BusyBox image that this cluster's nodes can run.
    pub fn probe_image(&self) -> &str {
        &self.cluster.probe_image
    }

    /// Starts an idle BusyBox pod, and waits until it is ready.
    ///
    /// `spec` is merged into the pod's spec, as in `json!({"nodeName": node})`. Under the key
    /// `container` it can also hold fields for the pod's one container.
    #[track_caller]
    pub fn start_probe(&self, name: &str, spec: Value) -> impl Future<Output = Result<PodHandle>> {
        self.located(async move { self.writer().start_probe(name, spec).await })
    }

    /// Kills the operator, and returns once it is dead. The next case that needs it waits for the new one.
    ///
    /// The case must be marked `needs_operator` and `alone`.
    #[track_caller]
    pub fn kill_operator(&self) -> impl Future<Output = Result<()>> {
        self.located(operator::kill(&self.scope, crate::operator::Stop::Abruptly))
    }

    /// Replaces the operator with the build of `[operator.previous]`, and waits until that is ready.
    ///
    /// The case must be marked `needs_previous_operator`. However it ends, the current build is restored.
    #[track_caller]
    pub fn deploy_previous_operator(&self) -> impl Future<Output = Result<()>> {
        self.located(operator::deploy_previous(&self.scope))
    }

    /// Deploys the current build over the previous one, and waits until it is ready.
    #[track_caller]
    pub fn upgrade_operator(&self) -> impl Future<Output = Result<()>> {
        self.located(operator::upgrade(&self.scope))
    }

    /// Waits until none of the case's objects has been written for `time`. A reconcile loop fails this.
    ///
    /// The quiet period must begin within `wait_timeout`. Events and Leases do not count, and a write
    /// that changes nothing cannot be seen.
    #[track_caller]
    pub fn operator_goes_quiet(&self, time: Duration) -> impl Future<Output = Result<()>> {
        self.located(operator::goes_quiet(&self.scope, time))
    }

    /// A node to break. The case must be marked [`disrupts_nodes`](crate::Case::disrupts_nodes).
    pub async fn node(&self, name: &str) -> Result<NodeHandle> {
        NodeHandle::named(&self.scope, name).await
    }

    /// The last of the [`workers`](Self::workers), as a node to break.
    pub async fn some_node(&self) -> Result<NodeHandle> {
        NodeHandle::of_a_worker(&self.scope).await
    }

    /// Registers a ready node with 4 CPUs and 8 GiB, and starts its heartbeat.
    ///
    /// Take `name` from [`unique_name`](Self::unique_name), and mark the case `cluster_wide`.
    pub async fn simulate_node(&self, name: &str) -> Result<SimulatedNode> {
        SimulatedNode::register(self.writer(), name).await
    }
}
