//! Running one step: delete, run commands, apply, and then assert.

use std::time::Duration;

use anyhow::{Error, Result};
use serde_json::json;

use super::{Step, StepContext, apply, assert, command, step::Written};

pub(super) async fn run(step: &Step, context: &StepContext) -> Result<()> {
    context.cx.log(format_args!("step {}", step.title));
    let limit =
        if step.assert.timeout == 0 { context.timeout } else { Duration::from_secs(step.assert.timeout) };
    if let Some(settings) = &step.settings {
        let note = |error: &Error| context.cx.note_error(error, &step.settings_place);
        apply::delete(&context.cx, &settings.delete, limit).await.inspect_err(note)?;
        command::run_all(context, &settings.commands).await.inspect_err(note)?;
    }
    let mut last_reply = None;
    for Written { object, place } in &step.apply {
        let reply = apply::create_or_patch(&context.cx, object, context.timeout).await;
        last_reply = Some(reply.inspect_err(|error| context.cx.note_error(error, place))?);
    }
    if last_reply.is_some_and(|stored| step.is_met_by(&json!(stored), context.cx.namespace())) {
        context.cx.log("the server's reply meets the assertions");
        return Ok(());
    }
    let checked = assert::wait(step, context, limit).await;
    if checked.is_err() {
        for collector in step.assert.collectors.iter().filter_map(|collector| collector.command().ok()) {
            if let Err(error) = command::run_all(context, &[collector]).await {
                context.cx.log(format_args!("a collector failed: {error:#}"));
            }
        }
    }
    checked
}
