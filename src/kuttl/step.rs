//! One numbered step: delete, run commands, apply, and then assert.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use serde_json::Value;

use super::{
    apply, assert, command,
    kinds::{TestAssert, TestStep},
};
use crate::case::Context;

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

    pub async fn run(&self, place: &Place) -> Result<()> {
        place.cx.log(format_args!("step {}", self.title));
        let limit =
            if self.assert.timeout == 0 { place.timeout } else { Duration::from_secs(self.assert.timeout) };
        if let Some(settings) = &self.settings {
            apply::delete(&place.cx, &settings.delete, limit).await?;
            command::run_all(place, &settings.commands).await?;
        }
        for object in &self.apply {
            apply::create_or_patch(&place.cx, object, place.timeout).await?;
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
