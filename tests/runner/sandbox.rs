//! A project folder to start the runner in, and what a run left behind.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

pub struct Sandbox {
    _dir: tempfile::TempDir,
    pub path: PathBuf,
    cache: PathBuf,
}

pub struct Ran {
    pub code: i32,
    /// Standard output and standard error together.
    pub text: String,
    pub report: Value,
}

impl Sandbox {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("my opérateur ").tempdir().unwrap();
        let default = || dirs::cache_dir().unwrap().join("kind-e2e");
        let cache = std::env::var_os("E2E_CACHE_DIR").map_or_else(default, PathBuf::from);
        Self { path: dir.path().canonicalize().unwrap(), _dir: dir, cache }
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
        self.finish(&self.start(env!("CARGO_BIN_EXE_kind-e2e").into(), line))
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

    fn start(&self, program: PathBuf, line: &str) -> duct::Expression {
        let command =
            duct::cmd(program, shlex::split(line).unwrap()).dir(&self.path).stdin_null().unchecked();
        let command = command.env("E2E_CACHE_DIR", &self.cache);
        let is_setting = |name: &String| {
            (name.starts_with("E2E_") && !matches!(name.as_str(), "E2E_CACHE_DIR" | "E2E_ENGINE"))
                || name.starts_with("NEXTEST")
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

impl Ran {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(&self, part: &str) -> &Self {
        assert!(self.text.contains(part), "{part:?} is not in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn does_not_say(&self, part: &str) -> &Self {
        assert!(!self.text.contains(part), "{part:?} is in:\n{}", self.text);
        self
    }

    /// Checks a case of the first run: its outcome, and that its reason or output has each of `parts`.
    #[track_caller]
    pub fn case(&self, name: &str, outcome: &str, parts: &[&str]) -> &Self {
        let case = find_case(&self.report["runs"][0], name);
        let text =
            [&case["reason"], &case["output"]].map(|text| text.as_str().unwrap_or_default()).join("\n");
        assert_eq!(case["outcome"], outcome, "{name}: {text}\n{}", self.text);
        for part in parts {
            assert!(text.contains(part), "{name}: {part:?} is not in:\n{text}");
        }
        self
    }

    /// The cases that one of the runs skipped with `part` in their reason.
    pub fn skipped(&self, run: usize, part: &str) -> Vec<&str> {
        let cases = self.report["runs"][run]["cases"].as_array().unwrap().iter();
        let skipped = cases
            .filter(|case| case["outcome"] == "skipped" && case["reason"].as_str().unwrap().contains(part));
        skipped.map(|case| case["name"].as_str().unwrap()).collect()
    }

    /// A case's outcome in each run.
    pub fn row(&self, name: &str) -> Vec<&str> {
        let runs = self.report["runs"].as_array().unwrap();
        runs.iter().map(|run| find_case(run, name)["outcome"].as_str().unwrap_or("absent")).collect()
    }
}

fn find_case<'a>(run: &'a Value, name: &str) -> &'a Value {
    run["cases"].as_array().into_iter().flatten().find(|case| case["name"] == name).unwrap_or(&Value::Null)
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
