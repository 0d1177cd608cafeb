//! What a case that looks for bugs has found, and which of its checks it could make.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::CaseResult;

/// A fault of the operator that a check has found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Finding {
    pub check: String,
    /// A dotted path from `spec`.
    pub field: String,
    /// The name of the sample, in a suite that has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<String>,
    /// A kuttl case that shows it, relative to the report.
    pub reproducer: Option<String>,
    /// Advice does not fail its case.
    pub advice: bool,
    /// Why the settings accept it. It then does not fail its case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
    /// What was done, expected and seen.
    pub summary: String,
    /// Findings with the same text here probably have one cause.
    pub cause: String,
    /// Under `--only-new`, the previous build has it too. It then counts as accepted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub old: bool,
    /// What was seen, in words that are the same in another build with this fault.
    #[serde(skip)]
    pub symptoms: BTreeSet<String>,
}

/// The result of one check of one field. When it was made several times, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Checked {
    Passed,
    Skipped,
    Accepted,
    Advice,
    Failed,
}

impl Finding {
    /// The sample or the field with which it was found.
    pub fn subject(&self) -> &str {
        self.sample.as_deref().unwrap_or(&self.field)
    }

    pub fn result(&self) -> Checked {
        match (&self.accepted, self.advice) {
            (Some(_), _) => Checked::Accepted,
            (None, true) => Checked::Advice,
            (None, false) => Checked::Failed,
        }
    }

    /// The findings of these cases by cause, the failing ones first.
    pub fn grouped(cases: &[CaseResult]) -> Vec<Vec<&Self>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for finding in cases.iter().flat_map(|case| &case.findings) {
            groups
                .entry((std::cmp::Reverse(finding.result()), finding.old, &finding.cause))
                .or_default()
                .push(finding);
        }
        groups.into_values().collect()
    }
}
