//! One numbered step of a case, as it was read from its files.

use std::{path::PathBuf, time::Duration};

use serde_json::Value;

use super::kinds::{TestAssert, TestStep};
use crate::{case::Context, manifest::matches_in_order};

#[derive(Default)]
pub(super) struct Step {
    pub index: u32,
    pub title: String,
    pub settings: Option<TestStep>,
    pub apply: Vec<Written>,
    pub assert: TestAssert,
    /// The patterns of assert files.
    pub present: Vec<Written>,
    /// The patterns of errors files.
    pub absent: Vec<Written>,
    /// The file and line of the TestStep and of the TestAssert.
    pub settings_place: String,
    pub assert_place: Option<String>,
}

/// An object or a pattern, with its file and line.
pub(super) struct Written {
    pub object: Value,
    pub place: String,
}

/// What a case's steps need in order to run.
pub(super) struct StepContext {
    pub cx: Context,
    /// The working folder of commands.
    pub dir: PathBuf,
    /// The TestSuite's timeout, which applies to each step or command that sets none of its own.
    pub timeout: Duration,
}

impl Step {
    pub fn asserts_something(&self) -> bool {
        !self.present.is_empty() || !self.absent.is_empty() || self.assert.asserts_something()
    }

    /// Whether `stored`, the reply to a write, meets all the step's assertions, so that no watch is needed.
    /// An assertion on a status never counts, since the watch also checks whether that status is stale.
    pub fn is_met_by(&self, stored: &Value, namespace: &str) -> bool {
        let is_met = |Written { object: pattern, .. }: &Written| {
            let wanted = pattern["metadata"]["namespace"].as_str().unwrap_or(namespace);
            stored["metadata"]["namespace"] == wanted
                && pattern.get("status").is_none()
                && matches_in_order(pattern, stored).is_ok()
        };
        !self.present.is_empty()
            && self.absent.is_empty()
            && !self.assert.asserts_something()
            && self.present.iter().all(is_met)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reply_settles_only_what_is_wholly_about_it() {
        let map =
            |metadata: Value, a: &str| json!({"kind": "ConfigMap", "metadata": metadata, "data": {"a": a}});
        let mut stored = map(json!({"name": "m", "namespace": "ours"}), "1");
        stored["status"] = json!({"ready": true});
        let same = map(json!({"name": "m"}), "1");
        let written = |object: &&Value| Written { object: (*object).clone(), place: String::new() };
        let asserting =
            |present: &[&Value]| Step { present: present.iter().map(written).collect(), ..Step::default() };

        assert!(asserting(&[&same]).is_met_by(&stored, "ours"));
        assert!(!asserting(&[&same]).is_met_by(&stored, "another"));
        assert!(!asserting(&[]).is_met_by(&stored, "ours"));
        for other in [map(json!({"name": "m"}), "2"), map(json!({"name": "n"}), "1"), stored.clone()] {
            assert!(!asserting(&[&same, &other]).is_met_by(&stored, "ours"), "{other}");
        }
        assert!(!Step { absent: vec![written(&&same)], ..asserting(&[&same]) }.is_met_by(&stored, "ours"));
        let assert = serde_json::from_value(json!({"commands": [{"script": "false"}]})).unwrap();
        assert!(!Step { assert, ..asserting(&[&same]) }.is_met_by(&stored, "ours"));
    }
}
