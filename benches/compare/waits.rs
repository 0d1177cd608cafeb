//! What a wait costs the server.
//!
//! Each process has a ServiceAccount and a FlowSchema of its own, and the server counts requests by FlowSchema.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{ConfigMap, ServiceAccount},
    flowcontrol::v1::FlowSchema,
    rbac::v1::ClusterRoleBinding,
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PostParams},
    config::Kubeconfig,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{from_value, json};

use crate::{
    control_plane::{ControlPlane, connect},
    figures::Figures,
    rounds::Rounds,
    runners::{Job, Mode, Runner},
    workload::{self, Step},
};

const KEY: &str = "wait_requests_vs_chainsaw";
const RUNNERS: [Runner; 2] = [Runner::KindE2eUnconfined, Runner::Chainsaw];
const SECONDS: [u64; 2] = [5, 35];

/// One runner in one wait. Its name is that of its folder, its identity and the object that it waits for.
struct Waiter<'a> {
    plane: &'a ControlPlane,
    runner: Runner,
    seconds: u64,
    name: String,
}

pub async fn compare(peers: &[Runner], figures: &mut Figures) -> Result<()> {
    if !peers.contains(&Runner::Chainsaw) {
        figures.set_missing(KEY, "chainsaw is not on PATH");
        return Ok(());
    }
    let plane = ControlPlane::start().await?;
    let pairs = RUNNERS.into_iter().flat_map(|runner| SECONDS.map(|seconds| (runner, seconds)));
    let waiters = try_join_all(pairs.map(|(runner, seconds)| Waiter::new(&plane, runner, seconds))).await?;

    // They are counted apart and are mostly idle, so all four wait at once.
    let measure = async |(): &()| {
        let counts = try_join_all(waiters.iter().map(Waiter::count_requests)).await?;
        let totals = waiters.iter().zip(&counts).map(|(waiter, count)| (waiter.name.clone(), *count));
        let more = RUNNERS
            .iter()
            .zip(counts.chunks(2))
            .map(|(runner, of)| (runner.name().to_owned(), of[1] - of[0]));
        Ok(totals.chain(more).collect())
    };
    // A count does not depend on the machine's speed, so one round is enough.
    let samples =
        Rounds(1).interleave("Requests in a wait, and how many more in the longer", &[()], measure).await?;
    let [ours, theirs] = RUNNERS.map(Runner::name);
    if samples[ours].iter().all(|more| *more > 0.0) {
        figures.set_ratio(KEY, &samples, &[theirs], ours);
    } else {
        figures.set_missing(
            KEY,
            "kind-e2e made no more requests in a longer wait; the counts are printed above",
        );
    }
    Ok(())
}

impl<'a> Waiter<'a> {
    async fn new(plane: &'a ControlPlane, runner: Runner, seconds: u64) -> Result<Self> {
        let waiter = Self { plane, runner, seconds, name: format!("{}-{seconds}s", runner.name()) };
        let map = |state: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": waiter.name}, "data": {"wait": state}});
        workload::write(&plane.project, &waiter.name, 1, &[Step { apply: map("on"), assert: map("over") }])?;

        let kubeconfig = waiter.create_identity().await?;
        plane.project.write(&waiter.kubeconfig(), serde_json::to_string(&kubeconfig)?)?;
        let client = connect(kubeconfig).await?;
        for _ in 0..100 {
            client.apiserver_version().await?;
            if waiter.requests_so_far().await? > 0.0 {
                return Ok(waiter);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        anyhow::bail!("the server does not count the requests of {}", waiter.name)
    }

    async fn count_requests(&self) -> Result<f64> {
        let (before, kubeconfig) = (self.requests_so_far().await?, self.kubeconfig());
        let job =
            Job { kubeconfig: &kubeconfig, assert_seconds: 120, ..Job::new(&self.name, 1, Mode::Tuned) };
        let (timed, ()) = tokio::try_join!(self.runner.pass(&self.plane.project, job), self.end_the_wait())?;
        ensure!(timed.seconds > self.seconds as f64, "{} did not wait", self.name);
        Ok(self.requests_so_far().await? - before)
    }

    async fn end_the_wait(&self) -> Result<()> {
        let client = &self.plane.client;
        let by_name = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        let mut maps = watcher(Api::<ConfigMap>::all(client.clone()), by_name).applied_objects().boxed();
        let namespace = maps.try_next().await?.and_then(|map| map.namespace()).context("the watch ended")?;
        tokio::time::sleep(Duration::from_secs(self.seconds)).await;
        let over = Patch::Merge(json!({"data": {"wait": "over"}}));
        Api::<ConfigMap>::namespaced(client.clone(), &namespace)
            .patch(&self.name, &Default::default(), &over)
            .await?;
        Ok(())
    }

    async fn requests_so_far(&self) -> Result<f64> {
        let metrics =
            self.plane.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let series =
            format!(r#"apiserver_flowcontrol_dispatched_requests_total{{flow_schema="{}","#, self.name);
        let values = metrics
            .lines()
            .filter(|line| line.starts_with(&series))
            .filter_map(|line| line.rsplit(' ').next());
        Ok(values.map(str::parse::<f64>).sum::<Result<_, _>>()?)
    }

    async fn create_identity(&self) -> Result<Kubeconfig> {
        let (client, name, post) = (&self.plane.client, &self.name, PostParams::default());
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
        accounts.create(&post, &from_value(json!({"metadata": {"name": name}}))?).await?;

        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        });
        Api::<ClusterRoleBinding>::all(client.clone()).create(&post, &from_value(binding)?).await?;

        let everything = json!({
            "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"name": name, "namespace": "default"}}],
            "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
            "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
        });
        let spec = json!({"priorityLevelConfiguration": {"name": "exempt"}, "matchingPrecedence": 2, "rules": [everything]});
        let schema = from_value(json!({"metadata": {"name": name}, "spec": spec}))?;
        Api::<FlowSchema>::all(client.clone()).create(&post, &schema).await?;

        let request: TokenRequest =
            from_value(json!({"spec": {"audiences": [], "expirationSeconds": 86_400}}))?;
        let token =
            json!(accounts.create_token_request(name, &post, &request).await?)["status"]["token"].take();
        let mut kubeconfig = Kubeconfig::read_from(self.plane.project.path("kubeconfig"))?;
        kubeconfig.auth_infos[0].auth_info = Some(from_value(json!({"token": token}))?);
        Ok(kubeconfig)
    }

    fn kubeconfig(&self) -> String {
        format!("{}.kubeconfig", self.name)
    }
}
