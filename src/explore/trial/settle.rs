//! Decides when the operator has done all that it will do.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Loop, Trial, health::BUSY_KINDS};
use crate::deadline;

const TICK: Duration = Duration::from_millis(100);
const LIMIT: Duration = Duration::from_mins(1);
/// An operator that polls is never idle. Its processor time and repeated requests delay the end by no more than this.
const POLLING: Duration = Duration::from_secs(2);
/// An operator may compute for a while between two writes, as for a key. That counts as work for up to this long.
const COMPUTING: Duration = Duration::from_secs(30);
/// A loop is at least this many changes of one object, over at least `LOOP_SPAN`.
const LOOP_WRITES: usize = 8;
const LOOP_SPAN: Duration = Duration::from_secs(6);

/// How long a trial waits.
#[derive(Clone, Copy)]
pub(in crate::explore) struct Pace {
    /// With all pods ready, nothing must happen for this long.
    pub quiet: Duration,
    /// While something is not ready, nothing must happen for this long.
    pub stall: Duration,
    /// A deletion gets this long after the last change of a pod.
    pub deletion: Duration,
    /// The operator is restarted after each step, so that one that works on a timer makes another pass. Pods take
    /// a moment to terminate, since a rollout that ends within one pass of the operator causes races that real pods do not.
    pub is_patient: bool,
}

/// What was seen while waiting.
#[derive(Clone, Default)]
pub(in crate::explore) struct Wait {
    /// The longest silence that a write to an object has ended, and the longest that any write has.
    pub pauses: (Duration, Duration),
    pub endless: Option<Loop>,
    /// The limit was reached.
    pub is_overdue: bool,
    /// The operator was killed at its crash point.
    pub was_cut: bool,
}

impl Trial<'_> {
    /// Returns when the operator has gone quiet, has exited, or is seen to loop.
    pub(super) async fn settle(&mut self, wait: &mut Wait) -> Result<()> {
        let (pace, limit) =
            (self.trials.pace, Instant::now() + deadline::scaled(LIMIT) + self.trials.pace.stall);
        let (mut active, mut busy, mut used, mut looked) =
            (Instant::now(), Instant::now(), Duration::ZERO, Instant::now());
        let (mut computed, mut recent_ticks) = (active, 0u8);
        while self.process.exit().is_none() {
            tokio::time::sleep(TICK).await;
            if self.process.traffic().is_cut() {
                self.start().await?;
                (wait.was_cut, active) = (true, Instant::now());
            }
            let pods_changed = self.scope.recording.last_change_of(&BUSY_KINDS);
            let has_acted = {
                let traffic = self.process.traffic();
                let mut writes =
                    traffic.writes.iter().filter(|write| !self.trials.restless.contains(&write.title));
                for write in writes.clone().filter(|write| write.at > active) {
                    let pause = write.at - active.max(computed);
                    wait.pauses.1 = wait.pauses.1.max(pause);
                    if write.title != self.title {
                        wait.pauses.0 = wait.pauses.0.max(pause);
                    }
                }
                let moments =
                    [writes.next_back().map(|write| write.at), traffic.last_new_request, pods_changed];
                active = moments.into_iter().flatten().fold(active, Instant::max);
                busy = if traffic.pending > 0 { Instant::now() } else { busy };
                !traffic.created.is_empty() || !traffic.writes.is_empty()
            };
            let now_used = self.process.processor_time();
            let has_run = std::mem::replace(&mut used, now_used) != now_used;
            recent_ticks = (recent_ticks << 1 | u8::from(has_run)) & 0b11111;
            if has_run {
                busy = Instant::now();
            }
            if recent_ticks.count_ones() >= 4 && active.elapsed() < COMPUTING {
                computed = Instant::now();
            }

            wait.is_overdue = Instant::now() > limit;
            // A rollout changes a status many times, so until the limit only the writes after the pods' last change count.
            wait.endless = if wait.is_overdue {
                self.busiest_since(Some(limit - LIMIT / 2), LOOP_WRITES / 2)
            } else {
                self.busiest_since(pods_changed, LOOP_WRITES)
            };
            let silence = active.max(computed).elapsed();
            if wait.is_overdue || wait.endless.is_some() || silence > pace.stall + POLLING {
                break;
            }
            let is_idle = busy.elapsed() > pace.quiet || silence > pace.quiet + POLLING;
            if silence > pace.quiet && is_idle && looked.elapsed() > 4 * TICK {
                looked = Instant::now();
                if silence > pace.stall || (has_acted && self.trouble().await?.is_none()) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn busiest_since(&self, start: Option<Instant>, least: usize) -> Option<Loop> {
        let (traffic, mut by_object) = (self.process.traffic(), BTreeMap::<_, Vec<_>>::new());
        let counted = traffic
            .writes
            .iter()
            .filter(|write| Some(write.at) > start && !self.trials.restless.contains(&write.title));
        counted.for_each(|write| by_object.entry(&write.title).or_default().push(write));
        let writes = by_object.into_values().max_by_key(Vec::len)?;
        let (first, last) = (writes.first()?, writes.last()?);
        (writes.len() >= least && last.at - first.at >= LOOP_SPAN).then(|| Loop {
            title: last.title.clone(),
            writes: writes.len(),
            span: last.at - first.at,
            change: last.change.clone(),
        })
    }
}
