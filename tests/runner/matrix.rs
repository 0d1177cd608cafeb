//! Several versions, gate audits and shards.

use crate::sandbox::Sandbox;

crate::trials![
    the_host_network_bug_is_skipped_where_it_is,
    the_audit_confirms_the_host_network_gate,
    only_the_symptom_confirms_a_gate,
    a_version_that_cannot_start_fails_and_the_others_run,
    shards_merge_into_the_whole_selection,
];

const PARTITIONED: &str = "host_network::partitioned_pod_keeps_its_revision";
const VERSIONS: &str = "--provider bare --k8s 1.9.8,1.15.0,1.15.4,1.34.3";

fn the_host_network_bug_is_skipped_where_it_is() {
    let ran = Sandbox::new().run_shipped(&format!("run {VERSIONS} {PARTITIONED}"));
    assert_eq!(ran.exits(0).row(PARTITIONED), ["skipped", "skipped", "passed", "passed"]);
    ran.says("bare v1.9.8  bare v1.15.0  bare v1.15.4  bare v1.34.3").says("NOTHING RAN on bare v1.15.0");
}

fn the_audit_confirms_the_host_network_gate() {
    let ran = Sandbox::new().run_shipped(&format!("run {VERSIONS} --audit-gates {PARTITIONED}"));
    assert_eq!(ran.exits(0).row(PARTITIONED), ["gate_confirmed", "gate_confirmed", "passed", "passed"]);
    ran.case(PARTITIONED, "gate_confirmed", &["spec.hostNetwork: expected nothing, saw true"]);
}

fn only_the_symptom_confirms_a_gate() {
    let sandbox = Sandbox::new();
    let unconfirmed = &["does not confirm the gate"];
    sandbox
        .run("run --provider bare --audit-gates gates::bug")
        .exits(101)
        .case("gates::bug_shows", "gate_confirmed", &["it does not exist"])
        .case("gates::bug_gate_too_wide", "gate_stale", &["narrow that range"])
        .case("gates::bug_other_mismatch", "failed", unconfirmed)
        .case("gates::bug_other_error", "failed", unconfirmed)
        .case("gates::bug_deadline", "failed", unconfirmed)
        .case("gates::bug_cannot_run", "skipped", &["needs a kubelet", "not audited"])
        .says("skipped (not audited)");
    sandbox.run("run --provider bare --audit-gates too_wide").exits(101).says("gate_stale: it passed");
}

fn a_version_that_cannot_start_fails_and_the_others_run() {
    let ran = Sandbox::new().run("run --provider bare --k8s 1.99,1.34 --exact plain::passes");
    assert_eq!(ran.exits(3).says("ERROR on bare 1.99").row("plain::passes"), ["failed", "passed"]);
}

fn shards_merge_into_the_whole_selection() {
    let sandbox = Sandbox::new();
    let selection = "--provider bare --include-ignored plain::pass gates::served gates::old";
    // At once, which bare clusters must allow.
    std::thread::scope(|scope| {
        for shard in 1..=3 {
            let line = format!("run {selection} --shard {shard}/3 --artifacts shard-{shard}");
            let sandbox = &sandbox;
            scope.spawn(move || sandbox.run(&line).exits(0).code);
        }
    });
    sandbox.run("report shard-1 shard-3").exits(2).says("missing shard 2/3");
    sandbox.run("report shard-1 shard-2 shard-3 --artifacts all").exits(0).says("bare v1.34.3");

    let merged = sandbox.report("all");
    let cases = merged["runs"][0]["cases"].as_array().unwrap().iter();
    let mut names: Vec<_> = cases.map(|case| format!("{}: test\n", case["name"].as_str().unwrap())).collect();
    names.sort();
    assert_eq!(names.concat(), sandbox.run(&format!("run --list {selection}")).text);
    assert!(sandbox.read("all/summary.md").contains("| plain::passes_slowly | passed |"));
}
