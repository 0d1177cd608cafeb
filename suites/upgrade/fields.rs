//! The cases that upgrade the variants of `explore`, since a regression often hides behind an optional field.
//!
//! Each trial starts a process of the previous build and then one of the current build, so many run at once.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde_json::Value;

use crate::{
    case::{Case, Context},
    checks,
    config::{Project, Settings},
    deadline::NO_DEADLINE,
    schema::{Field, FieldPath, Purpose, Schema},
    suites::{explore, tables::Explore},
    trial::{self, Accepts, CaseKind, Condition, Judge, Sample, Setup, Step, Subject, Target, not_judged},
};

pub(super) struct Explored {
    sample: Sample,
    schema: Schema,
}

/// What the cases on one cluster share.
pub(super) struct Learnt {
    setup: Setup,
    previous_manifests: Vec<Value>,
}

pub(super) fn table(project: &Project) -> Result<Option<Explore>> {
    project.suite_table("explore")
}

pub(super) fn read(settings: &Settings) -> Result<Option<Explored>> {
    let operator = settings
        .operator
        .as_ref()
        .filter(|it| it.previous.is_some() && explore::is_wanted(settings, super::NAME, "upgrade field"));
    let Some((table, operator)) = table(&settings.project)?.zip(operator) else { return Ok(None) };
    let (sample, schema) = explore::sample_and_schema(table, &settings.project, &operator.current)?;
    Ok(Some(Explored { sample, schema }))
}

impl Explored {
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        let checks = checks::of_case(CaseKind::Upgrade, None);
        self.schema
            .fields
            .iter()
            .map(move |field| Subject::new(checks.clone(), &self.sample, Some(field.path.to_string())))
    }
}

pub(super) async fn learn(cx: Context, explored: Option<Arc<Explored>>) -> Result<Learnt> {
    let explored = explored.context("the suite has no cases of fields")?;
    let mut setup = trial::learn(&cx, &explored.sample, &explored.schema).await?;
    setup
        .share(&cx, &[Step::ApplyWith(explored.schema.spec.clone(), Condition::Previous), Step::Upgrade])
        .await?;
    Ok(Learnt { setup, previous_manifests: cx.previous_manifests().await? })
}

pub(super) fn cases(explored: &Arc<Explored>, accepts: &Arc<Accepts>) -> Vec<Case> {
    let case = |(Field { path, skip }, subject): (&Field, Subject)| {
        let parts = (explored.clone(), path.clone(), subject, accepts.clone());
        let mut case = Case::new(&format!("field::{path}"), move |cx| run(cx, parts.clone()))
            .about("the upgrade disturbs no resource that sets this field")
            .timeout(NO_DEADLINE)
            .starts_operators()
            .uses_previous_build()
            .allows_pull_errors();
        (case.policy.allows_any_name, case.policy.rank) = (true, Some(2 + path.parents().count().min(3)));
        skip.as_deref()
            .into_iter()
            .fold(if path.needs_a_port() { case.lock("explore/host-ports") } else { case }, Case::skip)
    };
    explored.schema.fields.iter().zip(explored.subjects()).map(case).collect()
}

async fn run(
    cx: Context,
    (explored, path, subject, accepts): (Arc<Explored>, FieldPath, Subject, Arc<Accepts>),
) -> Result<()> {
    let (learnt, Explored { sample, schema }) = (cx.fixture::<Learnt>()?, &*explored);
    let mut judge = Judge::new(&cx, learnt.setup.clone(), CaseKind::Upgrade, &subject);
    let mut variants = schema.variants(&path, &judge.trials.baseline()?.created.resource["spec"]);
    variants.retain(|it| matches!(it.purpose, Purpose::Effect | Purpose::Presence) && it.to != schema.spec);
    // Leaving a field out of a section that the sample lacks is the case of that section.
    variants.retain(|it| !path.of(&it.to).is_null() || !path.of(&schema.spec).is_null());
    if variants.is_empty() {
        return not_judged("no other value is known; give some under `values`", &path);
    }
    variants.retain(|it| schema.is_known_to(&learnt.previous_manifests, &sample.resource, &it.to));
    if variants.is_empty() {
        return not_judged("the previous build does not have the field or its value", &path);
    }
    for variant in variants {
        judge.trials.aim_at(Target::Field(Box::new(variant))).await?;
        judge.check().await?;
    }
    judge.conclude(&accepts, &path.to_string()).await
}
