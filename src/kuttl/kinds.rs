//! The objects of `kuttl.dev/v1beta1` that a case's files may hold.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::expression::Expression;
use crate::config::KuttlCommand;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TestFile {
    pub test_run_selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TestStep {
    pub metadata: Named,
    pub apply: Vec<String>,
    pub assert: Vec<String>,
    pub error: Vec<String>,
    pub delete: Vec<Reference>,
    pub commands: Vec<KuttlCommand>,
    kubeconfig: String,
    context: String,
    // These three keys are accepted and ignored. In a step without `kubeconfig`, kuttl ignores them too.
    #[serde(rename = "index")]
    _index: i64,
    #[serde(rename = "unitTest")]
    _unit_test: bool,
    #[serde(rename = "kubeconfigLoading")]
    _loading: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Named {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TestAssert {
    pub timeout: u64,
    pub commands: Vec<KuttlCommand>,
    pub collectors: Vec<Collector>,
    pub resource_refs: Vec<Reference>,
    pub assert_any: Vec<Expression>,
    pub assert_all: Vec<Expression>,
}

/// An entry of a TestStep's `delete`, or of a TestAssert's `resourceRefs`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Reference {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    #[serde(rename = "ref")]
    pub variable: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Collector {
    #[serde(rename = "type")]
    kind: String,
    pod: String,
    namespace: String,
    container: String,
    selector: String,
    tail: i64,
    command: String,
}

impl TestStep {
    pub fn check(&self) -> Result<()> {
        for (key, value) in [("kubeconfig", &self.kubeconfig), ("context", &self.context)] {
            ensure!(
                value.is_empty(),
                "`{key}` in a TestStep is not supported: a case reaches only the run's cluster"
            );
        }
        let is_whole = |target: &Reference| !target.api_version.is_empty() && !target.kind.is_empty();
        ensure!(self.delete.iter().all(is_whole), "each entry of `delete` needs `apiVersion` and `kind`");
        self.commands.iter().try_for_each(KuttlCommand::check)
    }
}

impl TestAssert {
    pub fn check(&self) -> Result<()> {
        for Reference { api_version, kind, name, variable, .. } in &self.resource_refs {
            let is_whole = [api_version, kind, name, variable].iter().all(|field| !field.is_empty());
            ensure!(is_whole, "each entry of `resourceRefs` needs `apiVersion`, `kind`, `name` and `ref`");
        }
        self.commands.iter().try_for_each(KuttlCommand::check)
    }

    pub fn asserts_something(&self) -> bool {
        !(self.commands.is_empty()
            && self.resource_refs.is_empty()
            && self.assert_any.is_empty()
            && self.assert_all.is_empty())
    }
}

impl Collector {
    /// The command that gathers this collector's output after a failed assertion.
    pub fn command(&self) -> Result<KuttlCommand> {
        let Self { pod, container, selector, .. } = self;
        let namespace = if self.namespace.is_empty() { "$NAMESPACE" } else { &self.namespace };
        let has_command = !self.command.is_empty();
        let command = match self.kind.to_lowercase().as_str() {
            "" | "command" if has_command => self.command.clone(),
            "events" if !has_command => format!("kubectl get events {pod} --namespace {namespace}"),
            "" | "pod" if !(has_command || pod.is_empty() && selector.is_empty()) => {
                let (labels, usual_tail) = if selector.is_empty() {
                    (String::new(), -1)
                } else {
                    (format!("--selector '{selector}'"), 10)
                };
                let containers = if container.is_empty() {
                    "--all-containers".to_owned()
                } else {
                    format!("--container {container}")
                };
                let tail = if self.tail == 0 { usual_tail } else { self.tail };
                format!(
                    "kubectl logs --prefix {pod} {labels} --namespace {namespace} {containers} --tail={tail}"
                )
            }
            _ => bail!(
                "a collector needs a `command`, a `pod`, a `selector` or `type: events`, so this one is passed over"
            ),
        };
        Ok(KuttlCommand { command, ignore_failure: true, ..KuttlCommand::default() })
    }
}
