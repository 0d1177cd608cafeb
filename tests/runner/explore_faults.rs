//! Each check of `explore` finds a planted fault, and its reproducer shows it. `make nightly` runs this.

use crate::{
    explore::{findings, finds_and_reproduces, settings},
    sandbox::{REPOSITORY, Sandbox},
};

crate::trials![
    differs_from_fresh,
    not_undone,
    no_effect,
    stuck,
    endless_loop,
    crash_point,
    an_accepted_finding_fails_nothing,
    the_go_example_has_no_findings
];

fn in_a_field(fault: &str, check: &str, field: &str, said: &str) {
    finds_and_reproduces(fault, &format!("field::{field}"), [check, field], said);
}

fn differs_from_fresh() {
    in_a_field(
        "gateway-never-scales",
        "differs_from_fresh",
        "spec.gateway.replicas",
        "Deployment demo-gateway at spec.replicas: expected `3`, saw `2`",
    );
}

fn not_undone() {
    in_a_field("never-switches-off", "not_undone", "spec.members.hostNetwork", "should be as at first");
}

fn no_effect() {
    in_a_field("gateway-reads-members-flag", "no_effect", "spec.gateway.hostNetwork", "nothing differs");
}

fn stuck() {
    in_a_field("finalizer-stays", "stuck", "spec", "etcd.example.com/planted");
}

fn endless_loop() {
    in_a_field("reconcile-loop", "loop", "spec", "EtcdCluster demo has changed");
}

fn crash_point() {
    finds_and_reproduces(
        "first-service-stands-for-all",
        "crash::create",
        ["crash_point", "spec"],
        "Service demo-gateway is missing",
    );
}

fn an_accepted_finding_fails_nothing() {
    let accept =
        "accept = [{ check = 'differs_from_fresh', field = 'spec.gateway', why = 'scaled by hand' }]";
    let sandbox = Sandbox::with_example(None, "30s");
    let ran = sandbox
        .write("e2e.toml", &settings(Some("gateway-never-scales"), accept))
        .run_shipped("run spec.gateway");
    ran.exits(0).does_not_say("there is no such finding");
    assert_eq!(Vec::from_iter(findings(&ran).iter().map(|finding| &finding["accepted"])), ["scaled by hand"]);
}

/// It has a webhook, and listens on ports that cannot be moved.
fn the_go_example_has_no_findings() {
    let sandbox = Sandbox::new();
    duct::cmd!("cp", "-R", format!("{REPOSITORY}/examples/go-operator/."), &sandbox.path).run().unwrap();
    let local = "[operator.local]\nbuild = ['go', 'build', '-buildvcs=false', '-o', 'bin/manager', './cmd']\ncommand = ['bin/manager']\nwebhooks = true";
    let table = "[suite.explore]\nsample = 'config/samples/notes_v1alpha1_note.yaml'";
    let operator = sandbox.read("e2e.toml").replace("kind_config", "# kind_config");
    let ran = sandbox
        .write("e2e.toml", &format!("{operator}\n{local}\n{table}"))
        .run_shipped("run --provider bare explore::");
    ran.exits(0).says("0 failed; 0 ignored").case(
        "explore::field::spec.text",
        "passed",
        &["must not be blank"],
    );
    assert!(findings(&ran).is_empty());
}
