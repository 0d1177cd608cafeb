//! Judges the trials of one variant. Nothing here needs a cluster.

use serde_json::Value;

use super::{
    alarm::{Alarm, Round, Seen},
    baseline::Baseline,
    plan::{Purpose, Variant},
    settings::Check,
    trial::{Action, Difference, Noise, Step},
};

const WAITS: &str = "the operator may be waiting for its application, which does not run";

/// `crash` and `loop` for each step, and `stuck` for a deletion. `describe` says what is special about a spec.
pub(super) fn of_one_trial(
    steps: &[Step],
    describe: &dyn Fn(&Value) -> String,
    awaits_application: bool,
    checks_deletion: bool,
) -> Round {
    let (mut round, mut story) = (Round::default(), String::new());
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.refused.is_none()) {
        story += &match &step.action {
            Action::Set(spec) | Action::SetAndKill(spec, _) if index == 0 => {
                format!("Created with {}", describe(spec))
            }
            Action::Set(spec) | Action::SetAndKill(spec, _) => format!(", then with {}", describe(spec)),
            Action::Restart => ", then restarted".to_owned(),
            Action::Delete => ", then deleted".to_owned(),
        };
        let alarm = |check, expected: &str, seen| {
            Alarm::new(check, format!("{story}: {expected}"), seen, &steps[..=index])
        };
        let waits = awaits_application || step.has_dialled;
        if let Some(crash) = &step.crash {
            round.alarms.push(alarm(
                Check::Crash,
                "the operator should keep running",
                Seen::Crash(crash.clone()),
            ));
            break;
        }
        match (&step.action, &step.wait.endless) {
            (Action::Delete, _) if !checks_deletion => {}
            (Action::Delete, _) if step.resource.is_null() => round.passed.push(Check::Stuck),
            (Action::Delete, _) if waits => {
                round.skipped.push((Check::Stuck, format!("the deletion does not end, and {WAITS}")))
            }
            (Action::Delete, _) => {
                round.alarms.push(alarm(Check::Stuck, "the resource should go", Seen::Stays))
            }
            (_, Some(found)) => {
                round.alarms.push(Alarm {
                    excuse: waits.then_some(WAITS),
                    ..alarm(Check::Loop, "the operator should come to rest", Seen::Loop(found.clone()))
                });
                break;
            }
            (_, None) if step.wait.is_overdue => round.skipped.push((
                Check::Loop,
                "the operator and its pods were still at work after a minute".to_owned(),
            )),
            (_, None) => round.passed.extend([Check::Crash, Check::Loop]),
        }
    }
    round
}

/// An operator need not follow a spec that it rejects, or with which its pods cannot run.
fn why_it_is_bad(created: &Step, sound: &Step) -> Option<String> {
    let has_made_nothing = (sound.state.has_workloads() && !created.state.has_workloads())
        || (!sound.state.0.is_empty() && created.state.0.is_empty());
    let rejection = has_made_nothing
        .then(|| "the operator makes no workload, so it probably rejects the spec".to_owned());
    created.trouble.clone().filter(|_| sound.trouble.is_none()).or(rejection)
}

/// One variant's two trials.
pub(super) struct Comparison<'a> {
    pub baseline: &'a Baseline,
    pub variant: &'a Variant,
    /// Created with `to`, and deleted.
    pub fresh: &'a [Step],
    /// Created with `from`, changed to `to`, and changed back. It is empty if the variant needs no such trial.
    pub changed: &'a [Step],
}

impl Comparison<'_> {
    pub fn judge(&self) -> Round {
        let Self { baseline, variant, fresh, changed } = *self;
        let of = |steps| {
            of_one_trial(
                steps,
                &|spec| variant.describe(spec),
                baseline.awaits_application(),
                baseline.is_deletable,
            )
        };
        let mut round = of(fresh);
        let later = of(changed);
        let crashes_at_once = |steps: &[Step]| steps.first().is_some_and(|step| step.crash.is_some());
        if crashes_at_once(fresh) && crashes_at_once(changed) {
            let why = "its section crashes the operator with or without this field".to_owned();
            return Round { skipped: vec![(Check::Crash, why)], ..Round::default() };
        }
        round.add(later);
        if let Some(message) = changed.first().and_then(|step| step.refused.as_ref()) {
            round.skipped.push((
                Check::DiffersFromFresh,
                format!("the server refuses {}: {message}", variant.describe(&variant.from)),
            ));
        }

        let settled = |steps: &'_ [Step], index: usize| {
            steps.iter().take(index + 1).filter(|step| step.has_settled()).count() > index
        };
        if !settled(changed, 0) || !settled(fresh, 0) {
            return round;
        }
        if let Some(why) = why_it_is_bad(&changed[0], &baseline.created) {
            round.skipped.push((Check::DiffersFromFresh, format!("before the change, {why}")));
            return round;
        }
        let is_bad = why_it_is_bad(&fresh[0], &changed[0]);
        if variant.purpose != Purpose::Recovery {
            match &is_bad {
                Some(why) => round.skipped.push((
                    Check::DiffersFromFresh,
                    format!("with {}, {why}", variant.describe(&variant.to)),
                )),
                None if settled(changed, 1) => self.differs_from_fresh(&mut round),
                None => {}
            }
        }
        if matches!(variant.purpose, Purpose::Effect | Purpose::Spare) && is_bad.is_none() {
            self.no_effect(&mut round);
        }
        if settled(changed, 2) {
            self.comes_back(is_bad.is_some(), &mut round);
        }
        round
    }

    fn differs_from_fresh(&self, round: &mut Round) {
        let Self { variant, changed, .. } = self;
        let claim = format!(
            "Created with {}, then with {}: the objects should be as if it had been created that way",
            variant.describe(&variant.from),
            variant.describe(&variant.to)
        );
        let differences = self.fresh[0].state.differences(&changed[1].state, &self.baseline.noise);
        self.judge_differences(Check::DiffersFromFresh, claim, differences, &changed[..2], round);
    }

    fn comes_back(&self, was_bad: bool, round: &mut Round) {
        let (Self { variant, changed, .. }, [first, _, back]) = (self, self.changed) else { return };
        let check = if was_bad { Check::Stuck } else { Check::NotUndone };
        let claim = format!(
            "Created with {}, then with {}, then as at first: the first state should come back",
            variant.describe(&variant.from),
            variant.describe(&variant.to)
        );
        let differences = first.state.differences(&back.state, &self.baseline.drift);
        match back.trouble.clone().filter(|_| first.trouble.is_none()) {
            Some(trouble) if differences.is_empty() => {
                let why = "the operator's objects are as at first, and Kubernetes itself does not replace a StatefulSet's broken pod";
                let excuse = trouble.starts_with("StatefulSet ").then_some(why);
                round.alarms.push(Alarm {
                    excuse,
                    ..Alarm::new(Check::Stuck, claim, Seen::Trouble(trouble), changed)
                });
            }
            Some(_) if was_bad => {
                round.alarms.push(Alarm::new(Check::Stuck, claim, Seen::Differences(differences), changed))
            }
            _ if differences.is_empty() => round.passed.push(check),
            _ => self.judge_differences(Check::NotUndone, claim, differences, changed, round),
        }
    }

    fn judge_differences(
        &self,
        check: Check,
        claim: String,
        mut differences: Vec<Difference>,
        steps: &[Step],
        round: &mut Round,
    ) {
        let [.., before, last] = steps else { return };
        let Some(example) = differences.first().map(ToString::to_string) else {
            return round.passed.push(check);
        };
        if last.has_dialled || self.baseline.awaits_application() {
            // An operator that has just written an object with no application can write it again. Scaling is different.
            let could_undo = check == Check::NotUndone && !self.variant.path.of(&self.variant.to).is_number();
            differences.retain(|difference| {
                let title = difference.object.to_string();
                difference.path != ".spec.replicas"
                    && (last.touched.contains(&title) || (could_undo && before.changed.contains(&title)))
            });
        }
        if differences.is_empty() {
            round.skipped.push((check, format!("{WAITS}: {example}")));
        } else {
            round.alarms.push(Alarm::new(check, claim, Seen::Differences(differences), steps));
        }
    }

    fn no_effect(&self, round: &mut Round) {
        let Self { baseline, variant, fresh, changed } = *self;
        let differ =
            |other: &Step, noise: &Noise| !changed[0].state.differences(&other.state, noise).is_empty();
        let own = |title: &String| {
            changed[0].state.0.keys().any(|id| id.to_string() == *title)
                || title.ends_with(&format!(" {}", baseline.trials.subject.name()))
                || baseline.trials.restless.contains(title)
        };
        let has_effect = differ(&fresh[0], &baseline.noise)
            || changed.get(1).is_some_and(|step| {
                // A status also changes by chance, so it must follow the field in both trials, and back.
                let follows = |(path, value): (&String, &String)| {
                    let first = changed[0].status.get(path);
                    first != Some(value)
                        && fresh[0].status.get(path) == Some(value)
                        && changed.get(2).is_none_or(|back| back.status.get(path) == first)
                };
                let shows_in_status = step.status.iter().any(follows);
                step.crash.is_some()
                    || differ(step, &baseline.drift)
                    || shows_in_status
                    || !step.changed.iter().all(own)
            });
        if has_effect {
            return round.passed.push(Check::NoEffect);
        }
        let waits = baseline.awaits_application() || changed.iter().chain(fresh).any(|step| step.has_dialled);
        let has_jobs = fresh[0].changed.iter().any(|title| title.starts_with("Job "));
        let excuse = match variant.must_have_effect && changed[0].state.has_workloads() && !has_jobs {
            // The pods of another component may be made only once the application runs.
            true => (waits && !variant.path.is_of_the_main_pods()).then_some(WAITS),
            false => Some("the field may need another one, or the running application"),
        };
        let claim = format!("With {}: some object should differ", variant.describe(&variant.to));
        round.alarms.push(Alarm {
            excuse,
            ..Alarm::new(Check::NoEffect, claim, Seen::NoChange, &changed[..changed.len().min(2)])
        });
    }
}
