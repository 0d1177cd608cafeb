//! kuttl's folders, turned into cases.

mod apply;
mod assert;
mod case_settings;
mod command;
mod expression;
mod file_name;
mod folder;
mod kinds;
mod own_operator;
mod run;
mod set_up;
mod step;
mod unchecked;
mod words;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use itertools::Itertools;

use self::{
    own_operator::OwnOperator,
    step::{Step, StepContext},
};
use crate::{
    case::{Case, CasePolicy, Severity, Suite, SuiteHooks, symptom},
    config::{CaseSettings, KuttlSettings, Settings},
    deadline::NO_DEADLINE,
    output::Warning,
};

/// With `strict = false`, whatever kuttl lets pass must pass here, so what only our own rules object to is a warning then.
fn policy(kuttl: &KuttlSettings) -> CasePolicy {
    CasePolicy {
        operator_exit: Severity::FailIfStrict,
        write_outside_namespace: Severity::Warn,
        unknown_field: Severity::FailIfStrict,
        stale_status: Severity::FailIfStrict,
        object_stays: Severity::FailIfStrict,
        allows_pull_errors: true,
        leaves_objects: kuttl.suite.skip_delete,
        deletes_objects_at_once: true,
        clean_up_limit: Duration::from_secs(kuttl.suite.timeout),
        allows_any_name: true,
        is_self_contained: true,
        ..CasePolicy::default()
    }
}

/// The suite `kuttl`, if the settings name any folder.
pub(crate) fn suites(settings: &Settings) -> Result<Vec<Suite>> {
    let kuttl = &settings.kuttl;
    if !kuttl.dirs.is_empty() && !settings.includes("kuttl") {
        return Ok(vec![Suite::optional("kuttl")]);
    }
    let (mut folders, mut warnings) = (Vec::new(), Vec::new());
    for dir in &kuttl.dirs {
        folders.extend(case_folders(dir, &mut warnings)?);
    }
    if folders.is_empty() {
        return Ok(Vec::new());
    }
    let (policy, timeout) = (policy(kuttl), settings.given_timeout.or(Some(NO_DEADLINE)));
    let hooks =
        SuiteHooks { policy, timeout, namespace: Some("default".to_owned()), ..SuiteHooks::default() };
    let mut suite = set_up::add_to(Suite { hooks, warnings, ..Suite::new("kuttl") }, settings)?;
    let namesakes = folders.iter().into_group_map_by(|path| path.file_name());
    for path in &folders {
        let name = name_among(path, &namesakes[&path.file_name()]);
        let mut case = case(&name, path, kuttl).unwrap_or_else(|refusal| Case {
            refusal: Some(refusal),
            policy,
            ..Case::new(&name, |_| async { anyhow::bail!("it was refused") })
        });
        case.gates.operator = settings.operator.is_some() || case.gates.own_operator;
        case.timeout = timeout;
        suite = suite.case(case);
    }
    Ok(vec![suite])
}

fn case(name: &str, path: &Path, kuttl: &KuttlSettings) -> Result<Case> {
    let (steps, mut warnings) = folder::read(path, kuttl)?;
    let settings = Arc::new(case_settings::read(path, &steps)?);
    if !settings.must_not_panic && !settings.must_reconcile {
        warnings.extend(unchecked::of_steps(&steps));
    }
    let timeout = Duration::from_secs(if kuttl.suite.timeout == 0 { 30 } else { kuttl.suite.timeout });
    let (steps, own, dir) = (Arc::<[Step]>::from(steps), settings.clone(), path.to_owned());
    let body = move |cx| run_steps(steps.clone(), own.clone(), StepContext { cx, dir: dir.clone(), timeout });
    let mut case = Case { warnings, policy: policy(kuttl), ..Case::new(name, body) };
    if settings.must_not_panic {
        // Another case's panic must not be taken for this one's.
        (case.policy.operator_exit, case.alone) = (Severity::Fail, true);
    }
    if OwnOperator::is_needed(&settings) {
        case = case.starts_operators();
    }
    if !kuttl.suite.namespace.is_empty() {
        case.namespace = Some(kuttl.suite.namespace.clone());
        case = case.lock(&format!("namespace/{}", kuttl.suite.namespace));
    }
    case.with_settings(&settings).with_context(|| format!("in {}", case_settings::NAME))
}

async fn run_steps(steps: Arc<[Step]>, settings: Arc<CaseSettings>, context: StepContext) -> Result<()> {
    let cx = &context.cx;
    let operator =
        if OwnOperator::is_needed(&settings) { Some(OwnOperator::start(cx, &settings).await?) } else { None };
    for step in steps.iter() {
        operator.iter().try_for_each(|operator| operator.begin_step(step.index))?;
        let ended = run::run(step, &context).await.with_context(|| format!("step {}", step.title));
        let shows_a_bug = settings.broken_on.iter().any(|bug| bug.step == Some(step.index));
        if shows_a_bug { symptom(ended) } else { ended }?;
    }
    if let Some(operator) = operator {
        operator.finish(cx).await?;
    }
    if settings.must_not_panic { own_operator::ensure_no_panic(cx) } else { Ok(()) }
}

fn case_folders(dir: &Path, warnings: &mut Vec<Warning>) -> Result<Vec<PathBuf>> {
    let mut folders =
        folder::entries(dir).context("--kuttl takes a folder that has a folder for each case")?;
    let dangling = folders.iter().filter(|path| !path.exists());
    warnings.extend(dangling.map(|link| {
        Warning::serious(format!("{} is a link that leads nowhere, so no case runs for it", link.display()))
    }));
    let has_settings = dir.join(case_settings::NAME).is_file();
    folders.retain(|path| path.is_dir());
    if folders.is_empty() && has_settings {
        return Ok(vec![dir.to_owned()]);
    }
    ensure!(
        !folders.is_empty(),
        "{} holds no case; name the folder that has a folder for each case",
        dir.display()
    );
    Ok(folders)
}

/// Names a case after its folder, with as many parent folders as it takes to make the name unique.
fn name_among(path: &Path, all: &[&PathBuf]) -> String {
    let parts: Vec<_> = path.iter().collect();
    let mut endings = (0..parts.len()).rev().map(|start| parts[start..].iter().collect::<PathBuf>());
    let unique = endings.find(|ending| all.iter().filter(|other| other.ends_with(ending)).count() == 1);
    unique.as_deref().unwrap_or(path).display().to_string()
}
