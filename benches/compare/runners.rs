//! The command line of each runner.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{project::Project, timed::Timed, workload::PARALLEL};

#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    /// With the rights that it has on a cluster of its own.
    KindE2e,
    /// Without `--allow-disruption`, so that it reads as little of the cluster as it can.
    KindE2eConfined,
    Chainsaw,
    Kuttl,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Defaults,
    /// Its fastest settings. It may exit before the namespaces are gone.
    Tuned,
    /// Tuned, and with clean-up off.
    VerdictsOnly,
}

/// What a runner is to run.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub folder: &'a str,
    pub cases: usize,
    pub mode: Mode,
    pub kubeconfig: &'a str,
    pub assert_seconds: u32,
}

impl<'a> Job<'a> {
    pub fn new(folder: &'a str, cases: usize, mode: Mode) -> Self {
        Self { folder, cases, mode, kubeconfig: "kubeconfig", assert_seconds: 30 }
    }
}

impl Runner {
    pub async fn peers_on_path() -> Result<Vec<Self>> {
        let (project, mut peers) = (Project::new()?, Vec::new());
        for peer in [Self::Chainsaw, Self::Kuttl] {
            match Timed::attempt(project.command(peer.name(), &["version"])).await {
                Ok(version) => {
                    println!("{}: {}", peer.name(), version.text().replace('\n', "; "));
                    peers.push(peer);
                }
                Err(_) => println!("{} is not on PATH, so the comparisons leave it out.", peer.name()),
            }
        }
        Ok(peers)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::KindE2e => "kind-e2e",
            Self::KindE2eConfined => "kind-e2e confined",
            Self::Chainsaw => "chainsaw",
            Self::Kuttl => "kubectl-kuttl",
        }
    }

    /// Runs a job, and checks that all of its cases ran and passed.
    pub async fn pass(self, project: &Project, job: Job<'_>) -> Result<Timed> {
        let timed = Timed::run(self.command(project, job)?).await?;
        let text = timed.text();
        let has_run_all = match self {
            Self::KindE2e | Self::KindE2eConfined => text.contains(&format!("ok. {} passed", job.cases)),
            Self::Chainsaw => text.contains(&format!("Passed  tests {}\n", job.cases)),
            Self::Kuttl => text.matches("--- PASS: kuttl/harness/").count() == job.cases,
        };
        ensure!(has_run_all, "{} has not passed {} cases:\n{}", self.name(), job.cases, timed.ending());
        Ok(timed)
    }

    pub fn command(self, project: &Project, job: Job<'_>) -> Result<Command> {
        let Job { folder, mode, kubeconfig, assert_seconds, .. } = job;
        let mut suite = json!({
            "apiVersion": "kuttl.dev/v1beta1", "kind": "TestSuite", "testDirs": [folder],
            "parallel": PARALLEL, "timeout": assert_seconds, "skipDelete": mode == Mode::VerdictsOnly,
        });
        if self == Self::Kuttl && mode != Mode::Defaults {
            suite["suppress"] = json!(["events"]);
        }
        let suite_file = format!("{folder}.yaml");
        project.write(&suite_file, serde_saphyr::to_string(&suite)?)?;

        let mut command = match self {
            Self::KindE2e | Self::KindE2eConfined => {
                let mut run =
                    project.kind_e2e(&["run", "kuttl::", "--kuttl", &suite_file, "--kubeconfig", kubeconfig]);
                run.arg(format!("--artifacts=reports-of-{folder}"));
                run.args((self == Self::KindE2e).then_some("--allow-disruption"));
                run
            }
            Self::Chainsaw => {
                let mut test = project.command(self.name(), &["test", folder, "--no-color"]);
                test.args([format!("--parallel={PARALLEL}"), format!("--assert-timeout={assert_seconds}s")]);
                if mode != Mode::Defaults {
                    test.args(["--fast-namespace-deletion", "--template=false", "--quiet"]);
                }
                test.args((mode == Mode::VerdictsOnly).then_some("--skip-delete"));
                test
            }
            Self::Kuttl => {
                let mut test = project.command(self.name(), &["test", "--config"]);
                // It overwrites any file named `kubeconfig` in its working folder.
                std::fs::create_dir_all(project.path("of-kuttl"))?;
                test.arg(project.path(&suite_file))
                    .arg(project.path(folder))
                    .current_dir(project.path("of-kuttl"));
                test
            }
        };
        command.env("KUBECONFIG", project.path(kubeconfig));
        Ok(command)
    }
}
