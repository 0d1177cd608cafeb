//! The evidence that the operator waits for something that a simulation lacks, such as its application.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use super::{End, Observation, Pods, run::Trial};
use crate::{
    deadline,
    operator::{Build, Isolation, View, is_a_network_error},
    output::shorten,
};

/// How long a second process of the operator is watched for a dial.
const DIALS_WITHIN: Duration = Duration::from_secs(5);

impl Trial {
    /// Some applications label their own pods, as with a database's role, and the operator polls for that label.
    /// It shows in the audit log, which is too long to read for each short trial.
    pub(super) fn unfinished_wait(&self) -> Option<String> {
        let facts = &self.setup.facts;
        (facts.pods == Pods::Simulated && (facts.baseline.is_none() || facts.is_confirming)).then_some(())?;
        let pods: Vec<Value> =
            self.tracker().objects.values().filter(|it| it["kind"] == "Pod").cloned().collect();
        let account = self.operator.local.as_ref().filter(|_| !pods.is_empty())?.account()?;
        let at_rest = self.changes().last().map_or(self.began, |change| change.at) + Duration::from_secs(1);
        let polled = self.cx.cluster.polled_labels(&account, self.cx.namespace(), at_rest.elapsed());
        let is_set = |label: &String| {
            pods.iter().any(|pod| {
                label.split('=').next().is_some_and(|key| !pod["metadata"]["labels"][key].is_null())
            })
        };
        let label = polled.into_iter().find(|label| !is_set(label))?;
        Some(format!("it keeps asking for a pod with the label {label}, which nothing here sets"))
    }

    pub(super) async fn missing_application(&mut self, seen: &Observation) -> Result<Option<String>> {
        let (pods, earlier) = (self.setup.facts.pods, self.trace.observations.last());
        if let Some(known) =
            earlier.and_then(|earlier| earlier.missing_application.clone()).filter(|_| pods != Pods::Real)
        {
            return Ok(Some(known));
        }
        let mut said = self.errors().into_iter().map(|line| line.text).chain(seen.complaints.iter().cloned());
        let is_deleted = seen.resource["metadata"]["deletionTimestamp"].is_string();
        let is_blocked = is_deleted
            || seen.reconcile_error.is_some()
            || matches!(&seen.end, End::NotReady(key, _) if !key.is_a_workload());
        Ok(match (pods, said.find(|text| is_a_network_error(text)), &self.process) {
            (Pods::Real, ..) => None,
            (Pods::Absent, ..) if seen.snapshot.has_workloads() => {
                Some("its pods need a kubelet, and `bare` has none; set simulate_pods = true".to_owned())
            }
            (_, Some(error), _) => Some(format!("it reports {}", shorten(&error, 300))),
            _ if seen.unfinished_wait.is_some() => seen.unfinished_wait.clone(),
            (_, _, Some(process)) => {
                dialled(process.failed_dials() > self.early_dials, process.traffic().execs)
            }
            _ if is_blocked => self.watch_a_second_process().await?,
            _ => None,
        })
    }

    /// The shared operator's dials cannot be seen. A second process, with a network of its own, shows whether it makes
    /// any for the resource. Those that it also makes with no resource, as for telemetry, do not count.
    async fn watch_a_second_process(&self) -> Result<Option<String>> {
        self.cx.log("start a second process of the operator, whose writes are not stored, to see whether it dials something");
        let (mut dials, execs) = self.count_dials(self.isolation(), 0).await?;
        if dials > 0
            && let (anyway @ 1.., _) =
                self.count_dials(Isolation { view: View::WebhooksOnly, ..self.isolation() }, u64::MAX).await?
        {
            dials = self.count_dials(self.isolation(), anyway).await?.0.saturating_sub(anyway);
        }
        Ok(dialled(dials > 0, execs))
    }

    /// The failed dials and the execs of a new process. It is ended once it has made more than `enough`.
    async fn count_dials(&self, isolation: Isolation, enough: u64) -> Result<(u64, u64)> {
        let Some(local) = &self.operator.local else { return Ok((0, 0)) };
        let process = local
            .process_for(
                if self.operator.runs_previous() { Build::Previous } else { Build::Current },
                isolation,
            )
            .await?;
        process.traffic().is_dry_run = true;
        process.start()?;
        let (mut deadline, plural) =
            (deadline::after(self.setup.waits.limit).into_std(), &self.setup.kind.resource.plural);
        while Instant::now() < deadline
            && process.exit().is_none()
            && process.failed_dials() + process.traffic().execs <= enough
        {
            if process.traffic().listed.contains(plural) {
                deadline = deadline.min(Instant::now() + deadline::scaled(DIALS_WITHIN));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok((process.failed_dials(), process.traffic().execs))
    }
}

fn dialled(has_dialled: bool, execs: u64) -> Option<String> {
    let exec = (execs > 0).then_some("it has tried to reach into a container");
    exec.or(has_dialled.then_some("it has dialled an address where nothing runs")).map(str::to_owned)
}
