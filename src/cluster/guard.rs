//! Owns a run's cluster, from before it is created until it is kept or removed.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{
    Booting, Cluster, StateDir, existing, kept, kind, leftovers, provider_of, record::Record,
    simulator::Simulator,
};
use crate::{api::Server, config::Target, output::progress};

/// What becomes of a cluster after the run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Retention {
    Remove,
    KeepForReuse,
    /// The cluster still holds the objects of cases, so it can be inspected but not reused.
    KeepForInspection,
}

pub(crate) struct ClusterGuard {
    project: PathBuf,
    state: Option<StateDir>,
    /// Set once the cluster has started.
    server: Option<Server>,
}

impl ClusterGuard {
    pub fn new(project: &Path) -> Self {
        Self { project: project.to_owned(), state: None, server: None }
    }

    /// Provides the cluster. With `may_reuse`, the project's kept cluster is used if it fits the target.
    pub async fn start(&mut self, target: &Target, may_reuse: bool, booting: Booting) -> Result<Cluster> {
        kept::remove_leftovers().await;
        let provider = provider_of(target.provider);
        let record = Record::new(&self.project, target.provider, provider.choose_engine(target).await?);
        // The state folder is made first, because other runs stop a private engine that no record names.
        let state = self.state.insert(kept_or_new(record, may_reuse).await?);
        let prepared = provider.prepare(target, state).await?;
        let fingerprint = prepared.fingerprint() + if target.simulates_pods { "+simulated" } else { "" };

        let mut cluster = match reuse(state, &fingerprint).await? {
            Some(cluster) => cluster,
            None => prepared.create(state, booting).await?,
        };
        state.update(|record| record.fingerprint = fingerprint)?;
        self.server = Some(cluster.server.clone());
        cluster.use_probe_image(target.probe_image.as_deref()).await;
        if target.simulates_pods {
            cluster.simulator = Some(Simulator::start(&cluster.server).await?);
        }
        Ok(cluster)
    }

    /// The logs of a cluster that failed to start, each with a file name.
    pub async fn logs(&self) -> Vec<(String, String)> {
        let Some(state) = self.state.as_ref().filter(|state| !state.record().has_started()) else {
            return Vec::new();
        };
        provider_of(state.record().provider).logs(state).await.unwrap_or_default()
    }

    /// Keeps or removes the cluster. One that did not start is always removed.
    pub async fn release(self, retention: Retention) -> Result<()> {
        let Some(state) = self.state else { return Ok(()) };
        let (record, is_for_inspection) = (state.record(), retention == Retention::KeepForInspection);
        if !provider_of(record.provider).capabilities().is_ours {
            return existing::release(state, self.server.as_ref(), is_for_inspection).await;
        }
        // If `kept` is still set, this run ended before it touched the kept cluster, so the cluster stays.
        if record.kept || (retention != Retention::Remove && record.has_started()) {
            progress::note(
                "The cluster stays. Reach it with `kind-e2e exec -- kubectl …`; remove it with `kind-e2e down`.",
            );
            return state.update(|record| {
                record.has_case_objects |= is_for_inspection && !record.kept;
                record.kept = true;
            });
        }
        progress::step("Removing the cluster", async {
            kept::destroy(state).await?;
            if record.engine.is_some() { kind::stop_idle_engine().await.map(drop) } else { Ok(()) }
        })
        .await
    }
}

async fn kept_or_new(new: Record, may_reuse: bool) -> Result<StateDir> {
    let is_ours = |record: &Record| {
        may_reuse
            && record.kept
            && (&record.project, record.provider, record.engine) == (&new.project, new.provider, new.engine)
    };
    match StateDir::claim(is_ours).await?.into_iter().next() {
        Some(kept) => Ok(kept),
        None => StateDir::create(new).await,
    }
}

/// Reopens the folder's kept cluster, if any. One that cannot be reused is removed, and the user is told why.
async fn reuse(state: &StateDir, fingerprint: &str) -> Result<Option<Cluster>> {
    let record = state.record();
    if !record.kept {
        return Ok(None);
    }
    state.update(|record| record.kept = false)?;
    let provider = provider_of(record.provider);
    let reopen = async {
        ensure!(record.fingerprint == fingerprint, "its version or shape has changed");
        ensure!(record.open_faults == 0, "one of its nodes was left broken");
        ensure!(!record.has_case_objects, "it holds what the last run's cases left");
        let cluster = provider.reopen(state).await?;
        kind::ensure_intact(&cluster).await?;
        leftovers::remove(&cluster).await.map(|()| cluster)
    };
    match reopen.await {
        Ok(cluster) => {
            progress::note(format_args!("Using the kept cluster {}", state.name));
            Ok(Some(cluster))
        }
        Err(why) => {
            progress::step(format!("Removing the kept cluster ({why})"), provider.remove(state)).await?;
            state.clear().map(|()| None)
        }
    }
}
