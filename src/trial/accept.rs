//! `accept`: findings that are known, and that fail no case.

use std::sync::Mutex;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{CaseKind, Check, Sample};
use crate::{manifest::nearest, output::Warning};

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Accept {
    /// The name of a check.
    pub check: String,
    why: String,
    /// A dotted path from `spec`. It covers the fields below it too. The default is all fields.
    field: Option<String>,
    /// A sample's file, or its name as in the names of cases. The default is all samples.
    sample: Option<String>,
}

/// What one case is about.
#[derive(Clone)]
pub(crate) struct Subject {
    pub checks: Vec<&'static Check>,
    /// The name and the file of its sample.
    pub sample: [String; 2],
    /// `None` if the case picks its field as it runs.
    pub field: Option<String>,
}

/// The entries of one suite, each with whether it has matched a finding and how many cases that it could match are still due.
pub(crate) struct Accepts {
    suite: &'static str,
    entries: Mutex<Vec<(Accept, bool, usize)>>,
}

impl Subject {
    pub fn new(checks: Vec<&'static Check>, sample: &Sample, field: Option<String>) -> Self {
        Self { checks, sample: [sample.name.clone(), sample.file.clone()], field }
    }

    /// Whether its findings may be about any field of any CRD.
    fn has_any_field(&self) -> bool {
        self.checks.iter().all(|check| check.decides.contains(&CaseKind::Crds))
    }
}

impl Accept {
    pub fn is_for_a_field(&self) -> bool {
        self.field.as_ref().is_some_and(|field| field != "spec")
    }

    fn covers(&self, check: &str, sample: &[String; 2], field: Option<&str>) -> bool {
        let is_within = |(field, above): (&str, &str)| {
            field.strip_prefix(above).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.check == check
            && self.sample.as_ref().is_none_or(|name| sample.contains(name))
            && field.zip(self.field.as_deref()).is_none_or(is_within)
    }

    fn may_match(&self, case: &Subject) -> bool {
        case.checks.iter().any(|check| self.covers(check.name, &case.sample, case.field.as_deref()))
    }
}

impl Accepts {
    /// Refuses an entry that no case of the suite could match.
    pub fn new(suite: &'static str, entries: &[Accept], cases: &[Subject]) -> Result<Self> {
        for entry in entries {
            let checks = cases.iter().flat_map(|case| &case.checks).map(|check| check.name);
            let samples = cases.iter().flat_map(|case| &case.sample).map(String::as_str);
            let mut fields: Vec<_> = cases.iter().filter_map(|case| case.field.as_deref()).collect();
            fields.extend(
                fields
                    .clone()
                    .into_iter()
                    .flat_map(|field| field.match_indices('.').map(|(end, _)| &field[..end])),
            );
            for (key, given, mut known) in [
                ("check", Some(&entry.check), checks.collect()),
                ("sample", entry.sample.as_ref(), samples.collect()),
                ("field", entry.field.as_ref(), fields),
            ] {
                known.sort_unstable();
                known.dedup();
                let picks_its_own =
                    key == "field" && cases.iter().any(|case| case.has_any_field() && entry.may_match(case));
                if let Some(given) = given.filter(|given| !known.contains(&given.as_str()) && !picks_its_own)
                {
                    let is_a_sample = key == "field" && cases.iter().any(|case| case.sample.contains(given));
                    ensure!(
                        !is_a_sample,
                        "`accept` has the sample {given:?} as its `field`; write `sample` instead"
                    );
                    let count = if key == "check" { known.len() } else { 3 };
                    bail!(
                        "`accept` names the {key} {given:?}, which this suite does not have; the nearest are {}",
                        nearest(given, known, count).join(", ")
                    );
                }
            }
            ensure!(
                cases.iter().any(|case| entry.may_match(case)),
                "`accept` lists {} for a field that it is never run on; leave `field` out",
                entry.check
            );
        }
        let with_state = |entry: &Accept| {
            (entry.clone(), false, cases.iter().filter(|case| entry.may_match(case)).count())
        };
        Ok(Self { suite, entries: Mutex::new(entries.iter().map(with_state).collect()) })
    }

    /// Why a finding is accepted, if it is.
    pub(super) fn why(&self, check: &str, case: &Subject, field: &str) -> Option<String> {
        let mut entries = self.entries.lock().unwrap();
        let matching =
            entries.iter_mut().filter(|(entry, ..)| entry.covers(check, &case.sample, Some(field)));
        matching.fold(None, |_, (entry, is_used, _)| {
            *is_used = true;
            Some(entry.why.clone())
        })
    }

    /// Warns of an entry that has matched nothing, once the last case that could match it has been judged.
    pub(super) fn note_judged(&self, case: &Subject) {
        for (entry, is_used, due) in self
            .entries
            .lock()
            .unwrap()
            .iter_mut()
            .filter(|(entry, _, due)| *due > 0 && entry.may_match(case))
        {
            *due -= 1;
            if *due == 0 && !*is_used {
                let subject = entry
                    .field
                    .as_ref()
                    .or(entry.sample.as_ref())
                    .map(|it| format!(" for {it}"))
                    .unwrap_or_default();
                let text = format!(
                    "`accept` in [suite.{}] lists {}{subject}, and there is no such finding; correct or remove that entry",
                    self.suite, entry.check
                );
                Warning::minor(text).raise();
            }
        }
    }
}
