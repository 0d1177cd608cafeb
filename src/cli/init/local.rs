//! Works out `[operator.local]`: the program from the source, and its arguments from the container.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use serde_json::Value;

use super::files::{Files, folder_of, is_aside, text_of};
use crate::{
    operator::{Manager, VOLUMES, WEBHOOK_PORT},
    tools::{Cmd, items, text},
};

const GO_PROGRAM: &str = "bin/e2e-operator";
const ANY_PORT: &str = "127.0.0.1:0";

#[derive(Default, Serialize)]
pub(super) struct Local {
    pub build: Vec<String>,
    command: Vec<String>,
    env: BTreeMap<String, String>,
    /// The source of the program's `main`.
    #[serde(skip)]
    main: String,
}

impl Local {
    pub async fn find(
        files: &Files,
        manager: Manager<'_>,
        namespace: &str,
        dockerfile: Option<&str>,
        gaps: &mut Vec<String>,
    ) -> Option<Self> {
        let dockerfile = dockerfile.map(|path| text_of(Path::new(path))).unwrap_or_default();
        let found = match in_go(files, &dockerfile) {
            Some(local) => Some(local),
            None => in_rust(&dockerfile).await,
        };
        let Some(mut local) = found else {
            gaps.push("There is no Go or Rust program here. For `--provider bare`, say in [operator.local] how the operator starts.".to_owned());
            return None;
        };
        for variable in items(&manager.container["env"]) {
            let name = text(&variable["name"]);
            match value_of(variable, manager, namespace) {
                Some(value) => _ = local.env.insert(name.to_owned(), in_volumes(&local.expand(&value), manager)),
                None => gaps.push(format!("The container's variable {name} is known only in a pod. If the operator needs it, set it in [operator.local].")),
            }
        }
        let words: Vec<_> =
            items(&manager.container["command"]).chain(items(&manager.container["args"])).map(text).collect();
        if words.first().is_some_and(|program| program.ends_with("sh")) {
            gaps.push(
                "The container starts a shell. Add the operator's own arguments to [operator.local]."
                    .to_owned(),
            );
        } else {
            local.add_arguments(&words[usize::from(manager.container["command"][0].is_string())..], manager);
        }
        Some(local)
    }

    /// Replaces each `$(NAME)`, as a kubelet does.
    fn expand(&self, word: &str) -> String {
        self.env
            .iter()
            .fold(word.to_owned(), |word, (name, value)| word.replace(&format!("$({name})"), value))
    }

    /// Outside a pod, the process has no election and no fixed port, so that several can run on one machine.
    fn add_arguments(&mut self, words: &[&str], manager: Manager<'_>) {
        let mut words = words.iter().map(|word| self.expand(word)).collect::<Vec<_>>().into_iter().peekable();
        while let Some(word) = words.next() {
            let (flag, value) =
                word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value)));
            let is_address = flag.ends_with("-address") || flag.ends_with("-addr");
            if flag.starts_with('-') && (is_address || flag.ends_with("-webhook-port")) {
                let value = value
                    .map(str::to_owned)
                    .or_else(|| words.next_if(|next| !next.starts_with('-')))
                    .unwrap_or_default();
                let listens = ["0.0.0.0:", "127.0.0.1:", ":"].iter().any(|start| value.starts_with(start));
                let address = if listens { ANY_PORT } else { &value };
                self.command.push(format!("{flag}={}", if is_address { address } else { WEBHOOK_PORT }));
            } else if flag.ends_with("-leader-elect") || flag.ends_with("-leader-election") {
                self.command.push(format!("{flag}=false"));
            } else if let Some(value) = value {
                self.command.push(format!("{flag}={}", in_volumes(value, manager)));
            } else {
                self.command.push(in_volumes(&word, manager));
            }
        }
        // The container may leave these flags at their defaults.
        for (flag, value) in
            [("health-probe-bind-address", ANY_PORT), ("metrics-bind-address", "0"), ("metrics-addr", "0")]
        {
            if self.main.contains(&format!("\"{flag}\""))
                && !self.command.iter().any(|word| word.contains(flag))
            {
                self.command.push(format!("--{flag}={value}"));
            }
        }
    }
}

fn value_of(variable: &Value, manager: Manager<'_>, namespace: &str) -> Option<String> {
    let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
        None if variable["valueFrom"].is_null() => text(&variable["value"]),
        Some("metadata.namespace") => namespace,
        Some("metadata.name") => text(&manager.workload["metadata"]["name"]),
        Some("spec.serviceAccountName") => manager.service_account(),
        Some("status.podIP" | "status.hostIP") => "127.0.0.1",
        Some(path) if path.starts_with("metadata.annotations") => "",
        _ => return None,
    };
    Some(value.to_owned())
}

/// A path in one of the container's volumes is below `$(VOLUMES)` for the process.
fn in_volumes(value: &str, manager: Manager<'_>) -> String {
    let mut mounts = manager.mounts().filter_map(|(mount, _)| mount["mountPath"].as_str());
    let is_mounted = mounts.any(|path| Path::new(value).starts_with(path));
    if is_mounted { format!("{VOLUMES}{value}") } else { value.to_owned() }
}

fn in_go(files: &Files, dockerfile: &str) -> Option<Local> {
    let sources = files.paths.iter().filter(|path| {
        path.extension().is_some_and(|end| end == "go") && !is_aside(path) && Path::new("go.mod").exists()
    });
    let mains = sources
        .map(|path| (folder_of(path), text_of(path)))
        .filter(|(_, source)| source.contains("\nfunc main()") && !source.contains("go:build ignore"));
    let (folder, main) = mains.min_by_key(|(folder, source)| {
        let is_named = folder == "."
            || ["cmd", "manager", "operator", "controller"].iter().any(|word| folder.ends_with(word));
        let is_built = folder != "."
            && dockerfile.lines().any(|line| line.contains("go build") && line.contains(folder));
        (!is_named, !source.contains("NewManager("), !is_built)
    })?;
    let package = if folder == "." { folder } else { format!("./{folder}") };
    let build = ["go", "build", "-buildvcs=false", "-o", GO_PROGRAM, &package].map(str::to_owned).into();
    Some(Local { build, command: vec![GO_PROGRAM.to_owned()], main, ..Local::default() })
}

async fn in_rust(dockerfile: &str) -> Option<Local> {
    Path::new("Cargo.toml").exists().then_some(())?;
    let query = Cmd::new("cargo").args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    let metadata: Value = serde_json::from_str(&query.run().await.ok()?).ok()?;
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
    Some(Local { build, command: run.map(str::to_owned).into(), ..Local::default() })
}
