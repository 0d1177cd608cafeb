//! Finds the end-to-end tests that the project already has.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use serde::Serialize;

use super::files::{Files, folder_of, is_in, shown, text_of};
use crate::tools::text;

/// Words in a suite's source that show that it deploys an operator, or makes a cluster, itself.
const SETS_ITSELF_UP: [&str; 8] = [
    "\"deploy\"",
    "make deploy",
    "docker-build",
    "\"helm\"",
    "helm install",
    "kind create",
    "kind.New",
    "envtest.Environment",
];

/// Words in a test's source that show that it takes a cluster from a kubeconfig.
const USES_A_CLUSTER: [&str; 7] = [
    "GetConfig()",
    "GetConfigOrDie()",
    "clientcmd.",
    "\"kubectl\"",
    "e2e-framework",
    "load_kube_config",
    "UseExistingCluster",
];
/// The tests in these folders stand beside the code that they test.
const UNIT_FOLDERS: [&str; 7] = ["internal", "pkg", "api", "apis", "cmd", "controllers", "src"];

const CHAINSAW_FILES: [&str; 2] = ["chainsaw-test.yaml", "chainsaw-test.yml"];

#[derive(Default, Serialize)]
pub(super) struct Found {
    has_kuttl_config: bool,
    /// A kuttl-test.yaml elsewhere than in the project's folder.
    kuttl_config: Option<String>,
    kuttl_dirs: Vec<String>,
    entries: Vec<Entry>,
}

/// An entry of `[[tests]]`.
#[derive(Default, Serialize)]
struct Entry {
    name: String,
    framework: &'static str,
    command: Vec<String>,
    dir: Option<String>,
    sets_itself_up: bool,
}

impl Entry {
    fn can_start(&self) -> bool {
        which::which(&self.command[0]).is_ok()
    }
}

fn is_python_test(path: &Path) -> bool {
    path.file_name()
        .map(|name| name.to_string_lossy())
        .is_some_and(|name| name.starts_with("test") && name.ends_with(".py"))
}

impl Found {
    pub fn among(files: &Files, gaps: &mut Vec<String>) -> Self {
        let mut found = Self::default();
        found.find_kuttl(files);
        found.entries.extend(chainsaw(files));
        let mut suites = BTreeMap::<&Path, Vec<&PathBuf>>::new();
        let is_e2e =
            |folder: &&Path| folder.file_name().is_some_and(|name| name.to_string_lossy().contains("e2e"));
        let is_a_test = |path: &&PathBuf| shown(path).ends_with("_test.go") || is_python_test(path);
        let roots = files.paths.iter().filter(is_a_test).filter_map(|path| {
            let own =
                path.parent().filter(|folder| !is_in(path, &UNIT_FOLDERS) && !folder.as_os_str().is_empty());
            path.ancestors().skip(1).filter(is_e2e).last().filter(|_| !is_in(path, &["internal"])).or(own)
        });
        for root in roots.collect::<BTreeSet<_>>() {
            suites.insert(root, files.paths.iter().filter(|path| path.starts_with(root)).collect());
        }
        let mut taken = Vec::<&Path>::new();
        for (folder, paths) in suites {
            let sources = |end: &str| -> Vec<_> {
                paths.iter().filter(|path| shown(path).ends_with(end)).map(|path| text_of(path)).collect()
            };
            let has = |words: &[&str]| {
                [".go", ".py"]
                    .into_iter()
                    .flat_map(sources)
                    .any(|source| words.iter().any(|it| source.contains(it)))
            };
            let is_end_to_end = is_e2e(&folder) || (has(&USES_A_CLUSTER) && !has(&["envtest.Environment"]));
            if !is_end_to_end || taken.iter().any(|outer| folder.starts_with(outer)) {
                continue;
            }
            taken.push(folder);
            let sets_itself_up = [".go", ".py", ".sh"]
                .into_iter()
                .flat_map(sources)
                .any(|source| SETS_ITSELF_UP.iter().any(|words| source.contains(words)));
            let of_python: Vec<_> =
                paths.iter().filter(|path| is_python_test(path)).map(|path| shown(path)).collect();
            // pytest finds a file such as tests.py only if it is named.
            let is_found = of_python.iter().any(|path| path.contains("/test_"));
            let pytest = (!of_python.is_empty()).then(|| Entry {
                framework: "pytest",
                command: [vec!["pytest".to_owned()], if is_found { vec![shown(folder)] } else { of_python }]
                    .concat(),
                ..Entry::default()
            });
            for entry in go(folder, &sources("_test.go")).into_iter().chain(pytest) {
                let earlier = found.entries.iter().filter(|other| other.framework == entry.framework).count();
                let name = if earlier == 0 {
                    entry.framework.to_owned()
                } else {
                    format!("{}-{}", entry.framework, earlier + 1)
                };
                if sets_itself_up {
                    gaps.push(format!("The tests in {} seem to deploy the operator themselves, so they are not in `suites`. `kind-e2e run {name}::` runs them.", folder.display()));
                }
                found.entries.push(Entry { name, sets_itself_up, ..entry });
            }
        }
        for entry in found.entries.iter().filter(|entry| !entry.sets_itself_up && !entry.can_start()) {
            gaps.push(format!(
                "{} is not installed, so {} is not in `suites`. Add it once it is.",
                entry.command[0], entry.name
            ));
        }
        found
    }

    /// The suites that can run beside an operator that the runner has deployed.
    pub fn suites(&self) -> impl Iterator<Item = String> {
        let has_kuttl = self.has_kuttl_config || self.kuttl_config.is_some() || !self.kuttl_dirs.is_empty();
        let others = self
            .entries
            .iter()
            .filter(|entry| !entry.sets_itself_up && entry.can_start())
            .map(|entry| entry.name.clone());
        has_kuttl.then(|| "kuttl".to_owned()).into_iter().chain(others)
    }

    fn find_kuttl(&mut self, files: &Files) {
        // kuttl reads `testDirs` from the folder in which it is started.
        let names_its_folders = |suite: &serde_json::Value| {
            suite["kind"] == "TestSuite"
                && suite["testDirs"].as_array().is_some_and(|dirs| {
                    !dirs.is_empty() && dirs.iter().all(|dir| Path::new(text(dir)).is_dir())
                })
        };
        match files.manifests.iter().find(|(_, objects)| objects.iter().any(names_its_folders)) {
            Some((path, _)) if path == Path::new("kuttl-test.yaml") => self.has_kuttl_config = true,
            Some((path, _)) => self.kuttl_config = Some(shown(path)),
            None => {
                let is_step = |path: &&PathBuf| {
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    name.starts_with(|c: char| c.is_ascii_digit())
                        && name.contains("-assert")
                        && !is_in(path, &["templates"])
                };
                let steps = files.paths.iter().filter(is_step);
                let folders: BTreeSet<_> = steps.filter_map(|path| path.parent().map(folder_of)).collect();
                let is_chainsaws =
                    |folder: &String| files.named(&CHAINSAW_FILES).any(|test| test.starts_with(folder));
                self.kuttl_dirs =
                    folders.into_iter().filter(|folder| folder != "." && !is_chainsaws(folder)).collect();
            }
        }
    }
}

fn chainsaw(files: &Files) -> Option<Entry> {
    let tests: Vec<_> = files.named(&CHAINSAW_FILES).collect();
    let mut folders = tests.first()?.ancestors().skip(1);
    let folder = folders.find(|folder| tests.iter().all(|test| test.starts_with(folder)))?;
    let mut command = vec!["chainsaw".to_owned(), "test".to_owned(), folder_of(&folder.join("test"))];
    let config = folder.ancestors().map(|folder| folder.join(".chainsaw.yaml")).find(|path| path.exists());
    command.extend(config.map(|path| format!("--config={}", path.display())));
    Some(Entry { name: "chainsaw".to_owned(), framework: "chainsaw", command, ..Entry::default() })
}

fn go(folder: &Path, sources: &[String]) -> Option<Entry> {
    sources.first()?;
    let constraints =
        sources.iter().filter_map(|source| source.lines().find_map(|line| line.strip_prefix("//go:build ")));
    let tags = constraints
        .filter_map(|tags| tags.split_whitespace().next())
        .filter(|tag| tag.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    let tags = tags.filter(|tag| *tag != "ignore").sorted().dedup().join(",");
    let module = folder.ancestors().find(|folder| folder.join("go.mod").exists())?;
    let packages = Path::new(".").join(folder.strip_prefix(module).ok()?).join("...");
    let words = ["go".to_owned(), "test".to_owned(), "-timeout=1h".to_owned()]
        .into_iter()
        .chain((!tags.is_empty()).then(|| format!("-tags={tags}")));
    Some(Entry {
        framework: if sources.iter().any(|source| source.contains("RunSpecs")) { "ginkgo" } else { "go" },
        command: words.chain([shown(&packages)]).collect(),
        dir: Some(shown(module)).filter(|dir| !dir.is_empty()),
        ..Entry::default()
    })
}
