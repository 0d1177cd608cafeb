//! A test that fails only after another one would pass a retry of its own. So the tests before it run again too.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Instant,
};

use crate::case::Verdicts;

/// When each case first started, by its cluster's kubeconfig and its name.
#[derive(Default)]
pub(super) struct Order(Mutex<BTreeMap<PathBuf, BTreeMap<String, Instant>>>);

impl Order {
    pub fn note(&self, cluster: &Path, verdicts: &Verdicts) {
        let mut all = self.0.lock().unwrap();
        let starts = all.entry(cluster.to_owned()).or_default();
        for (name, span) in verdicts.iter().filter_map(|(name, verdict)| Some((name, verdict.span.as_ref()?)))
        {
            starts.entry(name.clone()).or_insert(span.start);
        }
    }

    /// Adds the cases that have run before one of these, in the same process.
    pub fn with_predecessors(
        &self,
        cluster: &Path,
        mut cases: Vec<String>,
        process_of: impl Fn(&str) -> Option<String>,
    ) -> Vec<String> {
        let starts = self.0.lock().unwrap().get(cluster).cloned().unwrap_or_default();
        let retried: Vec<_> =
            cases.iter().filter_map(|case| Some((process_of(case)?, *starts.get(case)?))).collect();
        cases.extend(starts.into_iter().filter_map(|(name, start)| {
            let process = process_of(&name)?;
            retried.iter().any(|(other, later)| *other == process && start < *later).then_some(name)
        }));
        cases
    }
}
