//! What a check is, and what it can say.

use std::fmt;

use anyhow::Result;
use derive_more::{Display, Error};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::{Difference, Trace, Trials};
use crate::{case::Skip, manifest::ObjectKey};

const SHOWN_DIFFERENCES: usize = 6;

pub(crate) struct Check {
    pub name: &'static str,
    /// What it checks. It completes the words "checks that".
    pub about: &'static str,
    /// The cases whose verdict it is. One that it cannot judge is skipped.
    pub decides: &'static [CaseKind],
    /// The cases in which it runs afterwards, and may also judge the traces of the other checks.
    pub also_in: &'static [CaseKind],
    pub run: for<'a> fn(&'a mut Trials) -> BoxFuture<'a, Result<Outcome>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CaseKind {
    /// `lifecycle::SAMPLE::CHECK`, which one check decides.
    Lifecycle,
    /// `explore::field::spec`
    Sample,
    /// `explore::field::spec.PATH`
    Field,
    /// `explore::crash::create`, `explore::conflict::change` and the like
    Fault,
    /// `explore::NAME`, which one check decides. In `also_in`, the empty name stands for all.
    Scenario(&'static str),
    /// `upgrade::` with a sample, or with a value of one of its fields
    Upgrade,
    /// `upgrade::crds_stay_compatible`
    Crds,
}

impl Check {
    pub fn runs_afterwards_in(&self, kind: CaseKind) -> bool {
        self.also_in.contains(&if let CaseKind::Scenario(_) = kind { CaseKind::Scenario("") } else { kind })
    }
}

pub(crate) enum Outcome {
    Passed,
    Found(Box<Found>),
}

/// The error with which a check says that there is nothing for it to judge, or that another check reports it.
#[derive(Debug, Display, Error)]
#[display("the check does not apply")]
pub(crate) struct DoesNotApply;

/// The error of a check that cannot tell. The summary counts cases by `reason`, so the particulars go in `detail`.
pub(crate) fn not_judged<T>(reason: &str, detail: impl fmt::Display) -> Result<T> {
    Err(Skip(format!("{reason}: {detail}")).into())
}

pub(crate) struct Found {
    /// The trial, up to the step that shows it.
    pub trace: Trace,
    pub expected: Expectation,
    /// What was seen instead.
    pub seen: String,
    /// Findings with the same text here probably have one cause.
    pub cause: String,
    /// Why a maintainer may well intend it. It then fails no case.
    pub advice: Option<String>,
    /// One sighting proves it, as for a panic.
    pub is_certain: bool,
}

/// Each has one sentence, and one way in which a reproducer asserts it.
#[derive(Display)]
pub(crate) enum Expectation {
    #[display("the operator should act on it")]
    ActedOn,
    /// The resource or a workload.
    #[display("{_0} should become ready")]
    Ready(ObjectKey),
    #[display("the operator should come to rest")]
    AtRest(ObjectKey),
    #[display("the operator should keep running")]
    NoCrash,
    /// No write is refused, nothing is denied, and no reconcile keeps failing.
    #[display("the operator's reconciles should succeed")]
    Reconciled,
    /// The objects are as in another trial, which the text names.
    #[display("the objects should be {_0}")]
    Like(&'static str, Vec<Difference>),
    /// The objects are as before the last step.
    #[display("nothing should change")]
    Unchanged(Vec<Difference>),
    /// The differences are those of pod templates, across an upgrade.
    #[display("no pod should restart")]
    NoRollout(Vec<Difference>),
    #[display("what users have stored should stay valid and mean the same")]
    Compatible,
    #[display("{_0} should come back")]
    Back(ObjectKey),
    #[display("nothing of it should stay")]
    Gone(Vec<ObjectKey>),
    #[display("{_0} should not be made again")]
    NotMadeAgain(ObjectKey),
    /// The place of an `observedGeneration` in the resource, as a JSONPath.
    #[display("the status should show the present generation")]
    Observed(String),
    #[display("it should not claim to be ready")]
    NotReady,
    /// The field of this name changes some object.
    #[display("some object should differ")]
    Effect(String),
    /// No pod is replaced, and what was ready stays so.
    #[display("what runs should keep running")]
    Undisturbed,
    /// The operator creates and deletes no more than in an undisturbed trial.
    #[display("the operator should create and delete only what it otherwise does")]
    SameWrites,
}

impl Expectation {
    pub fn but(self, trace: Trace, seen: impl fmt::Display, cause: impl fmt::Display) -> Found {
        Found {
            trace,
            expected: self,
            seen: seen.to_string(),
            cause: cause.to_string(),
            advice: None,
            is_certain: false,
        }
    }

    pub fn differences(&self) -> &[Difference] {
        if let Self::Like(_, all) | Self::Unchanged(all) | Self::NoRollout(all) = self { all } else { &[] }
    }
}

impl Found {
    /// Lists the differences of the expectation after what else was seen.
    pub(super) fn all_seen(&self) -> String {
        let all = self.expected.differences();
        let shown = all.iter().take(SHOWN_DIFFERENCES).map(ToString::to_string);
        let more =
            (all.len() > SHOWN_DIFFERENCES).then(|| format!("and {} more", all.len() - SHOWN_DIFFERENCES));
        let lines = shown.chain(more).chain(Some(self.seen.clone()).filter(|text| !text.is_empty()));
        lines.chain(self.advice.iter().map(|why| format!("This is advice: {why}."))).join("\n")
    }
}

impl From<Found> for Result<Outcome> {
    fn from(found: Found) -> Self {
        Ok(Outcome::Found(Box::new(found)))
    }
}
