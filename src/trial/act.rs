//! What a trial does to the cluster and to the operator in each step.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};

use super::{
    Deletion, Edit, End, Neighbour, Step,
    closing::close,
    references::{applied_in, is_reference},
    run::Trial,
    scenario::OTHER_NAMESPACE,
    tracker::uid,
};
use crate::{api, deadline, manifest::ObjectKey, observe::Change, operator::Injection};

impl Trial {
    /// Returns how the step has ended, if there is nothing to wait for.
    pub(super) async fn act(&mut self, step: &Step) -> Result<Option<End>> {
        let (cx, name) = (self.cx.clone(), self.name());
        if let (Some(fault), Some(process)) = (step.fault(), &self.process) {
            process.traffic().injection = Injection::of(fault.clone());
        }
        match step {
            Step::Apply(spec) | Step::ApplyWith(spec, _) if self.tracker().resource().is_null() => {
                self.created =
                    json!(cx.writer().apply_from_sample(&self.setup.sample.with_spec(spec), false).await?);
                let mut tracker = self.tracker();
                uid(&self.created).clone_into(&mut tracker.resource.1);
                tracker.see(&self.created, false);
            }
            Step::Apply(spec) | Step::ApplyWith(spec, _) => {
                self.set(&self.api(), &name, "/spec", spec).await?
            }
            Step::Restart if self.process.is_some() => self.start_process().await?,
            Step::Restart => {
                cx.restart_operator().await?;
                return Box::pin(self.try_a_second_resource()).await;
            }
            Step::Delete(how) => self.delete(*how).await?,
            Step::DeleteOwned(key) => cx.delete_object(&self.stored(key)?).await?,
            Step::Edit(edits) => {
                for Edit { object, pointer, value } in edits {
                    cx.log(format_args!("edit {pointer} of {object}"));
                    let stored = self.stored(object)?;
                    let (api, _) = cx.cluster.locate(&stored).await?;
                    self.set(&api, &stored.metadata.name.unwrap_or_default(), pointer, value).await?;
                }
            }
            Step::CreateReference(_) | Step::ChangeReference(_) => {
                self.supply(applied_in(step, false, &self.supplies)).await?
            }
            Step::DeleteReferences => {
                for object in self.supplies.iter().filter(|object| is_reference(object, None)) {
                    cx.delete_object(&serde_json::from_value(object.clone())?).await?;
                }
            }
            Step::AddNeighbour(which) => self.add_neighbour(*which).await?,
            Step::Upgrade => return Box::pin(self.upgrade()).await,
            Step::Await(_) => {}
        }
        Ok(None)
    }

    /// Applies objects that the resource needs. They are not the operator's, unless it writes them.
    pub(super) async fn supply(&self, objects: Vec<Value>) -> Result<()> {
        for object in objects {
            let stored = json!(self.cx.writer().apply_from_sample(&object, true).await?);
            if self.process.is_none() {
                self.tracker().pass_over(uid(&stored));
            }
        }
        Ok(())
    }

    /// The object that has this key in the last snapshot.
    fn stored(&self, key: &ObjectKey) -> Result<DynamicObject> {
        let entry = self.trace.last().snapshot.get(key);
        let object = entry.and_then(|entry| self.tracker().objects.get(uid(&entry.object)).cloned());
        Ok(serde_json::from_value(object.with_context(|| format!("{key} is gone"))?)?)
    }

    /// A merge patch would not remove a key from a map.
    async fn set(
        &self,
        api: &kube::Api<DynamicObject>,
        name: &str,
        pointer: &str,
        value: &Value,
    ) -> Result<()> {
        let patch = Patch::<()>::Json(serde_json::from_value(
            json!([{"op": "add", "path": pointer, "value": value}]),
        )?);
        let change = || async { Ok(api.patch(name, &PatchParams::default(), &patch).await?) };
        api::retry_while_webhook_is_down(self.cx.cluster.timeout.limit, change).await.map(drop)
    }

    async fn delete(&self, how: Deletion) -> Result<()> {
        let (cx, background) = (&self.cx, DeleteParams::background());
        cx.log(format_args!("delete {}", ObjectKey::of(&self.created)));
        match how {
            Deletion::Background => drop(self.api().delete(&self.name(), &background).await?),
            Deletion::Foreground => {
                // The resource stays until its pods are gone, and real ones take a while.
                cx.cluster.slow_down_pods_in(cx.namespace(), Duration::from_secs(4));
                self.api().delete(&self.name(), &DeleteParams::foreground()).await?;
            }
            Deletion::Namespace => {
                drop(cx.cluster.api::<Namespace>().delete(cx.namespace(), &background).await?)
            }
        }
        self.process.iter().for_each(|process| process.traffic().injection.resume());
        Ok(())
    }

    /// With a stale cache, a sound operator may make an object once more during a deletion. Kubernetes collects that only
    /// at the end, so it is deleted here, once every cache has caught up. Returns whether that has happened.
    pub(super) async fn delete_what_is_made_again(&self, changes: &[Change]) -> Result<bool> {
        let is_new = |object: &&Value| {
            let key = self.masked_key(&ObjectKey::of(object));
            self.trace.last().snapshot.get(&key).is_some_and(|old| uid(&old.object) != uid(object))
                && changes
                    .iter()
                    .any(|change| change.object == key && change.at.elapsed() > Duration::from_secs(1))
        };
        let Some(object) = self.tracker().made().find(is_new).cloned() else { return Ok(false) };
        self.cx.delete_object(&serde_json::from_value(object)?).await.map(|()| true)
    }

    async fn add_neighbour(&self, which: Neighbour) -> Result<()> {
        let mut objects = self.setup.sample.neighbour(which);
        if which == Neighbour::SameName {
            let name = format!("{}{OTHER_NAMESPACE}", self.cx.namespace());
            objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = json!(name));
            objects.insert(0, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        }
        let copy = objects.pop().context("a sample has a resource")?;
        self.supply(objects).await?;
        let stored = json!(self.cx.writer().apply_from_sample(&copy, false).await?);
        self.tracker().see(&stored, false);
        Ok(())
    }

    async fn upgrade(&mut self) -> Result<Option<End>> {
        if let Some((local, process)) = self.operator.local.as_ref().zip(self.process.as_ref()) {
            local.upgrade(process).await?;
            return self.start_process().await.map(|()| None);
        }
        self.cx.upgrade_operator().await?;
        if let Some(version) = self.unreadable_version().await? {
            return Ok(Some(End::Refused(format!("the stored resource can no longer be read as {version}"))));
        }
        let observed = tokio::time::sleep(self.setup.sample.observe);
        if self.try_a_second_resource().await? == Some(End::Ignored) {
            return Ok(Some(End::Ignored));
        }
        self.cx.log(format_args!("observe for {}", humantime::format_duration(self.setup.sample.observe)));
        observed.await;
        Ok(None)
    }

    /// An operator that has not started to work changes nothing either. A second resource shows that it has.
    async fn try_a_second_resource(&mut self) -> Result<Option<End>> {
        self.operator.ready().await?;
        self.cx.log("create a second resource, to see that the new process works");
        let (mut setup, mut sample) = (self.setup.clone(), (*self.setup.sample).clone());
        let shares_the_namespace = !setup.kind.is_namespaced || sample.namespace.is_some();
        if shares_the_namespace {
            (sample.resource["metadata"]["name"], sample.companions) =
                (json!(format!("{}-2", self.name())), Vec::new());
        }
        (setup.sample, setup.waits.quiet, setup.waits.stall) =
            (Arc::new(sample), Duration::from_secs(1), Duration::from_secs(1));
        let mut second = Self::beside(&self.cx, setup, false).await?;
        if shares_the_namespace {
            second.cx = second.cx.in_namespace(self.cx.namespace());
        }
        second.take(&Step::Apply(self.setup.facts.spec.clone()), &[]).await?;
        let of_the_second: Vec<_> = second.tracker().objects.keys().cloned().collect();
        close(second.opened.clone()).await?;
        let mut tracker = self.tracker();
        tracker.pods.retain(|uid, _| !of_the_second.contains(uid));
        tracker.objects.retain(|uid, _| !of_the_second.contains(uid));
        tracker.passed_over.extend(of_the_second);
        Ok(Some(second.trace.last().end.clone()).filter(|end| matches!(end, End::Ignored | End::Refused(_))))
    }

    /// Reads the resource in the version in which it was made, and in every other that the server now serves.
    async fn unreadable_version(&self) -> Result<Option<String>> {
        let (server, own) = (&self.cx.cluster.server, &self.setup.kind.resource);
        let mut versions = server.group_versions().await?;
        versions
            .retain(|version| version.starts_with(&format!("{}/", own.group)) && *version != own.api_version);
        let mut apis = vec![(own.api_version.clone(), self.api())];
        for version in versions {
            apis.extend(
                server
                    .api_of(&version, &own.kind, self.cx.namespace(), Duration::ZERO)
                    .await
                    .map(|api| (version, api)),
            );
        }
        for (version, api) in apis {
            // A conversion webhook may need a moment.
            let (name, limit) = (self.name(), self.setup.waits.stall);
            if deadline::retry(
                limit,
                Duration::from_millis(200),
                |_| true,
                || async { Ok(api.get(&name).await?) },
            )
            .await
            .is_err()
            {
                return Ok(Some(version));
            }
        }
        Ok(None)
    }
}
