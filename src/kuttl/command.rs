//! kuttl's `command` and `script`.

use std::{fs::File, time::Duration};

use anyhow::{Context as _, Result, ensure};

use super::{
    NO_DEADLINE, StepContext,
    words::{expand, split},
};
use crate::{
    config::KuttlCommand,
    output::shorten,
    tools::{Cmd, Group, end_of},
};

const OUTPUT_LINES: usize = 200;

/// Runs a step's commands until one fails. What they start in the background lives until the case ends.
pub(super) async fn run_all(context: &StepContext, commands: &[KuttlCommand]) -> Result<()> {
    for command in commands {
        let limit = match u64::try_from(command.timeout) {
            Ok(0) => context.timeout,
            seconds => seconds.map_or(NO_DEADLINE, Duration::from_secs),
        };
        let (prepared, output) = (prepare(context, command).await?.timeout(limit), tempfile::tempfile()?);
        context.cx.log(format_args!("run {}", title(command)));
        if command.background {
            let (group, _) = prepared.spawn(output.try_clone()?, output.try_clone()?)?;
            keep(context, group, Some((command.clone(), output)));
            continue;
        }
        let (failure, group) = prepared.finish(output.try_clone()?, output.try_clone()?).await?;
        keep(context, group, None);
        let text = printed(command, &output, OUTPUT_LINES);
        if !text.is_empty() {
            context.cx.log(format_args!("it printed:{text}"));
        }
        if let Some(failure) = failure.filter(|_| !command.ignore_failure) {
            let message = format!("{} {failure}{}", title(command), printed(command, &output, 5));
            return Err(failure.error(message));
        }
    }
    Ok(())
}

/// Runs a TestAssert's commands once. Returns the first failure, if there is one, and what they printed.
pub(super) async fn try_all(
    context: &StepContext,
    commands: &[KuttlCommand],
) -> Result<(Option<String>, String)> {
    let mut text = String::new();
    for command in commands {
        let (prepared, output) =
            (prepare(context, command).await?.timeout(NO_DEADLINE), tempfile::tempfile()?);
        // As in kuttl, a program that cannot be started fails only this try, since it may appear later.
        let ended = prepared.finish(output.try_clone()?, output.try_clone()?).await;
        text += &format!("run {}{}\n", title(command), printed(command, &output, OUTPUT_LINES));
        let failure = match ended.map(|(failure, _group)| failure) {
            Ok(None) => continue,
            Ok(Some(ending)) => ending.to_string(),
            Err(error) => format!("{error:#}"),
        };
        let message = format!("{} {failure}{}", title(command), printed(command, &output, 5));
        return Ok((Some(message), text.trim_end().to_owned()));
    }
    Ok((None, text.trim_end().to_owned()))
}

async fn prepare(context: &StepContext, command: &KuttlCommand) -> Result<Cmd> {
    let (cx, namespace) = (&context.cx, context.cx.namespace());
    let env = cx.cluster.command_env().await.prepend_path(&cx.project_dir().join("bin"));
    let mut words = match command.script.as_str() {
        "" => split(&expand(&command.command, |name| env.get(name)))
            .context("the command has an unclosed quote")?,
        script => ["sh", "-c", script].map(str::to_owned).into(),
    };
    ensure!(!words.is_empty(), "{} is empty once its variables are replaced", title(command));
    let names_one =
        |word: &String| word.starts_with("-n") || word == "--namespace" || word.starts_with("--namespace=");
    if command.namespaced && !words.iter().take_while(|word| *word != "--").any(names_one) {
        words.extend(["--namespace".to_owned(), namespace.to_owned()]);
    }
    Ok(Cmd::of_user(&words, &context.dir).env(&env).with_all_descendants())
}

fn keep(context: &StepContext, group: Group, background: Option<(KuttlCommand, File)>) {
    let cx = context.cx.clone();
    context.cx.defer(async move {
        drop(group);
        if let Some((command, output)) = background {
            cx.log(format_args!("end {}{}", title(&command), printed(&command, &output, OUTPUT_LINES)));
        }
        Ok(())
    });
}

/// The last lines of a command's output, each indented after a line break. `skipLogOutput` gives none.
fn printed(command: &KuttlCommand, output: &File, lines: usize) -> String {
    let text = if command.skip_log_output { String::new() } else { end_of(output, lines) };
    text.lines().map(|line| format!("\n    {line}")).collect()
}

/// Names a command in logs. Variables are not expanded, so that their values are not printed.
fn title(command: &KuttlCommand) -> String {
    let lines = command.command.lines().chain(command.script.lines()).map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    format!("`{}`", shorten(&lines.join("; "), 200))
}
