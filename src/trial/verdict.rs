//! Runs the checks of one case, confirms what they find, and gives the case its findings and its outcome.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering,
};

use anyhow::Result;
use serde_json::Value;

use super::{
    Accepts, CaseKind, Check, Difference, DoesNotApply, Expectation, Found, Outcome, Setup, Step, Subject,
    Target, Trials, reproducer, scenario::story, trace::steady,
};
use crate::{
    case::{Context, Skip},
    manifest::Mismatch,
    output::{Checked, Finding},
};

/// What a check has concluded, or why it could not judge.
type Verdict = Result<Outcome, String>;

pub(crate) struct Judge<'a> {
    cx: &'a Context,
    setup: Setup,
    kind: CaseKind,
    case: &'a Subject,
    pub trials: Trials,
    /// What each check has said of each target, by its place among the case's checks.
    said: BTreeMap<usize, Vec<(Target, Verdict)>>,
}

impl<'a> Judge<'a> {
    pub fn new(cx: &'a Context, setup: Setup, kind: CaseKind, case: &'a Subject) -> Self {
        // An exit of the operator is a finding, which `accept` can list.
        cx.scope.watchdog.allow_exits();
        Self { cx, trials: Trials::new(cx, setup.clone()), setup, kind, case, said: BTreeMap::new() }
    }

    /// Runs all checks on the present target of `trials`.
    pub async fn check(&mut self) -> Result<()> {
        for (index, check) in self.case.checks.iter().enumerate() {
            let said = ask(check, &mut self.trials).await?.map(|said| (self.trials.target.clone(), said));
            self.said.entry(index).or_default().extend(said);
        }
        Ok(())
    }

    /// Drops each finding that its check also has with one of these smaller changes, whose own cases report it.
    pub async fn unless_found_with(&mut self, smaller: Vec<Target>) -> Result<()> {
        let is_found = |said: &Verdict| matches!(said, Ok(Outcome::Found(_)));
        for target in smaller {
            self.trials.aim_at(target).await?;
            for (index, all) in
                self.said.iter_mut().filter(|(_, all)| all.iter().any(|(_, said)| is_found(said)))
            {
                // The checks that judge every trace need those of the others.
                for check in
                    self.case.checks[..*index].iter().filter(|check| check.decides.contains(&self.kind))
                {
                    ask(check, &mut self.trials).await?;
                }
                if ask(self.case.checks[*index], &mut self.trials).await?.as_ref().is_some_and(is_found) {
                    all.retain(|(_, said)| !is_found(said));
                }
            }
        }
        Ok(())
    }

    pub fn has_passed(&self, name: &str) -> bool {
        let own = self.said.iter().filter(|(index, _)| self.case.checks[**index].name == name);
        own.flat_map(|(_, said)| said).any(|(_, said)| matches!(said, Ok(Outcome::Passed)))
    }

    /// Records one finding for each check that has any. The case fails on one that is neither advice nor accepted.
    pub async fn conclude(mut self, accepts: &Accepts, field: &str) -> Result<()> {
        self.trials.finish().await?;
        let (findings, mut skip) = (&self.cx.scope.findings, None);
        // Each field of a CRD has a finding of its own, so that accepting one hides no other.
        let split = |(index, said): (usize, Vec<_>)| match self.kind {
            CaseKind::Crds => said.into_iter().map(|one| (index, vec![one])).collect(),
            _ => vec![(index, said)],
        };
        for (index, said) in Vec::from_iter(std::mem::take(&mut self.said).into_iter().flat_map(split)) {
            let check = self.case.checks[index];
            match self.strongest(check, said).await? {
                None => {}
                Some((_, Ok(Outcome::Passed))) => findings.note_check(check.name, Checked::Passed),
                Some((_, Err(why))) => {
                    self.cx.log(format_args!("{} cannot be judged: {why}", check.name));
                    findings.note_not_judged(check.name, &why);
                    skip = skip.or(check.decides.contains(&self.kind).then_some(why));
                }
                Some((target, Ok(Outcome::Found(found)))) => {
                    let field = if let Target::Crd { field, .. } = &target { field } else { field };
                    let describe = |spec: &Value| match &target {
                        Target::Field(variant) => variant.describe(spec),
                        Target::Scenario(_) => "the sample".to_owned(),
                        _ if *spec == self.setup.facts.spec => "the sample".to_owned(),
                        _ => format!("a change of {field}"),
                    };
                    let finding = Finding {
                        check: check.name.to_owned(),
                        field: field.to_owned(),
                        sample: Some(self.case.sample[0].clone()).filter(|_| {
                            matches!(
                                (self.kind, &target),
                                (CaseKind::Lifecycle | CaseKind::Upgrade, Target::Sample)
                            )
                        }),
                        advice: found.advice.is_some(),
                        accepted: accepts.why(check.name, self.case, field),
                        summary: format!(
                            "{}: {}, but {}",
                            story(&found.trace.steps, describe),
                            found.expected,
                            found.all_seen()
                        ),
                        cause: found.cause.clone(),
                        symptoms: found.lasting_symptoms(check),
                        ..Finding::default()
                    };
                    if finding.result() != Checked::Failed {
                        self.cx.log(format_args!("{}: {}", check.name, finding.summary));
                    }
                    let log = found.trace.observations.iter().map(|it| it.log.as_str()).collect();
                    let setup = Setup { keys: target.keys(), ..self.setup.clone() };
                    let files = reproducer::files(&setup, &found, &finding.summary);
                    findings.add(finding, files, vec![("operator.log".to_owned(), log)]);
                }
            }
        }
        self.cx.scope.watchdog.end_allowance();
        if skip.is_none() {
            accepts.note_judged(self.case);
        }
        findings.are_complete.store(true, Ordering::SeqCst);
        Mismatch::unless(findings.failures().is_empty(), findings.failures())?;
        let is_judged = findings.checks().values().any(|result| *result != Checked::Skipped);
        skip.or((!is_judged).then(|| "no check applies".to_owned()))
            .map_or(Ok(()), |why| Err(Skip(why).into()))
    }

    /// A confirmed finding, or else a pass, or else why the check could not judge.
    async fn strongest(
        &self,
        check: &Check,
        mut said: Vec<(Target, Verdict)>,
    ) -> Result<Option<(Target, Verdict)>> {
        let rank = |said: &Verdict| match said {
            // One value with an effect is enough for a field.
            Ok(Outcome::Found(found)) if matches!(found.expected, Expectation::Effect(_)) => {
                (3, found.advice.is_some().into())
            }
            Ok(Outcome::Found(found)) => (found.advice.is_some().into(), found.trace.steps.len()),
            Ok(Outcome::Passed) => (2, 0),
            Err(_) => (4, 0),
        };
        said.sort_by_key(|(_, said)| rank(said));
        let mut weaker = Vec::new();
        for (target, said) in said {
            match said {
                Ok(Outcome::Found(found))
                    if weaker.is_empty() || !matches!(found.expected, Expectation::Effect(_)) =>
                {
                    match self.confirm(check, &target, found).await? {
                        Some(found @ Ok(Outcome::Found(_))) => return Ok(Some((target, found))),
                        other => weaker.extend(other.map(|said| (target, said))),
                    }
                }
                Ok(Outcome::Found(_)) => {}
                other => weaker.push((target, other)),
            }
        }
        Ok(weaker.into_iter().min_by_key(|(_, said)| rank(said)))
    }

    /// Short waits may take a slow operator for a faulty one. So the check runs again, with longer waits and all
    /// trials anew, and only what two rounds in a row have seen is a finding.
    async fn confirm(&self, check: &Check, target: &Target, mut last: Box<Found>) -> Result<Option<Verdict>> {
        let is_sure = self.setup.facts.baseline.is_none() || (last.is_certain && self.setup.facts.has_proxy);
        if is_sure || (last.advice.is_some() && matches!(last.expected, Expectation::Effect(_))) {
            return Ok(Some(Ok(Outcome::Found(last))));
        }
        if last.keep_confirmed(check, &self.setup.confirmed.lock().unwrap()) {
            return Ok(Some(Ok(Outcome::Found(last))));
        }
        for _ in 0..2 {
            self.cx
                .log(format_args!("{} has found something, and tries again with longer waits", check.name));
            let mut setup = self.setup.for_confirming();
            setup.runs_alone |=
                last.trace.last().snapshot.created().any(|entry| entry.key.namespace.is_empty());
            if let (Target::Sample, Some(baseline)) = (target, &mut setup.facts.baseline) {
                // Trials do not wait for a loop of the baseline, but here that loop is on trial.
                baseline.created.looping = None;
            }
            let mut trials = Trials::new(self.cx, setup);
            trials.aim_at(target.clone()).await?;
            if check.decides.is_empty() {
                trials.run(&last.trace.steps).await?;
            }
            let said = ask(check, &mut trials).await;
            trials.finish().await?;
            let mut found = match said? {
                Some(Ok(Outcome::Found(found))) => found,
                Some(Ok(Outcome::Passed)) if matches!(last.expected, Expectation::NoCrash) => {
                    return Ok(Some(Err(format!("the operator has exited only once: {}", last.seen))));
                }
                other => return Ok(other),
            };
            let earlier = |one: &Difference| {
                last.expected
                    .differences()
                    .iter()
                    .find(|it| (&it.object, &it.path) == (&one.object, &one.path))
            };
            match &mut found.expected {
                Expectation::Like(_, all) if all.iter().any(|it| earlier(it).is_some()) => {
                    // A value that is not the same in two references, such as a generated password, is noise.
                    all.retain(|it| {
                        earlier(it)
                            .is_some_and(|earlier| earlier.expected == it.expected || it.seen.is_none())
                    });
                    if all.is_empty() {
                        return Ok(Some(Ok(Outcome::Passed)));
                    }
                }
                // An error may have a time or an id in it.
                Expectation::Reconciled => {}
                _ if found.cause == last.cause => {}
                _ => {
                    last = found;
                    continue;
                }
            }
            self.setup.confirmed.lock().unwrap().extend(found.symptoms(check));
            return Ok(Some(Ok(Outcome::Found(found))));
        }
        Ok(Some(Err(format!("each trial ends in another way: the last with {}", last.all_seen()))))
    }
}

impl Found {
    /// What was seen, in words that are the same for another field with this cause. There are none where that is too vague.
    fn symptoms(&self, check: &Check) -> Vec<String> {
        let start = format!("{} {} {}", check.name, self.cause, self.advice.is_some());
        match &self.expected {
            Expectation::Like(_, all) | Expectation::NoRollout(all) => {
                all.iter().map(|it| format!("{start} {} {}", it.object, it.path)).collect()
            }
            Expectation::Reconciled | Expectation::AtRest(_) | Expectation::Observed(_) => vec![start],
            _ => Vec::new(),
        }
    }

    /// What was seen, in words that are the same in another build with this fault.
    fn lasting_symptoms(&self, check: &Check) -> BTreeSet<String> {
        let parts = match &self.expected {
            Expectation::Gone(keys) => keys.iter().map(ToString::to_string).collect(),
            Expectation::Reconciled if !self.trace.last().denials.is_empty() => {
                self.trace.last().denials.iter().cloned().chain([steady(&self.cause)]).collect()
            }
            // An exit has no cause to go by, and one place may panic in several ways.
            Expectation::NoCrash => {
                let step = self.trace.steps.iter().rfind(|step| !matches!(step, Step::Await(_)));
                let first_line = self.seen.lines().next().unwrap_or_default();
                vec![format!("{:?} {}", step.map(std::mem::discriminant), steady(first_line))]
            }
            other if other.differences().is_empty() => vec![format!("{other} {}", steady(&self.cause))],
            other => other.differences().iter().map(|it| format!("{} {}", it.object, it.path)).collect(),
        };
        parts.into_iter().map(|part| format!("{} {part}", check.name)).collect()
    }

    /// Whether its first symptom is among `confirmed`. If so, it loses the differences that are not.
    fn keep_confirmed(&mut self, check: &Check, confirmed: &BTreeSet<String>) -> bool {
        let mut known = self.symptoms(check).into_iter().map(|it| confirmed.contains(&it)).peekable();
        let is_confirmed = known.peek() == Some(&true);
        if let (true, Expectation::Like(_, all)) = (is_confirmed, &mut self.expected) {
            all.retain(|_| known.next() == Some(true));
        }
        is_confirmed
    }
}

/// What a check says, with the reason if it cannot judge. It is `None` if the check does not apply.
async fn ask(check: &Check, trials: &mut Trials) -> Result<Option<Verdict>> {
    match (check.run)(trials).await {
        Ok(outcome) => {
            trials.store(&format!(
                "{}.{}",
                check.name,
                if matches!(outcome, Outcome::Passed) { "passed" } else { "found" }
            ))?;
            Ok(Some(Ok(outcome)))
        }
        Err(error) if error.is::<DoesNotApply>() => Ok(None),
        Err(error) => error.downcast().map(|Skip(why)| Some(Err(why))),
    }
}
