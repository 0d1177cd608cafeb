//! Clusters that outlive a run: kept on purpose, or left by one that was killed.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Cluster, bare, borrowed, kind, slot::Slot};
use crate::{config::Provider, event::progress};

pub(super) async fn connect(slot: &Slot) -> Result<Cluster> {
    match slot.record.engine {
        Some(engine) => kind::connect(engine.open().await?, slot).await,
        None => bare::connect(&slot.dir).await,
    }
}

/// Connects to the project's kept cluster, or else to the one that a run is using now.
pub(crate) async fn open_kept(project: &Path, provider: Option<Provider>) -> Result<Cluster> {
    let mut slots = Slot::read_all()?;
    slots.retain(|Slot { record, .. }| {
        record.project == project
            && record.provider != Provider::Existing
            && !record.fingerprint.is_empty()
            && provider.is_none_or(|wanted| wanted == record.provider)
    });
    // kind comes first, as it is the default provider.
    let slot = slots.iter().min_by_key(|slot| (!slot.record.kept, slot.record.provider != Provider::Kind));
    let slot =
        slot.with_context(|| format!("no cluster is kept for {}; run with --keep first", project.display()))?;
    connect(slot).await.context("the kept cluster is broken; a run with --keep replaces it")
}

/// Removes what killed runs left. A failure to do so is no reason to stop this run.
pub(super) async fn remove_leftovers() {
    let remove = async {
        let mut had_engine = false;
        for slot in Slot::claim(|record| !record.kept).await?.into_iter().filter(Slot::is_held) {
            if slot.has_borrowed() {
                borrowed::remove_credentials(&slot.dir)?;
                continue;
            }
            had_engine |= slot.record.engine.is_some();
            progress::step(format!("Removing {}, which a killed run left", slot.name), slot.destroy())
                .await?;
        }
        if had_engine { kind::stop_idle_engine().await.map(drop) } else { Ok(()) }
    };
    if let Err(error) = remove.await {
        progress::note(format_args!("warning: {error:#}"));
    }
}

/// Removes leftovers and the kept clusters of `project`, or of all projects. Live runs are spared.
pub(crate) async fn down(project: Option<&Path>) -> Result<()> {
    let (mut did_something, mut failures) = (false, 0);
    for slot in Slot::claim(|record| !record.kept || project.is_none_or(|dir| dir == record.project)).await? {
        if !slot.is_held() {
            continue;
        }
        did_something = true;
        if slot.has_borrowed() {
            progress::note(format_args!(
                "A run may have left its operator and namespaces on an existing cluster. To remove the \
                 namespaces there: kubectl delete namespaces --selector {}",
                borrowed::selector(&slot)
            ));
        }
        if let Err(error) =
            progress::step(format!("Removing the cluster {}", slot.name), slot.destroy()).await
        {
            progress::note(format_args!("error: {error:#}"));
            failures += 1;
        }
    }
    if kind::stop_idle_engine().await? {
        progress::note("Stopped the private engine.");
    } else if !did_something {
        progress::note("There was nothing to remove.");
    }
    ensure!(failures == 0, "{failures} of the clusters could not be removed");
    for Slot { name, record, .. } in Slot::read_all()? {
        let why = if record.kept { "`kind-e2e down --all` removes it" } else { "a run is using it" };
        progress::note(format_args!("{name} of {} stays: {why}.", record.project.display()));
    }
    Ok(())
}
