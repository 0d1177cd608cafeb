//! Arguments and settings. None of these starts a cluster.

use crate::sandbox::{REPOSITORY, Sandbox};

crate::trials![
    filters_select_and_listing_starts_nothing,
    bad_arguments_exit_2_before_any_side_effect,
    bad_suite_settings_name_the_line_and_the_fix,
    nextest_can_list_but_not_run,
    a_flag_beats_a_variable_which_beats_the_file,
    a_missing_engine_exits_3_and_replaces_a_green_report,
    slow_cases_alone_are_red,
    the_doctor_prints_fixes_and_changes_nothing,
];

fn filters_select_and_listing_starts_nothing() {
    let sandbox = Sandbox::new();
    let list =
        |arguments| sandbox.run(&format!("run --list {arguments}")).exits(0).text.replace(": test\n", " ");
    assert_eq!(list("plain::pass gates::old"), "gates::old_servers_only plain::passes plain::passes_slowly ");
    assert_eq!(list("--exact plain::passes"), "plain::passes ");
    assert_eq!(list("plain::pass --skip slowly"), "plain::passes ");
    assert_eq!(list("plain --ignored"), "plain::passes_slowly ");
    assert_eq!(sandbox.path.read_dir().unwrap().count(), 0);
}

fn bad_arguments_exit_2_before_any_side_effect() {
    let sandbox = Sandbox::new();
    sandbox.write("workers.yaml", "{kind: Cluster, nodes: [{role: worker}]}");
    sandbox
        .write("pod.yaml", "kind: Pod")
        .write("kubeconfig", "contexts: [{name: a, context: {cluster: a}}]");
    for (arguments, cause) in [
        (
            "plain::passes plain::pases",
            "\"plain::pases\" matches no case. The nearest names:\n    plain::passes\n",
        ),
        ("--exact passes", "matches no case"),
        ("plain --skip plain", "no case is left"),
        ("--k8s 1.x", "like 1.34"),
        ("--k8s 1.30,1.30", "listed twice"),
        ("--k8s 1.30,1.31 --keep", "--keep keeps one cluster"),
        ("--k8s 1.30,1.31 --keep-failed", "--keep-failed keeps one cluster"),
        ("--provider existing", "needs --kubeconfig"),
        ("--provider bare --kubeconfig kubeconfig", "--kubeconfig does not apply"),
        ("--kubeconfig kubeconfig --context b", "one of [\"a\"]"),
        ("--kind-config pod.yaml", "`kind: Cluster`"),
        ("--kind-config workers.yaml", "`role: control-plane`"),
        ("--config missing.toml", "cannot read missing.toml"),
        ("--retries 1 --repeat 2", "add --retries 0"),
        ("--shard 0/2", "from 1 to N"),
    ] {
        sandbox.run(&format!("run {arguments}")).exits(2).says(cause);
    }
    assert!(!sandbox.path.join("target").exists() && sandbox.clusters().is_empty());
}

fn bad_suite_settings_name_the_line_and_the_fix() {
    let sandbox = Sandbox::new();
    let good = crate::sandbox::example_settings();
    for (from, to, cause) in [
        ("port = 2379\n", "prot = 2379\n", "did you mean `port`?\n    prot = 2379"),
        ("suite.host_network", "suite.hostnetwork", "did you mean `host_network`?"),
        ("spec.members.replicas", "spec.members.size", "must set spec.members.size"),
        ("{ condition = \"Ready\" }", "{ status = {} }", "would check nothing"),
        ("\"etcd-operator:e2e\"", "\"other:e2e\"", "the manifests name [\"etcd-operator:e2e\"]"),
        ("spec.members.hostNetwork", "members.hostNetwork", "the whole path"),
        ("spec.members.hostNetwork", "spec.image", "true-or-false"),
        ("\"Ready\"", "\"Ready=True\"", "type alone"),
        ("\"demo-member\"", "\"demo-member:2379\"", "name alone"),
        ("instance=demo", "instance: demo", "must be written like"),
        ("examples/etcd-operator/deploy", "kustomization.yaml", "operator.kustomize"),
        ("Cargo.lock", "Cargo.luck", "Cargo.luck does not exist; correct the `sources`"),
        ("sample.yaml", "simple.yaml", &format!("cannot read {REPOSITORY}")),
    ] {
        sandbox.write("e2e.toml", &good.replace(from, to)).run_shipped("run").exits(2).says(cause);
    }
    sandbox.write("e2e.toml", &good).run_shipped("run --list").exits(0).says("host_network::off_by_default");
}

fn nextest_can_list_but_not_run() {
    let sandbox = Sandbox::new();
    let under_nextest =
        |line| sandbox.finish(&sandbox.command(line).env("NEXTEST_EXECUTION_MODE", "process-per-test"));
    under_nextest("run --list --format terse").exits(0).says("plain::passes: test");
    under_nextest("run --exact plain::passes --nocapture").exits(2).says("cargo test --test e2e");
}

fn a_flag_beats_a_variable_which_beats_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("e2e.toml", "provider = 'bare'\nk8s = '1.97'");
    let with_variable = |line| sandbox.finish(&sandbox.command(line).env("E2E_K8S", "1.98"));
    sandbox.run("run").exits(3).says("Kubernetes 1.97 cannot be had").says("these can: 1.9.8, 1.15.0");
    with_variable("run").exits(3).says("Kubernetes 1.98 cannot be had");
    with_variable("run --k8s 1.99").exits(3).says("Kubernetes 1.99 cannot be had");
}

fn a_missing_engine_exits_3_and_replaces_a_green_report() {
    let sandbox = Sandbox::new();
    sandbox.run("run --provider bare --exact plain::passes").exits(0);
    let no_docker = format!("unix://{}/none.sock", sandbox.path.display());
    let ran = sandbox
        .finish(&sandbox.command("run --engine docker --exact plain::passes").env("DOCKER_HOST", no_docker));
    ran.exits(3).says("Install and start Docker").case("plain::passes", "failed", &["not run"]);
    assert!(ran.report["runs"][0]["error"].as_str().unwrap().contains("container engine"));
    assert!(sandbox.read("target/e2e/junit.xml").contains("<error"));
}

fn slow_cases_alone_are_red() {
    let sandbox = Sandbox::new();
    sandbox.run("run passes_slowly").exits(101).says("NOTHING RAN").says("There is no e2e.toml").case(
        "plain::passes_slowly",
        "skipped",
        &["--include-ignored"],
    );
}

fn the_doctor_prints_fixes_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let doctor = duct::cmd!(env!("CARGO_BIN_EXE_kind-e2e"), "doctor", "--engine=docker")
        .env("E2E_CACHE_DIR", sandbox.path.join("cache"))
        .env("DOCKER_HOST", format!("unix://{}/none.sock", sandbox.path.display()))
        .env("HTTP_PROXY", "http://me:hunter2@127.0.0.1:9")
        .unchecked();
    let ran = sandbox.finish(&doctor);
    ran.exits(3).says("PROBLEM engine").says("Install and start Docker").says("ok      programs  kind");
    ran.says("unset HTTP_PROXY").does_not_say("hunter2");
    assert_eq!(sandbox.path.read_dir().unwrap().count(), 0);
}
