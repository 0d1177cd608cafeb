//! The build that an upgrade starts from: `[operator.previous]`, or `--previous`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::chain;
use regex::regex;
use serde_json::json;

use super::{Image, LocalProcess, Overridable, Package, Project, operator::OperatorTable};

/// The files that a command may name, and that configure or start a program without being one.
const SETTINGS_FILES: [&str; 8] = ["yaml", "yml", "json", "toml", "conf", "ini", "env", "sh"];

#[derive(Clone)]
pub(crate) struct Previous {
    /// For a commit, it is empty until `read_from` has filled it.
    pub package: Package,
    /// `None` if it cannot run on `bare`.
    pub local: Option<LocalProcess>,
    /// The commit as the user has named it.
    pub commit: Option<String>,
    /// How that commit is built and deployed.
    table: OperatorTable,
}

impl Previous {
    /// `own` is the table `[operator]`, and `current` is its package.
    pub(super) fn load(
        table: Option<OperatorTable>,
        commit: Option<&str>,
        own: OperatorTable,
        current: &Package,
        project: &Project,
    ) -> Result<Option<Self>> {
        // A table that describes another build, such as a released image, yields to the flag.
        let table = table.filter(|table| commit.is_none() || table.git.is_some());
        let Some(mut table) = table.or(commit.map(|_| OperatorTable::default())) else { return Ok(None) };
        ensure!(table.namespace.is_none(), "an upgrade stays in its namespace; remove `namespace`");
        let (commit, local) = (commit.map(str::to_owned).or(table.git.take()), table.local.take());
        (table.namespace, table.git) = (Some(current.namespace.clone()), None);
        table.env.get_or_insert_with(|| current.env.clone());
        table.leave_out.extend(own.leave_out);
        if table.has_source() {
            ensure!(table.helm.is_some() == own.helm.is_some(), "Helm must deploy both builds, or neither");
            table.helm.iter_mut().zip(&own.helm).for_each(|(old, new)| old.release.clone_from(&new.release));
        }
        if commit.is_none() {
            let package = described(table.clone(), local.is_some(), current, project)?;
            let local = local_of(local, own.local, &package, current)?;
            return Ok(Some(Self { package, local, commit, table }));
        }
        ensure!(table.images.is_empty(), "with `git`, the images of [operator] are built; remove `images`");
        if !table.has_source() {
            (table.manifests, table.kustomize, table.helm, table.command) =
                (own.manifests, own.kustomize, own.helm, own.command);
        }
        table.images = own.images;
        let is_inherited = local.is_none();
        let mut previous = Self { package: Package::default(), local: local.or(own.local), commit, table };
        // An absolute path into the project would lead to the current build.
        let own_folder = project.dir().to_string_lossy();
        let relative = |piece: &str| match piece.strip_prefix(&*own_folder) {
            Some(rest) if rest.is_empty() || rest.starts_with(['/', ':', ' ']) => format!(".{rest}"),
            _ => piece.to_owned(),
        };
        previous.texts().for_each(|text| {
            *text = text.split_inclusive(['=', ':', ' ', '"', '\'']).map(relative).collect()
        });
        previous.local.take_if(|local| is_inherited && !runs_from_the_project(local, project.dir()));
        Ok(Some(previous))
    }

    /// Each setting that may be a path, or may have one in it.
    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let OperatorTable { manifests, kustomize, helm, command, images, .. } = &mut self.table;
        let charts = helm.iter_mut().flat_map(|helm| chain!([&mut helm.chart], &mut helm.values));
        let commands = chain!(command, images.iter_mut().flat_map(|image| &mut image.build));
        let of_local = self.local.iter_mut().flat_map(|local| {
            chain!(
                local.build.iter_mut().flat_map(|it| &mut it.0),
                &mut local.command.0,
                local.env.values_mut()
            )
        });
        let paths = chain!(manifests, kustomize, charts).map(|path| &mut path.0);
        chain!(paths, commands.flat_map(|command| &mut command.0), of_local)
    }

    /// The paths that the settings name, each with whether it deploys, configures or starts the operator. Any other
    /// may be the operator's own code.
    pub fn named_paths(&self) -> Vec<(PathBuf, bool)> {
        let table = &self.table;
        let sources: Vec<_> = chain!(&table.manifests, &table.kustomize).map(|path| &path.0).collect();
        let judged = |text: &mut String| {
            let path = PathBuf::from(text.split_once('=').map_or(&**text, |(_, value)| value));
            let has_settings = path.extension().is_some_and(|end| SETTINGS_FILES.iter().any(|it| end == *it));
            (path, has_settings || sources.contains(&&*text))
        };
        let dockerfiles = table.images.iter().flat_map(|image| image.dockerfile.clone());
        let mut copy = self.clone();
        chain!(copy.texts().map(judged), dockerfiles.map(|path| (path, true))).collect()
    }

    /// Reads the commit's manifests from `dir`, the project's folder in its checkout. `id` tells its files from those of other checkouts.
    pub fn read_from(&mut self, dir: &Path, id: &str) -> Result<()> {
        let mut table = self.table.clone();
        table.images.iter_mut().for_each(|image| image.sources.clear());
        self.package = table.package("operator", self.local.is_some(), &Project::at(dir.to_owned()))?;
        let Package { images, replaced_images, checkout, command, .. } = &mut self.package;
        (*replaced_images, *checkout) = (images.clone(), Some(dir.to_owned()));
        for image in images.iter_mut().filter(|image| image.is_built()) {
            let name = image.name.0.clone();
            let repository =
                name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(&*name, |it| it.0);
            (image.name.0, image.checkout) = (format!("{repository}:{id}"), checkout.clone());
            for word in chain!(&mut image.build, &mut *command).flat_map(|command| &mut command.0) {
                let pieces = word.split_inclusive(['=', ' ']).map(|piece| match piece.strip_prefix(&name) {
                    Some(rest @ ("" | " ")) if name.contains(':') || *word != name => {
                        format!("{}{rest}", image.name.0)
                    }
                    _ => piece.to_owned(),
                });
                *word = pieces.collect();
            }
        }
        if let Some(local) = &mut self.local {
            (local.checkout, local.checkout_id, local.built) =
                (Some(dir.to_owned()), id.to_owned(), Default::default());
        }
        Ok(())
    }
}

/// Whether a command runs what its folder holds. One that names a program elsewhere would run the same for each commit.
fn runs_from_the_project(local: &LocalProcess, project: &Path) -> bool {
    let words = &local.command.0;
    let is_near =
        |word: &String| !word.starts_with('/') && (word.contains('/') || project.join(word).is_file());
    let is_found_by_a_tool = |word: &String| matches!(&**word, "run" | "-c" | "start" | "exec:java" | "make");
    // Python finds a module that is installed for editing in the working tree, wherever it runs.
    let has_module = |pair: &[String]| {
        let (top, paths) = (pair[1].split('.').next().unwrap_or_default(), local.env.get("PYTHONPATH"));
        let mut folders =
            paths.into_iter().flat_map(|it| it.split(':')).filter(|it| !it.starts_with('/')).chain(["."]);
        pair[0] == "-m"
            && folders
                .any(|it| [top, &format!("{top}.py")].iter().any(|name| project.join(it).join(name).exists()))
    };
    let program = Path::new(&words[0]).file_name().unwrap_or_default().to_string_lossy();
    let is_a_tool = regex!(r"^(go|cargo|make|env|(ba)?sh|python[\d.]*|kopf|uv|poetry|java|mvn|gradle|node|npm|npx|yarn|dotnet|ruby|bundle)$").is_match(&program);
    let is_led_there = words.windows(2).any(has_module)
        || words.iter().any(|word| is_near(word) || is_found_by_a_tool(word));
    is_near(&words[0]) || (is_a_tool && is_led_there)
}

/// The package of a table with no commit. Without sources of its own, it has those of `current`.
fn described(table: OperatorTable, has_local: bool, current: &Package, project: &Project) -> Result<Package> {
    for Image { name: Overridable(name), .. } in &table.images {
        let is_shared = current.images.iter().any(|new| new.is(&json!(name)));
        ensure!(!is_shared, "{name} is an image of [operator] too; give the previous build another tag");
    }
    let has_source = table.has_source();
    let previous = table.package(&current.key, true, project)?;
    if has_source {
        return Ok(previous);
    }
    ensure!(
        previous.images.len() <= current.images.len() && (has_local || !previous.images.is_empty()),
        "give it `git`, `local`, its own `manifests`, `kustomize`, `helm` or `command`, or `images` that replace those of [operator] in order"
    );
    let (replaced, shared) = current.images.split_at(previous.images.len());
    let images = [previous.images, shared.to_vec()].concat();
    Ok(Package { images, replaced_images: replaced.to_vec(), env: previous.env, ..current.clone() })
}

/// How a build with no commit runs on `bare`. The current program stands for it only if `env` alone tells them apart.
fn local_of(
    given: Option<LocalProcess>,
    own: Option<LocalProcess>,
    package: &Package,
    current: &Package,
) -> Result<Option<LocalProcess>> {
    let has_same_env = package.env == current.env;
    let is_the_same =
        given.iter().zip(&own).any(|(old, new)| old.command.0 == new.command.0 && old.env == new.env);
    ensure!(
        !(is_the_same && has_same_env),
        "`local` starts the same program as in [operator], so an upgrade would test nothing; name the earlier one"
    );
    let has_same_sources = package.objects == current.objects
        && package.kustomize == current.kustomize
        && package.helm.is_none()
        && package.command.is_none()
        && package.images.is_empty();
    Ok(given.or(own.filter(|_| has_same_sources && !has_same_env)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn previous(text: &str, commit: Option<&str>) -> Result<Previous> {
        let table: OperatorTable = toml::from_str(text)?;
        Ok(table.load(&Project::at("/project".into()), commit)?.previous.unwrap())
    }

    #[test]
    fn a_commit_is_built_under_a_tag_of_its_own_and_apart_from_the_working_tree() {
        let text = "command = ['make', 'deploy', 'IMG=host:5000/op:e2e']
            images = [{ name = 'host:5000/op:e2e', build = ['make', 'IMG=host:5000/op:e2e'] }, { name = 'db:7' }]
            local.command = ['/project/bin/op', '--config=/project/op.yaml']
            previous.images = [{ name = 'op:v1' }]";
        let mut previous = previous(text, Some("main")).unwrap();
        assert!(previous.named_paths().contains(&("./op.yaml".into(), true)));
        assert!(previous.named_paths().contains(&("./bin/op".into(), false)));
        previous.read_from(Path::new("/checkout"), "abc").unwrap();
        let Package { images, command, .. } = previous.package;
        assert_eq!([&images[0].name.0, &images[1].name.0], ["host:5000/op:abc", "db:7"]);
        assert_eq!(images[0].build.as_ref().unwrap().0[1], "IMG=host:5000/op:abc");
        assert_eq!(command.unwrap().0[2], "IMG=host:5000/op:abc");
    }

    #[test]
    fn a_program_outside_the_project_does_not_stand_for_a_commit() {
        for (command, runs) in [
            ("'/usr/bin/op', 'start', 'conf/a.yaml'", false),
            ("'op'", false),
            ("'go', 'run', '.'", true),
            ("'/usr/bin/python3', '-m', 'installed'", false),
        ] {
            let previous = previous(&format!("local.command = [{command}]"), Some("main")).unwrap();
            assert_eq!(previous.local.is_some(), runs, "{command}");
        }
    }

    #[test]
    fn a_module_or_a_folder_of_the_project_is_taken_from_the_commit() {
        let project = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(project.path().join("src/op")).unwrap();
        let local = |text: &str| {
            let table: OperatorTable =
                toml::from_str(&text.replace("DIR", &project.path().to_string_lossy())).unwrap();
            table.load(&Project::at(project.path().into()), Some("main")).unwrap().previous.unwrap().local
        };
        let module = "local.command = ['python', '-m', 'op.main']\n";
        assert!(local(module).is_none());
        assert_eq!(
            local(&format!("{module}local.env.PYTHONPATH = 'DIR:DIR/src'")).unwrap().env["PYTHONPATH"],
            ".:./src"
        );
        assert_eq!(local("local.command = ['go', '-C', 'DIR', 'run', '.']").unwrap().command.0[2], ".");
    }

    #[test]
    fn the_current_program_does_not_stand_for_a_released_one() {
        let own = "command = ['make']\nimages = [{ name = 'op' }]\nlocal.command = ['op']\n";
        let of =
            |table: &str| previous(&format!("{own}previous = {table}"), None).map(|it| it.local.is_some());
        assert!(!of("{ images = [{ name = 'op:v1' }], env = { A = 'b' } }").unwrap());
        assert!(!of("{ command = ['make', 'old'] }").unwrap());
        assert!(of("{ local.command = ['old'] }").unwrap());
        assert!(of("{ local.command = ['op'] }").unwrap_err().to_string().contains("previous"));
    }
}
