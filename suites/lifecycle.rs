//! The `lifecycle` suite, which checks any operator with nothing but sample resources.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::tables::Lifecycle;
use crate::{
    case::{Case, Context, Suite},
    checks,
    config::Settings,
    deadline::NO_DEADLINE,
    manifest::nearest,
    trial::{Accepts, CaseKind, Judge, Sample, Setup, Subject},
};

const NAME: &str = "lifecycle";
/// The built-in kinds that operators make. An entry of `ignore` that is nearly one of these is misspelt.
const USUAL_KINDS: &str = "ClusterRole ClusterRoleBinding ConfigMap CronJob DaemonSet Deployment HorizontalPodAutoscaler \
    Ingress Job Lease MutatingWebhookConfiguration Namespace NetworkPolicy PersistentVolumeClaim Pod PodDisruptionBudget Role \
    RoleBinding Secret Service ServiceAccount StatefulSet ValidatingWebhookConfiguration";

pub(crate) fn suites(settings: &Settings) -> Result<Vec<Suite>> {
    let is_listed = settings.suites.iter().flatten().any(|suite| suite == NAME)
        || settings.selection.filters.iter().any(|filter| filter.starts_with("lifecycle::"));
    let has_operator = settings.operator.is_some();
    // Each wait has a deadline, and a case may make several or queue for a cluster-wide object.
    let timeout = settings.given_timeout.unwrap_or(NO_DEADLINE);
    let suite = Suite::optional(NAME).cases_from(move |table: Option<Lifecycle>, project| {
        ensure!(
            table.is_some() || !is_listed,
            "the suite is asked for, so add this table with its `samples`"
        );
        let Some(table) = table else { return Ok(Vec::new()) };
        ensure!(has_operator, "there is no operator to check; add [operator]");
        table.ignore.iter().try_for_each(|entry| check_spelling(entry))?;
        let samples: Vec<_> = table.read_samples(project)?.into_iter().map(Arc::new).collect();
        let own_checks = || checks::ALL.iter().filter(|check| check.decides.contains(&CaseKind::Lifecycle));
        let subject = |sample, name| {
            Subject::new(checks::of_case(CaseKind::Lifecycle, Some(name)), sample, Some("spec".to_owned()))
        };
        let (samples, subjects): (Vec<_>, Vec<_>) = samples
            .iter()
            .flat_map(|sample| own_checks().map(move |check| (sample, subject(sample, check.name))))
            .unzip();
        let accepts = Arc::new(Accepts::new(NAME, &table.accept, &subjects)?);
        Ok(samples
            .into_iter()
            .zip(subjects)
            .map(|(sample, subject)| case(sample, subject, &accepts).timeout(timeout))
            .collect())
    });
    Ok(vec![suite])
}

fn case(sample: &Arc<Sample>, subject: Subject, accepts: &Arc<Accepts>) -> Case {
    let (check, parts) = (subject.checks[0], (sample.clone(), subject, accepts.clone()));
    let body = move |cx: Context| {
        let (sample, subject, accepts) = parts.clone();
        async move {
            let setup = Setup::new(&cx, sample).await?;
            let mut judge = Judge::new(&cx, setup, CaseKind::Lifecycle, &subject);
            judge.check().await?;
            judge.conclude(&accepts, "spec").await
        }
    };
    // Most checks do not need the application to run. The one that does says why it is not ready.
    let mut case = Case::new(&format!("{}::{}", sample.name, check.name), body)
        .about(check.about)
        .needs_operator()
        .allows_pull_errors();
    (case.policy.allows_any_name, case.policy.has_checks, case.alone) =
        (true, true, check.name == "restart_changes_nothing");
    match &sample.namespace {
        Some(namespace) => {
            Case { namespace: Some(namespace.clone()), ..case }.lock(&format!("namespace/{namespace}"))
        }
        None => case,
    }
}

/// Only the server knows all kinds, and a run asks it. What is plainly misspelt is refused before.
pub(super) fn check_spelling(entry: &str) -> Result<()> {
    let (kind, name) = entry.split_once('/').unwrap_or((entry, "any"));
    let usual = nearest(kind, USUAL_KINDS.split(' '), 1)[0];
    let is_nearly_usual = strsim::osa_distance(&kind.to_lowercase(), &usual.to_lowercase())
        <= usual.len() / 6 + 1
        && (usual.len() > 4 || kind.starts_with(usual));
    let is_a_kind = kind.starts_with(char::is_uppercase) && kind.chars().all(char::is_alphanumeric);
    if !is_a_kind || name.is_empty() || name.contains(['/', ' ', '*']) || (is_nearly_usual && kind != usual) {
        bail!(
            "`ignore` has {entry:?}; write a kind as objects have it, such as \"{usual}\" or \"{usual}/name\""
        );
    }
    Ok(())
}
