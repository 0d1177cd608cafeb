//! What a check works with: it asks for scenarios, and gets their traces.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Condition, DoesNotApply, Neighbour, Setup, Step, Trace, baseline::Baseline, closing::close, run::Trial,
    setup::Facts,
};
use crate::{
    case::Context,
    operator::{Build, Fault},
    output::secrets::scrub,
    schema::Variant,
};

/// The checks of one round share their trials. Without a cluster, it gives the traces that it was stored with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Trials {
    pub facts: Facts,
    pub target: Target,
    /// The traces that checks have asked for, for this target.
    pub traces: Vec<Trace>,
    #[serde(skip)]
    live: Option<Live>,
}

struct Live {
    cx: Context,
    setup: Setup,
    /// The latest trial stays open, so that a longer scenario can go on where it has stopped.
    trial: Option<Trial>,
    /// A trial has run in the case's own namespace.
    has_used_the_namespace: bool,
}

/// What a case asks its checks about.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Target {
    Sample,
    Field(Box<Variant>),
    /// A fault in the last step of this scenario.
    Fault(Vec<Step>, Fault),
    /// The name of a case in which one check has a scenario of its own.
    Scenario(String),
    /// A CRD of the previous build and of the current one, where it may be null, and one of its fields.
    Crd {
        crds: Box<[Value; 2]>,
        field: String,
    },
}

impl Target {
    pub(super) fn keys(&self) -> BTreeSet<String> {
        if let Self::Field(variant) = self { variant.keys.clone() } else { BTreeSet::new() }
    }
}

impl Trials {
    pub fn new(cx: &Context, setup: Setup) -> Self {
        Self {
            facts: setup.facts.clone(),
            target: Target::Sample,
            traces: Vec::new(),
            live: Some(Live { cx: cx.clone(), setup, trial: None, has_used_the_namespace: false }),
        }
    }

    /// The trace of a scenario. It is shorter if a step is refused or crashes the operator.
    pub async fn run(&mut self, steps: &[Step]) -> Result<Trace> {
        let fits = |trace: &&Trace| {
            trace.steps.starts_with(steps) || (trace.has_ended() && steps.starts_with(&trace.steps))
        };
        if let Some(trace) = self.traces.iter().find(fits) {
            return Ok(trace.first(steps.len()));
        }
        let live = self.live.as_mut().with_context(|| format!("no stored trace has the steps {steps:?}"))?;
        let trace = match live.setup.known.iter().find(fits) {
            Some(known) => known.first(steps.len()),
            None => live.run(steps).await?,
        };
        self.traces.retain(|shorter| !trace.steps.starts_with(&shorter.steps));
        self.traces.push(trace.clone());
        Ok(trace)
    }

    /// The trace of a scenario with one more step.
    pub async fn then(&mut self, trace: &Trace, step: Step) -> Result<Trace> {
        self.run(&[&trace.steps[..], &[step]].concat()).await
    }

    pub fn variant(&self) -> Result<Variant> {
        if let Target::Field(variant) = &self.target {
            Ok(*variant.clone())
        } else {
            Err(DoesNotApply.into())
        }
    }

    pub fn baseline(&self) -> Result<&Baseline> {
        Ok(self.facts.baseline.as_ref().ok_or(DoesNotApply)?)
    }

    /// The scenario that the case is about, such as `names::long`. It is empty in other cases.
    pub fn scenario(&self) -> &str {
        if let Target::Scenario(name) = &self.target { name } else { "" }
    }

    /// Turns to another target.
    pub async fn aim_at(&mut self, target: Target) -> Result<()> {
        self.finish().await?;
        self.traces.clear();
        self.live.iter_mut().for_each(|live| live.setup.keys = target.keys());
        self.target = target;
        Ok(())
    }

    pub fn log(&self, text: impl std::fmt::Display) {
        self.live.iter().for_each(|live| live.cx.log(&text));
    }

    pub fn note_changes(&self, lines: Vec<String>) {
        self.live.iter().for_each(|live| live.cx.note_changes(lines.clone()));
    }

    /// Closes the latest trial, unless it is in the case's own namespace.
    pub async fn finish(&mut self) -> Result<()> {
        let trial =
            self.live.as_mut().and_then(|live| live.trial.take_if(|_| live.setup.facts.baseline.is_some()));
        if let Some(trial) = trial { close(trial.opened).await } else { Ok(()) }
    }

    /// With E2E_TRACES set to a folder, stores what a check has judged there, for the check's unit test.
    pub(super) fn store(&self, name: &str) -> Result<()> {
        let Some(dir) = std::env::var_os("E2E_TRACES").map(PathBuf::from) else { return Ok(()) };
        std::fs::create_dir_all(&dir)?;
        Ok(std::fs::write(dir.join(format!("{name}.json")), scrub(&serde_json::to_string(self)?) + "\n")?)
    }
}

impl Live {
    async fn run(&mut self, steps: &[Step]) -> Result<Trace> {
        let sees_all_namespaces = steps.contains(&Step::AddNeighbour(Neighbour::SameName));
        let cannot_go_on = |trial: &mut Trial| {
            !steps.starts_with(&trial.trace.steps)
                || (sees_all_namespaces && !trial.setup.sees_all_namespaces)
        };
        if let Some(other) = self.trial.take_if(cannot_go_on) {
            close(other.opened).await?;
        }
        let trial = match &mut self.trial {
            Some(trial) => trial,
            none => {
                let runs_alone = self.setup.runs_alone || sees_all_namespaces;
                let is_previous = steps[0].condition() == Some(&Condition::Previous);
                let build = if is_previous { Build::Previous } else { Build::Current };
                let setup = Setup { runs_alone, sees_all_namespaces, build, ..self.setup.clone() };
                let is_free = !std::mem::replace(&mut self.has_used_the_namespace, true)
                    || setup.sample.namespace.is_some();
                none.insert(
                    Trial::open(&self.cx, setup, is_free && self.setup.facts.baseline.is_none()).await?,
                )
            }
        };
        while let Some((step, later)) =
            steps[trial.trace.steps.len()..].split_first().filter(|_| !trial.trace.has_ended())
        {
            trial
                .take(step, later)
                .await
                .with_context(|| format!("in the trial in {}", trial.cx.namespace()))?;
        }
        Ok(trial.trace.clone())
    }
}
