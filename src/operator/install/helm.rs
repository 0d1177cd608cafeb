//! Installing charts with Helm itself, so that hooks and `lookup` work as they do for users.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use anyhow::{Context, Result};
use kube::ResourceExt;
use semver::Version;
use serde_json::Value;
use tempfile::TempDir;

use super::Destination;
use crate::{
    api::{Inventory, Server},
    config::{Helm, Package},
    deadline, manifest,
    tools::{Cmd, Located, Program, cache, items, scripts, text},
};

pub(super) struct Chart<'a> {
    helm: &'a Helm,
    package: &'a Package,
    program: Located,
    /// A copy of a local chart, with the dependencies that it names by `file://` and lacks.
    completed: Option<TempDir>,
}

impl<'a> Chart<'a> {
    pub async fn of(package: &'a Package) -> Result<Option<Self>> {
        let Some(helm) = &package.helm else { return Ok(None) };
        Ok(Some(Self {
            helm,
            package,
            program: Program::helm().find().await?,
            completed: with_local_dependencies(Path::new(&helm.chart.0))?,
        }))
    }

    /// Renders the chart for a version of Kubernetes that serves `apis`, without contacting a cluster.
    pub async fn render(&self, version: &Version, apis: &[String], with_crds: bool) -> Result<Vec<Value>> {
        let command = self.with_chart(&["template"]).flag("kube-version", version.to_string());
        let command = command.args(apis.iter().map(|api| format!("--api-versions={api}")));
        let printed = command.args(with_crds.then_some("--include-crds")).run().await?;
        // For an OCI chart, Helm 4 first prints what it has pulled.
        let documents = printed.split_inclusive('\n').skip_while(|line| !line.starts_with("---"));
        Ok(manifest::loose_objects(&documents.collect::<String>())?.0)
    }

    /// The CRDs in the chart's `crds/`, and its templates' objects, hooks included. Helm never updates the former,
    /// so the runner applies them itself. The latter are unknown if the chart renders only with a cluster.
    pub async fn crds_and_templates(&self, server: &Server) -> Result<(Vec<Value>, Option<Vec<Value>>)> {
        let (version, apis) = (server.version.number(), server.group_versions().await?);
        let Ok((mut all, templated)) =
            tokio::try_join!(self.render(version, &apis, true), self.render(version, &apis, false))
        else {
            let show = self.command(&["show", "crds"]).arg(self.location()).args(self.source_flags());
            return Ok((crds_in(&show.run().await?)?, None));
        };
        let is_templated =
            |crd: &Value| templated.iter().any(|other| manifest::describe(other) == manifest::describe(crd));
        all.retain(|object| object["kind"] == "CustomResourceDefinition" && !is_templated(object));
        Ok((all, Some(templated)))
    }

    /// Whether the chart may ask the cluster what it serves or holds. Of a packed chart, that is unknown.
    pub fn may_ask_the_cluster(&self) -> bool {
        let asks = |text: String| text.contains(".Capabilities") || text.contains("lookup ");
        let mut files =
            ignore::WalkBuilder::new(&self.helm.chart.0).standard_filters(false).build().flatten();
        !Path::new(&self.helm.chart.0).is_dir()
            || files.any(|file| manifest::read_text(file.path()).is_ok_and(asks))
    }

    /// Runs a Helm command, and records the objects that it has made and that `helm uninstall` leaves:
    /// those of hooks, and those marked to be kept.
    pub async fn recording_leftovers<T>(
        &self,
        destination: Destination<'_>,
        templates: &[Value],
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (server, mut before) = (&destination.cluster.server, Vec::new());
        let find = async |object: &Value| {
            let api = server.api_of_object(object, &self.package.namespace, Duration::ZERO).await?;
            anyhow::Ok(api.get_opt(object["metadata"]["name"].as_str().context("it has no name")?).await?)
        };
        for object in templates {
            let marks = &object["metadata"]["annotations"];
            let stays = marks["helm.sh/hook"].is_string() || marks["helm.sh/resource-policy"] == "keep";
            if stays && let Ok(found) = find(object).await {
                before.push((object, found.and_then(|found| found.metadata.uid)));
            }
        }
        let done = work.await;
        for (object, uid) in before {
            // Helm deletes a hook's object and makes it again, so it is new if its UID is.
            if let Ok(Some(created)) = find(object).await
                && created.metadata.uid != uid
            {
                self.leftovers(destination).add(&created)?;
            }
        }
        done
    }

    fn leftovers(&self, destination: Destination<'_>) -> Inventory {
        Inventory::of_package(&destination.cluster.state.dir, &format!("{}-helm", self.package.key))
    }

    /// Installs or upgrades the release. `adapt` changes the objects before Helm applies them.
    pub async fn install(
        &self,
        destination: Destination<'_>,
        adapt: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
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
            let mut objects = adapt(rendered)?;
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

    /// Uninstalls the release if it is there, and removes what Helm leaves of it.
    pub async fn uninstall(&self, destination: Destination<'_>, templates: &[Value]) -> Result<()> {
        let command = self.command(&["uninstall", "--wait"]).arg(timeout()).arg(self.release());
        let command = command.args((!destination.cluster.can.runs_pods).then_some("--no-hooks"));
        let mut uninstalled = Ok(());
        if self.is_installed(destination).await? {
            self.record_kept_objects(destination).await?;
            let uninstall = command.env(&destination.cluster.env()).run();
            uninstalled = self.recording_leftovers(destination, templates, uninstall).await.map(drop);
        }
        uninstalled
            .and(self.leftovers(destination).remove_unless(&destination.cluster.server, |_| false).await)
    }

    /// An install that was interrupted has recorded nothing. On our own cluster, the release's objects are all ours.
    async fn record_kept_objects(&self, destination: Destination<'_>) -> Result<()> {
        if !destination.cluster.can.is_ours {
            return Ok(());
        }
        let (server, namespace) = (&destination.cluster.server, &self.package.namespace);
        let printed =
            self.command(&["get", "manifest", self.release()]).env(&destination.cluster.env()).run().await?;
        for object in manifest::loose_objects(&printed)?.0 {
            if object["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
                && let Ok(api) = server.api_of_object(&object, namespace, Duration::ZERO).await
                && let Some(found) = api.get_opt(text(&object["metadata"]["name"])).await?
                && found.annotations().get("meta.helm.sh/release-namespace") == Some(namespace)
            {
                self.leftovers(destination).add(&found)?;
            }
        }
        Ok(())
    }

    fn location(&self) -> &Path {
        self.completed.as_ref().map_or(Path::new(&self.helm.chart.0), TempDir::path)
    }

    fn release(&self) -> &str {
        self.package.helm_release().unwrap_or_default().1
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
        Ok(command.var("HELM_PLUGINS", plugins))
    }

    fn with_chart(&self, verb: &[&str]) -> Cmd {
        let Helm { values, set, .. } = self.helm;
        let command = self.command(verb).arg(self.release()).arg(self.location()).args(self.source_flags());
        let command = command.args(values.iter().map(|file| format!("--values={}", file.0)));
        command.args(set.iter().map(|setting| format!("--set={}", setting.0)))
    }

    fn source_flags(&self) -> impl Iterator<Item = String> {
        let flags = [("repo", &self.helm.repo.0), ("version", &self.helm.version.0)].into_iter();
        flags.filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("--{name}={value}"))
    }
}

/// `helm dependency build` would do this, but in the user's working tree. Helm follows the links in the copy.
fn with_local_dependencies(chart: &Path) -> Result<Option<TempDir>> {
    let Ok(listed) = manifest::read_text(&chart.join("Chart.yaml")) else { return Ok(None) };
    let listed: Value = serde_saphyr::from_str(&listed).unwrap_or_default();
    let local = |entry: &Value| {
        Some((
            text(&entry["name"]).to_owned(),
            chart.join(text(&entry["repository"]).strip_prefix("file://")?),
        ))
    };
    let dependencies: Vec<_> = items(&listed["dependencies"]).filter_map(local).collect();
    if dependencies.is_empty() || chart.join("charts").exists() {
        return Ok(None);
    }
    let copy = tempfile::tempdir_in(cache::folder("scratch")?)?;
    fs::create_dir(copy.path().join("charts"))?;
    let own = chart.read_dir()?.flatten().map(|entry| (entry.path(), copy.path().join(entry.file_name())));
    let added = dependencies
        .into_iter()
        .map(|(name, path)| (path, copy.path().join("charts").join(name.replace('/', "-"))));
    own.chain(added).try_for_each(|(real, link)| symlink(std::path::absolute(real)?, link))?;
    Ok(Some(copy))
}

/// Reads what `helm show crds` prints. Some releases of Helm put no `---` between two files.
fn crds_in(printed: &str) -> Result<Vec<Value>> {
    if let Ok((crds, None)) = manifest::loose_objects(printed) {
        return Ok(crds);
    }
    let lines = printed.lines().filter(|line| !line.starts_with("Pulled: ") && !line.starts_with("Digest: "));
    let parted =
        lines.flat_map(|line| [if line.starts_with("apiVersion:") { "---\n" } else { "" }, line, "\n"]);
    Ok(manifest::loose_objects(&parted.collect::<String>())?.0)
}

/// Helm's default timeout for a hook or a wait, multiplied by --timeout-scale.
fn timeout() -> String {
    format!("--timeout={}s", deadline::seconds(Duration::from_mins(5)))
}
