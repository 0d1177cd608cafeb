//! Installing charts with Helm itself, so that hooks and `lookup` work as they do for users.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use anyhow::{Context, Result};
use semver::Version;
use serde_json::Value;

use super::Destination;
use crate::{
    config::{Helm, Package},
    deadline, manifest,
    tools::{Cmd, Env, Located, Program, scripts},
};

pub(super) struct Chart<'a> {
    helm: &'a Helm,
    package: &'a Package,
    program: Located,
}

impl<'a> Chart<'a> {
    pub async fn of(package: &'a Package) -> Result<Option<Self>> {
        let Some(helm) = &package.helm else { return Ok(None) };
        Ok(Some(Self { helm, package, program: Program::helm().find().await? }))
    }

    /// Renders the chart for a version of Kubernetes, without contacting a cluster.
    pub async fn render(&self, version: &Version, with_crds: bool) -> Result<Vec<Value>> {
        let command = self.with_chart(&["template"]).flag("kube-version", version.to_string());
        let printed = command.args(with_crds.then_some("--include-crds")).run().await?;
        // For an OCI chart, Helm 4 first prints what it has pulled.
        let documents = printed.split_inclusive('\n').skip_while(|line| !line.starts_with("---"));
        Ok(manifest::loose_objects(&documents.collect::<String>())?.0)
    }

    /// The CRDs in the chart's `crds/`. Helm never updates them, so the runner applies them itself.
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
        destination: Destination<'_>,
        adapt: impl FnOnce(Vec<Value>) -> Vec<Value>,
    ) -> Result<Vec<Value>> {
        let exchange = tempfile::tempdir_in(&destination.cluster.state.dir)?;
        let verb: &[_] =
            if destination.may_replace { &["upgrade", "--install", "--reset-values"] } else { &["install"] };
        let command = self.with_post_renderer(self.with_chart(verb), exchange.path()).await?;
        let command = command
            .env(&destination.cluster.env())
            .arg(timeout())
            .flag("post-renderer-args", scripts::path("helm-post-renderer.sh").await?)
            .flag("post-renderer-args", exchange.path())
            // Hooks usually run pods, which would never finish on a cluster with no kubelet.
            .args((!destination.cluster.can.runs_pods).then_some("--no-hooks"));
        let file = |name: &str| exchange.path().join(name);
        let answer = async {
            while !file("rendered").exists() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let (rendered, _) = manifest::loose_objects(&fs::read_to_string(file("rendered"))?)
                .context("in what Helm rendered")?;
            let mut objects = adapt(rendered);
            let documents: String = objects.iter().map(|object| format!("{object}\n---\n")).collect();
            // Helm 4 treats empty post-renderer output as a failure, and on `bare` no object may be left.
            fs::write(file("adapting"), format!("---\n{documents}"))?;
            fs::rename(file("adapting"), file("adapted"))?;
            // Helm 4 post-renders hooks too. They are not part of the release, and may never run.
            objects.retain(|object| object["metadata"]["annotations"]["helm.sh/hook"].is_null());
            Ok(objects)
        };
        tokio::try_join!(command.run(), answer).map(|(_, objects)| objects)
    }

    pub async fn is_installed(&self, destination: Destination<'_>) -> Result<bool> {
        // Helm 4 lists releases in every state by default, and has no `--all`.
        let list = self.command(&["list", "--short"]).args((!self.is_helm_4()).then_some("--all"));
        let names = list.env(&destination.cluster.env()).run().await?;
        Ok(names.lines().any(|name| name == self.release()))
    }

    pub async fn uninstall(&self, destination: Destination<'_>) -> Result<()> {
        let command = self.command(&["uninstall", "--wait"]).arg(timeout()).arg(self.release());
        command.env(&destination.cluster.env()).run().await.map(drop)
    }

    fn release(&self) -> &str {
        self.helm.release.as_ref().unwrap_or(&self.package.key)
    }

    fn is_helm_4(&self) -> bool {
        self.program.version.major >= 4
    }

    fn command(&self, verb: &[&str]) -> Cmd {
        Cmd::new(&self.program.path).args(verb).flag("namespace", &self.package.namespace)
    }

    /// Makes bash the post-renderer. Helm 4 accepts only a plugin, so one is added to the user's plugins.
    async fn with_post_renderer(&self, command: Cmd, scratch: &Path) -> Result<Cmd> {
        if !self.is_helm_4() {
            return Ok(command.arg("--post-renderer=bash"));
        }
        // Helm 4 finds a plugin that downloads charts only if HELM_PLUGINS is one folder, and not a list.
        let plugins = scratch.join("plugins");
        fs::create_dir(&plugins)?;
        let users = Cmd::new(&self.program.path).args(["env", "HELM_PLUGINS"]).run().await?;
        let folders = std::env::split_paths(users.trim()).chain([scripts::path("helm-plugins").await?]);
        for (index, plugin) in folders.flat_map(fs::read_dir).flatten().flatten().enumerate() {
            symlink(std::path::absolute(plugin.path())?, plugins.join(index.to_string()))?;
        }
        // Server-side apply needs Kubernetes 1.22, and would refuse a rerun after a case has edited a field.
        let command = command.args(["--post-renderer=kind-e2e", "--server-side=false"]);
        Ok(command.env(&Env::default().set("HELM_PLUGINS", plugins)))
    }

    fn with_chart(&self, verb: &[&str]) -> Cmd {
        let Helm { chart, repo, version, values, set, .. } = self.helm;
        let source =
            [("repo", repo), ("version", version)].into_iter().filter(|(_, value)| !value.0.is_empty());
        let flags = source
            .chain(values.iter().map(|file| ("values", file)))
            .chain(set.iter().map(|setting| ("set", setting)));
        let command = self.command(verb).args([self.release(), &chart.0]);
        flags.fold(command, |command, (name, value)| command.flag(name, &value.0))
    }
}

/// Helm's default timeout for a hook or a wait, multiplied by --timeout-scale.
fn timeout() -> String {
    format!("--timeout={}s", deadline::seconds(Duration::from_mins(5)))
}
