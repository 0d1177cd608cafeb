//! The `lifecycle` suite, which checks any operator with nothing but sample resources.

mod checks;
mod instance;
mod objects;
mod rights;
pub(crate) mod settings;

use std::sync::Arc;

use anyhow::{Result, ensure};

use self::{
    instance::Instance,
    settings::{Sample, Table},
};
use crate::{
    case::{Case, Suite},
    config::Settings,
    deadline::NO_DEADLINE,
};

const NAME: &str = "lifecycle";

pub(crate) fn suites(settings: &Settings) -> Result<Vec<Suite>> {
    let is_listed = settings.suites.iter().flatten().any(|suite| suite == NAME);
    let has_operator = settings.operator.is_some();
    // Each wait has a deadline, and a case may make several or queue for a cluster-wide object.
    let timeout = settings.given_timeout.unwrap_or(NO_DEADLINE);
    let suite = Suite::optional(NAME).cases_from(move |table: Option<Table>, project| {
        ensure!(table.is_some() || !is_listed, "`suites` lists it, so add this table with its `samples`");
        let Some(table) = table else { return Ok(Vec::new()) };
        ensure!(has_operator, "there is no operator to check; add [operator]");
        Ok(table
            .samples(project)?
            .into_iter()
            .flat_map(|sample| cases(&Arc::new(sample)))
            .map(|case| case.timeout(timeout))
            .collect())
    });
    Ok(vec![suite])
}

fn cases(sample: &Arc<Sample>) -> [Case; 7] {
    [
        case(sample, "is_acted_on", checks::is_acted_on)
            .about("the server accepts it, and the operator changes it or makes an object for it"),
        case(sample, "becomes_ready", checks::becomes_ready).about("it becomes ready"),
        case(sample, "goes_quiet", checks::goes_quiet)
            .about("the operator stops changing it and its objects"),
        case(sample, "owned_objects_come_back", checks::owned_objects_come_back)
            .about("each object that it owns is made again after a deletion"),
        case(sample, "restart_changes_nothing", checks::restart_changes_nothing)
            .about("a new process of the operator changes no object and replaces no pod")
            .alone(),
        case(sample, "deletion_leaves_nothing", checks::deletion_leaves_nothing)
            .about("it can be deleted, and all that was made for it goes too"),
        case(sample, "rbac_is_enough", rights::rbac_is_enough)
            .about("the operator's ServiceAccount is denied nothing from its creation to its deletion"),
    ]
}

fn case<F>(sample: &Arc<Sample>, name: &str, check: fn(Instance) -> F) -> Case
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let own = sample.clone();
    let body = move |cx| {
        let sample = own.clone();
        async move { check(Instance::create(cx, sample).await?).await }
    };
    // Most checks do not need the application to run. The one that does says why it is not ready.
    let mut case = Case::new(&format!("{}::{name}", sample.name), body).needs_operator().allows_pull_errors();
    case.policy.allows_any_name = true;
    match &sample.namespace {
        Some(namespace) => {
            Case { namespace: Some(namespace.clone()), ..case }.lock(&format!("namespace/{namespace}"))
        }
        None => case,
    }
}
