//! A name that the server takes may be one that Kubernetes refuses in a label, a Service or a volume.

use anyhow::Result;
use regex::{Regex, regex};

use super::common::{at_rest, references, subject};
use crate::{
    manifest::ObjectKey,
    output::shorten,
    trial::{
        ABOUT_A_NAME, CaseKind, Check, Condition, DoesNotApply, End, Expectation, Observation, Outcome, Step,
        Trials, with_name_replaced,
    },
};

pub(super) const CHECK: Check = Check {
    name: "names",
    about: "with any name that the server takes, it becomes ready or says why not",
    decides: &[
        CaseKind::Scenario("names::long"),
        CaseKind::Scenario("names::dotted"),
        CaseKind::Scenario("names::digit_first"),
    ],
    also_in: &[CaseKind::Field],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let (scenario, mut outcome) = (trials.scenario().to_owned(), Outcome::Passed);
    if !scenario.is_empty() {
        let (spec, sound) = subject(trials).await?;
        let name = odd_name(&scenario, &ObjectKey::of(&sound.resource).name, trials.baseline()?.longest_name);
        outcome = judge(trials, Step::ApplyWith(spec, Condition::Name(name)), &sound, "the resource").await?;
    }
    let references = match references(trials).await {
        Err(error) if error.is::<DoesNotApply>() && !scenario.is_empty() => Vec::new(),
        references => references?,
    };
    for (spec, old, sound) in references {
        let step = |new: String| {
            Step::ApplyWith(with_name_replaced(&spec, &old, &new), Condition::Renamed(old.clone(), new))
        };
        if matches!(outcome, Outcome::Found(_)) || with_name_replaced(&spec, &old, "") == spec {
            continue;
        }
        // One name with all three oddities saves two trials, unless something is wrong with it.
        if scenario.is_empty() {
            let all = step(format!("{:x<253}", format!("7.{old}")));
            let is_refused =
                matches!(trials.run(std::slice::from_ref(&all)).await?.last().end, End::Refused(_));
            if !is_refused && matches!(judge(trials, all, &sound, "").await?, Outcome::Passed) {
                continue;
            }
        }
        for oddity in ["names::dotted", "names::digit_first", "names::long"]
            .iter()
            .filter(|it| it.starts_with(&scenario))
        {
            if matches!(outcome, Outcome::Passed) {
                outcome = judge(trials, step(odd_name(oddity, &old, 253)), &sound, "a reference").await?;
            }
        }
    }
    Ok(outcome)
}

fn odd_name(scenario: &str, plain: &str, longest: usize) -> String {
    let start = &plain[..plain.len().min(longest.saturating_sub(2).max(1))];
    match scenario {
        "names::dotted" => format!("{start}.a"),
        "names::digit_first" => format!("7-{start}"),
        _ => format!("{plain:x<longest$}"),
    }
}

async fn judge(trials: &mut Trials, step: Step, sound: &Observation, whose: &str) -> Result<Outcome> {
    let trace = trials.run(&[step]).await?;
    let seen = trace.last().clone();
    at_rest(&seen)?;
    // Most operators make all names from that of the resource, so one limit in the CRD mends each of these.
    let cause = format!("a name of {whose} is accepted and cannot be used");
    if let Some(message) = seen.refused_writes.first().filter(|_| sound.refused_writes.is_empty()) {
        let message = regex!("x{20,}").replace_all(message, "xxx…");
        return Expectation::Reconciled
            .but(trace, format_args!("the server refuses its write: {}", shorten(&message, 600)), cause)
            .into();
    }
    let about_it = Regex::new(&format!("(?i){ABOUT_A_NAME}"))?;
    let says_why = seen.complaints.difference(&sound.complaints).any(|said| about_it.is_match(said));
    let failure = seen
        .reconcile_error
        .as_ref()
        .filter(|_| sound.reconcile_error.is_none() && seen.missing_application.is_none());
    match (seen.newly_unready(sound), &seen.end, failure) {
        _ if says_why => Ok(Outcome::Passed),
        (Some((key, why)), ..) => Expectation::Ready(key.clone())
            .but(trace, format_args!("{why}, and nothing says that the name is the cause"), cause)
            .into(),
        (_, End::Ignored, _) => Expectation::ActedOn.but(trace, "it does nothing", cause).into(),
        (.., Some(error)) => {
            Expectation::Reconciled.but(trace, format_args!("they keep failing: {error}"), cause).into()
        }
        _ => Ok(Outcome::Passed),
    }
}
