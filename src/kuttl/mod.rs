//! kuttl's folders, turned into cases. Where kuttl's rules and ours differ, kuttl's give the verdict.

mod apply;
mod assert;
mod command;
mod expression;
mod file_name;
mod folder;
mod kinds;
mod set_up;
mod side_file;
mod step;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use self::{folder::Folder, side_file::SideFile, step::Place};
use crate::{
    case::{Case, Conduct, Context, Suite, symptom},
    config::{KuttlSettings, Settings},
    manifest::with_deep_stack,
};

/// Each step has a limit of its own, and kuttl has none for a whole case.
const NO_DEADLINE: Duration = Duration::from_hours(7 * 24);

/// The suite `kuttl`, if the settings name any folder.
pub(crate) fn suite(settings: &Settings) -> Result<Option<Suite>> {
    let kuttl = &settings.kuttl;
    let mut folders = Vec::new();
    for dir in &kuttl.dirs {
        folders.extend(case_folders(dir)?);
    }
    if folders.is_empty() {
        return Ok(None);
    }
    let conduct = Conduct {
        is_lenient: true,
        allows_pull_errors: true,
        leaves_objects: kuttl.suite.skip_delete,
        shares_a_namespace: !kuttl.suite.namespace.is_empty(),
        clean_up_limit: Duration::from_secs(kuttl.suite.timeout),
        ..Conduct::default()
    };
    let timeout = settings.given_timeout.or(Some(NO_DEADLINE));
    let mut suite =
        set_up::add_to(Suite { conduct, set_up_timeout: timeout, ..Suite::new("kuttl") }, settings)?;
    let mut namesakes = HashMap::<_, Vec<_>>::new();
    folders.iter().for_each(|path| namesakes.entry(path.file_name()).or_default().push(path.clone()));
    let read = |path: &PathBuf| {
        let name = name_among(path, &namesakes[&path.file_name()]);
        case(&name, path, kuttl).unwrap_or_else(|refusal| Case {
            refusal: Some(refusal),
            ..Case::new(&name, |_| async { anyhow::bail!("it was refused") })
        })
    };
    for mut case in with_deep_stack(|| Ok(folders.iter().map(read).collect::<Vec<_>>()))? {
        case.declared = Conduct { restarts_operator: case.declared.restarts_operator, ..conduct };
        case.gates.operator = settings.operator.is_some();
        case.timeout = timeout;
        suite = suite.case(case);
    }
    Ok(Some(suite))
}

fn case(name: &str, path: &Path, kuttl: &KuttlSettings) -> Result<Case> {
    let Folder { steps, warnings } = Folder::read(path, kuttl)?;
    let side_file = SideFile::read(path, &steps)?;
    let (steps, symptom_steps) = (Arc::new(steps), side_file.symptom_steps());
    let (dir, suite) = (path.to_owned(), kuttl.suite.clone());
    let body = move |cx: Context| {
        let shares_a_namespace = !suite.namespace.is_empty();
        let cx = if shares_a_namespace { cx.in_namespace(&suite.namespace) } else { cx };
        let timeout = Duration::from_secs(if suite.timeout == 0 { 30 } else { suite.timeout });
        let (place, steps, symptom_steps) =
            (Place { cx, dir: dir.clone(), timeout }, steps.clone(), symptom_steps.clone());
        async move {
            if shares_a_namespace {
                let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": place.cx.namespace()}});
                apply::create_or_patch(&place.cx, &namespace, timeout).await?;
                place.cx.accepts_pods().await?;
            }
            for step in steps.iter() {
                let ended = step.run(&place).await.with_context(|| format!("step {}", step.title));
                if symptom_steps.contains(&step.index) { symptom(ended) } else { ended }?;
            }
            Ok(())
        }
    };
    let case = side_file.apply(Case { warnings, ..Case::new(name, body) })?;
    Ok(if kuttl.suite.namespace.is_empty() {
        case
    } else {
        case.lock(&format!("namespace/{}", kuttl.suite.namespace))
    })
}

fn case_folders(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut folders =
        folder::entries(dir).context("--kuttl takes a folder that has a folder for each case")?;
    folders.retain(|path| path.is_dir());
    ensure!(
        !folders.is_empty(),
        "{} holds no case; name the folder that has a folder for each case",
        dir.display()
    );
    Ok(folders)
}

/// The folder's name, with as many of its parents as tell it from the others.
fn name_among(path: &Path, all: &[PathBuf]) -> String {
    let parts: Vec<_> = path.iter().collect();
    let mut endings = (0..parts.len()).rev().map(|start| parts[start..].iter().collect::<PathBuf>());
    let unique = endings.find(|ending| all.iter().filter(|other| other.ends_with(ending)).count() == 1);
    unique.as_deref().unwrap_or(path).display().to_string()
}
