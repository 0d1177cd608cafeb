//! The flags of `kind-e2e run` and of a test binary.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, ValueEnum, builder::BoolishValueParser};
use derive_more::Display;
use libtest_mimic::{ColorSetting, FormatSetting};
use serde::{Deserialize, Serialize};

use super::{Shard, clusters::Clusters, file::parse_time};
use crate::{deadline::Scale, version::WantedVersion};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[display(rename_all = "lowercase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProviderName {
    /// A kind cluster on a container engine
    Kind,
    /// A control plane of local processes, with no kubelet
    Bare,
    /// The cluster that --kubeconfig names
    Existing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum EngineChoice {
    /// Your Docker if it answers, else a private one as root on Debian, and else Podman
    Auto,
    /// Your Docker, with kind's published node images
    Docker,
    /// Your Podman, rootless or as root, with kind's published node images
    Podman,
    /// A private Docker with no route out, and a node image built from packages
    Private,
}

/// Which cases to run, and how to print them: the options that libtest has.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Selection and output")]
pub(crate) struct Selection {
    /// Run the cases whose name contains any of these
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// Match filters and --skip against whole names
    #[arg(long)]
    pub exact: bool,
    /// Leave out the cases whose name contains this (repeatable)
    #[arg(long, value_name = "FILTER")]
    pub skip: Vec<String>,
    /// List the selected cases and start nothing
    #[arg(long)]
    pub list: bool,
    /// Like --list, as Markdown tables with what each case checks and its gates
    #[arg(long, conflicts_with = "list")]
    pub describe: bool,
    /// Run only the slow cases
    #[arg(long, conflicts_with = "include_ignored")]
    pub ignored: bool,
    /// Run the slow cases too
    #[arg(long)]
    pub include_ignored: bool,
    /// Run one of N stable parts of the selection
    #[arg(long, env = "E2E_SHARD", value_name = "I/N")]
    pub shard: Option<Shard>,
    /// How many cases run at once on each cluster [default: 8]
    #[arg(long, env = "E2E_TEST_THREADS", value_name = "N")]
    pub test_threads: Option<NonZeroUsize>,
    /// Print what cases log as it happens
    #[arg(long, alias = "no-capture")]
    pub nocapture: bool,
    /// The style of the output
    #[arg(long, value_name = "STYLE")]
    pub format: Option<FormatSetting>,
    /// The same as --format terse
    #[arg(long, short, conflicts_with = "format")]
    pub quiet: bool,
    /// When to colour the output
    #[arg(long, value_name = "WHEN")]
    pub color: Option<ColorSetting>,
}

#[derive(Args, Clone, Debug)]
pub(crate) struct RunArgs {
    /// The settings file [default: e2e.toml, if it exists]
    #[arg(long, env = "E2E_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the cluster comes from [default: kind]
    #[arg(long, env = "E2E_PROVIDER", value_name = "NAME")]
    pub provider: Option<ProviderName>,
    /// The Kubernetes versions to run on
    #[arg(long, env = "E2E_K8S", value_name = "VERSION[,VERSION…]", value_delimiter = ',')]
    pub k8s: Vec<WantedVersion>,
    /// How many clusters may run at once: for several versions, or to spread one version's cases [default: 1]
    #[arg(long, env = "E2E_CLUSTERS", value_name = "N")]
    pub clusters: Option<Clusters>,
    /// The kind configuration file [default: one control plane, three workers]
    #[arg(long, env = "E2E_KIND_CONFIG", value_name = "FILE")]
    pub kind_config: Option<PathBuf>,
    /// The container engine for kind [default: auto]
    #[arg(long, env = "E2E_ENGINE", value_name = "NAME")]
    pub engine: Option<EngineChoice>,
    /// On `bare`, let pods be scheduled and turn ready, and claims bind, although nothing runs
    #[arg(long, env = "E2E_SIMULATE_PODS", value_parser = BoolishValueParser::new())]
    pub simulate_pods: bool,
    /// Run on the existing cluster in this file
    #[arg(long, env = "E2E_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context in --kubeconfig [default: its current one]
    #[arg(long, env = "E2E_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
    /// Add the kuttl cases in this folder, or those of this kuttl-test.yaml (repeatable)
    #[arg(long, env = "E2E_KUTTL", value_name = "DIR")]
    pub kuttl: Vec<PathBuf>,
    /// The labels that a TestFile's testRunSelector is matched against
    #[arg(long, env = "E2E_KUTTL_LABELS", value_name = "KEY=VALUE[,…]", value_delimiter = ',')]
    pub kuttl_labels: Vec<String>,
    /// On an existing cluster, run the cases that change cluster-wide state too
    #[arg(long, env = "E2E_ALLOW_DISRUPTION", value_parser = BoolishValueParser::new())]
    pub allow_disruption: bool,
    /// Leave the cluster for the next run
    #[arg(long, env = "E2E_KEEP", value_parser = BoolishValueParser::new())]
    pub keep: bool,
    /// After a failure, leave the cluster and the failed case's namespace to look at
    #[arg(long, env = "E2E_KEEP_FAILED", value_parser = BoolishValueParser::new())]
    pub keep_failed: bool,
    /// Run the cases that `broken_on` would skip, and check that they do fail
    #[arg(long, env = "E2E_AUDIT_GATES", value_parser = BoolishValueParser::new())]
    pub audit_gates: bool,
    /// Exit with 101 even if it is version gates that skip every selected case
    #[arg(long, env = "E2E_FAIL_IF_ALL_SKIPPED", value_parser = BoolishValueParser::new())]
    pub fail_if_all_skipped: bool,
    /// Fail on each warning that says that something was not checked, or that the operator misbehaved [default: true]
    #[arg(long, env = "E2E_STRICT", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub strict: Option<bool>,
    /// Give a failed case up to N more attempts; a later pass is reported as flaky [default: 0]
    #[arg(long, env = "E2E_RETRIES", value_name = "N")]
    pub retries: Option<u32>,
    /// Run each case N times, or until it fails
    #[arg(long, env = "E2E_REPEAT", value_name = "N")]
    pub repeat: Option<NonZeroU32>,
    /// Start no more cases or versions after a failure
    #[arg(long, env = "E2E_FAIL_FAST", value_parser = BoolishValueParser::new())]
    pub fail_fast: bool,
    /// Start the likeliest cases of `explore` first, and no more of them after this time
    #[arg(long, env = "E2E_BUDGET", value_name = "TIME", value_parser = parse_time)]
    pub budget: Option<Duration>,
    /// The commit that an upgrade starts from, such as origin/main; it is built in the cache
    #[arg(long, env = "E2E_PREVIOUS", value_name = "REF")]
    pub previous: Option<String>,
    /// Run each failing check on the previous build too, and fail only on the findings that are new
    #[arg(long, env = "E2E_ONLY_NEW", value_parser = BoolishValueParser::new())]
    pub only_new: bool,
    /// Write coverage.out for a Go operator, and list the rights that the operator never used
    #[arg(long, env = "E2E_COVERAGE", value_parser = BoolishValueParser::new())]
    pub coverage: bool,
    /// On `bare`, start no operator: print how to start it yourself, as under a debugger, and wait with no deadline
    #[arg(long, conflicts_with_all = ["only_new", "coverage"])]
    pub attach: bool,
    /// The text that stands for the settings file, while `init --try` has not written that yet.
    #[arg(skip)]
    pub draft: Option<String>,
    /// Where the reports go [default: target/e2e]
    #[arg(long, env = "E2E_ARTIFACTS", value_name = "DIR")]
    pub artifacts: Option<PathBuf>,
    /// The deadline of a case that sets none of its own [default: 5m]
    #[arg(long, env = "E2E_TIMEOUT", value_name = "TIME", value_parser = parse_time)]
    pub timeout: Option<Duration>,
    /// Multiply every deadline by this, for a slow or busy machine [default: 1]
    #[arg(long, env = "E2E_TIMEOUT_SCALE", value_name = "N", allow_negative_numbers = true)]
    pub timeout_scale: Option<Scale>,
    #[command(flatten)]
    pub selection: Selection,
}

impl RunArgs {
    /// The flags that add cases to those in the code, each with its value. A rerun needs them too.
    pub fn case_sources(&self) -> impl Iterator<Item = (&'static str, String)> {
        let folders = self.kuttl.iter().map(|path| ("--kuttl", path.display().to_string()));
        folders.chain(self.kuttl_labels.iter().map(|label| ("--kuttl-labels", label.clone())))
    }
}
