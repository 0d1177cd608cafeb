//! Schedules one version's cases on its clusters, and sends their results to the console.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, atomic::Ordering},
    time::Instant,
};

use anyhow::Result;

use super::{console, estimate::Estimate, judge::Member, plan::Plan, retries::Retries, schedule, turn::Turn};
use crate::{
    case::{Case, Environment, GateDecision},
    output::{CaseResult, Outcome, progress},
};

/// Runs the cases, and overwrites the entry in `results` of each one that ends or is skipped.
pub(super) async fn run(
    plan: &Plan,
    decisions: &[GateDecision],
    retries: Arc<Retries>,
    turn: Turn,
    environments: &[Arc<Environment>],
    results: &mut Vec<CaseResult>,
) -> Result<()> {
    let (cases, settings) = (&plan.cases, &retries.settings);
    let (printers, printing) = console::start(plan, decisions, settings, turn);
    let ended = Arc::new(Mutex::new(std::mem::take(results)));
    let is_counted = |(case, decision): (&Arc<Case>, _)| {
        case.policy.rank.is_some() && !matches!(decision, &GateDecision::Skip { .. })
    };
    let counted: Vec<_> = cases.iter().zip(decisions).map(is_counted).collect();
    let estimate = Arc::new(Mutex::new(Estimate::of(counted.iter().filter(|is| **is).count())));
    let finish = {
        let (ended, estimate, counted) = (ended.clone(), estimate.clone(), counted.clone());
        Arc::new(move |index: usize, result: CaseResult| {
            if counted[index] {
                estimate.lock().unwrap().end_case(Instant::now()).into_iter().for_each(progress::note);
            }
            let _ = printers[index].send(result.clone());
            ended.lock().unwrap()[index] = result;
        })
    };

    // Cases that run together are scheduled as their first.
    let mut groups = BTreeMap::<usize, Vec<Member>>::new();
    for (index, (case, decision)) in cases.iter().zip(decisions).enumerate() {
        let audited_bug = match decision {
            GateDecision::Skip { reason, unaudited, by_version } => {
                let skipped = case.result(Outcome::Skipped, Some(reason.clone()));
                let audited = unaudited.then_some(false);
                finish(index, CaseResult { audited, skipped_by_version: *by_version, ..skipped });
                continue;
            }
            GateDecision::Audit(bug) => Some(bug.clone()),
            GateDecision::Run => None,
        };
        let mut firsts = groups.keys().copied().rev().take_while(|_| case.shared.is_some());
        let first = firsts.find(|first| case.runs_with(&cases[*first])).unwrap_or(index);
        groups.entry(first).or_default().push(Member { index, case: case.clone(), audited_bug });
    }
    let mut chosen: Vec<_> = groups.keys().copied().collect();
    if settings.args.budget.is_some() {
        chosen.sort_by_key(|index| cases[*index].policy.rank);
    }
    let start = |first: usize, cluster: usize, permit| {
        if counted[first] {
            estimate.lock().unwrap().begin_case(Instant::now());
        }
        let (retries, environment) = (retries.clone(), environments[cluster].clone());
        let (members, finish) = (groups.remove(&first).unwrap_or_default(), finish.clone());
        progress::about(
            None,
            async move { retries.run(&environment, cluster, members, permit, &*finish).await },
        )
    };
    // Cases that took turns trial by trial would all be half done when the budget is spent.
    let one_by_one = settings.args.budget.is_some()
        && environments.iter().any(|environment| environment.trials_run_alone.load(Ordering::Relaxed));
    let takes_turns = |case: &Case| one_by_one && case.policy.rank.is_some();
    let scheduled =
        schedule::run(cases, chosen, environments.len(), settings.test_threads(), takes_turns, start).await;
    *results = std::mem::take(&mut ended.lock().unwrap());
    drop(finish);
    let _ = printing.await;
    scheduled
}
