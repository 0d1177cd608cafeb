//! The tests that deploy a chart run once with the Helm that the runner fetches, and once with Helm 4.

use std::{path::PathBuf, sync::LazyLock};

use crate::sandbox::{Sandbox, from_conda};

crate::trials![hooks_and_plugins_work_with_helm_3, hooks_and_plugins_work_with_helm_4];

static HELM_4: LazyLock<PathBuf> = LazyLock::new(|| from_conda("kubernetes-helm", "4.2.0"));

impl Sandbox {
    pub fn with_helm_4(mut self) -> Self {
        self.first_on_path = Some(HELM_4.clone());
        self.run("doctor").says("helm 4.2.0 is");
        self
    }
}

fn hooks_and_plugins_work_with_helm_3() {
    hooks_and_plugins_work(&Sandbox::new());
}

fn hooks_and_plugins_work_with_helm_4() {
    hooks_and_plugins_work(&Sandbox::new().with_helm_4());
}

fn hooks_and_plugins_work(sandbox: &Sandbox) {
    let map = |metadata: &str| {
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {metadata}\ndata: {{a: '{{{{ .Values.a }}}}'}}")
    };
    sandbox
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 0.1.0}")
        .write("chart/templates/plain.yaml", &map("{name: plain}"))
        .write("chart/templates/hook.yaml", &map("{name: hook, annotations: {helm.sh/hook: pre-install}}"))
        .write("chart/templates/test.yaml", &map("{name: test, annotations: {helm.sh/hook: test}}"))
        .write("e2e.toml", "[operator]\nnamespace = 'op'\nhelm = { chart = 'c', repo = 'mine://charts', set = ['a=served'] }");
    // Only this plugin of the user's own can fetch the chart.
    let plugin = "{name: mine, version: 1.0.0, downloaders: [{command: get.sh, protocols: [mine]}]}";
    let get = r#"#!/bin/sh
        case $4 in
        *.tgz) tar -C "$HELM_PLUGIN_DIR/../.." -cz chart ;;
        *) echo 'apiVersion: v1
entries: {c: [{apiVersion: v2, name: c, version: 0.1.0, urls: ["mine://charts/c.tgz"]}]}' ;;
        esac"#;
    sandbox.write("plugins/mine/plugin.yaml", plugin).write("plugins/mine/get.sh", get);
    duct::cmd!("chmod", "+x", sandbox.path.join("plugins/mine/get.sh")).run().unwrap();
    let maps = "kubectl get configmaps --namespace op --output 'jsonpath={range .items[?(@.data.a)]}{.metadata.name}={.data.a}{.metadata.annotations} {end}' >../../maps";
    let step = serde_json::json!({"apiVersion": "kuttl.dev/v1beta1", "kind": "TestStep", "commands": [{"script": maps}]});
    sandbox.write("cases/look/00-step.yaml", &step.to_string());

    // Hooks run on an existing cluster, and not on `bare`.
    let _owner = Sandbox::lend_to(sandbox);
    let run = sandbox.command("run --kubeconfig kubeconfig --kuttl cases kuttl::");
    sandbox.finish(&run.env("HELM_PLUGINS", sandbox.path.join("plugins"))).exits(0);
    let maps = sandbox.read("maps");
    crate::sandbox::assert_has(&maps, &["hook=served", "plain=served"]);
    assert!(!maps.contains("test=") && !maps.contains("postrender"), "{maps}");
}
