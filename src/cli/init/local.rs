//! Works out `[operator.local]`: which program of the project the container runs. All else comes from its pod at each run.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::{
    dockerfile::Dockerfile,
    files::{Files, folder_of, is_aside, text_of},
};
use crate::{
    operator::{ARGS, Manager},
    run,
    tools::{Cmd, items, text},
};

const GO_PROGRAM: &str = "bin/e2e-operator";

#[derive(Default, Serialize)]
pub(super) struct Local {
    build: Vec<String>,
    command: Vec<String>,
}

impl Local {
    pub fn find(
        files: &Files,
        manager: Manager<'_>,
        dockerfile: &Dockerfile,
        gaps: &mut Vec<String>,
    ) -> Option<Self> {
        // The container's `command` replaces both parts of the image's, and its `args` only the second.
        let [command, args] = ["command", "args"]
            .map(|key| Vec::from_iter(items(&manager.container[key]).map(|word| text(word).to_owned())));
        let of_the_image = match (command.is_empty(), args.is_empty()) {
            (false, _) => Vec::new(),
            (true, false) => dockerfile.words("ENTRYPOINT"),
            (true, true) => [dockerfile.words("ENTRYPOINT"), dockerfile.words("CMD")].concat(),
        };
        let all = [&of_the_image[..], &command, &args].concat();
        let Some(mut local) = in_go(files, &dockerfile.text).or_else(|| in_rust(&dockerfile.text)) else {
            return interpreted(&all, dockerfile, gaps);
        };
        let is_a_shell = |program: &String| program.ends_with("sh") && all.iter().any(|word| word == "-c");
        if all.first().is_some_and(is_a_shell) {
            gaps.push(
                "The container starts a shell. Add the operator's own arguments to [operator.local]."
                    .to_owned(),
            );
            return Some(local);
        }
        // An init such as tini has the program after `--`.
        let start = of_the_image.iter().position(|word| word == "--").map_or(1, |at| at + 2);
        local.command.extend(of_the_image.into_iter().skip(start).chain([ARGS.to_owned()]));
        for word in args.iter().filter(|word| comes_from_an_init_container(word, manager)) {
            // Of a flag that is given twice, the last value counts.
            let emptied = word.split_once('=').map(|(flag, _)| format!("{flag}="));
            let advice = if emptied.is_some() {
                "It is left empty in [operator.local]"
            } else {
                "Give it another in [operator.local]"
            };
            gaps.push(format!(
                "The file in {word} comes from an init container, and none runs on `bare`. {advice}."
            ));
            local.command.extend(emptied);
        }
        Some(local)
    }

    /// The file in the project that its build writes, outside the language's own folder.
    pub fn output(&self) -> Option<&'static str> {
        (self.command[0] == GO_PROGRAM).then_some(GO_PROGRAM)
    }

    pub fn in_short(&self) -> String {
        if self.build.is_empty() { &self.command } else { &self.build }.join(" ")
    }
}

fn comes_from_an_init_container(word: &str, manager: Manager<'_>) -> bool {
    let mut filled =
        items(&manager.pod()["initContainers"]).flat_map(|container| items(&container["volumeMounts"]));
    let path = Path::new(word.split_once('=').map_or(word, |(_, value)| value));
    let mount = manager.mounts().find(|(mount, volume)| {
        volume["emptyDir"].is_object() && path.starts_with(text(&mount["mountPath"]))
    });
    mount.is_some_and(|(mount, _)| filled.any(|other| other["name"] == mount["name"]))
}

/// The container's own command, if that runs a file which the Dockerfile copies from the project.
fn interpreted(words: &[String], dockerfile: &Dockerfile, gaps: &mut Vec<String>) -> Option<Local> {
    let has_source = words.iter().any(|word| dockerfile.source_of(word).is_some())
        || words.iter().any(|word| word == "-m");
    if !has_source {
        gaps.push("It is not clear which program here the container runs. For `--provider bare`, say in [operator.local] how the operator starts.".to_owned());
        return None;
    }
    let mut command: Vec<_> =
        words.iter().map(|word| dockerfile.source_of(word).unwrap_or(word.clone())).collect();
    command[0] = match dockerfile.source_of(&words[0]) {
        Some(script) => format!("./{script}"),
        None => words[0].rsplit('/').next().unwrap_or_default().to_owned(),
    };
    if which::which(&command[0]).is_err() {
        gaps.push(format!(
            "{} is not installed. Install it and the operator's dependencies, as the Dockerfile does.",
            command[0]
        ));
    }
    Some(Local { command, ..Local::default() })
}

fn in_go(files: &Files, dockerfile: &str) -> Option<Local> {
    let sources = files.paths.iter().filter(|path| {
        path.extension().is_some_and(|end| end == "go") && !is_aside(path) && Path::new("go.mod").exists()
    });
    let mains = sources
        .map(|path| (folder_of(path), text_of(path)))
        .filter(|(_, source)| source.contains("\nfunc main()") && !source.contains("go:build ignore"));
    let built = || {
        dockerfile
            .lines()
            .filter(|line| line.contains("go build"))
            .filter_map(|line| line.split_whitespace().last())
    };
    let package_of =
        |word: &str| if word.ends_with(".go") { folder_of(Path::new(word)) } else { word.to_owned() };
    let (folder, _) = mains.min_by_key(|(folder, source)| {
        let is_named = folder == "."
            || ["cmd", "manager", "operator", "controller"].iter().any(|word| folder.ends_with(word));
        let is_built =
            built().any(|word| Path::new(".").join(package_of(word)) == Path::new(".").join(folder));
        (!is_built, !is_named, !source.contains("NewManager("))
    })?;
    let package = if folder == "." { folder } else { format!("./{folder}") };
    let build = ["go", "build", "-buildvcs=false", "-o", GO_PROGRAM, &package].map(str::to_owned).into();
    Some(Local { build, command: vec![GO_PROGRAM.to_owned()] })
}

fn in_rust(dockerfile: &str) -> Option<Local> {
    Path::new("Cargo.toml").exists().then_some(())?;
    let query = Cmd::new("cargo").args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    let metadata: Value = serde_json::from_str(&run::on_a_runtime(query.run()).ok()?).ok()?;
    let targets = items(&metadata["packages"])
        .flat_map(|package| items(&package["targets"]).map(move |target| (package, target)));
    let (package, target) =
        targets.filter(|(_, target)| target["kind"][0] == "bin").min_by_key(|(package, target)| {
            let name = text(&target["name"]);
            let is_named = name.ends_with("operator") || name.ends_with("controller");
            (name.contains("crd"), package["default_run"] != name, !dockerfile.contains(name), !is_named)
        })?;
    let (package, bin) = (text(&package["name"]), text(&target["name"]));
    let build = ["cargo", "build", "--package", package, "--bin", bin].map(str::to_owned).into();
    let run = ["cargo", "run", "--quiet", "--package", package, "--bin", bin, "--"];
    Some(Local { build, command: run.map(str::to_owned).into() })
}
