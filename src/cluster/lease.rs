use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tokio::sync::oneshot;

use super::{
    Cluster, Nodes, bare, borrowed, kept, kind,
    slot::{Record, Slot},
};
use crate::{
    api::Server,
    config::{EngineChoice, Provider, Target},
    engine::EngineKind,
    event::progress,
    tools::PINS,
};

/// What becomes of a cluster after the run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Afterwards {
    Remove,
    Reuse,
    /// It holds what cases made, so it can be looked at and not reused.
    Inspect,
}

const NOT_CLEANED_UP: &str = "not-cleaned-up";

/// One run's claim on one cluster.
pub(crate) struct Lease {
    project: PathBuf,
    probe_image: Option<String>,
    slot: Option<Slot>,
    /// The slot holds a kept cluster that this run has not changed yet.
    untouched: bool,
    /// The server of an existing cluster.
    borrowed: Option<Server>,
}

impl Lease {
    pub fn new(project: &Path, probe_image: Option<String>) -> Self {
        Self { project: project.to_owned(), probe_image, slot: None, untouched: false, borrowed: None }
    }

    /// Provides the cluster. With `reuse`, the project's kept cluster serves if it fits.
    ///
    /// `booting` gets the nodes of a new kind cluster when they start to boot, so that their engine can build meanwhile.
    pub async fn start(
        &mut self,
        target: &Target,
        reuse: bool,
        booting: oneshot::Sender<Nodes>,
    ) -> Result<Cluster> {
        kept::remove_leftovers().await;
        let wanted = target.version().unwrap_or(PINS.default_kubernetes);
        let mut cluster = match target {
            Target::Existing { kubeconfig } => {
                let slot = self.take_slot(Provider::Existing, None, false).await?;
                let cluster = Cluster::connect(Provider::Existing, kubeconfig, &slot.dir).await?;
                slot.record.fingerprint = borrowed::fingerprint(kubeconfig);
                slot.save()?;
                borrowed::remove_leftovers(&cluster.server, &slot.record.fingerprint).await?;
                self.borrowed = Some(cluster.server.clone());
                cluster
            }
            Target::Bare { .. } => {
                let recipe = bare::Recipe::prepare(wanted).await?;
                self.take_slot(Provider::Bare, None, reuse).await?;
                self.reuse_or(recipe.fingerprint(), async |slot| recipe.create(slot).await).await?
            }
            Target::Kind { shape, engine, .. } => {
                let (choice, engine) = (*engine, EngineKind::choose(*engine).await?);
                if (choice, engine) == (EngineChoice::Auto, EngineKind::Private) {
                    progress::note(
                        "No usable Docker answers, so kind runs on a private engine with no route out.",
                    );
                }
                // Taken first, because the slot is what keeps a private engine running.
                self.take_slot(Provider::Kind, Some(engine), reuse).await?;
                let engine = engine.open().await?;
                let recipe =
                    kind::Recipe::prepare(engine.clone(), wanted, shape, self.probe_image.clone()).await?;
                let create = async |slot: &Slot| {
                    let _ = booting.send(Nodes::new(slot, engine));
                    recipe.create(slot).await
                };
                self.reuse_or(recipe.fingerprint(), create).await?
            }
        };
        cluster.probe_image = self.probe_image.clone().unwrap_or(cluster.probe_image);
        // A kept cluster may have been made with another one.
        if let Some(nodes) = &cluster.nodes {
            nodes.provide_probe_image(&cluster.probe_image).await;
        }
        Ok(cluster)
    }

    /// A file name and a text for each log of a cluster that failed to start.
    pub async fn logs(&self) -> Vec<(String, String)> {
        match self.slot.as_ref().filter(|slot| slot.record.fingerprint.is_empty()) {
            Some(slot) => match slot.record.engine {
                Some(engine) => kind::logs(engine, slot).await.unwrap_or_default(),
                None => bare::logs(&slot.dir),
            },
            None => Vec::new(),
        }
    }

    /// A cluster that did not start is removed in any case.
    pub async fn release(self, afterwards: Afterwards) -> Result<()> {
        let Some(mut slot) = self.slot else { return Ok(()) };
        if slot.record.provider == Provider::Existing {
            return match &self.borrowed {
                Some(server)
                    if afterwards == Afterwards::Inspect || borrowed::has_leftovers(server, &slot).await =>
                {
                    progress::note("The next run on this cluster removes what this one has left there.");
                    Ok(())
                }
                _ => slot.destroy().await,
            };
        }
        if self.untouched || (afterwards != Afterwards::Remove && !slot.record.fingerprint.is_empty()) {
            if afterwards == Afterwards::Inspect && !self.untouched {
                std::fs::write(slot.dir.join(NOT_CLEANED_UP), "")?;
            }
            slot.record.kept = true;
            progress::note(
                "The cluster stays. Reach it with `kind-e2e exec -- kubectl …`; remove it with `kind-e2e down`.",
            );
            return slot.save();
        }
        let had_engine = slot.record.engine.is_some();
        progress::step("Removing the cluster", async {
            slot.destroy().await?;
            if had_engine { kind::stop_idle_engine().await.map(drop) } else { Ok(()) }
        })
        .await
    }

    async fn take_slot(
        &mut self,
        provider: Provider,
        engine: Option<EngineKind>,
        reuse: bool,
    ) -> Result<&mut Slot> {
        let is_ours = |record: &Record| {
            reuse
                && record.kept
                && record.project == self.project
                && (record.provider, record.engine) == (provider, engine)
        };
        let kept = Slot::claim(is_ours).await?.into_iter().find(Slot::is_held);
        self.untouched = kept.is_some();
        let slot = match kept {
            Some(slot) => slot,
            None => {
                let project = self.project.clone();
                Slot::create(Record { project, provider, engine, fingerprint: String::new(), kept: false })
                    .await?
            }
        };
        Ok(self.slot.insert(slot))
    }

    async fn reuse_or(
        &mut self,
        fingerprint: String,
        create: impl AsyncFnOnce(&Slot) -> Result<Cluster>,
    ) -> Result<Cluster> {
        let slot = self.slot.as_mut().expect("`start` took a slot");
        if std::mem::take(&mut self.untouched) {
            slot.record.kept = false;
            slot.save()?;
            let reused = async {
                ensure!(slot.record.fingerprint == fingerprint, "its version or shape has changed");
                ensure!(kind::open_faults(&slot.dir) == 0, "one of its nodes was left broken");
                ensure!(!slot.dir.join(NOT_CLEANED_UP).exists(), "it holds what the last run's cases left");
                let cluster = kept::connect(slot).await?;
                kind::ensure_intact(&cluster).await.map(|()| cluster)
            };
            match reused.await {
                Ok(cluster) => {
                    progress::note(format_args!("Using the kept cluster {}", slot.name));
                    return Ok(cluster);
                }
                Err(why) => {
                    progress::step(format!("Removing the kept cluster ({why})"), slot.empty()).await?
                }
            }
        }
        let cluster = create(slot).await?;
        slot.record.fingerprint = fingerprint;
        slot.save()?;
        Ok(cluster)
    }
}
