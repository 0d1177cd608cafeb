//! `kind-e2e init`: a first e2e.toml, from what the project's manifests render to.

mod deployment;
mod files;
mod image;
mod local;
mod samples;
mod tests;

use std::{fs::File, io::Write, path::Path};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use itertools::Itertools;
use minijinja::Environment;
use serde::Serialize;

use self::{deployment::Deployment, files::Files, local::Local, samples::Lifecycle, tests::Found};
use super::{FRONT_ENDS, TestBinary};
use crate::{
    operator::Manager,
    output::explain,
    run::{self, Exit},
};

const FILE: &str = "e2e.toml";

/// All that the template fills in.
#[derive(Default, Serialize)]
struct Draft {
    suites: Vec<String>,
    /// The suites that are commented out.
    refused: Vec<String>,

    deployment: Option<Deployment>,
    image: String,
    dockerfile: Option<String>,
    local: Option<Local>,
    lifecycle: Lifecycle,
    tests: Found,
    /// What could not be worked out, each with what to do about it.
    gaps: Vec<String>,
}

pub(super) fn init() -> Exit {
    write().map_or_else(|error| Exit::BadInput.because(&error), |()| Exit::Success)
}

fn write() -> Result<()> {
    let taken = || format!("cannot create {FILE}; if there is one, edit it or move it away");
    ensure!(Path::new(FILE).symlink_metadata().is_err(), taken());
    let mut draft = run::on_a_runtime(Draft::of_this_folder())?;
    draft.drop_what_check_refuses()?;
    if draft.suites.is_empty() {
        draft.gaps.push("No suite tests the operator yet, so `check` refuses this file. Fill in [suite.lifecycle] or [[tests]], and `suites`.".to_owned());
    }
    let text = draft.render()?;
    File::create_new(FILE)
        .with_context(taken)?
        .write_all(text.as_bytes())
        .with_context(|| format!("cannot write {FILE}"))?;
    let _ = write!(std::io::stdout(), "{}", draft.summary());
    Ok(())
}

impl Draft {
    async fn of_this_folder() -> Result<Self> {
        let (files, mut draft) = (Files::scan(), Self::default());
        let gaps = &mut draft.gaps;
        draft.deployment = Deployment::find(&files, gaps).await;
        if let Some(deployment) = &draft.deployment
            && let Some(manager) = Manager::among(&deployment.objects, None)
        {
            manager.container["image"].as_str().unwrap_or_default().clone_into(&mut draft.image);
            draft.dockerfile = image::dockerfile(&files, &draft.image, gaps);
            draft.local =
                Local::find(&files, manager, &deployment.namespace, draft.dockerfile.as_deref(), gaps).await;
            draft.lifecycle = Lifecycle::find(&files, deployment, manager, gaps);
        }
        draft.tests = Found::among(&files, gaps);
        draft.suites.extend((!draft.lifecycle.samples.is_empty()).then(|| "lifecycle".to_owned()));
        draft.suites.extend(draft.tests.suites());
        Ok(draft)
    }

    /// Tries each suite as `check` would. One that is refused is commented out.
    fn drop_what_check_refuses(&mut self) -> Result<()> {
        for suite in self.suites.clone() {
            let mut trial = tempfile::Builder::new()
                .prefix(".e2e-")
                .suffix(".toml")
                .tempfile_in(".")
                .context("cannot write into this folder")?;
            trial.write_all(self.render()?.as_bytes())?;
            let words = ["init", &format!("--config={}", trial.path().display()), &format!("{suite}::")];
            match run::serious_warnings(TestBinary::try_parse_from(words)?.args, FRONT_ENDS) {
                Ok(0) => {}
                Ok(count) => self.gaps.push(format!(
                    "`check` has {count} warnings about the suite {suite}, which fail a run. Mend them, or set `strict = false` until then."
                )),
                Err(error) => {
                    self.suites.retain(|other| *other != suite);
                    let why = explain(&error).lines().take(3).join(" ");
                    self.gaps.push(format!("The suite {suite} is commented out, because it is refused: {why}"));
                    self.refused.push(suite);
                }
            }
        }
        Ok(())
    }

    fn render(&self) -> Result<String> {
        let mut engine = Environment::new();
        engine.set_trim_blocks(true);
        engine.set_keep_trailing_newline(true);
        // A JSON string is valid TOML and never spans lines, so it is also safe in a commented-out setting.
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        engine.add_filter("quoted", quoted);
        engine.add_filter("list", move |texts: Vec<String>| {
            format!("[{}]", texts.iter().map(|text| quoted(text)).join(", "))
        });
        engine.add_filter("line", |text: &str| text.replace(char::is_control, " "));
        Ok(engine.render_str(include_str!("e2e.toml.jinja"), self)?)
    }

    fn summary(&self) -> String {
        let mut text = match &self.deployment {
            Some(deployment) => format!("Wrote {FILE}, which deploys {}.\n", deployment.source()),
            None => format!("Wrote {FILE}. [operator] is left for you to fill in.\n"),
        };
        let found = [
            ("image", self.dockerfile.as_ref().map(|file| format!("{}, from {file}", self.image))),
            ("on bare", self.local.as_ref().map(|local| local.build.join(" "))),
            ("samples", Some(self.lifecycle.samples.join(", "))),
            ("suites", Some(self.suites.join(", "))),
        ];
        for (label, value) in found {
            text.extend(value.filter(|value| !value.is_empty()).map(|value| format!("  {label:9}{value}\n")));
        }
        text.extend((!self.gaps.is_empty()).then_some("Left for you:\n"));
        text.extend(self.gaps.iter().map(|gap| format!("  - {gap}\n")));
        let quick = if self.local.is_some() {
            ", or with no container engine `kind-e2e run --provider bare`"
        } else {
            ""
        };
        text + &format!("Next: `kind-e2e run`{quick}.\n")
    }
}
