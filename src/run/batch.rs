//! All cases on one cluster, from their turns to their lines on the console.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, mpsc::Sender},
};

use futures::FutureExt;

use super::{console, plan::Plan, rounds::Rounds, schedule, signals::Interrupt};
use crate::{
    case::{Stage, Verdict},
    config::Settings,
    event::{CaseResult, Outcome, progress},
};

const DEFAULT_THREADS: usize = 8;

pub(super) struct Batch<'a> {
    pub settings: &'a Settings,
    pub plan: &'a Plan,
    pub verdicts: &'a [Verdict],
    pub interrupt: &'a Interrupt,
    pub rounds: Arc<Rounds>,
}

/// Where one case's result goes.
struct Outlet {
    printer: Sender<CaseResult>,
    artifacts: PathBuf,
    /// The reason of a result that was printed before the case's namespace had gone.
    foreseen: OnceLock<Option<String>>,
    result: Mutex<CaseResult>,
}

impl Batch<'_> {
    /// Returns `unfinished`, with the result of each case that has ended in its place.
    pub async fn run(&self, stage: Option<&Arc<Stage>>, unfinished: Vec<CaseResult>) -> Vec<CaseResult> {
        let (cases, selection) = (&self.plan.cases, &self.settings.selection);
        let (printers, printing) =
            console::start(self.plan, self.verdicts, selection, &self.settings.artifacts);
        let outlet = |(printer, result)| {
            Arc::new(Outlet {
                printer,
                artifacts: self.settings.artifacts.clone(),
                foreseen: OnceLock::new(),
                result: Mutex::new(result),
            })
        };
        let outlets: Vec<_> = printers.into_iter().zip(unfinished).map(outlet).collect();

        let mut chosen = Vec::new();
        for (index, verdict) in self.verdicts.iter().enumerate() {
            match verdict {
                Verdict::Skip { reason, unaudited } => outlets[index].finish(CaseResult {
                    audited: unaudited.then_some(false),
                    ..CaseResult::new(&cases[index].name, Outcome::Skipped, Some(reason.clone()))
                }),
                Verdict::Run | Verdict::Audit(_) => chosen.push(index),
            }
        }
        // It fails if standard output is closed, which changes no result.
        let printing = printing.map(drop).shared();
        if let Some(stage) = stage {
            let mut running = std::pin::pin!(self.schedule(stage, chosen, &outlets));
            tokio::select! {
                () = &mut running => {}
                () = printing.clone() => {
                    if outlets.iter().any(|outlet| outlet.foreseen.get().is_some()) {
                        progress::note("Waiting for the namespaces to go, which takes Kubernetes five seconds.");
                    }
                    running.await;
                }
            }
        }
        let results = outlets.into_iter().map(|outlet| outlet.result.lock().unwrap().clone()).collect();
        printing.await;
        results
    }

    async fn schedule(&self, stage: &Arc<Stage>, chosen: Vec<usize>, outlets: &[Arc<Outlet>]) {
        let (cases, selection) = (&self.plan.cases, &self.settings.selection);
        let threads = selection.test_threads.map_or(DEFAULT_THREADS, Into::into);
        // Foreseeing costs a list of every kind, which only a short run gains by. And JSON cannot be taken back.
        let may_foresee = chosen.len() <= threads && !console::is_json(selection);
        let start = |index: usize, turn| {
            let (rounds, stage, interrupt) = (self.rounds.clone(), stage.clone(), self.interrupt.clone());
            let (case, outlet) = (cases[index].clone(), outlets[index].clone());
            let bug = if let Verdict::Audit(bug) = &self.verdicts[index] { Some(bug.clone()) } else { None };
            async move {
                let foresee = may_foresee.then_some(|result| outlet.foresee(result));
                outlet.finish(rounds.run(&stage, &case, bug.as_deref(), turn, &interrupt, foresee).await);
            }
        };
        schedule::run(cases, chosen, threads, start).await;
    }
}

impl Outlet {
    fn foresee(&self, result: CaseResult) {
        let _ = self.foreseen.set(result.reason.clone());
        let _ = self.printer.send(result);
    }

    fn finish(&self, result: CaseResult) {
        match self.foreseen.get() {
            None => _ = self.printer.send(result.clone()),
            Some(reason) if result.outcome == Outcome::Failed && *reason != result.reason => {
                let screen = console::screen(&result, &self.artifacts);
                progress::note(format_args!(
                    "error: {} has FAILED since its result was printed:\n{screen}",
                    result.name
                ));
            }
            Some(_) => {}
        }
        *self.result.lock().unwrap() = result;
    }
}
