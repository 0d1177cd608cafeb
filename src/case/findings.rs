//! Collects what a running case has found, for its result and its bundle.

use std::{collections::BTreeMap, sync::Mutex};

use crate::output::{Checked, Finding, secrets::scrub};

/// Each file's name and text.
pub(crate) type Files = Vec<(String, String)>;

#[derive(Default)]
pub(crate) struct Findings {
    /// Each with the files of its reproducer.
    found: Mutex<Vec<(Finding, Files)>>,
    checks: Mutex<BTreeMap<String, Checked>>,
    not_judged: Mutex<BTreeMap<String, String>>,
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
