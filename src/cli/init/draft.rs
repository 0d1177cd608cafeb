//! An e2e.toml that is not written yet, for one way to deploy the operator.

use anyhow::Result;
use clap::Parser;
use itertools::Itertools;
use minijinja::Environment;
use serde::Serialize;

use super::{
    FILE, deployment::Deployment, dockerfile::Dockerfile, files::Files, local::Local, samples::Lifecycle,
    tests::Found,
};
use crate::{
    cli::{FRONT_ENDS, TestBinary},
    config::RunArgs,
    operator::Manager,
    output::explain,
    run,
};

/// All that the template fills in.
#[derive(Default, Serialize)]
pub(super) struct Draft {
    pub suites: Vec<String>,
    /// The suites that are commented out.
    refused: Vec<String>,
    deployment: Option<Deployment>,
    image: String,
    dockerfile: Option<String>,
    pub local: Option<Local>,
    pub lifecycle: Lifecycle,
    tests: Found,
    /// What could not be worked out, each with what to do about it.
    pub gaps: Vec<String>,
    /// Why the operator cannot be deployed or started in this way.
    pub obstacle: Option<String>,
}

impl Draft {
    pub fn new(files: &Files, deployment: Option<Deployment>, gaps: Vec<String>) -> Result<Self> {
        let mut draft = Self { deployment, gaps, ..Self::default() };
        let gaps = &mut draft.gaps;
        if let Some(deployment) = &draft.deployment
            && let Some(manager) = Manager::among(&deployment.objects, None)
        {
            gaps.extend(deployment.gaps());
            manager.container["image"].as_str().unwrap_or_default().clone_into(&mut draft.image);
            let dockerfile = Dockerfile::find(files, &draft.image, gaps);
            draft.local = Local::find(files, manager, &dockerfile, gaps);
            draft.lifecycle = Lifecycle::find(files, deployment, manager, gaps);
            draft.dockerfile = dockerfile.path;
        } else {
            gaps.push("No kustomization, chart or manifest here has a Deployment. Say in [operator] what deploys the operator.".to_owned());
        }
        draft.tests = Found::among(files, gaps);
        draft.suites.extend((!draft.lifecycle.samples.is_empty()).then(|| "lifecycle".to_owned()));
        draft.suites.extend(draft.tests.suites());
        draft.validate()?;
        if draft.suites.is_empty() {
            draft.gaps.push("No suite tests the operator yet, so `check` refuses this file. Fill in [suite.lifecycle] or [[tests]], and `suites`.".to_owned());
        }
        Ok(draft)
    }

    /// The arguments of a run with this file.
    pub fn args(&self, words: &[&str]) -> Result<RunArgs> {
        Ok(RunArgs {
            draft: Some(self.render()?),
            ..TestBinary::try_parse_from([&["init"], words].concat())?.args
        })
    }

    /// Tries the file as `check` would, without the suites whose tests must be compiled to be listed.
    fn validate(&mut self) -> Result<()> {
        let why = |error: anyhow::Error| explain(&error).lines().take(3).join(" ");
        if self.suites.iter().any(|suite| suite == "kuttl") {
            match run::serious_warnings(self.args(&["kuttl::"])?, FRONT_ENDS) {
                Ok(0) => {}
                Ok(count) => self.gaps.push(format!(
                    "`check` has {count} warnings about the suite kuttl, which fail a run. Mend them, or set `strict = false` until then."
                )),
                Err(error) => {
                    self.gaps.push(format!("The suite kuttl is commented out, because it is refused: {}", why(error)));
                    self.suites.retain(|suite| suite != "kuttl");
                    self.refused.push("kuttl".to_owned());
                }
            }
        }
        if !self.lifecycle.samples.is_empty() {
            let refusal = run::serious_warnings(self.args(&["lifecycle::"])?, FRONT_ENDS).err();
            self.obstacle = refusal.map(|error| format!("`check` refuses this file: {}", why(error)));
        }
        Ok(())
    }

    pub fn render(&self) -> Result<String> {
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

    pub fn source(&self) -> String {
        self.deployment.as_ref().map(Deployment::source).unwrap_or_default()
    }

    /// `ignored` are the new lines of .gitignore.
    pub fn summary(&self, ignored: &[String], has_tried: bool) -> String {
        let mut text = match &self.deployment {
            Some(deployment) => format!("Wrote {FILE}, which deploys {}.\n", deployment.source()),
            None => format!("Wrote {FILE}. [operator] is left for you to fill in.\n"),
        };
        let found = [
            ("image", self.dockerfile.as_ref().map(|file| format!("{}, from {file}", self.image))),
            ("on bare", self.local.as_ref().map(Local::in_short)),
            ("samples", Some(self.lifecycle.samples.iter().map(|sample| &sample.file).join(", "))),
            ("suites", Some(self.suites.join(", "))),
            ("ignored", Some(ignored.join(", "))),
        ];
        for (label, value) in found {
            text.extend(value.filter(|value| !value.is_empty()).map(|value| format!("  {label:9}{value}\n")));
        }
        text.extend((!self.gaps.is_empty()).then_some("Left for you:\n"));
        text.extend(self.gaps.iter().map(|gap| format!("  - {}\n", gap.replace('\n', "\n    "))));
        text + match (&self.local, has_tried) {
            (None, _) => "Next: `kind-e2e run`.\n",
            (_, true) => "Next: `kind-e2e run --provider bare lifecycle::`, and then `explore::`.\n",
            _ => {
                "Next: `kind-e2e init --try` runs the operator to pick its samples, or `kind-e2e run --provider bare` tests it as it is.\n"
            }
        }
    }
}
