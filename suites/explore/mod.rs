//! The `explore` suite, which looks for an operator's bugs with nothing but its CRD and one sample.

mod targets;

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, ensure};

use super::tables::{Explore, own_or_first_sample};
use crate::{
    case::{Case, Context, Suite},
    checks,
    config::{Package, Project, Settings},
    deadline::NO_DEADLINE,
    operator,
    schema::{Choices, FieldPath, Schema},
    trial::{self, Accepts, CaseKind, End, Judge, Sample, Setup, Subject, not_judged},
};

const NAME: &str = "explore";

struct Plan {
    sample: Sample,
    schema: Schema,
    accepts: Accepts,
}

/// What one case explores.
#[derive(Clone)]
enum Aim {
    Sample,
    Field(FieldPath),
    CrashAtCreation,
    CrashAtAChange,
}

pub(crate) fn suites(settings: &Settings) -> Result<Vec<Suite>> {
    let is_listed = settings.suites.iter().flatten().any(|suite| suite == NAME);
    let is_for_another = |filter: &String| {
        filter
            .split_once("::")
            .is_some_and(|(start, _)| ![NAME, "field", "crash"].iter().any(|own| own.ends_with(start)))
    };
    let filters = &settings.selection.filters;
    // Finding the CRD may take Helm or kustomize, which a run of other suites need not pay for.
    let is_wanted = settings.includes(NAME) && (filters.is_empty() || !filters.iter().all(is_for_another));
    let package = settings.operator.as_ref().map(|operator| operator.current.clone());
    let (timeout, plan) =
        (settings.given_timeout.unwrap_or(NO_DEADLINE), Arc::<OnceLock<Arc<Plan>>>::default());

    let planned = plan.clone();
    let mut suite = Suite::optional(NAME).cases_from(move |table: Option<Explore>, project| {
        ensure!(table.is_some() || !is_listed, "`suites` lists it, so add this table with its `sample`");
        let Some(table) = table.filter(|_| is_wanted) else { return Ok(Vec::new()) };
        let plan = Arc::new(read(
            table,
            project,
            &package.context("there is no operator to explore; add [operator]")?,
        )?);
        let plan = planned.get_or_init(|| plan);
        Ok(aims(&plan.schema).map(|aim| case(aim, plan).timeout(timeout)).collect())
    });
    (suite.hooks.timeout, suite.hooks.policy.allows_pull_errors) = (Some(NO_DEADLINE), true);
    let learn = move |cx: Context| {
        let plan = plan.get().cloned();
        async move {
            let plan = plan.context("the suite has no cases")?;
            trial::learn(&cx, &plan.sample, &plan.schema).await
        }
    };
    // The teardowns of other suites may need the operator's shared process.
    Ok(vec![suite.fixture(learn).teardown(|cx| async move { cx.resume_operator().await })])
}

fn read(table: Explore, project: &Project, package: &Package) -> Result<Plan> {
    let mut sample = own_or_first_sample(project, table.sample.as_deref(), table.ready)?;
    sample.own_network = table.own_network.unwrap_or(true);
    let mut manifests = Vec::new();
    if let Some(path) = &table.crd {
        sample.companions.splice(
            ..0,
            project.read_objects(path)?.into_iter().filter(|object| operator::defined_kind(object).is_some()),
        );
    } else {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        manifests = runtime
            .block_on(operator::render(package))
            .context("cannot render the operator's manifests to find the CRD; name its file as `crd`")?;
    }
    let choices = Choices { skip: table.skip, values: table.values, seed: table.seed };
    let schema = Schema::new(choices, &sample.resource, &[&sample.companions[..], &manifests].concat())?;
    let subjects: Vec<_> = aims(&schema).map(|aim| aim.subject(&sample)).collect();
    Ok(Plan { accepts: Accepts::new(NAME, &table.accept, &subjects)?, sample, schema })
}

fn aims(schema: &Schema) -> impl Iterator<Item = Aim> {
    [Aim::CrashAtCreation, Aim::CrashAtAChange, Aim::Sample]
        .into_iter()
        .chain(schema.fields.iter().map(|field| Aim::Field(field.path.clone())))
}

impl Aim {
    fn kind(&self) -> CaseKind {
        match self {
            Self::Sample => CaseKind::Sample,
            Self::Field(_) => CaseKind::Field,
            Self::CrashAtCreation | Self::CrashAtAChange => CaseKind::CrashPoint,
        }
    }

    fn subject(&self, sample: &Sample) -> Subject {
        let field = match self {
            Self::Field(path) => Some(path.to_string()),
            Self::Sample | Self::CrashAtCreation => Some("spec".to_owned()),
            Self::CrashAtAChange => None,
        };
        Subject::new(checks::of_case(self.kind(), None), sample, field)
    }
}

fn case(aim: Aim, plan: &Arc<Plan>) -> Case {
    let (name, about) = match &aim {
        Aim::Sample => {
            ("field::spec".to_owned(), "with the sample, the operator comes to rest and lets it be deleted")
        }
        Aim::Field(path) => (format!("field::{path}"), "the operator follows this field"),
        Aim::CrashAtCreation => (
            "crash::create".to_owned(),
            "killed after any write of a creation, the operator still finishes it",
        ),
        Aim::CrashAtAChange => {
            ("crash::change".to_owned(), "killed after any write of a change, the operator still follows it")
        }
    };
    let parts = (plan.clone(), aim.clone());
    // Its trials make up values, so an existing cluster gets them only with --allow-disruption.
    let mut case = Case::new(&name, move |cx| run(cx, parts.0.clone(), parts.1.clone()))
        .about(about)
        .starts_operators()
        .allows_pull_errors()
        .cluster_wide();
    (case.policy.allows_any_name, case.policy.shows_progress, case.gates.proxy) =
        (true, true, aim.kind() == CaseKind::CrashPoint);
    let Aim::Field(path) = aim else { return case };
    let skips = plan
        .schema
        .fields
        .iter()
        .filter(|field| field.path == path)
        .filter_map(|field| field.skip.as_deref());
    skips.fold(if path.needs_a_port() { case.lock("explore/host-ports") } else { case }, Case::skip)
}

async fn run(cx: Context, plan: Arc<Plan>, aim: Aim) -> Result<()> {
    let (setup, subject) = (cx.fixture::<Setup>()?, aim.subject(&plan.sample));
    let mut judge = Judge::new(&cx, Setup::clone(&setup), aim.kind(), &subject);
    let created = judge.trials.baseline()?.created.clone();
    let looping = created.looping.as_ref().filter(|found| found.object.is_a_workload());
    let field = match (aim, &created.end, looping) {
        (Aim::Sample, ..) => judge.check().await.map(|()| FieldPath::default())?,
        (_, End::Crash { .. } | End::Ignored, _) => {
            return not_judged("the operator fails on the sample itself", "see explore::field::spec");
        }
        (_, _, Some(found)) => {
            return not_judged("the operator keeps changing a workload of the sample itself", found);
        }
        (Aim::Field(path), ..) => {
            targets::each_value(&mut judge, &plan.schema, &path).await.map(|()| path)?
        }
        (Aim::CrashAtCreation, ..) => targets::each_write_of_the_creation(&mut judge, &plan.schema).await?,
        (Aim::CrashAtAChange, ..) => targets::each_write_of_a_change(&mut judge, &plan.schema).await?,
    };
    judge.conclude(&plan.accepts, &field.to_string()).await
}
