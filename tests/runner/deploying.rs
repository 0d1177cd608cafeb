//! `init`, `check`, and the ways to deploy, as far as they need no kubelet.

use crate::sandbox::{REPOSITORY, Sandbox, assert_has, cluster_role};

crate::trials![
    init_fills_in_a_chart_and_overwrites_nothing,
    init_fills_in_kubebuilders_layout,
    mistakes_are_found_without_a_cluster,
    dependencies_kustomize_helm_and_a_command_deploy_in_order,
    init_and_check_work_with_helm_4,
    helm_4_deploys_in_order_too,
];

const DEPLOYMENT: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: manager}, \
    spec: {template: {spec: {containers: [{name: manager, image: 'controller:latest'}]}}}}";

/// A copy of examples/go-operator, without its e2e.toml.
pub fn go_operator() -> Sandbox {
    let sandbox = Sandbox::new();
    duct::cmd!("cp", "-R", format!("{REPOSITORY}/examples/go-operator/."), &sandbox.path).run().unwrap();
    std::fs::remove_file(sandbox.path.join("e2e.toml")).unwrap();
    sandbox
}

fn init_and_check_work_with_helm_4() {
    fill_in_a_chart(&go_operator().with_helm_4());
    find_mistakes(&go_operator().with_helm_4());
}

fn helm_4_deploys_in_order_too() {
    deploy_in_order(&go_operator().with_helm_4(), &Sandbox::new().with_helm_4());
}

fn init_fills_in_a_chart_and_overwrites_nothing() {
    fill_in_a_chart(&go_operator());
}

fn fill_in_a_chart(sandbox: &Sandbox) {
    sandbox.run_shipped("init").exits(0).says("which deploys dist/chart");
    let written = sandbox.read("e2e.toml");
    assert_has(
        &written,
        &[
            "\nhelm = { chart = \"dist/chart\"",
            "\nimages = [{ name = \"go-operator:e2e\", dockerfile = \"Dockerfile\" }]",
        ],
    );
    sandbox.run_shipped("check kuttl::").exits(0).says("ok; cases: 2, warnings: 0");
    sandbox.write("e2e.toml", "# mine").run_shipped("init").exits(2).says("move it away");
    assert_eq!(sandbox.read("e2e.toml"), "# mine");

    let empty = Sandbox::new();
    empty.run_shipped("init").exits(0).says("left for you to fill in");
    empty.run_shipped("check").exits(0);
}

fn init_fills_in_kubebuilders_layout() {
    let sandbox = Sandbox::new();
    sandbox.write("Dockerfile", "FROM scratch").write("config/manager/manager.yaml", DEPLOYMENT);
    sandbox.write(
        "config/manager/kustomization.yaml",
        "resources: [manager.yaml]\nimages: [{name: controller, newName: ours, newTag: v1}]",
    );
    sandbox.write("config/default/kustomization.yaml", "namespace: ours-system\nresources: [../manager]");
    sandbox.write("tests/e2e/first/00-assert.yaml", DEPLOYMENT).run_shipped("init").exits(0);
    assert_has(
        &sandbox.read("e2e.toml"),
        &["\nnamespace = \"ours-system\"", "\nkustomize = \"config/default\"", "\"ours:v1\""],
    );
    sandbox.run_shipped("check kuttl::first").exits(0).says("ok; cases: 1");

    // The image is the one that is rendered, whether no layer renames it or a later one does.
    for (renamed, image) in
        [("", "controller:latest"), ("images: [{name: controller, newName: late, newTag: v2}]", "late:v2")]
    {
        std::fs::remove_file(sandbox.path.join("e2e.toml")).unwrap();
        sandbox.write("config/manager/kustomization.yaml", "resources: [manager.yaml]");
        sandbox.write("config/default/kustomization.yaml", &format!("resources: [../manager]\n{renamed}"));
        sandbox.run_shipped("init").exits(0);
        assert_has(&sandbox.read("e2e.toml"), &["\n# strict = false", image]);
        sandbox.run_shipped("check").exits(0);
    }
}

fn mistakes_are_found_without_a_cluster() {
    find_mistakes(&go_operator());
}

fn find_mistakes(sandbox: &Sandbox) {
    sandbox.write("manager.yaml", DEPLOYMENT).write("broken/kustomization.yaml", "resources: [missing.yaml]");
    let chart = "helm = { chart = 'dist/chart' }";
    for (table, cause) in [
        ("", "it deploys nothing"),
        ("kustomize = 'dist'", "has no kustomization.yaml"),
        ("kustomize = 'broken'", "missing.yaml"),
        ("helm = { chart = 'dist' }", "has no Chart.yaml"),
        ("helm = { chart = 'nowhere' }", "add `repo`"),
        ("helm = { chart = '${CHART}' }", "${NAME:-default}"),
        ("helm = { chart = 'dist/chart', values = ['none.yaml'] }", "none.yaml does not exist"),
        ("helm = { chart = 'dist/chart', set = ['image'] }", "key=value"),
        (&format!("{chart}\nimages = [{{ name = 'other' }}]"), "the manifests name [\"go-operator:e2e\"]"),
        (
            &format!("{chart}\nimages = [{{ name = 'a', dockerfile = 'Dockerfil' }}]"),
            "Dockerfil, which does not exist",
        ),
        (&format!("{chart}\nprevious = {{ manifests = ['manager.yaml'] }}"), "Helm must deploy both builds"),
        (&format!("{chart}\nprevious = {{}}"), "`images` that replace"),
        (
            &format!("{chart}\nimages = [{{ name = 'a' }}]\nprevious.images = [{{ name = 'a:latest' }}]"),
            "another tag",
        ),
        (&format!("{chart}\ndependencies = [{{}}]"), "entry 1 of operator.dependencies"),
    ] {
        sandbox.write("e2e.toml", &format!("[operator]\n{table}")).run_shipped("check").exits(2).says(cause);
    }
    assert!(sandbox.clusters().is_empty());
}

fn dependencies_kustomize_helm_and_a_command_deploy_in_order() {
    deploy_in_order(&go_operator(), &Sandbox::new());
}

fn deploy_in_order(sandbox: &Sandbox, guest: &Sandbox) {
    sandbox
        .write("first/kustomization.yaml", "namePrefix: first-\nresources: [role.yaml]")
        .write("first/role.yaml", &cluster_role("role"));
    let told = "{apiVersion: v1, kind: ConfigMap, metadata: {name: told}, data: {told: '{{ .Values.a }} {{ .Values.b }}'}}";
    sandbox
        .write("dist/chart/templates/told.yaml", told)
        .write("values.yaml", "{a: from-a-file, b: overridden}");
    let operator = "[operator]\nnamespace = 'op'\nlocal = { command = ['sleep', '600'], webhooks = false }\n\
        helm = { chart = 'dist/chart', release = 'op', values = ['values.yaml'], set = ['b=${WORD:-default}'] }\n\
        [[operator.dependencies]]\nkustomize = 'first'\n";
    let second = "kubectl get clusterrole first-role && ! kubectl get configmap -n $NAMESPACE ran && kubectl create configmap -n $NAMESPACE ran";
    sandbox.write(
        "e2e.toml",
        &format!(
            "{operator}[[operator.dependencies]]\nnamespace = 'second'\ncommand = ['sh', '-c', '{second}']"
        ),
    );
    let run = "run --provider bare --keep reach::sees";
    sandbox.finish(&sandbox.command(run).env("WORD", "from-a-variable")).exits(0).says("1 passed");
    sandbox.run("exec -- kubectl -n op get configmap told --output yaml").says("from-a-file from-a-variable");
    sandbox.run(run).exits(3).says("cannot deploy dependency-02");

    let crd = sandbox
        .read("dist/chart/crds/notes.yaml")
        .replace("text: {", "newField: {type: string}\n                text: {");
    sandbox.write("dist/chart/crds/notes.yaml", &crd).write("e2e.toml", operator).run(run).exits(0);
    sandbox.run("exec -- kubectl get crd notes.notes.example.com --output yaml").says("newField");

    // As an existing cluster it is left as it was, and a release that is there is not touched.
    sandbox.run("exec -- sh -c 'cp \"$KUBECONFIG\" kubeconfig'").exits(0);
    guest
        .write("kubeconfig", &sandbox.read("kubeconfig"))
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 0.1.0}");
    guest.write("chart/templates/role.yaml", &cluster_role("guest"));
    let (before, run) = (sandbox.inventory(), "run --kubeconfig kubeconfig reach::sees");
    guest.write("e2e.toml", "[operator]\nhelm.chart = 'chart'").run(run).exits(0);
    guest
        .write("e2e.toml", "[operator]\nnamespace = 'op'\nhelm = { chart = 'chart', release = 'op' }")
        .run(run)
        .exits(3)
        .says("exists already");
    assert_eq!(sandbox.inventory(), before);
}
