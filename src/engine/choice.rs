//! Which engine `--engine` means on this machine.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::{EngineKind, private};
use crate::config::EngineChoice;

const WAYS_OUT: &str = "kind needs a container engine. Install and start Docker or Podman, or run as root on \
    Debian 12 or 13, where kind-e2e sets up a private one. Cases that need no kubelet also run with --provider bare";

impl EngineKind {
    /// The first usable engine of those that `choice` allows. It starts nothing.
    pub async fn choose(choice: EngineChoice) -> Result<Self> {
        let candidates: &[Self] = match choice {
            EngineChoice::Auto => &[Self::Docker, Self::Private, Self::Podman],
            EngineChoice::Docker => &[Self::Docker],
            EngineChoice::Podman => &[Self::Podman],
            EngineChoice::Private => &[Self::Private],
        };
        let mut reasons = String::new();
        for candidate in candidates {
            match candidate.check().await {
                Ok(()) => return Ok(*candidate),
                Err(why) => {
                    let advice = crate::deadline::advice(&why);
                    reasons += &format!("\nCannot use {candidate}: {why:#}{advice}");
                }
            }
        }
        bail!("{WAYS_OUT}.{reasons}")
    }

    async fn check(self) -> Result<()> {
        if self == Self::Private {
            return private::check_host();
        }
        let engine = self.open().await?;
        ensure!(which::which(engine.program()).is_ok(), "there is no `{}` on PATH", engine.program());
        let versions = engine.command().arg("version").timeout(Duration::from_secs(20)).run().await?;
        // `docker` may be Podman in disguise, and kind's Docker provider misreads Podman's output.
        ensure!(
            self == Self::Podman || !versions.contains("Podman"),
            "`docker` leads to Podman; use --engine podman"
        );
        Ok(())
    }
}
