//! The `explore` suite, which looks for an operator's bugs with nothing but its CRD and one sample.

mod aims;
mod faults;
mod values;

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, ensure};
use itertools::Itertools;
use tokio::sync::OnceCell;

use self::aims::Aim;
use super::{
    lifecycle::check_spelling,
    tables::{Explore, own_or_first_sample},
};
use crate::{
    case::{Case, Context, Suite},
    config::{Package, Project, Settings},
    deadline::NO_DEADLINE,
    operator,
    schema::{Choices, Schema},
    trial::{self, Accepts, End, Judge, Sample, Setup, Target, not_judged},
};

const NAME: &str = "explore";
/// The words that stand before `::` in the names of its cases.
const GROUPS: &str = "explore field pair names references drift deletion neighbours crash conflict server_error lost_reply stale_view";
const PAIRS: usize = 12;

struct Plan {
    sample: Sample,
    schema: Schema,
    aims: Vec<Aim>,
    accepts: Accepts,
}

/// What the cases on one cluster share.
struct Learnt {
    setup: Setup,
    /// The change at which the operator meets faults. The first case that needs it picks it.
    riskiest: OnceCell<Option<faults::Change>>,
}

pub(crate) fn suites(settings: &Settings) -> Result<Vec<Suite>> {
    let is_listed = settings.suites.iter().flatten().any(|suite| suite == NAME);
    let is_wanted = is_wanted(settings, NAME, GROUPS);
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
        Ok(plan.aims.iter().map(|aim| case(aim.clone(), plan).timeout(timeout)).collect())
    });
    (suite.hooks.timeout, suite.hooks.policy.allows_pull_errors) = (Some(NO_DEADLINE), true);
    let learn = move |cx: Context| {
        let plan = plan.get().cloned();
        async move {
            let plan = plan.context("the suite has no cases")?;
            Ok(Learnt {
                setup: trial::learn(&cx, &plan.sample, &plan.schema).await?,
                riskiest: OnceCell::new(),
            })
        }
    };
    // The teardowns of other suites may need the operator's shared process.
    Ok(vec![suite.fixture(learn).teardown(|cx| async move { cx.resume_operator().await })])
}

/// Whether the filters may select a case of a suite. `groups` are the words that stand before `::` in their names.
/// Finding the CRD may take Helm or kustomize, which a run of other suites need not pay for.
pub(super) fn is_wanted(settings: &Settings, suite: &str, groups: &str) -> bool {
    let is_for_another = |filter: &String| {
        filter.split_once("::").is_some_and(|(start, _)| !groups.split(' ').any(|own| own.ends_with(start)))
    };
    let filters = &settings.selection.filters;
    settings.includes(suite) && (filters.is_empty() || !filters.iter().all(is_for_another))
}

fn read(mut table: Explore, project: &Project, package: &Package) -> Result<Plan> {
    let (accept, pairs) = (std::mem::take(&mut table.accept), table.pairs.unwrap_or(PAIRS));
    let (sample, schema) = sample_and_schema(table, project, package)?;
    let aims = aims::all(&schema, &sample, pairs);
    let subjects: Vec<_> = aims.iter().map(|aim| aim.subject(&sample)).collect();
    Ok(Plan { accepts: Accepts::new(NAME, &accept, &subjects)?, sample, schema, aims })
}

pub(super) fn sample_and_schema(
    table: Explore,
    project: &Project,
    package: &Package,
) -> Result<(Sample, Schema)> {
    let mut sample = own_or_first_sample(project, table.sample.as_deref(), table.ready)?;
    sample.own_network = table.own_network.unwrap_or(true);
    table.ignore.iter().try_for_each(|entry| check_spelling(entry))?;
    sample.ignore.extend(table.ignore);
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
    Ok((sample, schema))
}

fn case(aim: Aim, plan: &Arc<Plan>) -> Case {
    let parts = (plan.clone(), aim.clone());
    // Its trials make up values, so an existing cluster gets them only with --allow-disruption.
    let mut case = Case::new(&aim.name(), move |cx| run(cx, parts.0.clone(), parts.1.clone()))
        .about(aim.about(&aim.subject(&plan.sample)))
        .starts_operators()
        .allows_pull_errors()
        .cluster_wide();
    (case.policy.allows_any_name, case.policy.rank, case.gates.proxy) =
        (true, Some(aim.rank(&plan.schema)), aim.needs_the_proxy());
    case.policy.has_checks = true;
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
    let (learnt, subject, schema) = (cx.fixture::<Learnt>()?, aim.subject(&plan.sample), &plan.schema);
    let mut judge = Judge::new(&cx, learnt.setup.clone(), aim.kind(), &subject);
    let created = judge.trials.baseline()?.created.clone();
    let looping = created.looping.as_ref().filter(|found| found.object.is_a_workload());
    let mut field = subject.field.clone().unwrap_or_default();
    match (aim, &created.end, looping) {
        (Aim::Sample, ..) => judge.check().await?,
        (_, End::Crash { text, .. }, _) => {
            return not_judged("the operator fails on the sample itself", text);
        }
        (_, End::Ignored, _) => {
            let errors = created.refused_writes.iter().chain(&created.reconcile_error);
            return not_judged("the operator fails on the sample itself", errors.format("; "));
        }
        (_, _, Some(found)) => {
            return not_judged("the operator keeps changing a workload of the sample itself", found);
        }
        (Aim::Scenario("deletion::namespace" | "neighbours::same_name", _), ..)
            if created.resource["metadata"]["namespace"].is_null() =>
        {
            return not_judged("the resource has no namespace", "its kind is cluster-wide");
        }
        (Aim::Scenario(name, _), ..) => {
            judge.trials.aim_at(Target::Scenario(name.to_owned())).await?;
            judge.check().await?;
        }
        (Aim::Field(path), ..) => values::each_value(&mut judge, schema, &path).await?,
        (Aim::Pair(paths), ..) => values::pair(&mut judge, schema, &paths).await?,
        (Aim::FaultAtCreation(kind), ..) => faults::at_creation(&mut judge, schema, kind).await?,
        (Aim::FaultAtAChange(kind), ..) => {
            let change =
                learnt.riskiest.get_or_try_init(|| faults::riskiest_change(&mut judge, schema)).await?;
            let Some((path, trace)) = change else {
                return not_judged(
                    "there is no change to disturb",
                    "the operator follows none that was tried",
                );
            };
            faults::at_a_change(&mut judge, schema, kind, trace).await?;
            field = path.to_string();
        }
    }
    judge.conclude(&plan.accepts, &field).await
}
