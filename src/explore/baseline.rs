//! Runs the sample undisturbed, to learn what is normal for this operator.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::{
    alarm::Round,
    checks,
    plan::Subject,
    trial::{Action, Noise, Pace, State, Step, Trials, is_a_workload},
    verdict::Accepted,
};
use crate::{
    case::Context,
    manifest::describe,
    output::{Warning, last_lines},
};

/// The sample gets this long, and its longest pauses then set the pace of all other trials.
const LEARNING: Pace = Pace {
    quiet: Duration::from_secs(6),
    stall: Duration::from_secs(15),
    deletion: Duration::from_secs(30),
    is_patient: false,
};
const FASTEST: Pace = Pace {
    quiet: Duration::from_millis(700),
    stall: Duration::from_secs(4),
    deletion: Duration::from_secs(8),
    is_patient: false,
};

pub(super) struct Baseline {
    pub trials: Trials,
    /// The sample's creation.
    pub created: Step,
    /// What differs between two namespaces, and what differs in one over time.
    pub noise: Noise,
    pub drift: Noise,
    pub is_deletable: bool,
    /// What the checks say of the sample itself.
    pub round: Round,
    /// Why no other trial can be judged.
    pub obstacle: Option<String>,
    pub accepted: Accepted,
}

impl Baseline {
    pub async fn learn(cx: Context, subject: Arc<Subject>) -> Result<Self> {
        let mut trials = prepare(&cx, subject.clone()).await?;
        let create = Action::Set(subject.spec().clone());
        let (restarted, deleted) = ([create.clone(), Action::Restart], [create, Action::Delete]);
        let together = futures::future::join(trials.run(&cx, &restarted), trials.run(&cx, &deleted)).await;
        let (one, other) = match side_by_side(together, &subject) {
            Ok(both) => both,
            Err(why) => {
                trials.turn = Some(Arc::default());
                let both = (trials.run(&cx, &restarted).await?, trials.run(&cx, &deleted).await?);
                Warning::minor(format!("explore runs one trial at a time, because {why}")).raise();
                both
            }
        };
        let created = other[0].clone();
        if let Some(message) = &created.refused {
            bail!("the server refuses the sample: {message}");
        }
        ensure!(
            !created.writes.is_empty() || created.crash.is_some(),
            "the operator does nothing with the sample; it must watch all namespaces, or the one in WATCH_NAMESPACE. Its log:\n{}",
            last_lines(&created.log, 15)
        );

        let (mut noise, mut drift) = (Noise::default(), Noise::default());
        if let [before, after] = &one[..]
            && after.crash.is_none()
        {
            noise.add(&before.state, &created.state);
            noise.add(&before.state, &after.state);
            drift.add(&before.state, &after.state);
        }
        let pauses = [one[0].wait.pauses, created.wait.pauses];
        let longest = |pause: fn(&(Duration, Duration)) -> Duration| {
            pauses.iter().map(pause).min().unwrap_or_default().mul_f32(1.3)
        };
        trials.pace = Pace {
            quiet: FASTEST.quiet.max(longest(|pauses| pauses.0)),
            stall: FASTEST.stall.max(longest(|pauses| pauses.1)),
            deletion: other.get(1).map_or(FASTEST.deletion, |deleted| FASTEST.deletion.max(deleted.took * 2)),
            is_patient: false,
        };
        if let Some(trouble) = &created.trouble {
            trials.ready = None;
            Warning::minor(format!("explore cannot see all that the operator does, because the sample stays in this state with simulated pods: {trouble}")).raise();
        }
        let awaits_application = subject.ready.is_some() && trials.ready.is_none();
        drift.add_notes_of(&noise);
        let judge = |steps: &[Step]| {
            checks::of_one_trial(steps, &|_| "the sample".to_owned(), awaits_application, true)
        };
        let (cx, deleted, judge) = (&cx, &deleted, &judge);
        let again = |_| {
            let patient = Trials { pace: LEARNING, ..trials.clone() };
            async move { Ok(judge(&patient.run(cx, deleted).await?)) }
        };
        let round = judge(&other).confirmed(&trials, again).await?;

        if let Some(crash) = created.crash.as_ref().filter(|_| round.alarms.is_empty()) {
            bail!(
                "the operator has crashed on the sample in some trials and not in others, so nothing can be compared: {}",
                crash.text
            );
        }
        let endless = created.wait.endless.as_ref().map(|found| found.title.clone());
        let obstacle = match &endless {
            _ if created.crash.is_some() => Some("the sample itself crashes the operator".to_owned()),
            Some(title) => title
                .split(' ')
                .next()
                .filter(|kind| is_a_workload(kind))
                .map(|_| format!("the operator never stops changing {title}")),
            None => None,
        };
        if endless.is_some() {
            (trials.pace.stall, trials.restless) =
                (FASTEST.stall.max(trials.pace.quiet), endless.into_iter().collect());
        }
        let is_deletable = other.get(1).is_some_and(|step| step.resource.is_null() && step.crash.is_none());
        Ok(Self {
            trials,
            created,
            noise,
            drift,
            is_deletable,
            round,
            obstacle,
            accepted: Accepted::default(),
        })
    }

    /// Whether the sample cannot become ready, since its application does not run.
    pub fn awaits_application(&self) -> bool {
        self.trials.subject.ready.is_some() && self.trials.ready.is_none()
    }
}

/// Applies the sample's cluster-wide objects, which stay until the suite ends.
async fn prepare(cx: &Context, subject: Arc<Subject>) -> Result<Trials> {
    let mut companions = Vec::new();
    for object in &subject.companions {
        match cx.cluster.api_of(object).await?.namespace() {
            Some(_) => companions.push(object.clone()),
            None => drop(cx.writer().apply_from_sample(object, true).await?),
        }
    }
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|key| subject.resource[key].as_str().unwrap_or_default());
    let kind = cx.cluster.server.kind(api_version, kind, cx.cluster.timeout.limit).await?;
    Ok(Trials {
        ready: subject.ready.clone(),
        subject,
        kind,
        companions: companions.into(),
        pace: LEARNING,
        restless: Default::default(),
        turn: None,
    })
}

/// The steps of two trials that have run at once, or else why trials cannot.
fn side_by_side(
    trials: (Result<Vec<Step>>, Result<Vec<Step>>),
    subject: &Subject,
) -> Result<(Vec<Step>, Vec<Step>), String> {
    let failed = |error: anyhow::Error| format!("one of two at once has failed: {error:#}");
    let (one, other) = (trials.0.map_err(failed)?, trials.1.map_err(failed)?);
    let is_own = |title: &str| {
        title == describe(&subject.resource) || one[0].state.0.keys().any(|id| id.to_string() == title)
    };
    let is_contested = one[0].wait.endless.as_ref().is_some_and(|found| !is_own(&found.title));
    match (&one[0].trouble, &other[0].trouble) {
        _ if takes_a_port(&one[0].state, subject.spec()) => {
            Err("the sample has a host port or a node port".to_owned())
        }
        _ if one[0].crash.is_some() != other[0].crash.is_some() => {
            Err("one of two at once has crashed".to_owned())
        }
        _ if is_contested => Err("two at once keep changing an object that they share".to_owned()),
        (Some(trouble), None) | (None, Some(trouble)) => Err(format!("in one of two at once, {trouble}")),
        _ => Ok((one, other)),
    }
}

/// Whether the sample has a port that a node, or the cluster, has only once.
fn takes_a_port(state: &State, spec: &Value) -> bool {
    let mut paths = state.0.values().flatten();
    paths.any(|(path, value)| {
        path.ends_with(".hostPort") || (path.ends_with(".hostNetwork") && value == "true")
    }) || spec.to_string().contains("\"nodePort\":3")
}
