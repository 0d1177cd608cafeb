//! Collects what a running case has found, for its result and its bundle.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use itertools::Itertools;

use crate::output::{Checked, Finding, secrets::scrub};

/// Each file's name and text.
pub(crate) type Files = Vec<(String, String)>;

#[derive(Default)]
pub(crate) struct Findings {
    /// Each with the files of its reproducer.
    found: Mutex<Vec<(Finding, Files)>>,
    checks: Mutex<BTreeMap<String, Checked>>,
    not_judged: Mutex<BTreeMap<String, String>>,
    changes: Mutex<Vec<String>>,
    /// All checks have ended, so the findings are all that has failed the case.
    pub are_complete: AtomicBool,
    /// More files for the bundle.
    pub(super) evidence: Mutex<Files>,
}

impl Findings {
    pub fn add(&self, finding: Finding, reproducer: Files, evidence: Files) {
        self.note_check(&finding.check, finding.result());
        let in_folder = |(name, text): (String, String)| (format!("{}/{name}", finding.check), text);
        self.evidence.lock().unwrap().extend(evidence.into_iter().map(in_folder));
        self.found.lock().unwrap().push((finding, reproducer));
    }

    pub fn note_check(&self, check: &str, result: Checked) {
        let mut checks = self.checks.lock().unwrap();
        let greatest = checks.entry(check.to_owned()).or_insert(result);
        *greatest = result.max(*greatest);
    }

    pub fn note_not_judged(&self, check: &str, why: &str) {
        self.note_check(check, Checked::Skipped);
        self.not_judged.lock().unwrap().insert(check.to_owned(), scrub(why));
    }

    pub fn note_changes(&self, lines: impl IntoIterator<Item = String>) {
        let mut known = self.changes.lock().unwrap();
        let new: Vec<_> =
            lines.into_iter().map(|line| scrub(&line)).filter(|line| !known.contains(line)).collect();
        known.extend(new);
    }

    pub fn changes(&self) -> Vec<String> {
        self.changes.lock().unwrap().clone()
    }

    pub fn symptoms(&self) -> BTreeSet<String> {
        let found = self.found.lock().unwrap();
        found.iter().filter(|(it, _)| !it.advice).flat_map(|(it, _)| it.symptoms.clone()).collect()
    }

    /// Accepts each finding that has no symptom but these of the previous build. Returns the reason for which the case
    /// still fails, which is empty if it does not.
    pub fn accept_old(&self, symptoms: &BTreeSet<String>) -> String {
        let mut found = self.found.lock().unwrap();
        for (finding, _) in found
            .iter_mut()
            .filter(|(it, _)| it.result() == Checked::Failed && it.symptoms.is_subset(symptoms))
        {
            (finding.old, finding.accepted) = (true, Some("the previous build has it too".to_owned()));
            self.checks.lock().unwrap().insert(finding.check.clone(), Checked::Accepted);
        }
        drop(found);
        self.failures()
    }

    /// The findings that fail the case, in words.
    pub fn failures(&self) -> String {
        let found = self.found.lock().unwrap();
        let failing = found.iter().filter(|(it, _)| it.result() == Checked::Failed);
        failing.map(|(it, _)| format!("{}: {}", it.check, it.summary)).join("\n")
    }

    pub fn are_all_that_failed(&self) -> bool {
        self.are_complete.load(Ordering::SeqCst) && !self.failures().is_empty()
    }

    pub fn not_judged(&self) -> BTreeMap<String, String> {
        self.not_judged.lock().unwrap().clone()
    }

    pub fn checks(&self) -> BTreeMap<String, Checked> {
        self.checks.lock().unwrap().clone()
    }

    /// The findings, each with the path at which `store(name, files)` has put its reproducer.
    pub fn stored(&self, store: impl Fn(&str, &Files) -> Option<String>) -> Vec<Finding> {
        let stored = |(finding, files): &(Finding, Files)| Finding {
            reproducer: (!files.is_empty())
                .then(|| store(&format!("{}-{}", finding.check, finding.subject()), files))
                .flatten(),
            summary: scrub(&finding.summary),
            cause: scrub(&finding.cause),
            ..finding.clone()
        };
        self.found.lock().unwrap().iter().map(stored).collect()
    }
}
