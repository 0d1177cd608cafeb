//! Reads from the cluster and from the operator's process what a step has led to.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::json;

use super::{Action, Crash, State, Step, Trial, Wait, health, state};
use crate::{
    api::Query,
    operator::Panic,
    output::{last_lines, shorten},
};

impl Trial<'_> {
    pub(super) async fn observe(&self, action: &Action, began: Instant, wait: Wait) -> Result<Step> {
        let (namespace, log) = (&*self.scope.home.namespace, self.process.log_since(began));
        let resource = json!(self.api.get_opt(self.trials.subject.name()).await?);
        let (state, trouble) = match action {
            Action::Delete => Default::default(),
            _ => (self.state().await?, self.trouble().await?),
        };
        let text = self.scope.log.dated(&log);
        let panic = Panic::first_in(&log).map(|panic| Crash {
            text: format!("it panicked: {panic}"),
            cause: format!("a panic at {}", panic.place.unwrap_or(panic.message)),
        });
        let exit = self.process.exit().map(|status| Crash {
            text: format!("it ended with {status}, after:\n{}", last_lines(&text, 3)),
            cause: format!("the operator ends with {status}"),
        });
        let has_dialled = self.dials + self.process.failed_dials() > self.earlier_dials;
        let traffic = self.process.traffic();
        let masked = |title: &String| state::masked(title, namespace);
        Ok(Step {
            action: action.clone(),
            refused: None,
            crash: panic.or(exit),
            wait,
            state,
            status: state::leaves(&json!({"of": resource["status"]}), namespace),
            resource,
            trouble: trouble.map(|text| masked(&text)),
            writes: traffic.writes.iter().map(|write| write.id.clone()).collect(),
            changed: traffic.writes.iter().map(|write| masked(&write.title)).collect(),
            touched: traffic.touched.iter().map(masked).collect(),
            has_dialled: has_dialled || traffic.execs > 0,
            log: text,
            took: began.elapsed(),
            restarted: None,
        })
    }

    pub(super) async fn trouble(&self) -> Result<Option<String>> {
        let refusal = self
            .process
            .traffic()
            .refusals
            .values()
            .next()
            .map(|message| format!("the server refuses the operator's write: {}", shorten(message, 300)));
        let trouble = refusal.or_else(|| health::trouble(&self.scope.recording.objects()));
        let (None, Some(ready)) = (&trouble, &self.trials.ready) else { return Ok(trouble) };
        let resource = self.api.get_opt(self.trials.subject.name()).await?;
        Ok(resource
            .and_then(|resource| ready.check(&resource).err())
            .map(|why| format!("{} is not ready: {why}", self.title)))
    }

    /// The objects in the trial's namespace that the operator has created. Jobs come and go, and are left out.
    async fn state(&self) -> Result<State> {
        let (cluster, created) = (&self.scope.home, self.process.traffic().created.clone());
        let mut state = State::default();
        for (api_version, kind) in created.values().filter(|(_, kind)| kind != "Job").collect::<BTreeSet<_>>()
        {
            // The reply to a write to a subresource, such as an eviction, is of a kind that cannot be listed.
            let Some(kind) = cluster
                .server
                .kind(api_version, kind, Duration::ZERO)
                .await
                .ok()
                .filter(|kind| kind.is_namespaced)
            else {
                continue;
            };
            let resource =
                format!("{}.{}", kind.resource.plural, kind.resource.group).trim_end_matches('.').to_owned();
            for object in Query::new(kind, Some(&cluster.namespace)).list(&cluster.server).await? {
                let metadata = &object["metadata"];
                if metadata["deletionTimestamp"].is_null()
                    && created.contains_key(metadata["uid"].as_str().unwrap_or_default())
                {
                    state.add(&object, resource.clone(), &cluster.namespace);
                }
            }
        }
        Ok(state)
    }
}
