//! Charts, installed by Helm itself, so that hooks and look-ups work as they do for users.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use semver::Version;
use serde_json::Value;

use super::Site;
use crate::{
    config::{Helm, Package, Provider},
    manifest,
    tools::{Cmd, Program, scripts},
};

pub(super) struct Chart<'a> {
    helm: &'a Helm,
    package: &'a Package,
}

impl<'a> Chart<'a> {
    pub fn of(package: &'a Package) -> Option<Self> {
        Some(Self { helm: package.helm.as_ref()?, package })
    }

    /// Its objects for a version of Kubernetes, with no cluster asked.
    pub async fn render(&self, version: &Version, with_crds: bool) -> Result<Vec<Value>> {
        let command = self.with_chart(&["template"]).await?.flag("kube-version", version.to_string());
        Ok(manifest::loose_objects(&command.args(with_crds.then_some("--include-crds")).run().await?)?.0)
    }

    /// Those in `crds/`, which Helm installs once and never updates.
    pub async fn crds(&self, version: &Version) -> Result<Vec<Value>> {
        let (mut all, templated) = tokio::try_join!(self.render(version, true), self.render(version, false))?;
        let is_templated =
            |crd: &Value| templated.iter().any(|other| manifest::describe(other) == manifest::describe(crd));
        all.retain(|object| object["kind"] == "CustomResourceDefinition" && !is_templated(object));
        Ok(all)
    }

    /// Installs or upgrades the release. `adapt` changes the objects before Helm applies them.
    pub async fn install(
        &self,
        site: Site<'_>,
        adapt: impl FnOnce(Vec<Value>) -> Vec<Value>,
    ) -> Result<Vec<Value>> {
        let exchange = tempfile::tempdir_in(&site.cluster.dir)?;
        let verb: &[_] =
            if site.may_replace { &["upgrade", "--install", "--reset-values"] } else { &["install"] };
        let command = (self.with_chart(verb).await?.env(&site.cluster.env()))
            .arg("--post-renderer=bash")
            .flag("post-renderer-args", scripts::path("helm-post-renderer.sh").await?)
            .flag("post-renderer-args", exchange.path())
            // A hook is a pod, and none runs there.
            .args((site.cluster.provider == Provider::Bare).then_some("--no-hooks"));
        let file = |name: &str| exchange.path().join(name);
        let answer = async {
            while !file("rendered").exists() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let (rendered, _) = manifest::loose_objects(&fs::read_to_string(file("rendered"))?)
                .context("in what Helm rendered")?;
            let objects = adapt(rendered);
            fs::write(
                file("adapting"),
                objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>(),
            )?;
            fs::rename(file("adapting"), file("adapted"))?;
            Ok(objects)
        };
        tokio::try_join!(command.run(), answer).map(|(_, objects)| objects)
    }

    pub async fn is_installed(&self, site: Site<'_>) -> Result<bool> {
        let names = self.command(&["list", "--all", "--short"]).await?.env(&site.cluster.env()).run().await?;
        Ok(names.lines().any(|name| name == self.release()))
    }

    pub async fn uninstall(&self, site: Site<'_>) -> Result<()> {
        let command = self.command(&["uninstall", "--wait"]).await?.arg(self.release());
        command.env(&site.cluster.env()).run().await.map(drop)
    }

    fn release(&self) -> &str {
        self.helm.release.as_ref().unwrap_or(&self.package.key)
    }

    async fn command(&self, verb: &[&str]) -> Result<Cmd> {
        Ok(Cmd::new(Program::helm().locate().await?).args(verb).flag("namespace", &self.package.namespace))
    }

    async fn with_chart(&self, verb: &[&str]) -> Result<Cmd> {
        let Helm { chart, repo, version, values, set, .. } = self.helm;
        let source =
            [("repo", repo), ("version", version)].into_iter().filter(|(_, value)| !value.0.is_empty());
        let flags = source
            .chain(values.iter().map(|file| ("values", file)))
            .chain(set.iter().map(|setting| ("set", setting)));
        let command = self.command(verb).await?.args([self.release(), &chart.0]);
        Ok(flags.fold(command, |command, (name, value)| command.flag(name, &value.0)))
    }
}
