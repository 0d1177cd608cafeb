//! A run that has checked nothing, or nothing of its operator, is red.

use crate::sandbox::Sandbox;

crate::trials![
    only_version_gates_may_skip_everything,
    an_operator_is_not_deployed_on_a_version_that_it_does_not_support,
    check_refuses_settings_that_test_no_operator,
    kubernetes_own_controllers_do_not_stand_in_for_the_operator,
];

fn entry(name: &str, more: &str) -> String {
    format!("[[tests]]\nname = '{name}'\nframework = 'command'\ncommand = ['true']\n{more}\n")
}

fn only_version_gates_may_skip_everything() {
    let sandbox = Sandbox::new();
    let entries = [
        entry("needs-pods", "gates = [{ match = '', needs_workers = 1 }]"),
        entry("too-old", "gates = [{ match = '', needs_version = '<1.20' }]"),
        entry("of-kubernetes", "needs_operator = false"),
    ];
    sandbox.write_operator("sleep 600");
    sandbox
        .write("e2e.toml", &format!("provider = 'bare'\n{}\n{}", sandbox.read("e2e.toml"), entries.concat()));
    let run = |line: &str| sandbox.run_shipped(&format!("run --keep {line}"));

    run("needs-pods::").exits(101).says("error: NOTHING RAN");
    run("needs-pods:: too-old:: --strict=false").exits(101).says("error: NOTHING RAN");
    run("too-old::").exits(0).says("warning: NOTHING RAN");
    run("too-old:: --fail-if-all-skipped").exits(101);
    run("of-kubernetes::").exits(0);
    run("of-kubernetes:: needs-pods::").exits(101).says("error: no case that runs needs the operator");

    for (filters, code) in
        [("needs-pods:: too-old::", 101), ("too-old::", 0), ("of-kubernetes:: needs-pods::", 101)]
    {
        run(&format!("{filters} --shard 1/2 --artifacts a")).exits(0);
        run(&format!("{filters} --shard 2/2 --artifacts b")).exits(0);
        sandbox.run_shipped("report a b").exits(code);
    }
}

fn an_operator_is_not_deployed_on_a_version_that_it_does_not_support() {
    let sandbox = Sandbox::new();
    let operator = sandbox.write_operator("exit 1").read("e2e.toml");
    let run = |range: &str, options: &str| {
        let operator = operator.replace("[operator]\n", &format!("[operator]\nneeds_version = '{range}'\n"));
        let entries = [entry("ours", ""), entry("of-kubernetes", "needs_operator = false")].concat();
        sandbox.write("e2e.toml", &format!("provider = 'bare'\n{operator}\n{entries}"));
        sandbox.run_shipped(&format!("run --keep ours:: of-kubernetes:: {options}"))
    };
    run("<1.20", "--fail-if-all-skipped")
        .exits(0)
        .says("the operator needs Kubernetes <1.20")
        .says("1 passed");
    run("<1.20", "--strict").exits(101).says("error: no case that runs needs the operator");
    run("1.x", "").exits(2).says("operator.needs_version");
    run(">=1.20", "").exits(3).says("exited");
}

fn check_refuses_settings_that_test_no_operator() {
    let sandbox = Sandbox::new();
    let operator = sandbox.write_operator("sleep 600").read("e2e.toml");
    let check = |settings: String, line: &str| sandbox.write("e2e.toml", &settings).run_shipped(line);
    check(operator.clone(), "check").exits(2).says("no case would test the operator; add [suite.lifecycle]");
    check(format!("{operator}\n{}", entry("a", "needs_operator = false")), "check").exits(2);
    check(format!("{operator}\n{}", entry("a", "needs_operator = false")), "check --skip volumes::").exits(2);
    check(format!("{operator}\n{}", entry("a", "gates = [{ match = '', slow = true }]")), "check")
        .exits(2)
        .says("all slow");
    check(format!("suites = ['volumes']\n{operator}\n{}", entry("a", "")), "check").exits(2);
    let with_pods = format!("{operator}\n{}", entry("a", "gates = [{ match = '', needs_workers = 1 }]"));
    check(with_pods.clone(), "check --provider bare").exits(2).says("need a kubelet");
    check(with_pods, "check").exits(0);
}

fn kubernetes_own_controllers_do_not_stand_in_for_the_operator() {
    let sandbox = Sandbox::with_project("webhook");
    let deployment = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: db}, spec: {selector: {matchLabels: {a: b}}, \
        template: {metadata: {labels: {a: b}}, spec: {containers: [{name: db, image: db}]}}}}";
    let settings = "wait_timeout = '4s'\n[operator]\nnamespace = 'op'\nmanifests = ['deploy']\nleave_out = ['ServiceMonitor']\n\
        local = { command = ['sleep', '600'], webhooks = false }\n[suite.lifecycle]\nsamples = ['alone.yaml', 'last.yaml']";
    sandbox
        .write("alone.yaml", deployment)
        .write(
            "last.yaml",
            &format!(
                "{{apiVersion: example.com/v1, kind: Bed, metadata: {{name: rose}}}}\n---\n{deployment}"
            ),
        )
        .write("e2e.toml", settings)
        .run_shipped(
            "run --provider bare --simulate-pods lifecycle::alone::is_acted_on lifecycle::last::is_acted_on",
        )
        .exits(101)
        .case("lifecycle::alone::is_acted_on", "failed", &["it is unchanged, and nothing was made"])
        .case("lifecycle::last::is_acted_on", "failed", &["it is unchanged, and nothing was made"]);
}
