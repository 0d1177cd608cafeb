//! The command line of each runner.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{project::Project, timed::Timed};

#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    /// On the cluster that the project keeps.
    KindE2e,
    /// Given only `--kubeconfig`.
    KindE2eExisting,
    /// Given `--allow-disruption` too, so that it records as much as on a cluster of its own.
    KindE2eUnconfined,
    Chainsaw,
    Kuttl,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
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
    pub parallel: usize,
    pub kubeconfig: &'a str,
    pub assert_seconds: u32,
}

impl<'a> Job<'a> {
    pub fn new(folder: &'a str, cases: usize, mode: Mode) -> Self {
        Self { folder, cases, mode, parallel: 8, kubeconfig: "kubeconfig", assert_seconds: 30 }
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
            Self::KindE2eExisting => "kind-e2e-existing",
            Self::KindE2eUnconfined => "kind-e2e-unconfined",
            Self::Chainsaw => "chainsaw",
            Self::Kuttl => "kubectl-kuttl",
        }
    }

    /// Runs a job, and checks that all of its cases ran and passed.
    pub async fn pass(self, project: &Project, job: Job<'_>) -> Result<Timed> {
        let timed = Timed::run(self.command(project, job)?).await?;
        let text = timed.text();
        let has_run_all = match self {
            Self::Chainsaw => text.contains(&format!("Passed  tests {}\n", job.cases)),
            Self::Kuttl => text.matches("--- PASS: kuttl/harness/").count() == job.cases,
            _ => text.contains(&format!("ok. {} passed", job.cases)),
        };
        ensure!(has_run_all, "{} has not passed {} cases:\n{}", self.name(), job.cases, timed.ending());
        ensure!(
            self != Self::KindE2e || text.contains("Using the kept cluster"),
            "it ran on another cluster"
        );
        Ok(timed)
    }

    pub fn command(self, project: &Project, job: Job<'_>) -> Result<Command> {
        let Job { folder, mode, parallel, kubeconfig, assert_seconds, .. } = job;
        let mut suite = json!({
            "apiVersion": "kuttl.dev/v1beta1", "kind": "TestSuite", "testDirs": [folder],
            "parallel": parallel, "timeout": assert_seconds, "skipDelete": mode == Mode::VerdictsOnly,
        });
        if self == Self::Kuttl {
            suite["suppress"] = json!(["events"]);
        }
        let suite_file = format!("{folder}.yaml");
        project.write(&suite_file, serde_saphyr::to_string(&suite)?)?;

        let mut command = match self {
            Self::KindE2e | Self::KindE2eExisting | Self::KindE2eUnconfined => {
                let mut run = project.kind_e2e(&["run", "kuttl::", "--kuttl", &suite_file]);
                run.args(if self == Self::KindE2e {
                    ["--provider=bare", "--keep"]
                } else {
                    ["--kubeconfig", kubeconfig]
                });
                run.arg(format!("--artifacts=reports-of-{folder}"));
                run.args((self == Self::KindE2eUnconfined).then_some("--allow-disruption"));
                run
            }
            Self::Chainsaw => {
                let mut test = project.command(self.name(), &["test", folder, "--no-color"]);
                test.args([format!("--parallel={parallel}"), format!("--assert-timeout={assert_seconds}s")]);
                test.args(["--fast-namespace-deletion", "--template=false", "--quiet"]);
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
