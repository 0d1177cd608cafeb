//! Clusters that outlive a run, because they were kept on purpose or the run was killed.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Cluster, StateDir, existing, kind, provider_of, record::Record};
use crate::{
    config::ProviderName,
    output::{Warning, progress},
};

/// Connects to the project's kept cluster, or else to the one that a run is using now.
pub(crate) async fn open_kept(project: &Path, provider: Option<ProviderName>) -> Result<Cluster> {
    let fits = |record: &Record| {
        record.project == project
            && record.has_started()
            && provider_of(record.provider).capabilities().is_ours
            && provider.is_none_or(|wanted| wanted == record.provider)
    };
    let states = StateDir::read_all()?.into_iter().filter(|state| fits(&state.record()));
    // kind comes first, because it is the default provider.
    let state = states
        .min_by_key(|state| (!state.record().kept, state.record().provider != ProviderName::Kind))
        .with_context(|| format!("no cluster is kept for {}; run with --keep first", project.display()))?;
    let reopened = provider_of(state.record().provider).reopen(&state).await;
    reopened.context("the kept cluster is broken; a run with --keep replaces it")
}

/// Removes a cluster, its credentials and its folder.
pub(super) async fn destroy(state: StateDir) -> Result<()> {
    let failed = format!("cannot remove the cluster {}; try `kind-e2e down`", state.name);
    provider_of(state.record().provider).remove(&state).await.context(failed)?;
    state.delete().await
}

/// Removes the clusters that killed runs have left. A failure is only a warning, so that this run can go on.
pub(super) async fn remove_leftovers() {
    let remove = async {
        let mut had_engine = false;
        for state in StateDir::claim(|record| !record.kept).await? {
            if existing::may_have_objects(&state) {
                existing::remove_credentials(&state)?;
                continue;
            }
            had_engine |= state.record().engine.is_some();
            progress::step(format!("Removing {}, which a killed run left", state.name), destroy(state))
                .await?;
        }
        if had_engine { kind::stop_idle_engine().await.map(drop) } else { Ok(()) }
    };
    if let Err(error) = remove.await {
        Warning::minor(format!("{error:#}")).raise();
    }
}

/// Removes leftovers and the kept clusters of `project`, or of all projects. Clusters in use are spared.
pub(crate) async fn down(project: Option<&Path>) -> Result<()> {
    let states =
        StateDir::claim(|record| !record.kept || project.is_none_or(|dir| dir == record.project)).await?;
    let (had_nothing, mut failures) = (states.is_empty(), 0);
    for state in states {
        if existing::may_have_objects(&state) {
            progress::note(format_args!(
                "A run may have left its operator and namespaces on an existing cluster. To remove the \
                 namespaces there: kubectl delete namespaces --selector {}",
                existing::selector(&state)
            ));
        }
        if let Err(error) =
            progress::step(format!("Removing the cluster {}", state.name), destroy(state)).await
        {
            progress::labelled("error", format_args!("{error:#}"));
            failures += 1;
        }
    }
    if kind::stop_idle_engine().await? {
        progress::note("Stopped the private engine.");
    } else if had_nothing {
        progress::note("There was nothing to remove.");
    }
    ensure!(failures == 0, "{failures} of the clusters could not be removed");
    for state in StateDir::read_all()? {
        let Record { kept, project, .. } = state.record();
        let why = if kept { "`kind-e2e down --all` removes it" } else { "a run is using it" };
        progress::note(format_args!("{} of {} stays: {why}.", state.name, project.display()));
    }
    Ok(())
}
