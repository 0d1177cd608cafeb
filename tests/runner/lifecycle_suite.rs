//! The `lifecycle` suite against the example operator on simulated pods, sound and with a fault for each check.

use crate::sandbox::Sandbox;

crate::trials![
    a_sound_operator_passes_every_check,
    what_does_not_apply_is_skipped;
    nightly: each_check_catches_its_fault
];

const CHECKS: [&str; 7] = [
    "is_acted_on",
    "becomes_ready",
    "goes_quiet",
    "owned_objects_come_back",
    "restart_changes_nothing",
    "deletion_leaves_nothing",
    "rbac_is_enough",
];

fn settings(fault: Option<&str>, wait_timeout: &str) -> Sandbox {
    let sandbox = Sandbox::with_example(fault, wait_timeout);
    let table = "[suite.lifecycle]\nsamples = ['sample.yaml']\nquiet = '2s'";
    sandbox.write(
        "e2e.toml",
        &format!("provider = 'bare'\nsuites = ['lifecycle']\n{}{table}", sandbox.read("e2e.toml")),
    );
    sandbox
}

fn a_sound_operator_passes_every_check() {
    let sandbox = settings(None, "1m");
    let ran = sandbox.run_shipped("run --simulate-pods --strict");
    for check in CHECKS {
        ran.exits(0).says("7 passed").case(&format!("lifecycle::sample::{check}"), "passed", &[]);
    }
    ran.case(
        "lifecycle::sample::owned_objects_come_back",
        "passed",
        &["delete Service demo-gateway", "delete StatefulSet demo-member"],
    );
    for report in ["report.json", "junit.xml", "summary.md", "report.html"] {
        assert!(sandbox.read(&format!("target/e2e/{report}")).contains("pods are simulated"), "{report}");
    }
}

fn each_check_catches_its_fault() {
    let faults = [
        ("ignores-resources", "it is unchanged, and nothing was made"),
        ("never-ready", "condition Ready"),
        ("reconcile-loop", "EtcdCluster demo has changed"),
        ("services-not-watched", "Service demo-gateway should come back"),
        ("stamps-its-process", "StatefulSet demo-member at spec.template.metadata.annotations"),
        ("services-without-owner", "these are left: Service demo-gateway"),
        // The operator logs nothing of this.
        ("lists-secrets", "it cannot list secrets"),
    ];
    let sandbox = Sandbox::with_example(None, "1m");
    for (check, (fault, said)) in CHECKS.into_iter().zip(faults) {
        let ready = if check == "becomes_ready" { "\nready.condition = 'Ready'" } else { "" };
        sandbox.write("e2e.toml", &(settings(Some(fault), "10s").read("e2e.toml") + ready));
        let case = format!("lifecycle::sample::{check}");
        sandbox.run_shipped(&format!("run --simulate-pods --keep {case}")).exits(101).case(
            &case,
            "failed",
            &[said],
        );
    }
}

fn what_does_not_apply_is_skipped() {
    let sandbox = settings(None, "1m");
    sandbox.write(
        "e2e.toml",
        &sandbox.read("e2e.toml").replace("[operator.local]", "[operator.local]\nservice_account = false"),
    );
    sandbox
        .run_shipped("run becomes_ready rbac")
        .exits(101)
        .says("NOTHING RAN")
        .case("lifecycle::sample::becomes_ready", "skipped", &["set simulate_pods"])
        .case("lifecycle::sample::rbac_is_enough", "skipped", &["runs as an admin"]);

    // `suites` decides what a plain run selects, and a filter can add to it.
    sandbox.run_shipped("run --list").exits(0).says("lifecycle::").does_not_say("volumes::");
    sandbox.run_shipped("run --list volumes::").exits(0).says("volumes::");
    sandbox.run_shipped("run --list attachment").exits(2).says("`suites` in e2e.toml leaves out");
    sandbox
        .write("e2e.toml", "suites = ['lifecylce']")
        .run_shipped("check")
        .exits(2)
        .says("e2e.toml:1: there is no suite");
    sandbox.write("e2e.toml", "suites = ['lifecycle']").run_shipped("check").exits(2).says("add this table");
    sandbox.write("e2e.toml", "").run_shipped("run --list").exits(0).does_not_say("lifecycle::");
}
