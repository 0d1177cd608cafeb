//! The one meaning of quiet: for a while neither the operator nor Kubernetes has changed anything, and the operator
//! has nothing under way.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::Value;

use super::{
    Deletion, End, Goal, Observation, Pods, Step, run::Trial, snapshot::owners, status, trace::Loop,
    tracker::uid,
};
use crate::{
    config::FaultKind,
    deadline,
    manifest::ObjectKey,
    observe::Change,
    operator::{Traffic, is_a_network_error},
};

const TICK: Duration = Duration::from_millis(100);
/// An operator that polls is never idle. Its processor time and repeated requests delay the end by no more than this.
const POLLING: Duration = Duration::from_secs(2);
/// An operator may compute for a while between two writes, as for a key. That counts as work for up to this long.
const COMPUTING: Duration = Duration::from_secs(30);
/// Operators commonly look again after up to a minute.
const LONGEST_TIMER: Duration = Duration::from_secs(65);
/// Kubernetes' garbage collector looks for new kinds every 30 seconds.
const COLLECTED_WITHIN: Duration = Duration::from_mins(1);
/// A loop is at least this many changes of one object, over at least `LOOP_SPAN`.
const LOOP_CHANGES: usize = 8;
const LOOP_SPAN: Duration = Duration::from_secs(6);

impl Trial {
    /// Returns when the operator has gone quiet or has crashed, with what was seen meanwhile.
    pub(super) async fn settle(&mut self, step: &Step) -> Result<Observation> {
        let (waits, start, mut seen) = (self.setup.waits, Instant::now(), Observation::default());
        let is_brief = matches!(
            step,
            Step::Delete(_) | Step::DeleteOwned(_) | Step::Await(Goal::CleanUp | Goal::Collected)
        );
        let quiet = if is_brief { waits.quiet.min(Duration::from_secs(1)) } else { waits.quiet };
        let limit = deadline::scaled(if is_brief { waits.limit.max(COLLECTED_WITHIN) } else { waits.limit });
        let (mut active, mut computed, mut busy, mut looked) = (start, start, start, start);
        let (mut used, mut recent_ticks, mut has_deleted_again) = (Duration::ZERO, 0u8, false);
        match step {
            Step::Await(Goal::Rest) => self.looping.clear(),
            Step::Await(_) => seen.looping.clone_from(&self.trace.last().looping),
            _ => {}
        }
        while !self.has_exited() {
            tokio::time::sleep(TICK).await;
            if self.traffic_shows(|traffic| traffic.injection.has_stopped(FaultKind::Kill)) {
                self.start_process().await?;
                active = Instant::now();
            } else if self.traffic_shows(|traffic| traffic.injection.held_watch().is_some()) {
                active = Instant::now();
            } else if self.traffic_shows(|traffic| is_cut_short(step, traffic)) {
                self.refresh().await?;
                break;
            }
            let (changes, pods_changed) = (self.changes(), self.tracker().pods_changed);
            if *step == Step::Delete(Deletion::Foreground) && !has_deleted_again {
                has_deleted_again = self.delete_what_is_made_again(&changes).await?;
            }
            for change in changes.iter().filter(|change| change.at > active) {
                let pause = change.at - active.max(computed);
                let is_of_an_object = change.object.kind != self.setup.kind.resource.kind;
                seen.pauses = (seen.pauses.0.max(pause * is_of_an_object.into()), seen.pauses.1.max(pause));
            }
            active = changes
                .last()
                .map(|change| change.at)
                .into_iter()
                .chain(pods_changed)
                .fold(active, Instant::max);
            if let Some(process) = &self.process {
                let now_used = process.processor_time();
                let (has_run, traffic) =
                    (std::mem::replace(&mut used, now_used) != now_used, process.traffic());
                recent_ticks = (recent_ticks << 1 | u8::from(has_run)) & 0b11111;
                active = active.max(traffic.last_new_request.unwrap_or(active));
                busy = if has_run || traffic.pending > 0 { Instant::now() } else { busy };
                computed = if recent_ticks.count_ones() >= 4 && active.elapsed() < COMPUTING {
                    Instant::now()
                } else {
                    computed
                };
            }

            // A rollout changes a status many times, so only the changes after the pods' last one count.
            let found = busiest(&changes, pods_changed.unwrap_or(start).max(start))
                .filter(|_| *step != Step::Await(Goal::Rest));
            if let Some(found) =
                found.filter(|it| it.changes >= LOOP_CHANGES && it.seconds >= LOOP_SPAN.as_secs())
            {
                self.looping.insert(found.object.clone());
                seen.looping.get_or_insert(found);
            }
            let silence = active.max(computed).elapsed();
            let is_quiet = silence > quiet && (busy.elapsed() > quiet || silence > quiet + POLLING);
            if !is_quiet && start.elapsed() > limit + quiet {
                let since = start + limit / 2;
                let is_looping =
                    changes.iter().filter(|change| change.at > since).count() >= LOOP_CHANGES / 2;
                seen.looping = seen.looping.or(busiest(&changes, since).filter(|_| is_looping));
                seen.end =
                    self.unready().filter(|_| *step == Step::Await(Goal::Ready)).unwrap_or(End::Overdue);
                break;
            }
            if is_quiet && looked.elapsed() > if self.process.is_some() { 4 * TICK } else { 10 * TICK } {
                // A list has the last word, in case a watch lags.
                self.refresh().await?;
                looked = Instant::now();
                let (end, patience) = self.outlook(step, start);
                let is_still_quiet =
                    self.changes().len() == changes.len() && self.tracker().pods_changed == pods_changed;
                if (is_still_quiet && silence >= patience) || start.elapsed() > limit + waits.stall {
                    seen.end = end;
                    break;
                }
            }
        }
        Ok(seen)
    }

    fn traffic_shows(&self, test: impl Fn(&Traffic) -> bool) -> bool {
        self.process.as_ref().is_some_and(|process| test(&process.traffic()))
    }

    /// How the step would end now, and how long nothing must have happened for it to end so.
    fn outlook(&self, step: &Step, start: Instant) -> (End, Duration) {
        let (waits, changes) = (self.setup.waits, self.changes());
        let (limit, unless) = (deadline::scaled(waits.limit), |is_done: bool, patience| {
            (End::Settled, if is_done { Duration::ZERO } else { patience })
        });
        let (errors, refusals, collection) =
            (self.errors(), self.refusals(), deadline::scaled(COLLECTED_WITHIN));
        let has_acted = match &self.process {
            Some(process) => process.traffic().written.values().any(|it| !it.is_early),
            None => self.tracker().has_acted(&self.created),
        };
        match step {
            Step::Delete(how) => {
                let tracker = self.tracker();
                let resource = tracker.resource();
                let waits_for_kubernetes = match how {
                    Deletion::Background => false,
                    Deletion::Foreground => {
                        resource["metadata"]["finalizers"].to_string().contains("foregroundDeletion")
                    }
                    Deletion::Namespace => resource["metadata"]["deletionTimestamp"].is_null(),
                };
                return unless(
                    resource.is_null(),
                    if waits_for_kubernetes { collection } else { waits.deletion },
                );
            }
            Step::Await(Goal::Collected) => {
                let is_owned =
                    |object: &Value| owners(object).any(|owner| owner["uid"] == uid(&self.created));
                return unless(!self.tracker().objects.values().any(is_owned), collection);
            }
            Step::DeleteOwned(key) => {
                return unless(self.snapshot().has_replaced(key, &self.trace.last().snapshot), limit);
            }
            Step::Await(Goal::CleanUp) => {
                let (snapshot, resource) = (self.snapshot(), &self.trace.observations[0].resource);
                let left: Vec<_> = snapshot
                    .left_of(resource, &self.trace.observations[0].snapshot)
                    .filter(|entry| !self.setup.facts.ignores(&entry.key))
                    .collect();
                let is_owned = left.iter().any(|entry| entry.is_owned_by(resource));
                let patience = match self.setup.facts.baseline {
                    Some(_) if self.setup.facts.is_confirming && is_owned => collection,
                    Some(_) => waits.deletion,
                    None if is_owned => limit.max(collection),
                    None => limit,
                };
                return unless(left.is_empty(), patience);
            }
            Step::Await(Goal::Change) if changes.iter().all(|change| change.at < start) => {
                return unless(false, limit.min(LONGEST_TIMER));
            }
            _ if has_acted => {}
            _ => {
                let has_reacted = !errors.is_empty() || !refusals.0.is_empty() || !refusals.1.is_empty();
                return (
                    End::Ignored,
                    if has_reacted || self.setup.facts.baseline.is_some() { waits.stall } else { limit },
                );
            }
        }
        // With no confirming round to follow, an operator that fails gets the time to recover, or to fail again.
        let is_first_failure = self.setup.facts.baseline.is_none()
            && self.trace.observations.iter().all(|it| it.reconcile_error.is_none());
        let is_failing = self.has_open_error() || status::failure(self.tracker().resource()).is_some();
        let is_real = self.setup.facts.pods == Pods::Real;
        if is_first_failure
            && is_failing
            && (is_real || !errors.iter().any(|error| is_a_network_error(&error.text)))
        {
            return (
                self.unready().unwrap_or(End::Settled),
                if is_real { limit } else { limit.min(LONGEST_TIMER) },
            );
        }
        match self.unready() {
            Some(end) if *step == Step::Await(Goal::Ready) => (end, limit),
            // What an earlier step has waited for in vain is not waited for again.
            Some(end) if self.is_known_unready(&end) => (end, Duration::ZERO),
            Some(end) => (end, waits.stall),
            None => {
                // An operator may retry, or wait for a while before it makes an object again.
                let may_retry =
                    (!errors.is_empty() || !refusals.0.is_empty()) && self.reconcile_error().is_none();
                unless(
                    !may_retry && changes.last().is_none_or(|change| change.what != "deleted"),
                    waits.stall,
                )
            }
        }
    }

    fn is_known_unready(&self, end: &End) -> bool {
        let known =
            self.setup.facts.baseline.iter().map(|it| &it.created).chain(self.trace.observations.last());
        let mut stuck = known.filter(|it| it.missing_application.is_some()).map(|it| &it.end);
        stuck.any(|other| matches!((other, end), (End::NotReady(one, _), End::NotReady(other, _)) if one == other && !one.is_a_workload()))
    }

    /// The first workload or pod that is not rolled out, or else the resource if it is not ready.
    pub(super) fn unready(&self) -> Option<End> {
        let (tracker, facts) = (self.tracker(), &self.setup.facts);
        let waiting =
            tracker.objects.values().filter(|object| !status::is_rolled_out(object)).map(ObjectKey::of);
        let resource = tracker.resource();
        let (key, why) = match waiting.min_by_key(|key| (key.kind == "Pod", key.clone())) {
            Some(_) if facts.pods == Pods::Absent => return None,
            Some(key) => (key, "its pods do not all run".to_owned()),
            None => {
                (ObjectKey::of(resource), facts.readiness_of(resource)?.check(resource).err()?.to_string())
            }
        };
        Some(End::NotReady(self.masked_key(&key), why))
    }

    /// The operator's changes since the step began, apart from those of objects that loop.
    pub(super) fn changes(&self) -> Vec<Change> {
        let mut all = self.all_changes();
        all.retain(|change| !self.looping.contains(&change.object));
        all
    }

    pub(super) fn all_changes(&self) -> Vec<Change> {
        let all: Vec<_> = match &self.process {
            Some(process) => process.traffic().writes.iter().map(|(_, change)| change.clone()).collect(),
            None => self.tracker().step.changes.clone(),
        };
        all.into_iter().map(|change| Change { object: self.masked_key(&change.object), ..change }).collect()
    }
}

/// Whether the step is over although the operator is not quiet: it is paused, or it keeps a deletion from ending.
fn is_cut_short(step: &Step, traffic: &Traffic) -> bool {
    let keeps_creating = || traffic.writes.iter().any(|(id, _)| id.verb() == "create" && id.occurrence > 3);
    traffic.injection.has_stopped(FaultKind::Pause)
        || (*step == Step::Delete(Deletion::Foreground) && keeps_creating())
}

/// The object that has changed most often since `start`.
fn busiest(changes: &[Change], start: Instant) -> Option<Loop> {
    let mut by_object = BTreeMap::<_, Vec<_>>::new();
    changes
        .iter()
        .filter(|change| change.at > start)
        .for_each(|change| by_object.entry(&change.object).or_default().push(change));
    let all = by_object.into_values().max_by_key(Vec::len)?;
    let (first, last) = (all.first()?, all.last()?);
    Some(Loop {
        object: last.object.clone(),
        changes: all.len(),
        seconds: (last.at - first.at).as_secs(),
        last: last.what.clone(),
    })
}
