//! From the rounds of a case to its findings and its outcome.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use anyhow::Result;

use super::{
    alarm::{Alarm, Round},
    baseline::Baseline,
    plan::{FieldPath, Subject},
    reproducer,
    settings::{Accept, Check},
};
use crate::{
    case::{Context, Skip},
    manifest::Mismatch,
    output::{Checked, Warning},
};

/// Which entries of `accept` have matched a finding, and which cases have been judged.
#[derive(Default)]
pub(super) struct Accepted {
    used: Mutex<BTreeSet<usize>>,
    judged: Mutex<BTreeSet<String>>,
}

impl Accepted {
    /// Warns of each entry that has matched nothing, although all the cases that could match it have run.
    pub fn warn_of_unused(&self, subject: &Subject) {
        let (used, judged) = (self.used.lock().unwrap(), self.judged.lock().unwrap());
        for (index, entry) in subject.accept.iter().enumerate() {
            if !used.contains(&index) && cases_for(entry, subject).iter().all(|name| judged.contains(name)) {
                let (check, field) = (entry.check.name(), &entry.field);
                Warning::minor(format!("`accept` in [suite.explore] lists {check} for {field}, and there is no such finding; correct or remove that entry")).raise();
            }
        }
    }

    pub fn note_case(&self, name: &str) {
        self.judged.lock().unwrap().insert(name.to_owned());
    }
}

fn cases_for(entry: &Accept, subject: &Subject) -> Vec<String> {
    if entry.check == Check::CrashPoint {
        return vec![super::AT_CREATION.to_owned(), super::AT_A_CHANGE.to_owned()];
    }
    let explored = subject.fields.iter().filter(|field| field.skip.is_none()).map(|field| field.path.clone());
    explored
        .chain([FieldPath::default()])
        .filter(|path| path.is_within(&entry.field))
        .map(|path| super::case_of(&path))
        .collect()
}

/// Records one finding for each check that has an alarm. The case fails on one that is neither advice nor accepted.
pub(super) fn conclude(cx: &Context, baseline: &Baseline, path: &FieldPath, round: Round) -> Result<()> {
    let (findings, accepted, subject) = (&cx.scope.findings, &baseline.accepted, &baseline.trials.subject);
    round.passed.iter().for_each(|check| findings.note_check(check.name(), Checked::Passed));
    for (check, why) in &round.skipped {
        cx.log(format_args!("{} cannot be judged: {why}", check.name()));
        findings.note_check(check.name(), Checked::Skipped);
    }

    let mut by_check = BTreeMap::<Check, Vec<&Alarm>>::new();
    round.alarms.iter().for_each(|alarm| by_check.entry(alarm.check).or_default().push(alarm));
    let mut failures = Vec::new();
    for (check, mut alarms) in by_check {
        alarms.sort_by_key(|alarm| (alarm.is_advice(), alarm.steps.len()));
        let mut finding = alarms[0].finding(path.to_string());
        let entries = subject
            .accept
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.check == check && path.is_within(&entry.field));
        for (index, entry) in entries {
            accepted.used.lock().unwrap().insert(index);
            finding.accepted = Some(entry.why.clone());
        }
        alarms.iter().for_each(|alarm| cx.log(format_args!("{}: {}", check.name(), alarm.summary())));
        failures.extend(
            (finding.result() == Checked::Failed).then(|| format!("{}: {}", check.name(), finding.summary)),
        );
        let log = alarms[0].steps.iter().map(|step| step.log.as_str()).collect();
        let reproducer = reproducer::files(subject, alarms[0], &finding);
        findings.add(finding, reproducer, vec![("operator.log".to_owned(), log)]);
    }
    Mismatch::unless(failures.is_empty(), failures.join("\n"))?;
    let checks = findings.checks();
    match round.skipped.iter().find(|(check, _)| checks[check.name()] == Checked::Skipped) {
        Some((check, why)) => Err(Skip(format!("{} cannot be judged: {why}", check.name())).into()),
        None if checks.is_empty() => Err(Skip("the operator has made no write".to_owned()).into()),
        None => Ok(()),
    }
}
