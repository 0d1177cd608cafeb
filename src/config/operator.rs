//! The `[operator]` table.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, atomic::AtomicUsize},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Image, Overridable, Previous, Project, check_images_are_used};
use crate::version::VersionRange;

/// `[operator]` as written. A dependency and `[operator.previous]` take the same keys.
#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct OperatorTable {
    /// The namespace of the objects that name none. It is created if it is missing.
    pub namespace: Option<String>,
    /// Files, or folders of them.
    pub manifests: Vec<Overridable>,
    /// A folder with a kustomization.
    pub kustomize: Option<Overridable>,
    pub helm: Option<Helm>,
    /// A command that deploys it.
    pub command: Option<CommandLine>,
    /// Kinds that are not deployed, such as "ServiceMonitor".
    pub leave_out: Vec<String>,
    pub images: Vec<Image>,
    /// Variables for its containers, or for its local process.
    pub env: Option<BTreeMap<String, String>>,
    /// The versions of Kubernetes that it supports, such as ">=1.28". On others, the cases that need it skip.
    pub needs_version: Option<String>,
    /// How it runs beside a cluster of the provider `bare`.
    pub local: Option<LocalProcess>,
    /// What is deployed before it, in order.
    pub dependencies: Vec<OperatorTable>,
    /// The build that an upgrade starts from.
    pub previous: Option<Box<OperatorTable>>,
    /// In [operator.previous], the commit that is built and deployed as [operator] says, such as "v1.2.0".
    pub git: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Helm {
    pub chart: Overridable,
    #[serde(default)]
    pub repo: Overridable,
    #[serde(default)]
    pub version: Overridable,
    pub release: Option<String>,
    #[serde(default)]
    pub values: Vec<Overridable>,
    #[serde(default)]
    pub set: Vec<Overridable>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct LocalProcess {
    pub build: Option<CommandLine>,
    /// The word `$(ARGS)` stands for its container's arguments, `$(VOLUMES)` for the folder with its pod's volumes,
    /// `$(WEBHOOK_PORT)` for a free port, and `$(KUBECONFIG)` for that file.
    pub command: CommandLine,
    /// Variables for the process alone, with the same placeholders as `command`.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Gives it what its pod would have: variables, files at their real paths, a Pod and a Deployment, and its own ports.
    #[serde(default)]
    pub like_its_pod: bool,
    /// Whether the process serves the manifests' webhooks. By default, it does if it listens on their port.
    pub webhooks: Option<bool>,
    /// Whether it runs as its pod's ServiceAccount, and not as an admin. The default is true.
    pub service_account: Option<bool>,
    /// Set once `build` has run. A second build could replace the program while another cluster starts it.
    #[serde(skip)]
    pub built: Arc<OnceCell<()>>,
    /// The checkout of an earlier commit in which it is built, once, and run.
    #[serde(skip)]
    pub checkout: Option<PathBuf>,
    /// Under `--attach`, the user starts it.
    #[serde(skip)]
    pub is_attached: bool,
    /// A fingerprint of the files in `checkout`.
    #[serde(skip)]
    pub checkout_id: String,
    #[serde(skip)]
    pub counters: Option<Counters>,
}

/// Under `--coverage`, how the operator is built and where its counters go.
#[derive(Clone)]
pub(crate) struct Counters {
    pub go_flags: String,
    pub dir: PathBuf,
    /// How many local processes have been started. Each should leave a file.
    pub processes: Arc<AtomicUsize>,
}

/// A program and its arguments. No shell reads them.
#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "Vec<String>")]
pub(crate) struct CommandLine(pub Vec<String>);

impl TryFrom<Vec<String>> for CommandLine {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        if words.is_empty() { Err("name a program, as in [\"make\", \"image\"]") } else { Ok(Self(words)) }
    }
}

#[derive(Clone)]
pub(crate) struct OperatorSettings {
    pub dependencies: Vec<Package>,
    pub current: Package,
    pub previous: Option<Previous>,
    pub local: Option<LocalProcess>,
    pub versions: Option<VersionRange>,
}

impl OperatorSettings {
    /// The same settings, with the previous build as the one under test.
    pub fn of_previous(&self) -> Option<Self> {
        let Previous { package, local, .. } = self.previous.clone()?;
        Some(Self { current: package, previous: None, local, ..self.clone() })
    }

    /// Has the current build count what it runs.
    pub fn count_with(&mut self, counters: &Counters) {
        self.current.counters = Some(counters.clone());
        self.local.iter_mut().for_each(|local| local.counters = Some(counters.clone()));
        for image in self.current.images.iter_mut().filter(|image| image.is_built()) {
            image.go_flags = Some(counters.go_flags.clone());
        }
    }

    /// Whether e2e.toml says that the local process runs without its webhooks.
    pub fn leaves_webhooks_out(&self) -> bool {
        self.local.as_ref().is_some_and(|local| local.webhooks == Some(false))
    }
}

/// Something to deploy: the operator, its previous build, or a dependency.
#[derive(Clone, Default)]
pub(crate) struct Package {
    /// The package's name: `operator` for the current and the previous build, or else `dependency-NN`.
    pub key: String,
    pub namespace: String,
    pub objects: Vec<Value>,
    pub kustomize: Option<PathBuf>,
    pub helm: Option<Helm>,
    pub command: Option<CommandLine>,
    pub leave_out: Vec<String>,
    pub images: Vec<Image>,
    /// Images in the manifests to swap for the entry of `images` at the same index, for a previous build.
    pub replaced_images: Vec<Image>,
    pub env: BTreeMap<String, String>,
    /// The checkout of an earlier commit in which `command` runs.
    pub checkout: Option<PathBuf>,
    pub counters: Option<Counters>,
}

impl Package {
    /// `number` is the dependency's place in e2e.toml, counted from 1.
    pub fn key_of_dependency(number: usize) -> String {
        format!("dependency-{number:02}")
    }

    /// The namespace and the name of its Helm release.
    pub fn helm_release(&self) -> Option<(&str, &str)> {
        Some((&self.namespace, self.helm.as_ref()?.release.as_ref().unwrap_or(&self.key)))
    }
}

impl OperatorTable {
    /// `commit` is the value of `--previous`.
    pub fn load(mut self, project: &Project, commit: Option<&str>) -> Result<OperatorSettings> {
        let (local, previous) = (self.local.take(), self.previous.take());
        let versions = self.needs_version.take().map(|range| range.parse()).transpose();
        let versions = versions.context("operator.needs_version")?;
        let mut dependencies = Vec::new();
        for (table, number) in std::mem::take(&mut self.dependencies).into_iter().zip(1..) {
            let package = table.package(&Package::key_of_dependency(number), false, project);
            dependencies.push(package.with_context(|| format!("entry {number} of operator.dependencies"))?);
        }
        let current = self.clone().package("operator", local.is_some(), project).context("[operator]")?;
        let own = Self { local: local.clone(), ..self };
        let previous = Previous::load(previous.map(|table| *table), commit, own, &current, project);
        let previous = previous.context("[operator.previous]")?;
        Ok(OperatorSettings { dependencies, current, previous, local, versions })
    }

    pub fn has_source(&self) -> bool {
        !self.manifests.is_empty()
            || self.kustomize.is_some()
            || self.helm.is_some()
            || self.command.is_some()
    }

    pub fn package(self, key: &str, may_be_empty: bool, project: &Project) -> Result<Package> {
        ensure!(
            self.local.is_none() && self.dependencies.is_empty() && self.previous.is_none(),
            "`local`, `dependencies` and `previous` belong to [operator] alone"
        );
        ensure!(self.needs_version.is_none(), "`needs_version` belongs to [operator] alone");
        ensure!(self.git.is_none(), "`git` belongs to [operator.previous]");
        ensure!(
            self.has_source() || may_be_empty,
            "it deploys nothing; give it `manifests`, `kustomize`, `helm` or `command`"
        );
        self.images.iter().try_for_each(|image| image.check(project.dir()))?;
        let mut objects = Vec::new();
        for path in &self.manifests {
            objects.extend(project.read_objects(&path.0)?);
        }
        if !objects.is_empty() && self.kustomize.is_none() && self.helm.is_none() && self.command.is_none() {
            check_images_are_used(&self.images, &objects)?;
        }
        let kustomize = self.kustomize.map(|folder| project.dir().join(folder.0));
        if let Some(folder) = &kustomize {
            let has_file = ["kustomization.yaml", "kustomization.yml", "Kustomization"]
                .iter()
                .any(|name| folder.join(name).exists());
            ensure!(has_file, "{} has no kustomization.yaml; name the folder that does", folder.display());
        }
        Ok(Package {
            key: key.to_owned(),
            namespace: self.namespace.unwrap_or_else(|| "default".to_owned()),
            objects,
            kustomize,
            helm: self.helm.map(|helm| helm.check(project)).transpose()?,
            command: self.command,
            leave_out: self.leave_out,
            images: self.images,
            env: self.env.unwrap_or_default(),
            ..Package::default()
        })
    }
}

impl Helm {
    /// Validates the table. A chart that exists as a path is local, so its `repo` and `version` are dropped.
    fn check(mut self, project: &Project) -> Result<Self> {
        let local = project.dir().join(&self.chart.0);
        if local.exists() && (self.repo.0.is_empty() || self.chart.0.contains('/')) {
            ensure!(
                !local.is_dir() || local.join("Chart.yaml").exists(),
                "{} has no Chart.yaml; name the chart's own folder",
                local.display()
            );
            (self.chart.0, self.repo, self.version) =
                (local.display().to_string(), Overridable::default(), Overridable::default());
        } else {
            ensure!(
                !self.repo.0.is_empty() || self.chart.0.contains("://"),
                "the chart {} does not exist; for a published one, add `repo` or give an oci:// address",
                local.display()
            );
        }
        for file in &mut self.values {
            let path = project.dir().join(&file.0);
            ensure!(path.is_file(), "the values file {} does not exist", path.display());
            file.0 = path.display().to_string();
        }
        if let Some(wrong) = self.set.iter().find(|setting| !setting.0.contains('=')) {
            anyhow::bail!("write {:?} in `helm.set` as Helm's --set takes it: \"key=value\"", wrong.0);
        }
        Ok(self)
    }
}
