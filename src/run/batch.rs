//! Schedules all cases on one cluster, and sends their results to the console.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, mpsc::Sender},
};

use anyhow::Result;
use futures::FutureExt;

use super::{console, plan::Plan, retries::Retries, schedule, signals::Interrupt};
use crate::{
    case::{Environment, GateDecision},
    config::Settings,
    output::{CaseResult, Outcome, progress},
};

const DEFAULT_THREADS: usize = 8;

pub(super) struct Batch<'a> {
    pub settings: &'a Settings,
    pub plan: &'a Plan,
    pub decisions: &'a [GateDecision],
    pub interrupt: &'a Interrupt,
    pub rounds: Arc<Retries>,
}

/// Takes one case's result, prints it once, and keeps it for the reports.
struct ResultSink {
    printer: Sender<CaseResult>,
    artifacts: PathBuf,
    /// Set to the printed reason if the result was printed before the case's namespace was gone.
    printed_early: OnceLock<Option<String>>,
    result: Mutex<CaseResult>,
}

impl Batch<'_> {
    /// Runs the cases, and overwrites the entry in `results` of each one that ends or is skipped.
    pub async fn run(
        &self,
        environment: Option<&Arc<Environment>>,
        results: &mut Vec<CaseResult>,
    ) -> Result<()> {
        let (cases, selection) = (&self.plan.cases, &self.settings.selection);
        let (printers, printing) =
            console::start(self.plan, self.decisions, selection, &self.settings.artifacts);
        let sink = |(printer, result)| {
            Arc::new(ResultSink {
                printer,
                artifacts: self.settings.artifacts.clone(),
                printed_early: OnceLock::new(),
                result: Mutex::new(result),
            })
        };
        let sinks: Vec<_> = printers.into_iter().zip(results.clone()).map(sink).collect();

        let mut chosen = Vec::new();
        for (index, decision) in self.decisions.iter().enumerate() {
            match decision {
                GateDecision::Skip { reason, unaudited } => sinks[index].finish(CaseResult {
                    audited: unaudited.then_some(false),
                    ..cases[index].result(Outcome::Skipped, Some(reason.clone()))
                }),
                GateDecision::Run | GateDecision::Audit(_) => chosen.push(index),
            }
        }

        let printing = printing.map(drop).shared();
        let mut scheduled = Ok(());
        if let Some(environment) = environment {
            let mut running = std::pin::pin!(self.schedule(environment, chosen, &sinks));
            scheduled = tokio::select! {
                scheduled = &mut running => scheduled,
                () = printing.clone() => {
                    if sinks.iter().any(|sink| sink.printed_early.get().is_some()) {
                        progress::note("Waiting for the namespaces to go, which takes Kubernetes five seconds.");
                    }
                    running.await
                }
            };
        }
        *results = sinks.into_iter().map(|sink| sink.result.lock().unwrap().clone()).collect();
        printing.await;
        scheduled
    }

    async fn schedule(
        &self,
        environment: &Arc<Environment>,
        chosen: Vec<usize>,
        sinks: &[Arc<ResultSink>],
    ) -> Result<()> {
        let (cases, selection) = (&self.plan.cases, &self.settings.selection);
        let threads = selection.test_threads.map_or(DEFAULT_THREADS, Into::into);
        // Printing early takes a list request for every kind, which pays off only in a short run.
        // It is off for JSON output, where a printed result cannot be corrected.
        let may_print_early = chosen.len() <= threads && !console::is_json(selection);
        let start = |index: usize, permit| {
            let (rounds, environment, interrupt) =
                (self.rounds.clone(), environment.clone(), self.interrupt.clone());
            let (case, sink) = (cases[index].clone(), sinks[index].clone());
            let bug =
                if let GateDecision::Audit(bug) = &self.decisions[index] { Some(bug.clone()) } else { None };
            async move {
                let print_early = may_print_early.then_some(|result| sink.print_early(result));
                sink.finish(
                    rounds.run(&environment, &case, bug.as_deref(), permit, &interrupt, print_early).await,
                );
            }
        };
        schedule::run(cases, chosen, threads, start).await
    }
}

impl ResultSink {
    fn print_early(&self, result: CaseResult) {
        let _ = self.printed_early.set(result.reason.clone());
        let _ = self.printer.send(result);
    }

    fn finish(&self, result: CaseResult) {
        match self.printed_early.get() {
            None => _ = self.printer.send(result.clone()),
            Some(reason) if result.outcome == Outcome::Failed && *reason != result.reason => {
                let screen = console::screen(&result, &self.artifacts);
                progress::labelled(
                    "error",
                    format_args!("{} has FAILED since its result was printed:\n{screen}", result.name),
                );
            }
            Some(_) => {}
        }
        *self.result.lock().unwrap() = result;
    }
}
