//! Merging flags, e2e.toml and kuttl-test.yaml into the settings of a run.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kube::config::Kubeconfig;

use super::{
    EngineChoice, KindConfig, KuttlSettings, OperatorSettings, Project, ProviderName, RunArgs, Selection,
    Tests, file::Root,
};
use crate::{deadline::Scale, output::Warning, version::WantedVersion};

/// One cluster to run on. A provider reads the fields that apply to it, and the others have their defaults.
#[derive(Clone)]
pub(crate) struct Target {
    pub provider: ProviderName,
    /// `None` means the pinned default.
    pub version: Option<WantedVersion>,
    pub kind_config: KindConfig,
    pub engine: EngineChoice,
    pub kubeconfig: Kubeconfig,
    pub probe_image: Option<String>,
    pub simulates_pods: bool,
}

impl Target {
    /// Turns simulated pods on, unless the cluster has real ones.
    pub fn simulate_pods(&mut self) {
        self.simulates_pods = self.provider == ProviderName::Bare;
    }

    /// Whether `version` applies. An existing cluster, or node images in the kind configuration, fix it.
    pub fn takes_a_version(&self) -> bool {
        self.provider != ProviderName::Existing && !self.kind_config.has_images
    }
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub project: Arc<Project>,
    /// The flags as the user gave them. Those that no file can set are read from here.
    pub args: RunArgs,
    pub selection: Selection,
    pub targets: Vec<Target>,
    /// How many clusters may run at once.
    pub clusters: usize,
    pub operator: Option<OperatorSettings>,
    pub artifacts: PathBuf,
    pub kuttl: KuttlSettings,
    pub tests: Vec<Tests>,
    /// The key `suites`.
    pub suites: Option<Vec<String>>,
    pub given_timeout: Option<Duration>,
    pub wait_timeout: Duration,
    pub timeout_scale: Option<Scale>,
    /// Problems in the settings that are reported but do not stop a run.
    pub warnings: Vec<Warning>,
    pub strict: bool,
    /// `strict` is on because a flag or e2e.toml says so, and not only by default.
    pub asks_for_strict: bool,
    /// The providers that these settings may be run with: the one that a flag names, or else kind and `bare`.
    /// A file that names `bare` and cannot start its operator there has only that.
    pub possible_providers: Vec<ProviderName>,
    pub allow_disruption: bool,
    pub keep: bool,
    pub retries: u32,
    pub repeat: u32,
    pub audit_gates: bool,
}

impl Settings {
    /// A flag beats a variable (clap has merged those two), which beats e2e.toml and then kuttl-test.yaml.
    pub fn load(args: RunArgs) -> Result<Self> {
        let project = match &args.draft {
            Some(text) => Project::drafted(text)?,
            None => Project::open(args.config.as_deref())?,
        };
        let mut root = project.file.root()?;
        let kuttl = KuttlSettings::load(&args, std::mem::take(&mut root.kuttl), &project)?;
        let (suite, given) = (&kuttl.suite, |path: &String| (!path.is_empty()).then(|| PathBuf::from(path)));
        root.provider = root.provider.or(suite.start_control_plane.then_some(ProviderName::Bare));
        root.kind_config = root.kind_config.or(given(&suite.kind_config));
        root.artifacts = root.artifacts.or(given(&suite.artifacts_dir));
        let mut selection = args.selection.clone();
        selection.test_threads = selection.test_threads.or(suite.parallel.try_into().ok());
        let targets = targets(&args, &root, &project)?;
        for (flag, given) in [("--keep", args.keep), ("--keep-failed", args.keep_failed)] {
            ensure!(!given || targets.len() == 1, "{flag} keeps one cluster; pick one version with --k8s");
        }
        let keep = args.keep || (targets.len() == 1 && (suite.skip_cluster_delete || suite.skip_delete));
        let has_one_cluster =
            keep || args.attach || args.keep_failed || targets[0].provider == ProviderName::Existing;
        // As with the flags of a provider, the file's setting yields, and a flag that would do nothing is a mistake.
        ensure!(
            !has_one_cluster || args.clusters.is_none_or(|clusters| clusters.0 == 1),
            "a cluster that is kept, or that exists already, runs alone; drop --clusters"
        );
        let clusters =
            args.clusters.or(root.clusters).filter(|_| !has_one_cluster).map_or(1, |clusters| clusters.0);
        let (retries, repeat) = (args.retries.unwrap_or(0), args.repeat.map_or(1, Into::into));
        ensure!(
            retries == 0 || repeat == 1,
            "--retries would hide the failure that --repeat looks for; add --retries 0"
        );
        let in_project = |path: Option<PathBuf>| project.dir().join(path.unwrap_or("target/e2e".into()));
        let tests = root.tests.into_iter().map(|tests| {
            let name = format!("[[tests]] {:?}", tests.name);
            tests.load(&project).context(name)
        });
        let tests = tests.collect::<Result<_>>()?;
        let mut operator =
            root.operator.map(|table| table.load(&project, args.previous.as_deref())).transpose()?;
        ensure_flags_fit(&args, operator.as_ref(), targets[0].provider)?;
        if args.attach {
            let local = operator.as_mut().and_then(|operator| operator.local.as_mut());
            let local = local.filter(|_| targets.len() == 1 && targets[0].provider == ProviderName::Bare);
            let local = local.context("--attach takes [operator.local], --provider bare and one version")?;
            (local.is_attached, local.build) = (true, None);
        }
        let strict = args.strict.or(root.strict);
        let is_named_by_flag = args.provider.is_some() || args.kubeconfig.is_some();
        let lacks_local = targets[0].provider == ProviderName::Bare
            && operator.as_ref().is_some_and(|it| it.local.is_none());
        let possible_providers = if is_named_by_flag || lacks_local {
            vec![targets[0].provider]
        } else {
            vec![ProviderName::Kind, ProviderName::Bare]
        };
        Ok(Self {
            args: args.clone(),
            tests,
            suites: root.suites.map(|names| names.into_iter().map(toml::Spanned::into_inner).collect()),
            selection,
            operator,
            artifacts: args.artifacts.unwrap_or_else(|| in_project(root.artifacts)),
            given_timeout: args.timeout.or(root.timeout.map(|time| time.0)),
            wait_timeout: root.wait_timeout.map_or(Duration::from_mins(2), |time| time.0),
            timeout_scale: args
                .attach
                .then_some(Scale::ENDLESS)
                .or(args.timeout_scale)
                .or(root.timeout_scale),
            warnings: kuttl.warnings.clone(),
            strict: strict.unwrap_or(true),
            asks_for_strict: strict == Some(true),
            possible_providers,
            allow_disruption: args.allow_disruption,
            keep,
            clusters,
            retries,
            repeat,
            audit_gates: args.audit_gates,
            project: Arc::new(project),
            targets,
            kuttl,
        })
    }

    /// Whether a suite's cases can be selected: `suites` lists it, or a flag or a filter asks for it by name.
    pub fn includes(&self, suite: &str) -> bool {
        let names_it = |filter: &String| filter.split("::").next() == Some(suite);
        self.suites.as_ref().is_none_or(|listed| listed.iter().any(|name| name == suite))
            || self.selection.filters.iter().any(names_it)
            || (suite == "kuttl" && !self.args.kuttl.is_empty())
            || (suite == "upgrade" && self.args.previous.is_some())
    }

    pub fn test_threads(&self) -> usize {
        self.selection.test_threads.map_or(8, Into::into)
    }

    pub fn case_timeout(&self) -> Duration {
        self.given_timeout.unwrap_or(Duration::from_mins(5))
    }
}

fn ensure_flags_fit(
    args: &RunArgs,
    operator: Option<&OperatorSettings>,
    provider: ProviderName,
) -> Result<()> {
    for (flag, is_given) in [
        ("--previous", args.previous.is_some()),
        ("--only-new", args.only_new),
        ("--coverage", args.coverage),
    ] {
        ensure!(!is_given || operator.is_some(), "{flag} needs an operator; add [operator] to e2e.toml");
        ensure!(
            !is_given || provider != ProviderName::Existing,
            "{flag} builds the operator, which takes the provider `kind` or `bare`"
        );
    }
    let previous = operator.and_then(|operator| operator.previous.as_ref());
    ensure!(
        !args.only_new || previous.is_some(),
        "--only-new needs a build to compare with; add --previous REF"
    );
    ensure!(
        !(args.only_new || args.previous.is_some())
            || provider != ProviderName::Bare
            || previous.is_some_and(|it| it.local.is_some()),
        "the previous build cannot run on `bare`; name its commit and have [operator.local] run what it builds inside the project, or name its program in [operator.previous.local]"
    );
    Ok(())
}

fn targets(args: &RunArgs, root: &Root, project: &Project) -> Result<Vec<Target>> {
    let implied = args.kubeconfig.as_ref().map(|_| ProviderName::Existing);
    let provider = args.provider.or(implied).or(root.provider).unwrap_or(ProviderName::Kind);
    // The file may hold settings for any provider, but a flag that would do nothing is a mistake.
    for (flag, given, applies) in [
        ("--kubeconfig", args.kubeconfig.is_some(), provider == ProviderName::Existing),
        ("--context", args.context.is_some(), provider == ProviderName::Existing),
        ("--k8s", !args.k8s.is_empty(), provider != ProviderName::Existing),
        ("--keep", args.keep, provider != ProviderName::Existing),
        ("--simulate-pods", args.simulate_pods, provider == ProviderName::Bare),
        ("--kind-config", args.kind_config.is_some(), provider == ProviderName::Kind),
    ] {
        ensure!(applies || !given, "{flag} does not apply to the provider `{provider}`; drop one of the two");
    }

    let listed = if args.k8s.is_empty() { &root.k8s.0 } else { &args.k8s };
    if let Some((_, twice)) = listed.iter().enumerate().find(|(at, version)| listed[..*at].contains(version))
    {
        bail!("the version {twice} is listed twice; list it once");
    }
    let from_file = root.kind_config.as_ref().map(|path| project.dir().join(path));
    let kind_config = args.kind_config.clone().or(from_file).filter(|_| provider == ProviderName::Kind);
    let is_existing = provider == ProviderName::Existing;
    let target = Target {
        provider,
        version: None,
        kind_config: KindConfig::load(kind_config.as_deref())?,
        engine: args.engine.or(root.engine).unwrap_or(EngineChoice::Auto),
        kubeconfig: if is_existing { named_cluster(args)? } else { Kubeconfig::default() },
        probe_image: root.probe_image.clone(),
        simulates_pods: provider == ProviderName::Bare && (args.simulate_pods || root.simulate_pods),
    };
    ensure!(
        !target.kind_config.has_images || listed.is_empty(),
        "the kind configuration names node images, which fix the version; remove them or drop k8s"
    );
    if listed.is_empty() || is_existing {
        return Ok(vec![target]);
    }
    Ok(listed.iter().map(|version| Target { version: Some(*version), ..target.clone() }).collect())
}

/// The user's kubeconfig, cut down to one context so that no child process can reach another cluster.
fn named_cluster(args: &RunArgs) -> Result<Kubeconfig> {
    let path = args.kubeconfig.as_ref().context(
        "the provider `existing` needs --kubeconfig FILE; KUBECONFIG and ~/.kube/config are never used",
    )?;
    let read = || {
        // A shell's `<(kind get kubeconfig)` is a pipe that has a writer, so it cannot block for ever.
        if !path.starts_with("/dev/fd") {
            crate::manifest::ensure_ordinary_file(path)?;
        }
        anyhow::Ok(Kubeconfig::read_from(std::path::absolute(path)?)?)
    };
    let mut file = read().with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
    let names: Vec<_> = file.contexts.iter().map(|context| context.name.clone()).collect();
    file.current_context = args.context.clone().or(file.current_context);
    file.contexts.retain(|context| Some(&context.name) == file.current_context.as_ref());
    let Some(context) = file.contexts.first().and_then(|named| named.context.clone()) else {
        let wanted =
            file.current_context.map_or("current context".to_owned(), |name| format!("context {name:?}"));
        bail!("{} has no {wanted}; pass --context with one of {names:?}", path.display());
    };
    file.clusters.retain(|cluster| cluster.name == context.cluster);
    file.auth_infos.retain(|user| Some(&user.name) == context.user.as_ref());
    Ok(file)
}
