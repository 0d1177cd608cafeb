//! A command that runs Ginkgo's specs, with the flags that the runner adds to it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    command_of, flags,
    go_command::{GoCommand, Package},
    own_files::OwnFile,
};
use crate::{
    config::Tests,
    tools::{Cmd, cache},
};

const REPORTS: [&str; 4] = ["json-report", "junit-report", "teamcity-report", "gojson-report"];
const PROFILES: [&str; 6] =
    ["coverprofile", "cpuprofile", "memprofile", "blockprofile", "mutexprofile", "execution-trace"];

/// Ginkgo's flags go between its two parts.
#[derive(Clone)]
pub(super) struct GinkgoCommand {
    before: Vec<String>,
    after: Vec<String>,
    is_go_test: bool,
    /// The folder to which the paths of its reports are relative.
    output_dir: PathBuf,
    coverage: Option<OwnFile>,
}

impl GinkgoCommand {
    /// `None` if the user's command does not start Ginkgo's own program.
    pub fn of_ginkgo(tests: &Tests) -> Option<Self> {
        let words = &tests.command.0;
        let is_ginkgo =
            |word: &String| word.rsplit('/').next().is_some_and(|name| name.starts_with("ginkgo"));
        let at = words.iter().take_while(|word| *word != "test").position(is_ginkgo)?;
        let (before, after) =
            words.split_at(at + 1 + usize::from(words.get(at + 1).is_some_and(|word| word == "run")));
        let (before, after) = (before.to_vec(), after.to_vec());
        let value = |name| flags::take(&mut after.clone(), &[name]);
        let output_dir = tests.dir.join(value("output-dir").unwrap_or_default());
        let profile = output_dir.join(value("coverprofile").unwrap_or("coverprofile.out".to_owned()));
        let covers =
            after.iter().any(|word| flags::parse(word).is_some_and(|(name, _)| name.starts_with("cover")));
        let coverage = covers.then_some(OwnFile::Coverage(profile));
        Some(Self { before, after, is_go_test: false, output_dir, coverage })
    }

    /// `go test` for one package, since several would overwrite each other's report. `suites` start Ginkgo.
    pub fn of_go_test(tests: &Tests, command: &GoCommand, package: &Package, suites: &[String]) -> Self {
        let mut command = command.clone();
        flags::take(&mut command.flags, &["run", "test.run"]);
        let more = ["-v".to_owned(), format!("-run=^({})$", suites.join("|"))];
        Self {
            before: command.words(&more, [package]),
            after: Vec::new(),
            is_go_test: true,
            output_dir: package.dir.clone(),
            coverage: command.coverage_profile(tests),
        }
    }

    /// The command for a listing, which writes none of the user's files.
    pub fn for_dry_run(&self, scratch: &Path) -> Self {
        // Ginkgo refuses a dry run in parallel, and would repeat one for ever.
        let mut command = self.clone();
        command.take(&[&["procs", "nodes", "repeat", "output-dir", "after-run-hook"][..], &REPORTS].concat());
        flags::remove(&mut command.after, &["p", "until-it-fails", "keep-separate-reports"]);
        for words in [&mut command.before, &mut command.after] {
            flags::take(words, &PROFILES);
        }
        if !command.is_go_test {
            command.after.insert(0, format!("--output-dir={}", scratch.display()));
        }
        Self { output_dir: scratch.to_owned(), ..command }
    }

    /// A selection may leave one of several suites empty.
    pub fn allow_empty_suites(&mut self) {
        flags::remove(&mut self.after, &["fail-on-empty"]);
    }

    pub fn with_flags(&self, tests: &Tests, mut more: Vec<String>, scratch: &Path) -> Cmd {
        let (mut command, report) = (self.clone(), self.report(scratch));
        command.take(&["json-report"]);
        let prefix = if self.is_go_test {
            more.push(format!("json-report={}", report.display()));
            "-ginkgo."
        } else {
            more.push(format!("json-report={}", report.file_name().unwrap_or_default().display()));
            more.push("keep-going".to_owned());
            "--"
        };
        let more = more.iter().map(String::as_str).chain(["no-color"]).map(|flag| format!("{prefix}{flag}"));
        command_of(tests, &command.before).args(more).args(command.after)
    }

    pub fn own_files(&self) -> Vec<OwnFile> {
        let reports = REPORTS.into_iter().filter_map(|flag| self.own_report(flag)).map(OwnFile::Report);
        reports.chain(self.coverage.clone()).collect()
    }

    /// Reads the suites of the reports, which then become the user's own `--json-report` or are removed.
    pub fn take_report(&self, scratch: &Path) -> Result<Vec<Value>> {
        let (merged, own) = (self.report(scratch), self.clone().take(&["json-report"]));
        let name = merged.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // With `--keep-separate-reports`, each suite's lies in its own folder, or has its package's name in front.
        let separate = || {
            glob::glob(&format!("{}/**/*{name}", glob::Pattern::escape(&self.output_dir.to_string_lossy())))
        };
        let paths = if merged.exists() { vec![merged.clone()] } else { separate()?.flatten().collect() };
        ensure!(!paths.is_empty(), "Ginkgo has written no report");
        let mut suites = Vec::new();
        for path in paths {
            let bytes = fs::read(&path)?;
            fs::remove_file(&path)?;
            if let Some(own) = &own {
                let own = if path == merged {
                    self.output_dir.join(own)
                } else {
                    path.to_string_lossy().replace(&name, own).into()
                };
                fs::create_dir_all(own.parent().unwrap_or(&self.output_dir))?;
                fs::write(&own, &bytes).with_context(|| format!("cannot write {}", own.display()))?;
            }
            suites
                .extend(serde_json::from_slice::<Vec<Value>>(&bytes).context("cannot read Ginkgo's report")?);
        }
        Ok(suites)
    }

    /// Ginkgo's own program writes all reports into one folder, which must stay the user's.
    fn report(&self, scratch: &Path) -> PathBuf {
        let name = format!("kind-e2e-{}.json", cache::fingerprint([scratch.display().to_string()]));
        if self.is_go_test { scratch } else { &self.output_dir }.join(name)
    }

    fn own_report(&self, flag: &str) -> Option<PathBuf> {
        self.clone().take(&[flag]).map(|name| self.output_dir.join(name))
    }

    /// Removes Ginkgo's flags of these names, and returns the last value.
    fn take(&mut self, names: &[&str]) -> Option<String> {
        let prefixed: Vec<_> = names.iter().map(|name| format!("ginkgo.{name}")).collect();
        let of_go_test =
            flags::take(&mut self.before, &prefixed.iter().map(String::as_str).collect::<Vec<_>>());
        flags::take(&mut self.after, names).or(of_go_test)
    }
}
