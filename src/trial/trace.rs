//! What a trial has seen. A trace is plain data, so checks have unit tests that need no cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use derive_more::Display;
use regex::regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Step, snapshot::Snapshot};
use crate::{manifest::ObjectKey, operator::WriteId};

/// One observation for each step, up to the first that is refused or crashes the operator.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Trace {
    pub steps: Vec<Step>,
    pub observations: Vec<Observation>,
}

/// All that has followed from one step. A new namespace's name is replaced by `<namespace>` throughout.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Observation {
    pub end: End,
    /// The resource as it is stored. It is null once it is gone.
    pub resource: Value,
    pub snapshot: Snapshot,
    /// The pods that have existed during the step, by UID, apart from those of Jobs.
    pub pods: BTreeMap<String, Pod>,
    /// The objects that the operator has changed.
    pub changed: BTreeSet<ObjectKey>,
    /// The writes that have changed them. Only a proxy sees these.
    pub writes: Vec<WriteId>,
    /// The kinds that the operator watches.
    pub watched: BTreeSet<String>,
    /// The operator has made the write at which it was to meet a fault.
    pub has_met_the_fault: bool,
    pub looping: Option<Loop>,
    /// The server's message for each object whose last write it has refused.
    pub refused_writes: Vec<String>,
    /// What RBAC has denied the operator since it started.
    pub denials: BTreeSet<String>,
    /// The error with which its reconciles keep ending.
    pub reconcile_error: Option<String>,
    /// The cause of a panic from which the previous build has recovered.
    pub old_panic: Option<String>,
    /// What the resource's status and events say is wrong.
    pub complaints: BTreeSet<String>,
    /// The evidence that the operator needs something that a simulation lacks, such as its application.
    pub missing_application: Option<String>,
    /// The evidence that the operator is still in a reconcile that waits for its application.
    pub unfinished_wait: Option<String>,
    /// Why the resource was not ready, at the first moment of the step at which it was not.
    pub lapse: Option<String>,
    /// The fewest ready pods that each workload has had.
    pub fewest_ready: Vec<(ObjectKey, u64)>,
    /// The longest silence that a write to an object has ended, and the longest that any write has.
    #[serde(skip)]
    pub pauses: (Duration, Duration),
    #[serde(skip)]
    pub took: Duration,
    #[serde(skip)]
    pub log: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum End {
    #[default]
    Settled,
    /// Nothing changes any more, and this workload, pod or resource is not ready.
    NotReady(ObjectKey, String),
    /// The operator has done nothing with the resource.
    Ignored,
    /// The server has refused the step, with this message.
    Refused(String),
    /// `cause` is the place of a panic, or else the way in which the operator has exited.
    Crash { text: String, cause: String, is_a_panic: bool },
    /// The operator or its pods were still at work at the deadline.
    Overdue,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pod {
    pub name: String,
    pub restarts: u64,
    pub is_ready: bool,
    /// It is not restarted when it ends.
    #[serde(default)]
    pub may_end: bool,
    /// It is terminating or gone.
    pub is_deleted: bool,
}

/// An object that the operator keeps changing.
#[derive(Clone, Display, Serialize, Deserialize)]
#[display("{object} has changed {changes} times in {seconds} s, last: {last}")]
pub(crate) struct Loop {
    pub object: ObjectKey,
    pub changes: usize,
    pub seconds: u64,
    pub last: String,
}

impl Trace {
    pub fn last(&self) -> &Observation {
        self.observations.last().expect("a scenario has a step")
    }

    /// Whether no further step can be taken.
    pub fn has_ended(&self) -> bool {
        self.observations.last().is_some_and(|last| matches!(last.end, End::Refused(_) | End::Crash { .. }))
    }

    /// The trace of the first `count` steps.
    pub fn first(&self, count: usize) -> Self {
        let count = count.min(self.steps.len());
        Self { steps: self.steps[..count].to_vec(), observations: self.observations[..count].to_vec() }
    }
}

impl Observation {
    /// Whether the operator has come to rest, so that its objects can be compared.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.end, End::Settled | End::NotReady(..))
    }

    /// What is not ready here and was in a `sound` observation, and why.
    pub fn newly_unready(&self, sound: &Self) -> Option<(&ObjectKey, &str)> {
        let End::NotReady(key, why) = &self.end else { return None };
        let is_known =
            matches!(&sound.end, End::NotReady(other, _) if other.is_a_workload() || !key.is_a_workload());
        (!is_known && !self.has_a_stale_status()).then_some((key, why))
    }

    /// Whether the resource is not ready just because its status is of an earlier generation. `stale_status` judges that.
    pub fn has_a_stale_status(&self) -> bool {
        matches!(&self.end, End::NotReady(_, why) if why.contains(" is stale"))
            && self.complaints.is_empty()
            && self.missing_application.is_none()
    }

    /// The same observation, without what was wrong in an earlier one already.
    pub fn without_problems_of(&self, before: &Self) -> Self {
        let mut seen = self.clone();
        let is_among = |text: &str, old: &[String]| old.iter().any(|old| steady(old) == steady(text));
        seen.refused_writes.retain(|message| !is_among(message, &before.refused_writes));
        seen.reconcile_error.take_if(|error| is_among(error, before.reconcile_error.as_slice()));
        seen.looping.take_if(|found| before.looping.as_ref().is_some_and(|old| old.object == found.object));
        seen
    }

    /// Each pod that is new or deleted since an earlier observation, and what has become of it.
    pub fn replaced_pods(&self, before: &Self, counts: fn(&Pod) -> bool) -> Vec<String> {
        let fate = |(uid, pod): (&String, &Pod)| match before.pods.get(uid) {
            Some(old) if pod.is_deleted && !old.is_deleted => Some(format!("Pod {} is deleted", pod.name)),
            None => Some(format!("Pod {} is new", pod.name)),
            _ => None,
        };
        Vec::from_iter(
            self.pods.iter().filter(|(_, pod)| counts(pod)).filter_map(fate).collect::<BTreeSet<_>>(),
        )
    }
}

/// A message without what varies between two builds with one fault: a panic's line and folder, counts and ids.
pub(super) fn steady(text: &str) -> String {
    regex!(r"\S*/|[0-9a-f]{8,}|-[bcdfghj-np-tv-xz2-9]{5}\b|\d+").replace_all(text, "").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_problem_counts_as_an_earlier_one() {
        let seen = |error: &str, refusal: &str| Observation {
            reconcile_error: Some(error.to_owned()),
            refused_writes: vec![refusal.to_owned()],
            ..Observation::default()
        };
        let before = seen("it has logged 3 errors, the last: no water", r#"Job "a-x7k2p" is invalid"#);
        let same = seen("it has logged 12 errors, the last: no water", r#"Job "a-bq9zz" is invalid"#)
            .without_problems_of(&before);
        assert!(same.reconcile_error.is_none() && same.refused_writes.is_empty());
        let other = seen("it has logged 3 errors, the last: no tea", r#"Pod "a-x7k2p" is invalid"#)
            .without_problems_of(&before);
        assert!(other.reconcile_error.is_some() && other.refused_writes.len() == 1);
    }
}
