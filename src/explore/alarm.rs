//! What a check has seen in one round of trials. It becomes a finding when the next round sees the same.

use anyhow::Result;

use super::{
    settings::Check,
    trial::{Crash, Difference, Loop, Step, Trials},
};
use crate::output::Finding;

/// The fields of a StatefulSet that the server does not let change.
const IMMUTABLE: [&str; 4] =
    [".spec.volumeClaimTemplates", ".spec.selector", ".spec.serviceName", ".spec.podManagementPolicy"];
const SHOWN_DIFFERENCES: usize = 6;

#[derive(Clone)]
pub(super) struct Alarm {
    pub check: Check,
    /// What was done and expected. What was seen follows it after "but".
    pub claim: String,
    pub seen: Seen,
    /// The trial, up to the step that shows it.
    pub steps: Vec<Step>,
    /// Why it is only advice.
    pub excuse: Option<&'static str>,
}

#[derive(Clone)]
pub(super) enum Seen {
    Crash(Crash),
    Differences(Vec<Difference>),
    Loop(Loop),
    Trouble(String),
    /// The resource is still there after its deletion.
    Stays,
    NoChange,
}

/// The results of one round.
#[derive(Clone, Default)]
pub(super) struct Round {
    pub alarms: Vec<Alarm>,
    pub passed: Vec<Check>,
    /// The checks that could not be judged, and why.
    pub skipped: Vec<(Check, String)>,
    /// The server's message, if it has refused the value.
    pub refusal: Option<String>,
}

impl Round {
    pub fn add(&mut self, other: Self) {
        self.alarms.extend(other.alarms);
        self.passed.extend(other.passed);
        self.skipped.extend(other.skipped);
        self.refusal = other.refusal.or(self.refusal.take());
    }

    /// Turns into advice what is gone in `restarted`, the round of the same steps after their restarts.
    pub fn unless_mended_in(mut self, restarted: &Self) -> Self {
        let is_mended = |alarm: &&mut Alarm| restarted.alarms.iter().all(|other| other.check != alarm.check);
        for alarm in self.alarms.iter_mut().filter(is_mended) {
            alarm.excuse = Some("a restart of the operator mends it, so it may only be waiting for a timer");
        }
        self
    }

    /// Repeats `attempt` with more patience while it has alarms. Only what two rounds in a row have seen is kept.
    pub async fn confirmed<F>(self, trials: &Trials, attempt: impl Fn(Trials) -> F) -> Result<Self>
    where
        F: Future<Output = Result<Self>>,
    {
        let mut last = self;
        // An effect is looked for in two namespaces anyway.
        if last.alarms.iter().all(|alarm| matches!(alarm.seen, Seen::NoChange) && alarm.excuse.is_some()) {
            return Ok(last);
        }
        for is_final in [false, true] {
            let mut next = attempt(trials.patient()).await?;
            let repeated: Vec<_> = next
                .alarms
                .iter()
                .map(|alarm| last.alarms.iter().find_map(|earlier| alarm.as_far_as_in(earlier)))
                .collect();
            if is_final || repeated.iter().all(Option::is_some) {
                for (alarm, _) in next.alarms.iter().zip(&repeated).filter(|(_, repeated)| repeated.is_none())
                {
                    next.skipped.push((
                        alarm.check,
                        format!("each trial ends in another way. The last: {}", alarm.summary()),
                    ));
                }
                let has_crashed = |round: &Self| round.alarms.iter().any(|alarm| alarm.check == Check::Crash);
                if let Some(crash) =
                    last.alarms.iter().find(|alarm| alarm.check == Check::Crash && !has_crashed(&next))
                {
                    next.skipped
                        .push((Check::Crash, format!("this happened only once. {}", crash.summary())));
                }
                return Ok(Self { alarms: repeated.into_iter().flatten().collect(), ..next });
            }
            last = next;
        }
        Ok(last)
    }
}

impl Alarm {
    pub fn new(check: Check, claim: String, seen: Seen, steps: &[Step]) -> Self {
        Self { check, claim, seen, steps: steps.to_vec(), excuse: None }
    }

    /// The part of this alarm that `earlier` has too.
    fn as_far_as_in(&self, earlier: &Self) -> Option<Self> {
        let seen = match (&self.seen, &earlier.seen) {
            _ if self.check != earlier.check => return None,
            (Seen::Differences(now), Seen::Differences(before)) => {
                let same: Vec<_> =
                    now.iter().filter(|difference| before.contains(difference)).cloned().collect();
                Seen::Differences(Some(same).filter(|same| !same.is_empty())?)
            }
            (now, _) => Some(now.clone()).filter(|_| self.cause() == earlier.cause())?,
        };
        Some(Self { seen, ..self.clone() })
    }

    fn excuse(&self) -> Option<&'static str> {
        let Seen::Differences(all) = &self.seen else { return self.excuse };
        let is_frozen =
            |one: &Difference| all.iter().any(|other| other.object == one.object && is_immutable(other));
        let why =
            "Kubernetes does not let this part of a StatefulSet change, so the CRD should refuse the change";
        self.excuse.or(Some(why).filter(|_| self.check != Check::CrashPoint && all.iter().all(is_frozen)))
    }

    pub fn is_advice(&self) -> bool {
        self.excuse().is_some()
    }

    pub fn finding(&self, field: String) -> Finding {
        let cause = match self.seen {
            Seen::NoChange if !self.is_advice() => format!("{field} changes nothing"),
            _ => self.cause(),
        };
        Finding {
            check: self.check.name().to_owned(),
            field,
            advice: self.is_advice(),
            summary: self.summary(),
            cause,
            ..Finding::default()
        }
    }

    pub fn summary(&self) -> String {
        let (seen, more) = match &self.seen {
            Seen::Crash(crash) => (crash.text.clone(), Vec::new()),
            Seen::Loop(Loop { title, writes, span, change }) => (
                format!("it changed {title} {writes} times in {} s, last: {change}", span.as_secs()),
                Vec::new(),
            ),
            Seen::Trouble(text) => (text.clone(), Vec::new()),
            Seen::Stays => {
                let finalizers =
                    self.steps.last().map(|step| step.resource["metadata"]["finalizers"].to_string());
                (format!("it stays, with the finalizers {}", finalizers.unwrap_or_default()), Vec::new())
            }
            Seen::NoChange => ("nothing differs, after a change or in a new resource".to_owned(), Vec::new()),
            Seen::Differences(all) => {
                let mut lines: Vec<_> = all.iter().take(SHOWN_DIFFERENCES).map(ToString::to_string).collect();
                lines.extend(
                    (all.len() > SHOWN_DIFFERENCES)
                        .then(|| format!("and {} more", all.len() - SHOWN_DIFFERENCES)),
                );
                (
                    if all[0].is_of_existence() {
                        lines.remove(0)
                    } else {
                        format!("found {}", lines.remove(0))
                    },
                    lines,
                )
            }
        };
        let lines = [format!("{}, but {seen}", self.claim)].into_iter().chain(more);
        lines.chain(self.excuse().map(|why| format!("This is advice: {why}."))).collect::<Vec<_>>().join("\n")
    }

    fn cause(&self) -> String {
        match &self.seen {
            Seen::Crash(crash) => crash.cause.clone(),
            Seen::Loop(found) => format!("{} never stops changing", found.title),
            Seen::Trouble(_) => "it stays broken after the value is corrected".to_owned(),
            Seen::Stays => "a deletion never ends".to_owned(),
            Seen::NoChange => "a field changes nothing that can be seen".to_owned(),
            Seen::Differences(all) => {
                let first = all
                    .iter()
                    .find(|difference| is_immutable(difference) && self.is_advice())
                    .unwrap_or(&all[0]);
                let kind = &first.object.kind;
                let what = match (first.is_of_existence(), first.seen.is_some()) {
                    (true, true) => format!("{kind} not removed"),
                    (true, false) => format!("{kind} not created"),
                    (false, _) => format!("{kind} {} not updated", section(&first.path)),
                };
                match self.check {
                    Check::CrashPoint => format!("{what} after a crash"),
                    Check::Stuck => format!("{what} after a bad value"),
                    _ => what,
                }
            }
        }
    }
}

fn is_immutable(difference: &Difference) -> bool {
    difference.object.kind == "StatefulSet" && IMMUTABLE.iter().any(|path| difference.path.starts_with(path))
}

/// The start of a path, up to where an operator's code would handle all below it at once.
fn section(path: &str) -> String {
    let keys: Vec<_> = path.split('[').next().unwrap_or(path).split('.').skip(1).collect();
    let length = match keys[..] {
        ["spec", "template", ..] => 4,
        ["spec" | "metadata", ..] => 2,
        _ => 1,
    };
    keys[..length.min(keys.len())].join(".")
}
