//! A project folder to start the runner in, and what a run left behind.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::ran::Ran;

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

pub struct Sandbox {
    _dir: tempfile::TempDir,
    pub path: PathBuf,
    pub cache: PathBuf,
    pub first_on_path: Option<PathBuf>,
}

impl Sandbox {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("my opérateur ").tempdir().unwrap();
        let default = || dirs::cache_dir().unwrap().join("kind-e2e");
        let cache = std::env::var_os("E2E_CACHE_DIR").map_or_else(default, PathBuf::from);
        Self { path: dir.path().canonicalize().unwrap(), _dir: dir, cache, first_on_path: None }
    }

    /// A project with the example operator, and perhaps one of its planted faults.
    pub fn with_example(fault: Option<&str>, wait_timeout: &str) -> Self {
        let sandbox = Self::new();
        let env = fault
            .map(|fault| format!("env = {{ ETCD_OPERATOR_TEST_FAULT = '{fault}' }}\n"))
            .unwrap_or_default();
        let settings = example_settings()
            .replace("[operator]\n", &format!("wait_timeout = '{wait_timeout}'\n[operator]\n{env}"));
        sandbox.write("e2e.toml", settings.split("[operator.previous]").next().unwrap());
        sandbox.write(
            "sample.yaml",
            &fs::read_to_string(format!("{REPOSITORY}/examples/etcd-operator/sample.yaml")).unwrap(),
        );
        sandbox
    }

    /// A copy of a folder in `projects/`.
    pub fn with_project(name: &str) -> Self {
        let sandbox = Self::new();
        duct::cmd!("cp", "-R", format!("{REPOSITORY}/tests/runner/projects/{name}/."), &sandbox.path)
            .run()
            .unwrap();
        sandbox
    }

    /// Makes a shell script the operator, with the ClusterRole `op` as its manifest.
    pub fn write_operator(&self, script: &str) -> &Self {
        let settings = "[operator]\nmanifests = ['role.yaml']\nlocal = { command = ['sh', 'operator.sh'] }";
        self.write("e2e.toml", settings).write("role.yaml", &cluster_role("op")).write("operator.sh", script)
    }

    /// Keeps a bare cluster, and gives `guest` its credentials as the file `kubeconfig`.
    pub fn lend_to(guest: &Self) -> Self {
        let owner = Self::new();
        owner.run("run --provider bare gates::old --keep").exits(0);
        owner.run("exec -- sh -c 'cp \"$KUBECONFIG\" kubeconfig'").exits(0);
        guest.write("kubeconfig", &owner.read("kubeconfig"));
        owner
    }

    /// The names of all that a run could leave on the kept cluster.
    pub fn inventory(&self) -> String {
        self.run("exec -- kubectl get namespaces,clusterroles,nodes,crds --output name").exits(0).text.clone()
    }

    /// The text of every file in a folder and below it.
    pub fn read_all(&self, folder: &str) -> String {
        let read = |entry: fs::DirEntry| match entry.path() {
            path if path.is_dir() => self.read_all(path.to_str().unwrap()),
            path => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
        };
        self.path.join(folder).read_dir().into_iter().flatten().flatten().map(read).collect()
    }

    /// Projects that share fetched programs with other tests, and clusters only with each other.
    pub fn pair_apart(cache: &Path) -> [Self; 2] {
        let mut pair = [Self::new(), Self::new()];
        for shared in ["store", "locks", "conda"] {
            fs::create_dir_all(pair[0].cache.join(shared)).unwrap();
            std::os::unix::fs::symlink(pair[0].cache.join(shared), cache.join(shared)).unwrap();
        }
        pair.iter_mut().for_each(|sandbox| sandbox.cache = cache.to_owned());
        pair
    }

    pub fn write(&self, name: &str, text: &str) -> &Self {
        fs::create_dir_all(self.path.join(name).parent().unwrap()).unwrap();
        fs::write(self.path.join(name), text).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path.join(name)).unwrap()
    }

    /// The `kind-e2e` command with the fixtures as its suites.
    pub fn command(&self, line: &str) -> duct::Expression {
        self.start(std::env::current_exe().unwrap(), line).env("RUN_FIXTURES", "1")
    }

    pub fn run(&self, line: &str) -> Ran {
        self.finish(&self.command(line))
    }

    /// Runs the real `kind-e2e` command, with the shipped suites.
    pub fn run_shipped(&self, line: &str) -> Ran {
        self.finish(&self.shipped(line))
    }

    pub fn shipped(&self, line: &str) -> duct::Expression {
        self.start(env!("CARGO_BIN_EXE_kind-e2e").into(), line)
    }

    pub fn finish(&self, command: &duct::Expression) -> Ran {
        let output = command.stderr_to_stdout().stdout_capture().run().unwrap();
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        Ran { code: output.status.code().unwrap_or(-1), text, report: self.report("target/e2e") }
    }

    /// Starts a run, and returns when it has printed `marker`.
    pub fn run_until(&self, line: &str, marker: &str) -> BufReader<duct::ReaderHandle> {
        let mut output = BufReader::new(self.command(line).stderr_to_stdout().reader().unwrap());
        let mut text = String::new();
        while !text.contains(marker) {
            assert!(output.read_line(&mut text).unwrap() > 0, "it ended without {marker:?}:\n{text}");
        }
        output
    }

    /// Waits for the end of a run from `run_until`.
    pub fn wait_for(&self, mut run: BufReader<duct::ReaderHandle>) -> Ran {
        let mut rest = Vec::new();
        run.read_to_end(&mut rest).unwrap();
        let code = run.get_ref().try_wait().unwrap().unwrap().status.code().unwrap_or(-1);
        Ran { code, text: String::from_utf8_lossy(&rest).into_owned(), report: self.report("target/e2e") }
    }

    pub fn report(&self, artifacts: &str) -> Value {
        let text = fs::read_to_string(self.path.join(artifacts).join("report.json"));
        text.map_or(Value::Null, |text| serde_json::from_str(&text).unwrap())
    }

    /// The state folders of this project's clusters.
    pub fn clusters(&self) -> Vec<PathBuf> {
        let is_ours = |dir: &PathBuf| {
            fs::read_to_string(dir.join("record.json"))
                .is_ok_and(|record| record.contains(self.path.to_str().unwrap()))
        };
        self.cache
            .join("clusters")
            .read_dir()
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
            .filter(is_ours)
            .collect()
    }

    pub fn start(&self, program: PathBuf, line: &str) -> duct::Expression {
        let command = duct::cmd(program.into_os_string(), shlex::split(line).unwrap())
            .dir(&self.path)
            .stdin_null()
            .unchecked();
        let mut command = command.env("E2E_CACHE_DIR", &self.cache);
        if let Some(folder) = &self.first_on_path {
            command = command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        }
        let is_setting = |name: &String| {
            (name.starts_with("E2E_")
                && !matches!(name.as_str(), "E2E_CACHE_DIR" | "E2E_ENGINE" | "E2E_TRACES"))
                || name.starts_with("NEXTEST")
                || name == "GITHUB_ACTIONS"
        };
        let ambient: Vec<_> = std::env::vars().map(|(name, _)| name).filter(is_setting).collect();
        ambient.into_iter().fold(command, |command, name| command.env_remove(name))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if !self.clusters().is_empty() {
            self.run("down");
        }
    }
}

/// How many processes work in `dir`, as a bare control plane does in its state folder.
pub fn processes_in(dir: &Path) -> usize {
    let folders = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.path().join("cwd").read_link().ok());
    folders.filter(|cwd| cwd.to_string_lossy().starts_with(dir.to_str().unwrap())).count()
}

pub fn send(run: &duct::ReaderHandle, signal: Signal) {
    kill(Pid::from_raw(run.pids()[0].cast_signed()), signal).unwrap();
}

/// The repository's e2e.toml, made to work from any folder, and on one cluster.
pub fn example_settings() -> String {
    let settings = fs::read_to_string(format!("{REPOSITORY}/e2e.toml")).unwrap();
    let with_manifest = format!("\"--manifest-path={REPOSITORY}/Cargo.toml\", \"--bin\"");
    // A sandbox is no clone of the repository, so there the same source stands in for the previous build.
    let image = r#"images = [{ name = "etcd-operator:previous", build = ["examples/etcd-operator/build-image.sh"] }]"#;
    settings
        .replace("git = \"733f4ca\"", &format!("{image}\nenv = {{}}"))
        .replace("clusters = 2", "")
        .replace("\"examples/", &format!("\"{REPOSITORY}/examples/"))
        .replace("\"Cargo.", &format!("\"{REPOSITORY}/Cargo."))
        .replace("\"--bin\"", &with_manifest)
}

/// The folder of a package's programs, which are fetched from conda-forge on first use.
pub fn from_conda(package: &str, version: &str) -> PathBuf {
    let prefix = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{package}-{version}"));
    if !prefix.join("bin").exists() {
        let create = [
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel=conda-forge",
            "--prefix",
            prefix.to_str().unwrap(),
            &format!("{package}=={version}"),
        ];
        duct::cmd("micromamba", create).stdout_null().run().unwrap();
    }
    prefix.join("bin")
}

pub fn cluster_role(name: &str) -> String {
    format!("{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: {name}}}}}")
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
