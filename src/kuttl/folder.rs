//! Reading one case's folder into its steps.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use kube::core::{Selector, SelectorExt};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    file_name::{FileName, Role},
    kinds::{TestAssert, TestFile, TestStep},
    step::{Step, Written},
    unchecked,
    words::expand,
};
use crate::{
    config::{KuttlSettings, read_kuttl_object},
    manifest,
    output::Warning,
};

struct Reader<'a> {
    dir: &'a Path,
    settings: &'a KuttlSettings,
    warnings: Vec<Warning>,
    /// The files that belong to no step.
    unread: Vec<PathBuf>,
    /// The text of every TestStep and TestAssert, which may name such a file.
    references: String,
}

pub(super) fn read(dir: &Path, settings: &KuttlSettings) -> Result<(Vec<Step>, Vec<Warning>)> {
    let mut reader =
        Reader { dir, settings, warnings: Vec::new(), unread: Vec::new(), references: String::new() };
    let mut steps = Vec::new();
    for (index, files) in reader.files_by_step()? {
        let mut step = Step { index, title: index.to_string(), ..Step::default() };
        for file in files {
            reader.add_file(&mut step, &file).with_context(|| format!("in {}", file.display()))?;
        }
        steps.push(step);
    }
    let unread = reader.unread.iter().filter_map(|file| unchecked::of_unread_file(file, &reader.references));
    reader.warnings.extend(unread);
    Ok((steps, reader.warnings))
}

impl Reader<'_> {
    fn files_by_step(&mut self) -> Result<BTreeMap<u32, Vec<PathBuf>>> {
        let ignored =
            self.settings.suite.ignore_files.iter().flatten().map(|pattern| glob::Pattern::new(pattern));
        let ignored: Vec<_> = ignored.collect::<Result<_, _>>().context("in `ignoreFiles`")?;
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for path in entries(self.dir)? {
            let name = name_of(&path);
            match FileName::parse(&name).and_then(|parsed| parsed.index) {
                _ if ignored.iter().any(|pattern| pattern.matches(&name)) => {}
                Some(index) if path.is_dir() => steps.entry(index).or_default().extend(entries(&path)?),
                Some(index) => steps.entry(index).or_default().push(path),
                None => self.unread.push(path),
            }
        }
        Ok(steps)
    }

    fn add_file(&mut self, step: &mut Step, file: &Path) -> Result<()> {
        let name = name_of(file);
        let parsed =
            FileName::parse(&name).context("a step's folder may hold only files named WORDS.yaml")?;
        ensure!(
            !parsed.is_template,
            "Go templates (.gotmpl.yaml) are not supported; use a script with $NAMESPACE"
        );
        let (selectors, objects): (Vec<_>, Vec<_>) =
            self.objects(file)?.into_iter().partition(|written| written.object["kind"] == "TestFile");
        ensure!(selectors.len() <= 1, "a file may hold one TestFile");
        if let Some(Written { object, .. }) = selectors.into_iter().next() {
            // As in Kubernetes, a missing selector matches nothing, so the file is then skipped.
            let TestFile { test_run_selector } = self.typed(object, &name)?;
            let selector = test_run_selector.map(Selector::try_from).transpose()?;
            if !selector.is_some_and(|selector| selector.matches(&self.settings.labels)) {
                return Ok(());
            }
        }
        if parsed.role == Role::Apply {
            if step.title == step.index.to_string() {
                step.title = format!("{}-{}", step.index, parsed.words);
            }
            if matches!(parsed.words.split('-').next(), Some("error" | "asserts")) {
                self.warnings.push(Warning::serious(format!(
                    "{name} is applied, not checked; the words for a check are `assert` and `errors`"
                )));
            }
        }
        self.add_objects(step, parsed.role, objects, &name)
    }

    fn add_objects(&mut self, step: &mut Step, role: Role, objects: Vec<Written>, file: &str) -> Result<()> {
        if objects.is_empty() && role != Role::Apply {
            self.warnings.push(Warning::serious(format!("{file} holds no object, so it checks nothing")));
        }
        let mut named_files = Vec::new();
        for Written { object, place } in objects {
            match (role, object["kind"].as_str()) {
                (Role::Apply, Some("TestStep")) => {
                    let settings: TestStep = self.typed(object, file)?;
                    settings.check()?;
                    ensure!(step.settings.is_none(), "step {} has two TestSteps; join them", step.index);
                    if !settings.metadata.name.is_empty() {
                        step.title = format!("{}-{}", step.index, settings.metadata.name);
                    }
                    let lists = [
                        (Role::Apply, &settings.apply),
                        (Role::Assert, &settings.assert),
                        (Role::Errors, &settings.error),
                    ];
                    for (role, paths) in lists {
                        named_files.extend(paths.iter().map(|path| (role, path.clone())));
                    }
                    self.warnings.extend(unchecked::of_deletions(&settings).map(|warning| warning.of(file)));
                    (step.settings, step.settings_place) = (Some(settings), place);
                }
                (Role::Assert, Some("TestAssert")) => {
                    if let Some(earlier) =
                        step.assert_place.replace(place).filter(|_| step.assert.asserts_something())
                    {
                        let text = format!(
                            "its TestAssert replaces the one at {earlier}, whose checks never run, in kuttl too; join them"
                        );
                        self.warnings.push(Warning::serious(text).of(file));
                    }
                    step.assert = self.typed::<TestAssert>(object, file)?;
                    step.assert.check()?;
                    let complaints =
                        step.assert.collectors.iter().filter_map(|collector| collector.command().err());
                    self.warnings.extend(complaints.map(|complaint| Warning::minor(complaint).of(file)));
                }
                (_, Some("TestStep")) => bail!("a TestStep cannot be in an assert or errors file; move it"),
                (_, Some("TestAssert")) => {
                    bail!("a TestAssert belongs in a file named NN-assert.yaml; move it")
                }
                (Role::Apply, _) => step.apply.push(Written { object, place }),
                (Role::Assert, _) => step.present.push(Written { object, place }),
                (Role::Errors, _) => step.absent.push(Written { object, place }),
            }
        }
        for (role, path) in named_files {
            let path = expand(&path, |name| std::env::var(name).ok());
            ensure!(
                !path.contains("://"),
                "a URL in a TestStep is not supported; save {path} beside the case"
            );
            let path = self.dir.join(path);
            let is_yaml =
                |file: &PathBuf| file.extension().is_some_and(|ending| ending == "yaml") && !file.is_dir();
            let (files, others): (Vec<_>, Vec<_>) = if path.is_dir() {
                entries(&path)?.into_iter().partition(is_yaml)
            } else {
                (vec![path.clone()], Vec::new())
            };
            let is_a_manifest = |file: &&PathBuf| {
                file.is_dir() || file.extension().is_some_and(|ending| ending == "yml" || ending == "json")
            };
            for other in others.iter().filter(is_a_manifest) {
                let text = format!(
                    "{} is passed over, by kuttl too; only the .yaml files of a folder are read",
                    shown(other)
                );
                self.warnings.push(Warning::serious(text));
            }
            if files.is_empty() && others.is_empty() && role != Role::Apply {
                self.warnings
                    .push(Warning::serious(format!("{} is empty, so it checks nothing", shown(&path))));
            }
            for file in files {
                let added = self
                    .objects(&file)
                    .and_then(|objects| self.add_objects(step, role, objects, &name_of(&file)));
                added.with_context(|| format!("in {}", file.display()))?;
            }
        }
        Ok(())
    }

    fn objects(&mut self, file: &Path) -> Result<Vec<Written>> {
        let (objects, duplicate) = manifest::numbered_objects(&manifest::read_text(file)?)?;
        let warning = |duplicate| {
            Warning::serious(format!("the last of two equal keys counts: {duplicate}")).of(name_of(file))
        };
        self.warnings.extend(duplicate.map(warning));
        let file = shown(file);
        let written = |(line, object)| Written { object, place: format!("{file}:{line}") };
        Ok(objects.into_iter().map(written).collect())
    }

    fn typed<T: DeserializeOwned>(&mut self, object: Value, file: &str) -> Result<T> {
        self.references += &object.to_string();
        let mut warnings = Vec::new();
        let typed = read_kuttl_object(object, &mut warnings);
        self.warnings.extend(warnings.into_iter().map(|warning| warning.of(file)));
        typed
    }
}

/// A path from the current folder if it is in there, so that a terminal or an editor can open it.
fn shown(path: &Path) -> String {
    let inside = std::env::current_dir().ok().and_then(|current| path.strip_prefix(current).ok());
    inside.unwrap_or(path).display().to_string()
}

/// What a folder holds, in name order.
pub(super) fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let read = || dir.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
    let mut paths = read().with_context(|| format!("cannot read {}", dir.display()))?;
    paths.retain(|path| !manifest::is_editor_file(path));
    paths.sort();
    Ok(paths)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
