//! A kept cluster gives the verdict of a new one, and keeps what its user has put there.

use crate::{
    kuttl::map,
    sandbox::{Sandbox, cluster_role},
};

crate::trials![
    what_tests_have_left_is_gone_in_the_next_run,
    what_the_operator_made_at_its_start_is_gone_and_the_users_own_stays,
    an_earlier_release_or_dependency_is_not_in_the_way,
    a_sample_overwrites_nothing,
];

const SCRIPT: &str = "[[tests]]\nname = 'script'\nframework = 'command'\ncommand = ['sh', '-ex', 'test.sh']";

fn what_tests_have_left_is_gone_in_the_next_run() {
    let sandbox = Sandbox::new();
    let left = [map("name: left, finalizers: [example.com/hold]", ""), cluster_role("left")].join("---\n");
    sandbox
        .write("e2e.toml", &format!("provider = 'bare'\nsuites = ['script']\n{SCRIPT}"))
        .write("left.yaml", &left)
        .write("test.sh", "kubectl create -f left.yaml");
    sandbox.run_shipped("run --keep").exits(0);
    sandbox.run_shipped("exec -- sh -ec 'kubectl get -f left.yaml; kubectl create configmap mine'").exits(0);
    sandbox.run_shipped("run --keep").exits(0).says("Using the kept cluster");
    sandbox.write("test.sh", "kubectl get configmap mine").run_shipped("run --keep").exits(0);
    sandbox.run_shipped("run").exits(0).does_not_say("Removing the objects");
}

fn what_the_operator_made_at_its_start_is_gone_and_the_users_own_stays() {
    let sandbox = Sandbox::new();
    let settings = format!(
        "provider = 'bare'\nsuites = ['script']\n{}\n{SCRIPT}",
        sandbox.write_operator("sleep 600").read("e2e.toml")
    );
    sandbox
        .write("e2e.toml", &settings)
        .write("test.sh", "ln -s \"$(readlink -f \"$(command -v kubectl)\")\" kubectl");
    sandbox.run_shipped("run --keep").exits(0);
    sandbox
        .write("operator.sh", "./kubectl create configmap made; sleep 600")
        .write(
            "test.sh",
            "kubectl wait --for=create configmap/made --timeout=20s\nkubectl create namespace left",
        )
        .run_shipped("run --keep")
        .exits(0);
    sandbox.run_shipped("exec -- kubectl create configmap mine --namespace left").exits(0);
    sandbox
        .write("operator.sh", "sleep 600")
        .write(
            "test.sh",
            "kubectl get configmap mine -n left\nif kubectl get configmap made; then exit 1; fi",
        )
        .run_shipped("run --keep")
        .exits(0);
}

fn an_earlier_release_or_dependency_is_not_in_the_way() {
    let sandbox = Sandbox::new();
    let kept = cluster_role("kept, annotations: {helm.sh/resource-policy: keep}");
    sandbox
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 0.1.0}")
        .write("chart/templates/kept.yaml", &kept)
        .write("chart/templates/fixed.yaml", &map("name: fixed, namespace: needed", ""))
        .write("dependency.yaml", &cluster_role("dependency"));
    let run = |namespace: &str, more: &str, script: &str| {
        let operator = format!(
            "[operator]\nnamespace = '{namespace}'\nhelm.chart = 'chart'\nlocal.command = ['sleep', '600']"
        );
        let settings = format!("provider = 'bare'\nsuites = ['script']\n{operator}\n{more}\n{SCRIPT}");
        sandbox.write("e2e.toml", &settings).write("test.sh", script).run_shipped("run --keep")
    };
    let dependency = "dependencies = [{ manifests = ['dependency.yaml'] }]";
    run("wrong", dependency, "").exits(3).says("namespaces \"needed\" not found");
    run("needed", dependency, "kubectl get clusterroles kept dependency")
        .exits(0)
        .says("Using the kept cluster");
    run("needed", "", "kubectl get clusterrole kept\nif kubectl get clusterrole dependency; then exit 1; fi")
        .exits(0)
        .does_not_say("Removing the Helm release");
}

/// The samples are also ones that kubectl takes and a server-side apply does not.
fn a_sample_overwrites_nothing() {
    let sandbox = Sandbox::with_example(None, "1m");
    let resource = sandbox.read("sample.yaml");
    let saved = resource.replace(
        "name: demo",
        "name: demo\n  uid: 0b6f5f0e-1111-4222-8333-444455556666\n  resourceVersion: '4711'",
    );
    let table = "[suite.lifecycle]\nsamples = ['saved.yaml', 'with-map.yaml']\nnamespace = 'default'";
    sandbox
        .write("saved.yaml", &format!("{}\nstatus:\n  # nothing yet\n", saved.trim_end()))
        .write("with-map.yaml", &format!("{}---\n{resource}", map("name: settings", "from: sample")))
        .write("mine.yaml", &format!("{}---\n{resource}", map("name: settings", "from: me")))
        .write("e2e.toml", &format!("provider = 'bare'\n{}{table}", sandbox.read("e2e.toml")));
    sandbox.run_shipped("run --keep --simulate-pods is_acted_on").exits(0).says("2 passed");

    sandbox.run_shipped("exec -- kubectl create -f mine.yaml").exits(0);
    let look = "exec -- kubectl get -f mine.yaml --output 'jsonpath={..metadata.uid} {..data}'";
    let before = sandbox.run_shipped(look).text;
    sandbox
        .run_shipped("run --keep --simulate-pods is_acted_on")
        .exits(101)
        .case("lifecycle::saved::is_acted_on", "failed", &["EtcdCluster demo exists already"])
        .case("lifecycle::with-map::is_acted_on", "failed", &["ConfigMap settings exists already"]);
    assert_eq!(sandbox.run_shipped(look).exits(0).says("\"me\"").text, before);
}
