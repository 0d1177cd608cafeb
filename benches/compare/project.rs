use std::{
    ffi::OsStr,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::timed::Timed;

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A private folder to start runners in. Its kept cluster goes with it.
pub struct Project(tempfile::TempDir);

impl Project {
    pub fn new() -> Result<Self> {
        Ok(Self(
            tempfile::Builder::new()
                .prefix("kind-e2e-bench-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir()?,
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl ToString) -> Result<()> {
        let path = self.path(name);
        std::fs::create_dir_all(path.with_file_name(""))?;
        Ok(std::fs::write(path, text.to_string())?)
    }

    /// A command that sees no cluster but that of the project's file `kubeconfig`, and no setting of the user's.
    pub fn command(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.0.path()).env("KUBECONFIG", self.path("kubeconfig"));
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            let is_setting = name.starts_with("E2E_") && !matches!(&*name, "E2E_CACHE_DIR" | "E2E_ENGINE");
            if is_setting || name.starts_with("KUBERNETES_") || name == "GITHUB_ACTIONS" {
                command.env_remove(name);
            }
        }
        command
    }

    pub fn kind_e2e(&self, args: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_kind-e2e"), args);
        // Each case's folder also has chainsaw's file, which `strict` would refuse as a test that never runs.
        command.envs(args.contains(&"kuttl::").then_some(("E2E_STRICT", "false")));
        command
    }

    /// Runs the folder `cases` on a kind cluster of one node.
    pub fn on_one_node(&self, args: &[&str]) -> Command {
        let mut command = self.kind_e2e(&["run", "kuttl::", "--kuttl=cases", "--kind-config"]);
        command.arg(Path::new(REPOSITORY).join("kind-configs/single-node.yaml")).args(args);
        command
    }

    /// Runs a script that can reach the kept cluster and its engine.
    pub async fn exec(&self, script: &str) -> Result<Timed> {
        Timed::run(self.kind_e2e(&["exec", "--", "sh", "-ec", script])).await
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if !self.kind_e2e(&["down"]).output().is_ok_and(|output| output.status.success()) {
            eprintln!("A cluster may be left; run `kind-e2e down --all`.");
        }
    }
}
