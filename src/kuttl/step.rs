//! One numbered step: delete, run commands, apply, and then assert.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    apply, assert, command,
    kinds::{TestAssert, TestStep},
};
use crate::{case::Context, manifest::matches_in_order};

#[derive(Default)]
pub(super) struct Step {
    pub index: u32,
    pub title: String,
    pub settings: Option<TestStep>,
    pub apply: Vec<Value>,
    pub assert: TestAssert,
    /// The patterns of assert files.
    pub present: Vec<Value>,
    /// The patterns of errors files.
    pub absent: Vec<Value>,
}

/// Where a case's steps run.
pub(super) struct Place {
    pub cx: Context,
    /// The working folder of commands.
    pub dir: PathBuf,
    /// The suite's, for one step.
    pub timeout: Duration,
}

impl Step {
    pub fn asserts_something(&self) -> bool {
        !self.present.is_empty() || !self.absent.is_empty() || self.assert.asserts_something()
    }

    /// Whether all that it asserts is true of one object. A status is left to a look of its own.
    fn is_met_by(&self, stored: &Value, namespace: &str) -> bool {
        let is_met = |pattern: &Value| {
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

    pub async fn run(&self, place: &Place) -> Result<()> {
        place.cx.log(format_args!("step {}", self.title));
        let limit =
            if self.assert.timeout == 0 { place.timeout } else { Duration::from_secs(self.assert.timeout) };
        if let Some(settings) = &self.settings {
            apply::delete(&place.cx, &settings.delete, limit).await?;
            command::run_all(place, &settings.commands).await?;
        }
        let mut last_reply = None;
        for object in &self.apply {
            last_reply = Some(apply::create_or_patch(&place.cx, object, place.timeout).await?);
        }
        if last_reply.is_some_and(|stored| self.is_met_by(&json!(stored), place.cx.namespace())) {
            place.cx.log("the server's reply meets the assertions");
            return Ok(());
        }
        let checked = assert::wait(self, place, limit).await;
        if checked.is_err() {
            for collector in self.assert.collectors.iter().filter_map(|collector| collector.command().ok()) {
                if let Err(error) = command::run_all(place, &[collector]).await {
                    place.cx.log(format_args!("a collector failed: {error:#}"));
                }
            }
        }
        checked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_settles_only_what_is_wholly_about_it() {
        let map =
            |metadata: Value, a: &str| json!({"kind": "ConfigMap", "metadata": metadata, "data": {"a": a}});
        let mut stored = map(json!({"name": "m", "namespace": "ours"}), "1");
        stored["status"] = json!({"ready": true});
        let same = map(json!({"name": "m"}), "1");
        let asserting = |present: &[&Value]| Step {
            present: present.iter().copied().cloned().collect(),
            ..Step::default()
        };

        assert!(asserting(&[&same]).is_met_by(&stored, "ours"));
        assert!(!asserting(&[&same]).is_met_by(&stored, "another"));
        assert!(!asserting(&[]).is_met_by(&stored, "ours"));
        for other in [map(json!({"name": "m"}), "2"), map(json!({"name": "n"}), "1"), stored.clone()] {
            assert!(!asserting(&[&same, &other]).is_met_by(&stored, "ours"), "{other}");
        }
        assert!(!Step { absent: vec![same.clone()], ..asserting(&[&same]) }.is_met_by(&stored, "ours"));
        let assert = serde_json::from_value(json!({"commands": [{"script": "false"}]})).unwrap();
        assert!(!Step { assert, ..asserting(&[&same]) }.is_met_by(&stored, "ours"));
    }
}
