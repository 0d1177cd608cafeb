//! Manifests, charts, kubeconfigs and rights that kubectl and Helm take.

use serde_json::{Value, json};

use crate::{
    kuttl::{case, kuttl, map},
    sandbox::{Sandbox, cluster_role},
};

crate::trials![
    manifests_and_charts_deploy_and_go_again,
    a_tenant_runs_in_its_one_namespace,
    three_hundred_crds_fit_in_256_open_files,
];

pub fn crd(kind: &str, more: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let plural = kind.to_lowercase() + "s";
    let mut crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
    });
    json_patch::merge(&mut crd, &more);
    crd
}

fn manifests_and_charts_deploy_and_go_again() {
    let sandbox = Sandbox::new();
    let client = json!({"caBundle": "Cg==", "service": {"namespace": "op", "name": "none"}});
    let converted = json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}}}});
    let twins = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: op, namespace: '', resourceVersion: '3'}, spec: {replicas: 0, \
        selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a, \
        ports: [{name: health, containerPort: 80}, {name: metrics, containerPort: 80}]}]}}}}";
    let policy = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p}, spec: {matchConstraints: \
        {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}, \
        validations: [expression: object.metadata.name != 'weed']}}\n---\n\
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: p}, \
        spec: {policyName: p, validationActions: [Deny]}}";
    sandbox
        .write("op.yaml", &format!("{}\n---\n{twins}\n---\n{policy}", crd("Bed", converted)))
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 0.1.0}")
        .write("chart/templates/asks.yaml", r#"{{ if not (.Capabilities.APIVersions.Has "example.com/v1") }}{{ fail "no CRD" }}{{ end }}"#)
        .write("chart/templates/hook.yaml", &cluster_role("hook, annotations: {helm.sh/hook: pre-install}"))
        .write("chart/templates/kept.yaml", &crd("Shed", json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}})).to_string())
        .write("e2e.toml", "[operator]\nnamespace = 'op'\nhelm.chart = 'chart'\nlocal.command = ['sleep', '600']\ndependencies = [{ manifests = ['op.yaml'] }]");
    let denied = kuttl(
        "TestAssert",
        "timeout: 5\ncommands: [script: '! kubectl -n $NAMESPACE create configmap weed']",
    );
    let (bed, sweep) = (
        "{apiVersion: example.com/v1, kind: Bed, metadata: {name: b}}",
        kuttl("TestStep", "delete: [{apiVersion: v1, kind: ConfigMap, namespace: default}]"),
    );
    case(
        &sandbox,
        "a",
        &[
            ("0-assert.yaml", &denied),
            ("0-errors.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: weed}}"),
            ("1-a.yaml", bed),
            ("1-assert.yaml", bed),
            ("2-a.yaml", &sweep),
        ],
    );
    sandbox
        .run("check --kuttl cases kuttl::")
        .exits(0)
        .says("only a run checks it")
        .says("it means every ConfigMap");

    let owner = Sandbox::lend_to(&sandbox);
    owner.run("exec -- kubectl create configmap bystander").exits(0);
    let before = owner.inventory();
    sandbox
        .run("run --kubeconfig kubeconfig --kuttl cases kuttl::")
        .exits(0)
        .says("ConfigMap bystander is not deleted");
    assert_eq!(owner.inventory(), before);
    owner.run("exec -- kubectl get configmap bystander").exits(0);
    owner.run("exec -- kubectl get validatingadmissionpolicies").says("No resources found");
    drop(owner);
    sandbox
        .run("run --provider bare --kuttl cases kuttl::")
        .exits(0)
        .says("its conversion webhook cannot run here");
}

fn a_tenant_runs_in_its_one_namespace() {
    let sandbox = Sandbox::new();
    let owner = Sandbox::lend_to(&sandbox);
    for command in [
        "namespace team",
        "serviceaccount t -n team",
        "rolebinding t -n team --clusterrole admin --serviceaccount team:t",
    ] {
        owner.run(&format!("exec -- kubectl create {command}")).exits(0);
    }
    let mut kubeconfig: Value = serde_json::from_str(&sandbox.read("kubeconfig")).unwrap();
    kubeconfig["users"][0]["user"] =
        json!({"token": owner.run("exec -- kubectl create token t -n team").text.lines().last()});
    sandbox.write("tenant", &kubeconfig.to_string());
    sandbox.write(
        "kuttl-test.yaml",
        &kuttl("TestSuite", "testDirs: [cases]\nnamespace: team\ncommands: [command: 'true']"),
    );
    case(&sandbox, "a", &[("0-a.yaml", &map("name: a", "b: c")), ("1-assert.yaml", &map("name: a", "b: c"))]);
    let ran = sandbox.run("run --kubeconfig tenant --strict kuttl::");
    assert!(
        ran.exits(0).does_not_say("warning").timeline("kuttl::a", "change").contains(&"ConfigMap a: created")
    );
    owner.run("exec -- kubectl get configmap a -n team").says("not found");
    assert!(sandbox.clusters().is_empty());

    // The kubeconfig's proxy is used even for a server on loopback. Nothing listens on its port.
    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!("http://127.0.0.1:1");
    sandbox
        .write("tenant", &kubeconfig.to_string())
        .run("run --kubeconfig tenant kuttl::")
        .exits(3)
        .says("does not answer");
}

fn three_hundred_crds_fit_in_256_open_files() {
    let sandbox = Sandbox::new();
    let crds: String = (0..300).map(|n| format!("---\n{}\n", crd(&format!("Kind{n}"), json!({})))).collect();
    let object = "{apiVersion: example.com/v1, kind: Kind99, metadata: {name: a}}";
    case(
        &sandbox,
        "a",
        &[
            ("0-a.yaml", object),
            ("0-assert.yaml", &kuttl("TestAssert", "timeout: 1")),
            ("0-errors.yaml", object),
        ],
    );
    sandbox.write("kuttl-test.yaml", &kuttl("TestSuite", "testDirs: [cases]\nskipDelete: true"));
    let owner = Sandbox::lend_to(&sandbox);
    owner.write("crds.yaml", &crds).run("exec -- kubectl create --filename crds.yaml").exits(0);
    let runner = std::env::current_exe().unwrap();
    let line = format!(
        "--nofile=256:256 '{}' run --kubeconfig kubeconfig --allow-disruption kuttl::",
        runner.display()
    );
    let ran =
        sandbox.finish(&sandbox.start(which::which("prlimit").unwrap(), &line).env("RUN_FIXTURES", "1"));
    ran.exits(101).case("kuttl::a", "failed", &["it matches an errors file"]);
    let objects = sandbox.read(&format!(
        "target/e2e/{}/objects.yaml",
        ran.report["runs"][0]["cases"][0]["bundle"].as_str().unwrap()
    ));
    assert!(objects.contains("kind: Kind99") && !objects.contains("stale"), "{objects}");
}
