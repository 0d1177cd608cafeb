//! The two entry points: a test binary, and the `kind-e2e` command.

mod doctor;
mod exec;
mod init;
mod process;
mod schema;

use std::{ffi::OsString, io::Write, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    case::{FrontEnd, Suite},
    cluster,
    config::{EngineChoice, Project, ProviderName, RunArgs},
    deadline::Scale,
    report::{self, Report},
    run::{self, Caller, Exit},
};

/// The sources of cases other than Rust code. To add a test format, add its module and an entry here.
const FRONT_ENDS: &[FrontEnd] = &[
    crate::kuttl::suites,
    crate::frameworks::suites,
    crate::suites::lifecycle::suites,
    crate::suites::explore::suites,
];

/// End-to-end tests for a Kubernetes operator
#[derive(Parser)]
#[command(args_override_self = true)]
struct TestBinary {
    #[command(flatten)]
    args: RunArgs,
}

/// End-to-end tests for Kubernetes operators
#[derive(Parser)]
#[command(name = "kind-e2e", version, args_override_self = true)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Provision a cluster, deploy the operator, run the suites and clean up
    Run(Box<RunArgs>),
    /// Write a commented e2e.toml for the project in this folder; it overwrites nothing
    Init {
        /// Run the operator on `bare` first, keep the samples that it acts on, and learn when they are ready
        #[arg(long = "try")]
        tries: bool,
    },
    /// Validate the settings and the suites with no cluster, and point out cases that assert nothing
    Check(Box<RunArgs>),
    /// Print the JSON Schema of e2e.toml
    Schema,
    /// Run a command against the kept cluster
    Exec {
        #[command(flatten)]
        project: ProjectArg,
        /// Which cluster is meant, if both a kind and a bare one are kept [default: kind]
        #[arg(long, env = "E2E_PROVIDER", value_name = "NAME")]
        provider: Option<ProviderName>,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Remove the kept cluster and what killed runs left, and stop a private engine
    Down {
        #[command(flatten)]
        project: ProjectArg,
        /// Remove the kept clusters of other projects too
        #[arg(long)]
        all: bool,
    },
    /// Check this machine, and print the fix for each problem; it changes nothing
    Doctor {
        /// The container engine to check for
        #[arg(long, env = "E2E_ENGINE", value_name = "NAME", default_value = "auto")]
        engine: EngineChoice,
        #[command(flatten)]
        scale: ScaleArg,
    },
    /// Print the script that completes this command's arguments in a shell
    Completions { shell: clap_complete::Shell },
    /// Merge the reports of shards and versions, and print their grid
    Report {
        /// The artifacts folders of the runs
        #[arg(required = true, value_name = "DIR")]
        dirs: Vec<PathBuf>,
        /// Write the merged reports here
        #[arg(long, value_name = "DIR")]
        artifacts: Option<PathBuf>,
        /// Exit with 101 even if it is version gates that have skipped every case
        #[arg(long)]
        fail_if_all_skipped: bool,
    },
}

#[derive(clap::Args)]
struct ProjectArg {
    /// The settings file whose folder the cluster belongs to [default: the current folder]
    #[arg(long, env = "E2E_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    scale: ScaleArg,
}

#[derive(clap::Args)]
struct ScaleArg {
    /// Multiply every deadline by this, for a slow or busy machine [default: 1]
    #[arg(long, env = "E2E_TIMEOUT_SCALE", value_name = "N", allow_negative_numbers = true)]
    timeout_scale: Option<Scale>,
}

/// The `main` of a test binary with `harness = false`. It takes the arguments of `kind-e2e run`.
///
/// Return its value from your own `main`: it is the exit code, and the clean-up is over by then.
#[must_use = "return this from `main`, or a failed run exits with 0"]
pub fn main(suites: impl IntoIterator<Item = Suite>) -> ExitCode {
    process::prepare();
    run::run(TestBinary::parse().args, Caller::TestBinary, suites.into_iter().collect(), FRONT_ENDS).into()
}

/// The `main` of the `kind-e2e` command, with `suites` as what `run` runs.
#[must_use = "return this from `main`, or a failed run exits with 0"]
pub fn command(suites: impl IntoIterator<Item = Suite>) -> ExitCode {
    process::prepare();
    match CommandLine::parse().command {
        Command::Run(args) => run::run(*args, Caller::Command, suites.into_iter().collect(), FRONT_ENDS),
        Command::Init { tries } => init::init(tries),
        Command::Schema => {
            let _ = std::io::stdout().write_all(schema::TEXT.as_bytes());
            Exit::Success
        }
        Command::Check(args) => run::check(*args, suites.into_iter().collect(), FRONT_ENDS),
        Command::Exec { project, provider, command } => {
            in_project(&project, async |project| exec::exec(project.dir(), provider, &command).await)
        }
        Command::Down { project, all } => in_project(&project, async |project| {
            cluster::down((!all).then_some(project.dir())).await.map(|()| Exit::Success)
        }),
        Command::Doctor { engine, scale } => {
            Scale::apply(scale.timeout_scale);
            run::block_on(async { Ok(doctor::doctor(engine).await) })
        }
        Command::Completions { shell } => {
            // clap_complete panics if it cannot write, as into a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CommandLine::command(), "kind-e2e", &mut script);
            // clap_complete's bash script escapes the hyphen in `kind-e2e` in two ways, breaking completion.
            let script = String::from_utf8_lossy(&script).replace("kind__subcmd__e2e", "kind__e2e");
            let _ = std::io::stdout().write_all(script.as_bytes());
            Exit::Success
        }
        Command::Report { dirs, artifacts, fail_if_all_skipped } => {
            merge(dirs, artifacts, fail_if_all_skipped)
        }
    }
    .into()
}

fn in_project(arg: &ProjectArg, work: impl AsyncFnOnce(Project) -> anyhow::Result<Exit>) -> Exit {
    match Project::open(arg.config.as_deref()) {
        Ok(project) => {
            Scale::apply(arg.scale.timeout_scale.or(project.timeout_scale()));
            run::block_on(work(project))
        }
        Err(error) => Exit::BadInput.because(&error),
    }
}

fn merge(dirs: Vec<PathBuf>, artifacts: Option<PathBuf>, fail_if_all_skipped: bool) -> Exit {
    let reports = dirs.into_iter().map(|dir| Report::read(&dir).map(|report| (dir, report)));
    let read = reports.collect::<Result<Vec<_>, _>>();
    let (merged, parts) = match read.and_then(|parts| Ok((report::merge(parts.clone())?, parts))) {
        Ok(merged) => merged,
        Err(error) => return Exit::BadInput.because(&error),
    };
    let _ = write!(std::io::stdout(), "{}", merged.grid());
    let write = |dir: PathBuf| {
        merged.write(&dir)?;
        parts.iter().try_for_each(|(from, part)| report::copy_bundles(part, from, &dir))
    };
    match artifacts.map_or(Ok(()), write) {
        Ok(()) => Exit::of(&merged, fail_if_all_skipped),
        Err(error) => Exit::Environment.because(&error),
    }
}
