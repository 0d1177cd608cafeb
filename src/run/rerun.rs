//! The commands that a failure prints: to run its case again, and to look into its namespace.

use std::{ffi::OsStr, path::Path};

use clap::ValueEnum;

use crate::{case::Case, config::RunArgs, output::RunResult};

#[derive(Clone, Copy)]
pub(crate) enum Caller {
    Command,
    TestBinary,
}

#[derive(Clone)]
pub(super) struct RerunCommands {
    /// The start of the rerun command, before `--exact` and the case's name.
    start: Vec<String>,
    options: Vec<String>,
    kubectl: Vec<String>,
}

impl RerunCommands {
    pub fn new(caller: Caller, args: &RunArgs, run: &RunResult) -> Self {
        let path = |path: &Option<std::path::PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let config = flags([("--config", path(&args.config)), ("--provider", Some(run.provider.clone()))]);
        let cluster = flags([("--kubeconfig", path(&args.kubeconfig)), ("--context", args.context.clone())]);
        let engine = args.engine.and_then(|engine| engine.to_possible_value());
        let mut options = [config.clone(), cluster.clone()].concat();
        options.extend(flags([
            ("--k8s", run.requested_version.clone()),
            ("--kind-config", path(&args.kind_config)),
            ("--engine", engine.map(|engine| engine.get_name().to_owned())),
            ("--timeout", args.timeout.map(|time| humantime::format_duration(time).to_string())),
            ("--timeout-scale", args.timeout_scale.map(|scale| scale.to_string())),
            ("--repeat", args.repeat.map(|count| count.to_string())),
            ("--previous", args.previous.clone()),
            ("--artifacts", path(&args.artifacts)),
        ]));
        options.extend(args.case_sources().flat_map(|(flag, value)| [flag.to_owned(), value]));
        let switches = [
            ("--allow-disruption", args.allow_disruption),
            ("--audit-gates", args.audit_gates),
            ("--simulate-pods", args.simulate_pods),
            ("--only-new", args.only_new),
            ("--keep", args.keep),
            ("--keep-failed", args.keep_failed),
            ("--strict", args.strict == Some(true)),
            ("--strict=false", args.strict == Some(false)),
        ];
        options.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned()));
        let kubectl = match args.kubeconfig {
            Some(_) => [words("kubectl"), cluster].concat(),
            None => [words("kind-e2e exec"), config, words("-- kubectl")].concat(),
        };
        Self { start: start(caller), options, kubectl }
    }

    pub fn rerun(&self, case: &Case) -> String {
        let selection = vec!["--exact".to_owned(), case.name.clone()];
        let slow = words(if case.slow { "--include-ignored" } else { "" });
        line(&[self.start.clone(), selection, self.options.clone(), slow].concat())
    }

    pub fn look_into(&self, namespace: &str) -> String {
        line(&[self.kubectl.clone(), words(&format!("--namespace {namespace} get all,events"))].concat())
    }
}

fn start(caller: Caller) -> Vec<String> {
    let program = std::env::args_os().next().unwrap_or_default();
    let path = Path::new(&program);
    // Cargo runs a test binary as `deps/NAME-HASH`, with the package's name in `CARGO_PKG_NAME`.
    let target = path.file_name().and_then(OsStr::to_str).and_then(|name| Some(name.rsplit_once('-')?.0));
    let target = target.filter(|_| path.parent().is_some_and(|folder| folder.ends_with("deps")));
    match (caller, target, std::env::var("CARGO_PKG_NAME")) {
        (Caller::TestBinary, Some(target), Ok(package)) => {
            words(&format!("cargo test -p {package} --test {target} --"))
        }
        (Caller::TestBinary, ..) => vec![path.display().to_string()],
        (Caller::Command, ..) => vec![path.display().to_string(), "run".to_owned()],
    }
}

fn flags<const N: usize>(given: [(&str, Option<String>); N]) -> Vec<String> {
    given.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten().collect()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn line(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
