//! One copy of a sample in a case's namespace, and the waits that the checks are made of.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result};
use futures::StreamExt;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    objects::{
        Objects, differences, is_changed_by_an_operator, is_claim, is_made_by_kubernetes, owners, uid,
    },
    settings::Sample,
};
use crate::{
    api::Created,
    case::{Context, Skip},
    deadline::{self, Expired},
    manifest::{Mismatch, describe},
};

#[derive(Clone)]
pub(super) struct Instance {
    pub cx: Context,
    pub sample: Arc<Sample>,
    /// The resource as the server stored it.
    pub created: DynamicObject,
    /// The UIDs of the objects that were there before it.
    earlier: HashSet<String>,
}

impl Instance {
    pub async fn create(cx: Context, sample: Arc<Sample>) -> Result<Self> {
        let mut cluster_wide = Vec::new();
        for object in sample.companions.iter().chain([&sample.resource]) {
            // A kind that is not served yet may be defined by an earlier object of the sample.
            let api = cx.cluster.server.api_of_object(object, cx.namespace(), Duration::ZERO).await;
            cluster_wide.extend(api.is_ok_and(|api| api.namespace().is_none()).then(|| object.clone()));
        }
        if !cluster_wide.is_empty() {
            take_turn(&cx, &sample, &cluster_wide[0]).await?;
        }
        for object in &sample.companions {
            cx.writer().apply_from_sample(object, true).await?;
        }
        Self::beside(cx, sample.resource.clone(), sample).await
    }

    /// Applies a resource where the sample's other objects are there already.
    pub async fn beside(cx: Context, resource: Value, sample: Arc<Sample>) -> Result<Self> {
        if !sample.companions.is_empty() || sample.namespace.is_some() || !cx.cluster.can.is_ours {
            // What others make for the earlier objects or the namespace must not be taken for the resource's.
            let _ = cx.scope.recording.quiet_for(Duration::from_secs(1), Duration::from_secs(10)).await;
        }
        let earlier = cx.scope.recording.objects().iter().map(|object| uid(object).to_owned()).collect();
        let created = cx.writer().apply_from_sample(&resource, false).await?;
        let instance = Self { created, cx, sample, earlier };
        if !instance.cx.scope.owns(Some(instance.cx.namespace())) {
            instance.cx.defer(instance.clone().clear_away());
        }
        Ok(instance)
    }

    /// Deletes the resource and its objects from a namespace that stays. The next case would take them for others'.
    async fn clear_away(self) -> Result<()> {
        let delete = async |object: &Value| {
            let stored = serde_json::from_value(object.clone())?;
            let created = Created::new(self.cx.cluster.api_of(object).await?, &stored);
            created.delete().await.map(|()| created)
        };
        delete(&json!(self.created)).await?.gone(&self.cx.cluster.timeout).await?;
        // On an existing cluster, what else is new in the namespace may be anybody's.
        let is_ours = self.cx.cluster.can.is_ours;
        let objects = self.objects();
        let uid_of_resource = self.created.uid().unwrap_or_default();
        let mut going = Vec::new();
        for object in objects
            .made
            .iter()
            .filter(|object| is_ours || owners(object).any(|owner| owner["uid"] == *uid_of_resource))
        {
            going.push(delete(object).await?);
        }
        for object in going {
            object.gone(&self.cx.cluster.timeout).await?;
        }
        Ok(())
    }

    pub fn title(&self) -> String {
        describe(&json!(self.created))
    }

    /// The deadline of one wait.
    pub fn limit(&self) -> Duration {
        self.cx.cluster.timeout.limit
    }

    pub fn objects(&self) -> Objects {
        self.among(self.cx.scope.recording.objects())
    }

    fn among(&self, all: Vec<Value>) -> Objects {
        Objects::among(all, &self.created.uid().unwrap_or_default(), &self.earlier)
    }

    /// Waits until `check` holds. A fresh list has the last word, in case a watch lags.
    pub async fn until(
        &self,
        limit: Duration,
        what: &str,
        check: impl Fn(&Objects) -> Result<(), Mismatch>,
    ) -> Result<()> {
        self.cx.log(format_args!("waiting for {what}"));
        let (deadline, mut states) = (deadline::after(limit), pin!(self.cx.scope.recording.states()));
        while let Ok(Some(all)) = timeout_at(deadline, states.next()).await {
            if check(&self.among(all)).is_ok() {
                return Ok(());
            }
        }
        self.cx.scope.recording.refresh().await?;
        check(&self.objects()).with_context(|| {
            Expired(format!("timed out after {} waiting for {what}", deadline::shown(limit)))
        })
    }

    pub async fn is_acted_on(&self) -> Result<()> {
        let acted = |objects: &Objects| {
            let created = json!(self.created);
            let has_stateful_set =
                self.sample.companions.iter().chain([&created]).any(|object| object["kind"] == "StatefulSet");
            let is_evidence =
                |object: &Value| !is_made_by_kubernetes(object) && !(is_claim(object) && has_stateful_set);
            let has_acted =
                objects.resource.as_ref().is_some_and(|now| is_changed_by_an_operator(&created, now))
                    || objects.made.iter().any(is_evidence);
            Mismatch::unless(
                has_acted,
                "it is unchanged, and nothing was made in its namespace; does the operator watch this namespace?",
            )
        };
        self.until(self.limit(), &format!("the operator to act on {}", self.title()), acted).await
    }

    /// Waits until the operator has written nothing for `time`.
    pub async fn is_quiet_for(&self, time: Duration) -> Result<()> {
        let shown = humantime::format_duration(time);
        self.cx.log(format_args!("waiting for {shown} with no write by the operator"));
        let (deadline, mut states) = (deadline::after(self.limit()), pin!(self.cx.scope.recording.states()));
        let (mut last, mut since, mut writes) =
            (self.objects().written(), Instant::now(), BTreeMap::<_, (usize, String)>::new());
        while since <= deadline {
            let has_passed =
                timeout_at(since + time, states.next()).await.is_err() || since.elapsed() >= time;
            if has_passed {
                self.cx.scope.recording.refresh().await?;
            }
            let now = self.objects().written();
            if has_passed && now == last {
                return Ok(());
            }
            for (title, change) in differences(&last, &now) {
                let seen = writes.entry(title).or_default();
                (*seen, since) = ((seen.0 + 1, change), Instant::now());
            }
            last = now;
        }
        let mut busiest = Vec::from_iter(writes);
        busiest.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
        let lines = busiest
            .iter()
            .take(3)
            .map(|(title, (count, change))| format!("{title} has changed {count} times, last: {change}"));
        let overdue =
            format!("the operator did not go quiet for {shown} within {}", deadline::shown(self.limit()));
        Err(anyhow::Error::new(Mismatch::new(lines.collect::<Vec<_>>().join("\n"))).context(overdue))
    }

    /// Skips if the resource is cluster-wide and nothing that was made for it can be seen.
    pub fn ensure_objects_are_seen(&self, has_made_some: bool) -> Result<()> {
        if self.created.namespace().is_none() && !has_made_some {
            return Err(Skip(
                "it is cluster-wide, and its objects in other namespaces cannot be seen".to_owned(),
            )
            .into());
        }
        Ok(())
    }

    /// Whether the resource has pods that can never turn ready on this cluster.
    pub fn lacks_a_kubelet(&self) -> bool {
        !self.cx.cluster.can.runs_pods && !self.cx.cluster.simulates_pods() && self.objects().has_pods()
    }

    /// Waits until the operator has done its work. If it does not, another case says so, and this one skips.
    pub async fn settle(&self) -> Result<()> {
        self.is_acted_on().await.or_else(cannot_be_judged("the operator does not act on it"))?;
        self.is_quiet_for(Duration::from_secs(1))
            .await
            .or_else(cannot_be_judged("the operator does not go quiet"))?;
        if let Some(ready) = self.sample.ready.as_ref().filter(|_| !self.lacks_a_kubelet()) {
            let waited =
                self.cx.wait_object(&self.created).await?.until(|resource| ready.check(resource)).await;
            waited.map(drop).or_else(cannot_be_judged("it does not become ready"))?;
        }
        self.is_quiet_for(self.sample.quiet).await.or_else(cannot_be_judged("the operator does not go quiet"))
    }
}

/// Turns a state that was seen to be wrong into a skip. Any other error stays one.
pub(super) fn cannot_be_judged(why: &'static str) -> impl Fn(anyhow::Error) -> Result<()> {
    move |error| {
        Err(if error.is::<Mismatch>() {
            Skip(format!("it cannot be judged, because {why}")).into()
        } else {
            error
        })
    }
}

/// All cases give a cluster-wide object the same name, so each waits until the last one's is gone.
async fn take_turn(cx: &Context, sample: &Sample, cluster_wide: &Value) -> Result<()> {
    if !cx.scope.environment.may_disrupt {
        let why = format!(
            "{} is cluster-wide, which on an existing cluster takes --allow-disruption",
            describe(cluster_wide)
        );
        return Err(Skip(why).into());
    }
    let (turn, later) = (sample.turn.clone().lock_owned().await, cx.clone());
    let objects: Vec<_> = sample.companions.iter().chain([&sample.resource]).cloned().collect();
    cx.defer(async move {
        for object in objects.iter().rev() {
            let found = later
                .cluster
                .api_of(object)
                .await?
                .get_opt(object["metadata"]["name"].as_str().unwrap_or_default())
                .await?;
            if let Some(found) =
                found.filter(|found| later.scope.cleanup.has_created(&found.uid().unwrap_or_default()))
            {
                later.delete_object(&found).await?;
                later.wait_object(&found).await?.gone().await?;
            }
        }
        drop(turn);
        Ok(())
    });
    Ok(())
}
