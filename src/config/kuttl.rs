//! Finding the folders of kuttl cases, and reading kuttl-test.yaml.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Project, RunArgs};
use crate::{manifest, output::Warning};

/// Keys that get a warning and are ignored. They affect only kuttl's own cluster, log or report.
const WITHOUT_EFFECT: [&str; 8] = [
    "attachControlPlaneOutput",
    "controlPlaneArgs",
    "kindContext",
    "kindNodeCache",
    "reportFormat",
    "reportGranularity",
    "reportName",
    "suppress",
];
/// kuttl's keys by the place where they belong. They are used only for the hint about an unknown key.
const KEYS: [(&str, &str); 5] = [
    ("a TestAssert", "assertAll assertAny celExpr collectors commands resourceRefs timeout"),
    ("a TestStep", "apply assert delete error"),
    ("a command", "background command ignoreFailure namespaced script skipLogOutput"),
    (
        "a TestSuite",
        "crdDir kindConfig kindContainers manifestDirs namespace parallel skipDelete startKIND testDirs",
    ),
    ("a TestFile", "testRunSelector"),
];

/// `[kuttl]` in e2e.toml.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct KuttlTable {
    dirs: Vec<PathBuf>,
    config: Option<PathBuf>,
    labels: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub(crate) struct KuttlSettings {
    pub dirs: Vec<PathBuf>,
    /// What a TestFile's selector is matched against.
    pub labels: BTreeMap<String, String>,
    pub suite: TestSuite,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TestSuite {
    test_dirs: Vec<PathBuf>,
    pub crd_dir: String,
    pub manifest_dirs: Vec<String>,
    pub commands: Vec<KuttlCommand>,
    pub namespace: String,
    pub timeout: u64,
    pub parallel: usize,
    pub ignore_files: Option<Vec<String>>,
    pub skip_delete: bool,
    pub skip_cluster_delete: bool,
    pub start_control_plane: bool,
    #[serde(rename = "startKIND")]
    _is_the_default: bool,
    pub kind_config: String,
    pub kind_containers: Vec<String>,
    pub artifacts_dir: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct KuttlCommand {
    pub command: String,
    pub script: String,
    pub namespaced: bool,
    pub ignore_failure: bool,
    pub background: bool,
    /// The timeout in seconds. 0 means the suite's timeout, and a negative value means none.
    pub timeout: i64,
    pub skip_log_output: bool,
}

impl KuttlSettings {
    /// As in kuttl, folders that the user names replace `testDirs`. The rest of kuttl-test.yaml applies.
    pub(super) fn load(args: &RunArgs, table: KuttlTable, project: &Project) -> Result<Self> {
        let named: Vec<_> = args.kuttl.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        let (files, dirs): (Vec<_>, Vec<_>) = named.into_iter().partition(|path| path.is_file());
        ensure!(
            files.len() <= 1,
            "--kuttl names two files; it takes folders, and one kuttl-test.yaml at most"
        );
        let found = Some(project.dir().join("kuttl-test.yaml")).filter(|path| path.exists());
        let chosen = files.first().cloned().or(table.config.map(|path| project.dir().join(path)));
        let file = chosen.clone().or(found);

        let mut settings = Self { labels: table.labels, ..Self::default() };
        for label in &args.kuttl_labels {
            let (key, value) =
                label.split_once('=').context("write --kuttl-labels as KEY=VALUE[,KEY=VALUE…]")?;
            settings.labels.insert(key.to_owned(), value.to_owned());
        }
        if let Some(file) = &file {
            settings.read(file).with_context(|| format!("in {}", file.display()))?;
        }
        let from_table = if files.is_empty() { table.dirs } else { Vec::new() };
        let dirs =
            [dirs, from_table, settings.suite.test_dirs.clone()].into_iter().find(|dirs| !dirs.is_empty());
        if let (None, Some(file)) = (&dirs, &file) {
            let advice = format!("{} has no `testDirs`; add them, or pass --kuttl DIR", file.display());
            ensure!(chosen.is_none(), advice);
            return Ok(Self { warnings: vec![Warning::serious(advice)], ..Self::default() });
        }
        for dir in dirs.unwrap_or_default() {
            ensure!(
                !dir.to_string_lossy().contains("://"),
                "a URL in `testDirs` is not supported; unpack {}",
                dir.display()
            );
            settings.dirs.push(project.dir().join(dir));
        }
        Ok(settings)
    }

    fn read(&mut self, file: &Path) -> Result<()> {
        let (objects, complaint) = manifest::loose_objects(&manifest::read_text(file)?)?;
        let mut warnings: Vec<_> = complaint.iter().map(Warning::serious).collect();
        let suite = objects.into_iter().rfind(|object| object["kind"] == "TestSuite");
        let mut suite =
            suite.context("there is no TestSuite; --kuttl takes a folder of cases, or a kuttl-test.yaml")?;
        ensure!(
            suite.get("config").is_none(),
            "`config` is not supported; name the cluster with --kubeconfig"
        );
        let idle = WITHOUT_EFFECT
            .into_iter()
            .filter(|key| suite.as_object_mut().and_then(|fields| fields.remove(*key)).is_some());
        warnings.extend(idle.map(|key| Warning::minor(format!("`{key}` has no effect in kind-e2e"))));
        self.suite = read_kuttl_object(suite, &mut warnings)?;
        self.warnings = warnings.into_iter().map(|warning| warning.of(file.display())).collect();
        self.suite.commands.iter().try_for_each(KuttlCommand::check)
    }
}

impl KuttlCommand {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.command.is_empty() != self.script.is_empty(),
            "a command needs either `command` or `script`"
        );
        ensure!(
            self.script.is_empty() || !self.namespaced,
            "a `script` cannot be `namespaced`; use $NAMESPACE in it"
        );
        Ok(())
    }
}

/// Reads a TestSuite, TestStep or the like. As in kuttl an unknown key is no error, so it gets a warning.
pub(crate) fn read_kuttl_object<T: DeserializeOwned>(
    mut object: Value,
    warnings: &mut Vec<Warning>,
) -> Result<T> {
    let (kind, api_version) = (object["kind"].take(), object["apiVersion"].take());
    let kind = kind.as_str().unwrap_or_default();
    let is_kuttls = api_version.as_str().is_some_and(|version| version.starts_with("kuttl.dev/"));
    ensure!(is_kuttls, "a {kind} of {api_version} is not supported; write `apiVersion: kuttl.dev/v1beta1`");
    drop_nulls(&mut object);
    let mut warn = |path: serde_ignored::Path<'_>| {
        let path = path.to_string().replace(".?", "");
        if !path.starts_with("metadata") {
            let hint = hint(path.rsplit('.').next().unwrap_or_default());
            warnings.push(Warning::serious(format!(
                "{kind} has no key `{path}`, so it does nothing, in kuttl too; {hint}"
            )));
        }
    };
    serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut warn))
        .with_context(|| format!("in the {kind}"))
}

fn hint(unknown: &str) -> String {
    if let Some((place, _)) = KEYS.iter().find(|(_, keys)| keys.split(' ').any(|key| key == unknown)) {
        return format!("it belongs in {place}");
    }
    match manifest::nearest(unknown, KEYS.iter().flat_map(|(_, keys)| keys.split(' ')), 1)[..] {
        [nearest] if strsim::jaro_winkler(unknown, nearest) > 0.7 => format!("did you mean `{nearest}`?"),
        _ => "remove it, or check its indentation".to_owned(),
    }
}

/// Removes null fields, because kuttl, like other Go programs, treats them as absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
