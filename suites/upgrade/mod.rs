//! The `upgrade` suite, which goes from the operator's previous build to the current one.

mod crds;
mod fields;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Result;

use super::tables::{Lifecycle, Upgrade, own_or_first_sample};
use crate::{
    case::{Case, Context, Suite},
    checks,
    config::{Project, Settings},
    deadline::NO_DEADLINE,
    manifest::ObjectKey,
    trial::{Accepts, CaseKind, Judge, Sample, Setup, Subject, not_judged},
};

const NAME: &str = "upgrade";
/// Two deployments of the operator come on top of the usual deadline.
const TIMEOUT: Duration = Duration::from_mins(15);

/// Checks that upgrading an operator disturbs nothing that its previous build has made.
///
/// It works for any operator. `--previous` or `[operator.previous]` gives the previous build, and
/// `[suite.lifecycle]` or `[suite.upgrade]` the resources.
pub fn upgrade() -> Suite {
    let (mut suite, explored) = (Suite::new(NAME), Arc::<OnceLock<Arc<fields::Explored>>>::default());
    let planned = explored.clone();
    suite.sources.push(Box::new(move |_, settings| cases(settings, &planned)));
    (suite.hooks.for_cases, suite.hooks.timeout, suite.hooks.policy.allows_pull_errors) =
        ("field::", Some(NO_DEADLINE), true);
    suite
        .fixture(move |cx| fields::learn(cx, explored.get().cloned()))
        .teardown(|cx| async move { cx.resume_operator().await })
}

fn cases(settings: &Settings, explored: &OnceLock<Arc<fields::Explored>>) -> Result<Vec<Case>> {
    let (project, checks) = (&*settings.project, checks::of_case(CaseKind::Upgrade, None));
    let (table, has_previous) = (
        project.suite_table::<Upgrade>(NAME)?,
        settings.operator.as_ref().is_some_and(|it| it.previous.is_some()),
    );
    let is_asked_for = has_previous
        && (project.suite_table::<Lifecycle>("lifecycle")?.is_some() || fields::table(project)?.is_some());
    let Some(table) = table.or(is_asked_for.then(Upgrade::default)) else {
        let case =
            Case::new(checks[0].name, |_| async { anyhow::bail!("no settings") }).about(checks[0].about);
        let lacks_a_sample = has_previous.then_some("needs a sample in [suite.lifecycle] or [suite.upgrade]");
        return Ok(vec![lacks_a_sample.into_iter().fold(case, Case::skip).uses_previous_build()]);
    };
    let (samples, fields) =
        (samples(&table, project)?, fields::read(settings)?.map(|it| explored.get_or_init(|| Arc::new(it))));
    let of_samples: Vec<_> =
        samples.iter().map(|sample| Subject::new(checks.clone(), sample, Some("spec".to_owned()))).collect();
    let of_crds = Subject::new(checks::of_case(CaseKind::Crds, None), &samples[0], None);
    let of_fields = fields.iter().flat_map(|it| it.subjects());
    let subjects: Vec<_> = of_samples.iter().cloned().chain([of_crds.clone()]).chain(of_fields).collect();
    // Where the fields are not read, an entry for one of them must not be taken for a mistake.
    let mut entries = table.accept;
    entries.retain(|entry| {
        fields.is_some()
            || fields::table(project).is_ok_and(|it| it.is_none())
            || !entry.is_for_a_field()
            || entry.check == of_crds.checks[0].name
    });
    let accepts = Arc::new(Accepts::new(NAME, &entries, &subjects)?);

    let mut all = vec![crds::case(samples[0].clone(), of_crds, accepts.clone())];
    let cases = samples.into_iter().zip(of_samples).enumerate();
    all.extend(cases.map(|(index, (sample, subject))| case(index == 0, sample, subject, accepts.clone())));
    all.extend(fields.iter().flat_map(|it| fields::cases(it, &accepts)));
    Ok(all)
}

fn samples(table: &Upgrade, project: &Project) -> Result<Vec<Arc<Sample>>> {
    let (lifecycle, explore) = (project.suite_table::<Lifecycle>("lifecycle")?, fields::table(project)?);
    let mut samples = match lifecycle {
        Some(lifecycle) if table.sample.is_none() => lifecycle.read_samples(project)?,
        _ if table.sample.is_none() && explore.is_some() => Vec::new(),
        _ => vec![own_or_first_sample(project, table.sample.as_deref(), table.ready.clone())?],
    };
    // The cases of its fields leave to this one what the sample shows without them.
    if let Some(explore) = explore {
        let mut explored = own_or_first_sample(project, explore.sample.as_deref(), explore.ready)?;
        if samples.iter().all(|sample| sample.file != explored.file) {
            explored.name.push_str(if samples.iter().any(|it| it.name == explored.name) {
                "-explored"
            } else {
                ""
            });
            samples.push(explored);
        }
    }
    table.ready.iter().try_for_each(|ready| ready.validate())?;
    // The other samples may be of other kinds, with other pods.
    samples[0].ready = table.ready.clone().or(samples[0].ready.take());
    samples[0].selector = table.selector.clone().filter(|labels| !labels.is_empty());
    let observe = table.observe.map_or(Duration::from_secs(10), |time| time.0);
    Ok(samples.into_iter().map(|sample| Arc::new(Sample { observe, ..sample })).collect())
}

/// The first sample's case has the plain name of its check.
fn case(is_first: bool, sample: Arc<Sample>, subject: Subject, accepts: Arc<Accepts>) -> Case {
    let (check, namespace, timeout) = (subject.checks[0], sample.namespace.clone(), TIMEOUT + sample.observe);
    let name = if is_first { check.name.to_owned() } else { format!("{}::{}", sample.name, check.name) };
    let body = move |cx: Context| {
        let (sample, subject, accepts) = (sample.clone(), subject.clone(), accepts.clone());
        async move {
            // The sample is of a version that the previous build serves, and the current one may not.
            cx.deploy_previous_operator().await?;
            let [api_version, kind] =
                ["apiVersion", "kind"].map(|key| crate::tools::text(&sample.resource[key]));
            let brings_its_crd =
                sample.companions.iter().any(|object| object["kind"] == "CustomResourceDefinition");
            if !brings_its_crd
                && cx.cluster.server.kind(api_version, kind, Duration::from_secs(5)).await.is_err()
            {
                return not_judged(
                    "the previous build does not have the sample's kind",
                    ObjectKey::of(&sample.resource),
                );
            }
            let mut judge = Judge::new(&cx, Setup::new(&cx, sample).await?, CaseKind::Upgrade, &subject);
            judge.check().await?;
            judge.conclude(&accepts, "spec").await
        }
    };
    let mut case = Case::new(&name, body).about(check.about).timeout(timeout).uses_previous_build().alone();
    (case.policy.allows_any_name, case.namespace) = (true, namespace);
    case
}
