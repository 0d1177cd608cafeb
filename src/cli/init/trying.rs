//! `init --try`: runs the operator on `bare`, and keeps the samples that it really acts on.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use itertools::Itertools;
use regex::regex;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    draft::Draft,
    local::Local,
    samples::{Candidate, MAX_SAMPLES},
};
use crate::{
    case::{Case, Context, Skip, Suite},
    cli::FRONT_ENDS,
    output::{progress, secrets::scrub, shorten},
    report::Report,
    run::{self, Caller, Exit},
    tools::{cache, items, text},
    trial::{End, Observation, Sample, Setup, Step, Trials, read_sample},
};

/// What the operator has made of each sample, by its file.
type Seen = Arc<Mutex<BTreeMap<String, Observation>>>;

/// How far the operator has got with a sample. The best comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Done,
    /// It has made objects, and needs what `bare` lacks, such as its application.
    Waits,
    Fails,
    Nothing,
}

/// Changes the draft to what it has learnt. It returns an exit code if the run was refused or interrupted.
pub(super) fn run(draft: &mut Draft) -> Result<Option<Exit>> {
    let Some(output) = draft.local.as_ref().filter(|_| draft.obstacle.is_none()).map(Local::output) else {
        return Ok(None);
    };
    progress::note(format_args!("Trying {} on `bare`.", draft.source()));
    let (scratch, seen) = (tempfile::tempdir_in(cache::folder("scratch")?)?, Seen::default());
    let suites = std::mem::replace(&mut draft.suites, vec!["try".to_owned()]);
    let mut args = draft.args(&["--provider=bare", "--strict=false"])?;
    draft.suites = suites;
    // The program is built outside the project, so that an interrupted `init` leaves nothing there.
    let program = Value::from(scratch.path().join("operator").to_string_lossy()).to_string();
    let elsewhere =
        |text: String| output.map_or(text.clone(), |output| text.replace(&format!("{output:?}"), &program));
    (args.draft, args.artifacts) = (
        args.draft.map(|text| format!("wait_timeout = '20s'\n{}", elsewhere(text))),
        Some(scratch.path().to_owned()),
    );
    let exit = run::run(args, Caller::Command, vec![suite(draft, &seen)], FRONT_ENDS);
    if matches!(exit, Exit::Signal(_) | Exit::BadInput) {
        return Ok(Some(exit));
    }
    let seen = std::mem::take(&mut *seen.lock().unwrap());
    let run = Report::read(scratch.path())?.runs.remove(0);
    match run.error.or(run.cases.into_iter().find_map(|case| case.rerun.and(case.reason))) {
        Some(error) if seen.is_empty() => {
            // The operator's own error may stand before or after a long usage text.
            let says_why = |line: &&str| {
                regex!(r"(?i)\b(error|fatal|panic|exception|failed|unable|cannot)\b").is_match(line)
            };
            let (first, rest) = error.split_once('\n').unwrap_or((&error, ""));
            let own = rest.lines().map(str::trim).rfind(says_why).or(rest.lines().last());
            let words = [first].into_iter().chain(own).map(|line| shorten(line, 600)).join("\n");
            draft.obstacle = Some(format!(
                "The operator does not run on `bare` yet. Mend [operator] or [operator.local]: {words}"
            ));
        }
        _ => keep_the_best(draft, &seen),
    }
    Ok(None)
}

fn suite(draft: &Draft, seen: &Seen) -> Suite {
    let (files, namespace, seen) = (
        draft.lifecycle.candidates.iter().map(|it| it.file.clone()).collect_vec(),
        draft.lifecycle.namespace.clone(),
        seen.clone(),
    );
    let starts = Case::new("starts", |_| async { Ok(()) }).needs_operator();
    Suite::new("try").case(starts).cases_from(move |_: Option<IgnoredAny>, project| {
        let case = |file: &String| {
            let (companions, resource) = read_sample(project, Path::new(file)).ok()?;
            let sample = Sample {
                file: file.clone(),
                companions,
                resource,
                quiet: Duration::from_secs(3),
                namespace: namespace.clone(),
                ..Sample::default()
            };
            let (sample, seen) = (Arc::new(sample), seen.clone());
            let mut case = Case::new(file, move |cx| create(cx, sample.clone(), seen.clone()))
                .needs_operator()
                .allows_pull_errors();
            (case.policy.allows_any_name, case.policy.restarts_operator, case.namespace) =
                (true, true, namespace.clone());
            Some(namespace.iter().fold(case, |case, name| case.lock(name)))
        };
        Ok(files.iter().filter_map(case).collect())
    })
}

async fn create(cx: Context, sample: Arc<Sample>, seen: Seen) -> Result<()> {
    let attempt = async {
        let mut trials = Trials::new(&cx, Setup::new(&cx, sample.clone()).await?);
        anyhow::Ok(trials.run(&[Step::Apply(sample.resource["spec"].clone())]).await?.last().clone())
    };
    let observation = attempt.await.unwrap_or_else(|error| Observation {
        end: End::Refused(format!("{error:#}")),
        ..Observation::default()
    });
    let (progress, why) = judge(&observation);
    seen.lock().unwrap().insert(sample.file.clone(), observation);
    if progress == Progress::Done { Ok(()) } else { Err(Skip(why).into()) }
}

fn judge(seen: &Observation) -> (Progress, String) {
    let said = seen.refused_writes.iter().chain(&seen.reconcile_error).chain(&seen.complaints).next();
    let (progress, why) = match (&seen.end, &seen.missing_application, said) {
        (End::Refused(message), ..) => (Progress::Nothing, format!("the server refuses it: {message}")),
        (End::Crash { text, .. }, ..) => (Progress::Fails, text.clone()),
        (End::Ignored, _, said) => {
            (Progress::Nothing, said.cloned().unwrap_or("the operator does nothing with it".to_owned()))
        }
        (End::Settled, _, None) => (Progress::Done, String::new()),
        (End::NotReady(key, why), ..) if key.is_a_workload() => (Progress::Fails, format!("{key}: {why}")),
        (_, Some(evidence), _) => (Progress::Waits, format!("it waits for what `bare` lacks: {evidence}")),
        (.., Some(said)) => (Progress::Fails, format!("the operator reports an error: {said}")),
        _ => (Progress::Fails, "it does not become ready".to_owned()),
    };
    (progress, scrub(&shorten(&why.replace('\n', " "), 300)))
}

fn keep_the_best(draft: &mut Draft, seen: &BTreeMap<String, Observation>) {
    let tried = draft
        .lifecycle
        .candidates
        .iter()
        .filter_map(|candidate| Some((candidate, seen.get(&candidate.file)?)));
    let best = tried
        .sorted_by_key(|(_, seen)| (judge(seen).0, seen.snapshot.created().next().is_none()))
        .unique_by(|(candidate, _)| &candidate.kind);
    // `explore` takes the first, so that is the one for which the operator makes the most.
    let best = best
        .sorted_by_key(|(_, seen)| {
            (judge(seen).0.max(Progress::Waits), std::cmp::Reverse(seen.snapshot.created().count()))
        })
        .collect_vec();
    // If all fail, the first run shows how, since that may be the operator's bug.
    let limit = best
        .first()
        .map_or(Progress::Waits, |(_, seen)| judge(seen).0.clamp(Progress::Waits, Progress::Fails));
    let (mut kept, mut others) = (Vec::new(), Vec::new());
    for (candidate, seen) in best {
        let (progress, why) = judge(seen);
        let is_kept =
            progress <= limit && kept.len() < if limit == Progress::Waits { MAX_SAMPLES } else { 1 };
        draft.gaps.extend((progress != Progress::Done).then(|| {
            format!(
                "{} is {}: {why}",
                candidate.file,
                if is_kept { "kept, but does not get ready" } else { "commented out" }
            )
        }));
        if is_kept {
            kept.push(Candidate { ready: readiness(&seen.resource), ..candidate.clone() })
        } else {
            others.push(candidate.file.clone())
        }
    }
    if kept.is_empty() && !others.is_empty() {
        draft.obstacle = Some(
            "The operator acts on no sample here. Write one, and name it in [suite.lifecycle].".to_owned(),
        );
        return;
    }
    draft.gaps.retain(|gap| !gap.starts_with("Some samples are commented out"));
    (draft.lifecycle.samples, draft.lifecycle.others) = (kept, others);
}

/// The value of `ready` for a resource that looks like this once the operator is done, as TOML.
fn readiness(resource: &Value) -> Option<String> {
    let (status, quoted) = (&resource["status"], |text: &str| Value::from(text).to_string());
    let conditions = || items(&status["conditions"]).map(|it| (text(&it["type"]), it["status"] == "True"));
    // Without `ready`, these two count.
    if conditions().any(|(kind, _)| matches!(kind, "Ready" | "Available")) {
        return None;
    }
    let says_so = |(kind, holds): &(&str, bool)| {
        *holds
            && regex!("(?i)(ready|available|healthy|succe\\w+|synced|reconciled|completed?)$").is_match(kind)
            && !regex!("^(Not|Un)").is_match(kind)
    };
    let is_good = |value: &Value| {
        regex!("(?i)^(running|ready|healthy|available|succeeded|success|completed?|green|active)$")
            .is_match(text(value))
    };
    let fields = status
        .as_object()?
        .iter()
        .filter(|(_, value)| is_good(value))
        .map(|(key, value)| format!("{} = {value}", quoted(key)))
        .join(", ");
    let condition = conditions().find(says_so).map(|(kind, _)| format!("{{ condition = {} }}", quoted(kind)));
    condition.or((!fields.is_empty()).then(|| format!("{{ status = {{ {fields} }} }}")))
}
