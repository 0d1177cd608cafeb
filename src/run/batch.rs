//! Schedules one version's cases on its clusters, and sends their results to the console.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::{console, plan::Plan, retries::Retries, schedule, signals::Interrupt, turn::Turn};
use crate::{
    case::{Environment, GateDecision},
    config::Settings,
    output::{CaseResult, Outcome, progress},
};

pub(super) struct Batch<'a> {
    pub settings: &'a Settings,
    pub plan: &'a Plan,
    pub decisions: &'a [GateDecision],
    pub interrupt: &'a Interrupt,
    pub rounds: Arc<Retries>,
    pub turn: Turn,
}

impl Batch<'_> {
    /// Runs the cases, and overwrites the entry in `results` of each one that ends or is skipped.
    pub async fn run(self, environments: &[Arc<Environment>], results: &mut Vec<CaseResult>) -> Result<()> {
        let (cases, settings) = (&self.plan.cases, self.settings);
        let (printers, printing) = console::start(self.plan, self.decisions, settings, self.turn);
        let ended = Arc::new(Mutex::new(std::mem::take(results)));
        let finish = |index: usize| {
            let (printer, ended) = (printers[index].clone(), ended.clone());
            move |result: CaseResult| {
                let _ = printer.send(result.clone());
                ended.lock().unwrap()[index] = result;
            }
        };

        let mut chosen = Vec::new();
        for (index, decision) in self.decisions.iter().enumerate() {
            match decision {
                GateDecision::Skip { reason, unaudited } => finish(index)(CaseResult {
                    audited: unaudited.then_some(false),
                    ..cases[index].result(Outcome::Skipped, Some(reason.clone()))
                }),
                GateDecision::Run | GateDecision::Audit(_) => chosen.push(index),
            }
        }

        let start = |index: usize, cluster: usize, permit| {
            let (rounds, environment, interrupt) =
                (self.rounds.clone(), environments[cluster].clone(), self.interrupt.clone());
            let (case, finish) = (cases[index].clone(), finish(index));
            let bug =
                if let GateDecision::Audit(bug) = &self.decisions[index] { Some(bug.clone()) } else { None };
            progress::about(None, async move {
                finish(rounds.run(&environment, &case, bug.as_deref(), permit, &interrupt).await)
            })
        };
        let scheduled =
            schedule::run(cases, chosen, environments.len(), settings.test_threads(), start).await;
        *results = std::mem::take(&mut ended.lock().unwrap());
        drop(printers);
        let _ = printing.await;
        scheduled
    }
}
