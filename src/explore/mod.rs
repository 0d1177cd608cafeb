//! The `explore` suite, which looks for an operator's bugs with nothing but its CRD and one sample.

mod alarm;
mod baseline;
mod checks;
mod crash_points;
mod field;
mod plan;
mod reproducer;
pub(crate) mod settings;
mod trial;
mod verdict;

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, ensure};

use self::{
    baseline::Baseline,
    plan::{FieldPath, Subject},
    settings::Table,
};
use crate::{
    case::{Case, Context, Skip, Suite},
    config::{Package, Project, Settings},
    deadline::NO_DEADLINE,
    operator,
    suites::sample,
};

const NAME: &str = "explore";
const AT_CREATION: &str = "crash::create";
const AT_A_CHANGE: &str = "crash::change";

#[derive(Clone)]
enum Target {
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
    let (timeout, subject) =
        (settings.given_timeout.unwrap_or(NO_DEADLINE), Arc::<OnceLock<Arc<Subject>>>::default());

    let planned = subject.clone();
    let mut suite = Suite::optional(NAME).cases_from(move |table: Option<Table>, project| {
        ensure!(table.is_some() || !is_listed, "`suites` lists it, so add this table with its `sample`");
        let Some(table) = table.filter(|_| is_wanted) else { return Ok(Vec::new()) };
        let subject = Arc::new(read(
            table,
            project,
            &package.context("there is no operator to explore; add [operator]")?,
        )?);
        Ok(cases(planned.get_or_init(|| subject)).into_iter().map(|case| case.timeout(timeout)).collect())
    });
    suite.hooks.timeout = Some(NO_DEADLINE);
    suite.hooks.policy.allows_pull_errors = true;
    let learn = move |cx: Context| {
        let subject = subject.get().cloned();
        async move {
            let baseline = Baseline::learn(cx.clone(), subject.context("the suite has no cases")?).await?;
            resume(&cx).await.map(|()| baseline)
        }
    };
    let finish = |cx: Context| async move {
        cx.fixture::<Baseline>()
            .iter()
            .for_each(|baseline| baseline.accepted.warn_of_unused(&baseline.trials.subject));
        resume(&cx).await
    };
    Ok(vec![suite.fixture(learn).teardown(finish)])
}

fn read(table: Table, project: &Project, package: &Package) -> Result<Subject> {
    let (mut companions, resource) = sample::read(project, &table.sample)?;
    let mut manifests = Vec::new();
    if let Some(path) = &table.crd {
        companions.splice(
            ..0,
            project.read_objects(path)?.into_iter().filter(|object| operator::defined_kind(object).is_some()),
        );
    } else {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        manifests = runtime
            .block_on(operator::render(package))
            .context("cannot render the operator's manifests to find the CRD; name its file as `crd`")?;
    }
    Subject::new(table, companions, resource, &manifests)
}

/// The set-ups and teardowns of other suites may need the operator's shared process.
async fn resume(cx: &Context) -> Result<()> {
    cx.scope.environment.operator.as_ref().context("the operator is not deployed")?.resume().await
}

fn case_of(path: &FieldPath) -> String {
    format!("field::{path}")
}

fn cases(subject: &Subject) -> Vec<Case> {
    let mut cases = vec![
        case(AT_CREATION, Target::CrashAtCreation)
            .about("killed after any write of a creation, the operator still finishes it"),
        case(AT_A_CHANGE, Target::CrashAtAChange)
            .about("killed after any write of a change, the operator still follows it"),
        case(&case_of(&FieldPath::default()), Target::Field(FieldPath::default()))
            .about("with the sample, the operator comes to rest and lets it be deleted"),
    ];
    for field in &subject.fields {
        let case = case(&case_of(&field.path), Target::Field(field.path.clone()))
            .about("the operator follows this field");
        let case = if field.path.needs_a_port() { case.lock("explore/host-ports") } else { case };
        cases.push(field.skip.iter().fold(case, |case, why| case.skip(why)));
    }
    if !subject.is_namespaced {
        return cases
            .into_iter()
            .map(|case| case.skip("the resource is cluster-wide, so trials cannot be kept apart"))
            .collect();
    }
    cases
}

fn case(name: &str, target: Target) -> Case {
    let own_name = name.to_owned();
    let mut case = Case::new(name, move |cx| run(cx, own_name.clone(), target.clone()))
        .starts_operators()
        .allows_pull_errors();
    (case.policy.allows_any_name, case.policy.shows_progress) = (true, true);
    case
}

async fn run(cx: Context, name: String, target: Target) -> Result<()> {
    let baseline = cx.fixture::<Baseline>()?;
    if baseline.obstacle.is_none() {
        baseline.accepted.note_case(&name);
    }
    let (path, round) = match (target, &baseline.obstacle) {
        (Target::Field(path), _) if path == FieldPath::default() => (path, baseline.round.clone()),
        (_, Some(why)) => return Err(Skip(format!("{why}; see {NAME}::field::spec")).into()),
        (Target::Field(path), _) => (path.clone(), field::explore(&cx, &baseline, &path).await?),
        (Target::CrashAtCreation, _) => crash_points::at_creation(&cx, &baseline).await?,
        (Target::CrashAtAChange, _) => crash_points::at_a_change(&cx, &baseline).await?,
    };

    verdict::conclude(&cx, &baseline, &path, round)
}
