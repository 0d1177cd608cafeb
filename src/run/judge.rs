//! From how a body has ended to the outcome of each case that it ran.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow};
use futures::FutureExt;

use super::{body, signals::Interrupt};
use crate::{
    case::{Body, Case, CaseScope, Skip, Status, Verdict, Verdicts, is_symptom, symptom},
    manifest::Mismatch,
    output::{Outcome, explain},
};

/// How late the runner may notice an exit of the operator.
const EXIT_IS_SEEN_WITHIN: Duration = Duration::from_millis(500);

/// One of the cases of an attempt. Most attempts have only one.
pub(super) struct Member {
    /// Its place in the plan.
    pub index: usize,
    pub case: Arc<Case>,
    /// The bug that the case is expected to show under `--audit-gates`.
    pub audited_bug: Option<String>,
}

#[derive(Clone)]
pub(super) struct Judged {
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// What a shared body has said of this case.
    pub verdict: Option<Verdict>,
}

impl Judged {
    pub fn failed(reason: String) -> Self {
        Self { outcome: Outcome::Failed, reason: Some(reason), verdict: None }
    }

    pub fn was_not_reached(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.status == Status::NotReached)
    }
}

/// Runs the members' body, and judges each of them.
pub(super) async fn run(members: &[Member], scope: &Arc<CaseScope>, interrupt: &Interrupt) -> Vec<Judged> {
    let first = &members[0];
    let limit = first.case.timeout.unwrap_or(scope.environment.case_timeout);
    let Some(shared) = first.case.shared.clone() else {
        return vec![judge(interrupt.guard(body::run(&first.case.body, scope, limit)).await, first)];
    };
    let names: Vec<_> = members.iter().map(|member| member.case.name.clone()).collect();
    let verdicts = Arc::<Mutex<Verdicts>>::default();
    let kept = verdicts.clone();
    let body: Body = Arc::new(move |cx| {
        let (given, kept) = (shared(cx, names.clone()), kept.clone());
        async move { given.await.map(|given| *kept.lock().unwrap() = given) }.boxed()
    });
    // An exit of the operator must not end the process, since the other cases would lose their results.
    let (ended, exits) =
        scope.collecting_operator_exits(interrupt.guard(body::run(&body, scope, limit))).await;
    let mut verdicts = std::mem::take(&mut *verdicts.lock().unwrap());
    exits.iter().rev().for_each(|(at, exit)| blame(&mut verdicts, *at, exit));

    let judge_one = |member: &Member| {
        let verdict = match (&ended, verdicts.remove(&member.case.name)) {
            (Ok(()), Some(verdict)) => verdict,
            (Ok(()), None) => return Judged::failed("it has no result".to_owned()),
            (Err(error), _) => return Judged::failed(explain(error)),
        };
        let ended = match verdict.status {
            Status::Flaky if member.audited_bug.is_none() => {
                let reason = Some("passed when its framework ran it again".to_owned());
                return Judged { outcome: Outcome::Flaky, reason, verdict: Some(verdict) };
            }
            Status::Passed | Status::Flaky => Ok(()),
            Status::Skipped | Status::NotReached => Err(Skip(verdict.reason.clone()).into()),
            Status::Broken => Err(anyhow!("{}", verdict.reason)),
            Status::Failed => symptom(Err(Mismatch::new(&verdict.reason))),
        };
        Judged { verdict: Some(verdict), ..judge(ended, member) }
    };
    members.iter().map(judge_one).collect()
}

/// Fails the cases that were running when the operator exited, or else the last before it, or else all.
fn blame(verdicts: &mut Verdicts, at: Instant, exit: &Error) {
    let end = |verdict: &Verdict| {
        let span =
            verdict.span.as_ref().filter(|span| span.start <= at && verdict.status != Status::Skipped)?;
        Some(at.min(span.end + EXIT_IS_SEEN_WITHIN))
    };
    let latest = verdicts.values().filter_map(end).max();
    for verdict in verdicts.values_mut().filter(|verdict| end(verdict) == latest) {
        verdict.reason = match verdict.status {
            Status::Failed | Status::Broken => {
                format!("{exit:#}\nThe case itself failed with: {}", verdict.reason)
            }
            _ => format!("{exit:#}"),
        };
        verdict.status = Status::Broken;
    }
}

fn judge(ended: Result<()>, member: &Member) -> Judged {
    let (outcome, reason) = match (ended, &member.audited_bug) {
        (Ok(()), None) => (Outcome::Passed, None),
        (Err(error), _) if error.is::<Skip>() => (Outcome::Skipped, Some(explain(&error))),
        (Err(error), None) => (Outcome::Failed, Some(explain(&error))),
        (Ok(()), Some(bug)) => {
            (Outcome::GateStale, Some(format!("it passed, although it is marked {bug}; narrow that range")))
        }
        (Err(error), Some(bug)) if is_symptom(&error) => {
            (Outcome::GateConfirmed, Some(format!("{bug}; seen: {error:#}")))
        }
        (Err(error), Some(_)) => {
            let why = "This does not confirm the gate: only a mismatch from a check marked `symptom` does.";
            (Outcome::Failed, Some(format!("{}\n{why}", explain(&error))))
        }
    };
    Judged { outcome, reason, verdict: None }
}
