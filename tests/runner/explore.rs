//! The `explore` suite against the example operator. explore_faults.rs has a planted fault for each check.

use serde_json::Value;

use crate::{ran::Ran, sandbox::Sandbox};

crate::trials![a_crash_is_found_and_reproduced, it_says_what_it_cannot_do, shards_get_even_parts; nightly: a_sound_operator_has_no_findings, a_budget_runs_the_likeliest_cases];

/// What the faults `finalizer-stays` and `first-service-stands-for-all` need, and the sound example does not.
const RIGHTS_OF_FAULTS: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: faults}
rules:
  - {apiGroups: [etcd.example.com], resources: [etcdclusters], verbs: [patch]}
  - {apiGroups: [''], resources: [services], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: faults}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: faults}
subjects: [{kind: ServiceAccount, name: etcd-operator, namespace: etcd-operator}]
";

/// Settings with which a plain `run` explores the example. `more` is added to the suite's table.
pub fn settings(fault: Option<&str>, more: &str) -> String {
    let example = Sandbox::with_example(fault, "30s").read("e2e.toml");
    // `cargo run` would start for each trial, and wait for the lock of the build folder.
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_kind-e2e")).with_file_name("etcd-operator");
    let operator = example.split("command = ").next().unwrap();
    format!(
        "provider = 'bare'\nsuites = ['explore']\n{operator}command = [{program:?}]\n[suite.explore]\nsample = 'sample.yaml'\nready.condition = 'Ready'\n{more}"
    )
}

pub fn findings(ran: &Ran) -> Vec<&Value> {
    let cases = ran.report["runs"][0]["cases"].as_array().unwrap();
    cases.iter().filter_map(|case| case["findings"].as_array()).flatten().collect()
}

/// Checks that `case` finds the fault, and that the reproducer fails with it and passes without.
pub fn finds_and_reproduces(fault: &str, case: &str, [check, field]: [&str; 2], said: &str) -> Sandbox {
    let (sandbox, case) = (Sandbox::with_example(None, "30s"), format!("explore::{case}"));
    let faulty = settings(Some(fault), "").replace("manifests = [", "manifests = ['rights.yaml', ");
    sandbox.write("rights.yaml", RIGHTS_OF_FAULTS).write("e2e.toml", &faulty);
    let ran = sandbox.run_shipped(&format!("run --exact {case}"));
    ran.exits(101).says("FINDING: ").case(&case, "failed", &[said]);
    let finding = findings(&ran).into_iter().find(|finding| finding["check"] == check).expect(&ran.text);
    assert!(finding["field"] == field && finding["advice"] == false, "{finding}");

    let reproduce = format!(
        "run --artifacts again --kuttl target/e2e/{} kuttl::",
        finding["reproducer"].as_str().unwrap()
    );
    sandbox.run_shipped(&reproduce).exits(101).says("1 failed");
    sandbox.write("e2e.toml", &settings(None, "")).run_shipped(&reproduce).exits(0).says("1 passed");
    sandbox
}

fn a_sound_operator_has_no_findings() {
    let sandbox = Sandbox::with_example(None, "30s");
    let accept = "accept = [{ check = 'loop', field = 'spec.image', why = 'it is known' }]";
    let ran = sandbox.write("e2e.toml", &settings(None, accept)).run_shipped("run --strict");
    ran.exits(0).says("lists loop for spec.image, and there is no such finding").says("0 ignored");
    ran.case(
        "explore::crash::create",
        "passed",
        &["kill the operator after `create StatefulSet demo-member`"],
    );
    assert_eq!(findings(&ran), Vec::<&Value>::new());
    let cases = ran.report["runs"][0]["cases"].as_array().unwrap();
    let image = cases.iter().find(|case| case["name"] == "explore::field::spec.image").unwrap();
    for check in ["crash", "differs_from_fresh", "not_undone", "no_effect", "stuck", "loop"] {
        assert_eq!(image["checks"][check], "passed", "{check}");
    }
}

fn a_crash_is_found_and_reproduced() {
    let field = "spec.members.hostNetwork";
    let sandbox = finds_and_reproduces(
        "crashes-on-host-network",
        &format!("field::{field}"),
        ["crash", field],
        "it panicked: planted: cannot handle hostNetwork",
    );
    crate::sandbox::assert_has(&sandbox.read("target/e2e/report.html"), &["Cases by checks", "a panic at "]);
}

fn a_budget_runs_the_likeliest_cases() {
    let sandbox = Sandbox::with_example(None, "30s");
    let ran = sandbox.write("e2e.toml", &settings(None, "")).run_shipped("run --budget 1s --test-threads 1");
    ran.exits(0).says("not judged: not run, because --budget 1s is spent");
    ran.case("explore::field::spec", "passed", &[]);
    // The sample's trial is part of the set-up, so its case ends at once and one scenario may start in time.
    for case in ["field::spec.image", "crash::create", "conflict::change", "names::long"] {
        ran.case(&format!("explore::{case}"), "skipped", &["--budget"]);
    }
}

fn shards_get_even_parts() {
    let sandbox = Sandbox::with_example(None, "30s");
    let list = |options: &str| {
        let ran =
            sandbox.write("e2e.toml", &settings(None, "")).run_shipped(&format!("run --list {options}"));
        Vec::from_iter(
            ran.exits(0).text.lines().filter(|line| line.starts_with("explore::")).map(str::to_owned),
        )
    };
    let (mut all, parts) = (list(""), [1, 2, 3, 4].map(|index| list(&format!("--shard {index}/4"))));
    assert!(parts.iter().all(|part| part.len().abs_diff(all.len() / 4) <= 1), "{parts:?}");
    let mut joined = parts.concat();
    joined.sort();
    // The list is in the order of a run, which starts with the likeliest cases.
    all.sort();
    assert_eq!(joined, all);
}

fn it_says_what_it_cannot_do() {
    let sandbox = Sandbox::with_example(None, "30s");
    let run = |more: &str, line: &str| sandbox.write("e2e.toml", &settings(None, more)).run_shipped(line);
    run("", "run --list")
        .exits(0)
        .says("explore::field::spec.gateway.replicas")
        .says("explore::crash::change");
    run("skip = ['spec.gateway']", "run --list").exits(0).does_not_say("spec.gateway.replicas");
    run("skip = ['spec.gatway']", "check").exits(2).says("the nearest are spec.gateway");
    run("accept = [{ check = 'crashes', field = 'spec', why = '' }]", "check")
        .exits(2)
        .says("differs_from_fresh");
    sandbox.write("sample.yaml", "{apiVersion: a.io/v1, kind: A, metadata: {name: a}}");
    run("", "check").exits(2).says("no CRD for A in a.io/v1");
    sandbox.write("e2e.toml", "").run_shipped("run --list").exits(0).does_not_say("explore::");
}
