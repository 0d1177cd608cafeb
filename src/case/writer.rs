//! A case's writes. Each is logged and checked against the case's namespace, and new objects are cleaned up.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::{
    api::core::v1::Pod, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{CaseScope, Severity};
use crate::{
    api::{
        self, Created, Inventory, PodHandle, Watchable,
        conditions::{condition, ready},
    },
    cluster::ClusterHandle,
    manifest::{Mismatch, describe, matches},
    output::secrets,
};

pub(crate) struct Writer<'a> {
    pub(super) scope: &'a Arc<CaseScope>,
    pub(super) cluster: &'a ClusterHandle,
}

impl Writer<'_> {
    pub(super) async fn apply(&self, object: Value) -> Result<DynamicObject> {
        let (api, cluster) = (self.begin("apply", &object).await?, self.cluster.clone());
        self.track(async move { cluster.server.apply(&api, &object, cluster.timeout.limit).await }).await
    }

    pub(super) async fn create(&self, object: Value) -> Result<DynamicObject> {
        let (api, cluster) = (self.begin("create", &object).await?, self.cluster.clone());
        self.track(async move { cluster.server.create(&api, &object, cluster.timeout.limit).await }).await
    }

    /// Applies an object of a sample. Nobody has asked for that to overwrite anything, so it never does. With
    /// `may_share`, an object that is there already will do if it has all that the sample's has.
    pub async fn apply_from_sample(&self, object: &Value, may_share: bool) -> Result<DynamicObject> {
        let api = self.cluster.api_of(object).await?;
        if let Some(name) = object["metadata"]["name"].as_str().filter(|_| !self.scope.owns(api.namespace()))
            && let Some(found) = api.get_opt(name).await?
            && !self.scope.cleanup.has_created(&found.uid().unwrap_or_default())
        {
            ensure!(
                may_share && matches(object, &json!(found)).is_ok(),
                "{} exists already, and the sample would overwrite it; remove it, or rename it in the sample",
                describe(object)
            );
            return Ok(found);
        }
        self.apply(object.clone()).await
    }

    /// Whether a change of this stored object takes `--allow-disruption`, because it was there before the run.
    fn is_foreign(&self, stored: &Value) -> bool {
        !self.scope.environment.may_disrupt
            && !self.scope.owns(stored["metadata"]["namespace"].as_str())
            && self.cluster.joined.is_some_and(|joined| joined.is_after_creation_of(stored))
    }

    /// Refuses to change or delete an object that was there before the run.
    pub fn check_ownership(&self, stored: &Value) -> Result<()> {
        if !self.is_foreign(stored) {
            return Ok(());
        }
        let error = anyhow!(
            "{} was there before this run; pass --allow-disruption to change or delete it",
            describe(stored)
        );
        self.scope.fail_or_warn(Severity::FailIfStrict, error)
    }

    pub(super) async fn apply_each(&self, objects: Vec<Value>) -> Result<Vec<DynamicObject>> {
        let mut stored = Vec::new();
        for object in objects {
            stored.push(self.apply(object).await?);
        }
        Ok(stored)
    }

    pub(super) async fn apply_is_refused(&self, object: Value, reason: &str) -> Result<()> {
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

    pub(super) async fn install_crd(&self, crd: &CustomResourceDefinition) -> Result<()> {
        self.apply(json!(crd)).await?;
        let wait = self.cluster.wait::<CustomResourceDefinition>(&crd.name_any());
        wait.until(condition("Established", "True")).await?;
        // Discovery learns of a kind a moment after its CRD is established.
        for version in crd.spec.versions.iter().filter(|version| version.served) {
            let api_version = format!("{}/{}", crd.spec.group, version.name);
            self.cluster.server.kind(&api_version, &crd.spec.names.kind, self.cluster.timeout.limit).await?;
        }
        Ok(())
    }

    pub(super) async fn start_probe(&self, name: &str, mut spec: Value) -> Result<PodHandle> {
        let mut pod = api::probe_pod(name, &self.cluster.probe_image);
        let fields = spec.as_object_mut().context("a probe's spec is a map, such as `json!({})`")?;
        let container = fields.remove("container").unwrap_or(json!({}));
        json_patch::merge(&mut pod["spec"]["containers"][0], &container);
        json_patch::merge(&mut pod["spec"], &spec);
        self.apply(pod).await?;
        self.cluster.wait::<Pod>(name).until(ready()).await?;
        Ok(self.cluster.pod(name))
    }

    pub(super) async fn patch<K: Watchable>(
        &self,
        api: Api<K>,
        kind: &str,
        name: &str,
        patch: Value,
    ) -> Result<K> {
        self.scope.log.write(format_args!("patch {kind} {name}"));
        self.check_reach(&api)?;
        if kind == "Secret" {
            secrets::learn_fields(&patch);
        }
        let (params, patch) = (PatchParams::default().validation_strict(), Patch::Merge(patch));
        let write = || async { Ok(api.patch(name, &params, &patch).await?) };
        let patched = api::retry_while_webhook_is_down(self.cluster.timeout.limit, write).await;
        patched.with_context(|| format!("cannot patch {kind} {name}"))
    }

    pub(super) async fn delete<K: Watchable>(&self, api: Api<K>, kind: &str, name: &str) -> Result<()> {
        self.scope.log.write(format_args!("delete {kind} {name}"));
        self.check_reach(&api)?;
        let deleted = api.delete(name, &DeleteParams::background()).await;
        deleted.map(drop).with_context(|| format!("cannot delete {kind} {name}"))
    }

    /// Rejects a write outside the case's namespace, unless the cluster may be disrupted. Otherwise a
    /// case that forgot `cluster_wide()` could change an existing cluster without `--allow-disruption`.
    pub fn check_reach<K: kube::Resource>(&self, api: &Api<K>) -> Result<()> {
        let scope = self.scope;
        if scope.environment.may_disrupt || api.namespace() == Some(&scope.home.namespace) {
            return Ok(());
        }
        let advice = "mark the case `cluster_wide()`, and pass --allow-disruption";
        let error = anyhow!("{} is outside the case's namespace; {advice}", api.resource_url());
        scope.fail_or_warn(scope.policy.write_outside_namespace, error)
    }

    /// Runs a write, adds its object to the recording, and has the object deleted at the end if it is new.
    ///
    /// The write goes on if the case is cancelled. Otherwise its object could exist with nobody to remove it.
    pub async fn track(
        &self,
        write: impl Future<Output = Result<(DynamicObject, Option<Created>)>> + Send + 'static,
    ) -> Result<DynamicObject> {
        let scope = self.scope.clone();
        let write_and_note = async move {
            let (stored, created) = write.await?;
            let Some(created) = created else { return Ok(stored) };
            let is_outside = !scope.owns(stored.metadata.namespace.as_deref());
            scope.cleanup.add_object(created);
            if is_outside {
                Inventory::of_cases(&scope.home.state.dir).add(&stored)?;
            }
            anyhow::Ok(stored)
        };
        let stored =
            self.scope.cleanup.writes.spawn(self.scope.retried.clone().watch(write_and_note)).await??;
        let types = stored.types.clone().unwrap_or_default();
        let kind = self.cluster.server.kind(&types.api_version, &types.kind, Duration::ZERO).await?;
        self.scope.recording.include(kind, stored.metadata.namespace.as_deref(), &stored.name_any()).await;
        Ok(stored)
    }

    async fn begin(&self, verb: &str, object: &Value) -> Result<Api<DynamicObject>> {
        self.scope.log.write(format_args!("{verb} {}", describe(object)));
        let api = self.cluster.api_of(object).await?;
        self.check_reach(&api).map(|()| api)
    }
}
