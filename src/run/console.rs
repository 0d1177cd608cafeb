//! Console output in libtest's format. libtest-mimic cannot cancel or order tests, so the cases run
//! elsewhere, and each of its trials only waits for a result.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc::{self, Sender},
    },
};

use itertools::Itertools;
use libtest_mimic::{Arguments, Completion, Failed, FormatSetting, Trial};
use tokio::task::JoinHandle;

use super::{
    plan::Plan,
    printer,
    turn::{Turn, Turns},
};
use crate::{
    case::GateDecision,
    config::{Selection, Settings},
    output::{CaseResult, Checked, Finding, Outcome, Warnings, last_lines, shorten},
};

/// A trial blocks a thread until its case ends. With more cases, some results print a little late.
const MAX_PRINTING_THREADS: usize = 64;

pub(super) fn is_json(selection: &Selection) -> bool {
    selection.format == Some(FormatSetting::Json)
}

pub(super) fn list(plan: &Plan, selection: &Selection) {
    let trials = plan.cases.iter().map(|case| Trial::test(&case.name, || Err("listed only".into())));
    let arguments = Arguments { list: true, ..arguments(selection) };
    let _ = printer::print(arguments, trials.collect(), Turns::default().number(0), || 0);
}

/// Starts printing. Returns a sender for each case of the plan, which must be sent that case's result.
pub(super) fn start(
    plan: &Plan,
    decisions: &[GateDecision],
    settings: &Settings,
    turn: Turn,
) -> (Vec<Sender<CaseResult>>, JoinHandle<()>) {
    let (selection, artifacts) = (&settings.selection, &settings.artifacts);
    let (mut senders, mut trials) = (Vec::new(), Vec::new());
    let of_cases = Arc::<AtomicUsize>::default();
    for (case, decision) in plan.cases.iter().zip(decisions) {
        let (sender, receiver) = mpsc::channel();
        let (artifacts, of_cases) = (artifacts.to_owned(), of_cases.clone());
        let trial = Trial::ignorable_test(&case.name, move || {
            let result: CaseResult = receiver.recv()?;
            of_cases.fetch_add(result.warnings.len(), Ordering::SeqCst);
            completion(&result, &artifacts)
        });
        let is_audit = matches!(decision, GateDecision::Audit(_));
        trials.push(if is_audit { trial.with_kind("audit") } else { trial });
        senders.push(sender);
    }
    // These trials never run. They exist so that the summary line counts them as filtered out.
    trials.extend(plan.filtered_out.iter().map(|name| Trial::test(name, || Err("filtered out".into()))));

    let is_serial = selection.test_threads.is_some_and(|threads| threads.get() == 1);
    let threads = if is_serial { 1 } else { plan.cases.len().clamp(2, MAX_PRINTING_THREADS) };
    let arguments = Arguments {
        test_threads: Some(threads),
        exact: true,
        skip: plan.filtered_out.clone(),
        ..arguments(selection)
    };
    let (of_the_plan, of_the_run) = (plan.warnings.len(), Warnings::current());
    let warnings = move || of_the_plan + of_the_run.count() + of_cases.load(Ordering::SeqCst);
    (senders, tokio::task::spawn_blocking(move || drop(printer::print(arguments, trials, turn, warnings))))
}

/// The findings by cause: the first of each in full, and the fields of the others.
pub(super) fn findings(cases: &[CaseResult], artifacts: &Path) -> Vec<String> {
    let describe = |group: Vec<&Finding>| {
        let label = match group[0].result() {
            Checked::Failed => "FINDING",
            Checked::Advice => "advice",
            _ if group[0].old => "not new",
            _ => "accepted",
        };
        let mut lines = vec![format!("{label}: {}", group[0].cause)];
        if group[0].result() == Checked::Failed {
            lines.extend(group[0].summary.lines().take(4).map(|line| shorten(line, 600)));
            if let Some(path) = &group[0].reproducer {
                lines.push(format!("Reproducer: {}", artifacts.join(path).display()));
            }
        }
        let fields = group.iter().map(|finding| format!("{} ({})", finding.subject(), finding.check));
        lines.push(format!("Seen with: {}", fields.dedup().join(", ")));
        lines.join("\n    ")
    };
    Finding::grouped(cases).into_iter().map(describe).collect()
}

fn arguments(selection: &Selection) -> Arguments {
    Arguments {
        format: selection.format,
        quiet: selection.quiet,
        color: selection.color,
        ..Arguments::default()
    }
}

fn completion(result: &CaseResult, artifacts: &Path) -> Result<Completion, Failed> {
    let reason = result.reason.as_deref().unwrap_or_default();
    match result.outcome {
        Outcome::Passed | Outcome::Flaky | Outcome::GateConfirmed => Ok(Completion::Completed),
        Outcome::Skipped => Ok(Completion::ignored_with(reason)),
        Outcome::GateStale => Err(format!("gate_stale: {}", screen(result, artifacts)).into()),
        Outcome::Failed => Err(screen(result, artifacts).into()),
    }
}

/// Shortens a failure to about one screen of text. The bundle has the rest.
fn screen(result: &CaseResult, artifacts: &Path) -> String {
    let reason = result.reason.as_deref().unwrap_or_default();
    let mut lines: Vec<_> = reason.lines().map(|line| shorten(line, 1000)).collect();
    if lines.len() > 20 {
        lines.splice(12..lines.len() - 7, ["[lines cut]".to_owned()]);
    }
    lines.push(String::new());
    lines.extend(last_lines(&result.output, 30).lines().map(|line| shorten(line, 400)));
    lines.push(String::new());
    lines.extend(result.bundle.iter().map(|bundle| format!("Bundle: {}", artifacts.join(bundle).display())));
    lines.extend(result.rerun.iter().map(|command| format!("Rerun:  {command}")));
    lines.join("\n").replace("\n\n\n", "\n\n")
}
