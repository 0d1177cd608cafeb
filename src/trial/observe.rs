//! Reads from the cluster and from the operator's log what a step has led to.

use std::{
    collections::BTreeSet,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    End, Observation,
    run::Trial,
    snapshot::{NAMESPACE, Origin, Snapshot, masked, owners},
    status,
    trace::steady,
    tracker::{is_made_by_kubernetes, uid},
};
use crate::{
    api::{Kind, Query, REQUESTS_AT_ONCE},
    manifest::ObjectKey,
    operator::{Panic, Written},
    output::{Line, secrets},
};

impl Trial {
    /// Completes what was seen while waiting.
    pub(super) async fn observe(&mut self, waited: Observation) -> Result<Observation> {
        let (log, (refused_writes, denials)) = (self.log_since(self.began), self.refusals());
        let resource = masked(self.tracker().resource().clone(), |text| self.mask(text));
        let (changed, snapshot, reconcile_error) =
            (self.all_changes(), self.snapshot(), self.reconcile_error());
        let mut seen = {
            let tracker = self.tracker();
            let events = tracker.step.complaints.iter().map(|text| self.mask(text));
            Observation {
                complaints: events.chain(status::complaints(&resource)).collect(),
                pods: tracker.pods.clone(),
                lapse: tracker.step.lapse.clone(),
                fewest_ready: tracker
                    .step
                    .fewest_ready
                    .iter()
                    .map(|(key, count)| (self.masked_key(key), *count))
                    .collect(),
                changed: changed.into_iter().map(|change| change.object).collect(),
                refused_writes: refused_writes.iter().map(|text| self.mask(text)).collect(),
                reconcile_error: reconcile_error.map(|text| self.mask(&text)),
                log: self.cx.scope.log.dated(&log),
                took: self.began.elapsed(),
                resource,
                snapshot,
                denials,
                ..waited
            }
        };
        if let Some(traffic) = self.process.as_ref().map(|process| process.traffic()) {
            seen.writes = traffic.writes.iter().map(|(id, _)| id.clone()).collect();
            (seen.watched, seen.has_met_the_fault) =
                (traffic.watched.clone(), traffic.injection.has_happened);
        }
        seen.end = self.crash().await.unwrap_or(seen.end);
        let old_panic = Panic::first_in(&log).filter(|_| self.operator.runs_previous());
        seen.old_panic = old_panic.map(|panic| steady(&panic.to_string()));
        seen.unfinished_wait = self.unfinished_wait();
        seen.missing_application = self.missing_application(&seen).await?.map(|text| self.mask(&text));
        let stays = seen.resource["metadata"]["deletionTimestamp"].is_string();
        self.opened.may_be_stuck.store(
            stays || seen.missing_application.is_some() || matches!(seen.end, End::Crash { .. }),
            Ordering::Relaxed,
        );
        Ok(seen)
    }

    /// Hides the name of the trial's namespace, if that is made up anew for each trial.
    fn mask(&self, text: &str) -> String {
        if self.setup.sample.namespace.is_some() {
            text.to_owned()
        } else {
            text.replace(self.cx.namespace(), NAMESPACE)
        }
    }

    pub(super) fn masked_key(&self, key: &ObjectKey) -> ObjectKey {
        ObjectKey { namespace: self.mask(&key.namespace), name: self.mask(&key.name), ..key.clone() }
    }

    /// Without a proxy, all that is new counts as the operator's, unless Kubernetes has made it.
    pub(super) fn snapshot(&self) -> Snapshot {
        let (tracker, traffic) = (self.tracker(), self.process.as_ref().map(|process| process.traffic()));
        let origin = |object: &Value| match traffic.as_ref().map(|traffic| traffic.written.get(uid(object))) {
            _ if uid(object) == tracker.resource.1 => None,
            Some(Some(written)) => Some(if written.is_created { Origin::Created } else { Origin::Written }),
            _ if is_made_by_kubernetes(object) => None,
            None if object["kind"] != "PersistentVolumeClaim" || owners(object).next().is_some() => {
                Some(Origin::Created)
            }
            _ => Some(Origin::Other),
        };
        // The spec of a StatefulSet's pod only repeats its template.
        let own_part = |object: &Value| match is_made_by_kubernetes(object) && object["kind"] == "Pod" {
            true => {
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": object["metadata"], "spec": {"restartPolicy": object["spec"]["restartPolicy"]}})
            }
            false => object.clone(),
        };
        let objects = tracker.objects.values().filter_map(|object| Some((origin(object)?, own_part(object))));
        Snapshot::new(objects.collect(), |text| self.mask(text))
    }

    /// Lists the objects afresh. That also finds those that no watch covers, as outside the namespace.
    pub(super) async fn refresh(&self) -> Result<()> {
        let server = &self.cx.cluster.server;
        let list = async |query: Query| {
            let is_listed = |key: ObjectKey| {
                (&key.group, &key.kind) == (&query.kind.resource.group, &query.kind.resource.kind)
                    && query.namespace.as_ref().is_none_or(|name| *name == key.namespace)
                    && query.name.as_ref().is_none_or(|name| *name == key.name)
            };
            let before: Vec<_> =
                self.tracker().objects.values().filter(|it| is_listed(ObjectKey::of(it))).cloned().collect();
            let mut listed = match query.list(server).await {
                // A user of an existing cluster may not list every kind, and a CRD may be gone.
                Err(kube::Error::Api(status)) if matches!(status.code, 403..=405 | 503) => return Ok(()),
                listed => {
                    listed.with_context(|| format!("cannot list every {}", query.kind.resource.kind))?
                }
            };
            listed.retain(|object| {
                query.name.is_some() || self.created.is_null() || self.may_be_its_own(object)
            });
            listed.iter().for_each(secrets::learn);
            let mut tracker = self.tracker();
            let gone = before.iter().filter(|object| listed.iter().all(|other| uid(other) != uid(object)));
            for (object, is_deleted) in gone.map(|it| (it, true)).chain(listed.iter().map(|it| (it, false))) {
                tracker.see(object, is_deleted);
                self.setup.sample.selector.is_none().then(|| tracker.see_pod(object, is_deleted));
            }
            Ok(())
        };
        let listed: Vec<_> =
            stream::iter(self.queries().await?).map(list).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        listed.into_iter().collect()
    }

    async fn queries(&self) -> Result<Vec<Query>> {
        let (server, here, own) = (&self.cx.cluster.server, self.cx.namespace(), &self.setup.kind);
        let near = |kind: &Kind| {
            Query::new(kind.clone(), Some(here).filter(|_| kind.is_namespaced && own.is_namespaced))
        };
        let mut queries = vec![Query { name: Some(self.name()), ..near(own) }];
        if !own.is_namespaced {
            // The events of a cluster-wide object are in the namespace `default`.
            queries.push(Query::new(server.kind("v1", "Event", Duration::ZERO).await?, Some("default")));
        }
        let Some(process) = &self.process else {
            let version = |kind: &Kind| near(if kind.is(own) { own } else { kind });
            return Ok(queries.into_iter().chain(self.setup.kinds.iter().map(version)).collect());
        };
        let place = |object: &Value| {
            let key = ObjectKey::of(object);
            let name = (key.namespace != here).then_some(key.name);
            (object["apiVersion"].as_str().unwrap_or_default().to_owned(), key.kind, key.namespace, name)
        };
        let written = |it: &&Written| !it.is_early || it.object["metadata"]["namespace"] == here;
        let places: BTreeSet<_> =
            process.traffic().written.values().filter(written).map(|it| place(&it.object)).collect();
        for (api_version, kind, namespace, name) in places {
            let Ok(kind) = server.kind(&api_version, &kind, Duration::ZERO).await else { continue };
            let kind = if kind.is(own) { own.clone() } else { kind };
            queries
                .push(Query { name, ..Query::new(kind, Some(&*namespace).filter(|name| !name.is_empty())) });
        }
        Ok(queries)
    }

    /// Other cases make objects too. One outside the trial's namespace counts if it names the resource.
    fn may_be_its_own(&self, object: &Value) -> bool {
        let (key, here, environment) =
            (ObjectKey::of(object), self.cx.namespace(), &self.cx.scope.environment);
        if key.namespace == here || key.kind == "Event" {
            return true;
        }
        if environment.is_of_a_case(&key.namespace)
            || (key.kind == "Namespace" && (key.name == here || environment.is_of_a_case(&key.name)))
        {
            return false;
        }
        let (text, is_named) = (object.to_string(), object["metadata"].to_string().contains(&self.name()));
        let is_shared = self.setup.sample.namespace.is_some();
        let names_the_namespace =
            text.contains(&if is_shared { format!("\"namespace\":\"{here}\"") } else { here.to_owned() });
        let has_its_uid = text.contains(uid(&self.created));
        has_its_uid || names_the_namespace || (is_named && (is_shared || self.setup.runs_alone))
    }

    /// What the operator has logged, without the lines that name another case's namespace.
    pub(super) fn log_since(&self, start: Instant) -> Vec<Line> {
        let Some(process) = &self.process else {
            let (mut lines, environment) =
                (self.operator.monitor.log_since(start), &self.cx.scope.environment);
            lines.retain(|line| {
                let mut words = line.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
                line.text.contains(self.cx.namespace())
                    || !words.any(|word| word.starts_with("e2e-") && environment.is_of_a_case(word))
            });
            return lines;
        };
        process.log_since(start)
    }
}
