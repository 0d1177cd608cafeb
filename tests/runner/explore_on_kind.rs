//! `explore` on kind, where the example operator's etcd members really run. `make nightly` runs this.

use crate::{explore::findings, sandbox::Sandbox};

crate::trials![members_stay_ready_through_each_change, a_change_that_stops_all_members_is_found];

const SWITCH: &str = "explore::field::spec.members.hostNetwork";

fn project(fault: Option<&str>) -> Sandbox {
    let sandbox = Sandbox::with_example(fault, "2m");
    // The nodes have no other image of etcd.
    let table = "[suite.explore]\nsample = 'sample.yaml'\nskip = ['spec.image']";
    sandbox.write("e2e.toml", &format!("suites = ['explore']\n{}{table}", sandbox.read("e2e.toml")));
    sandbox
}

fn members_stay_ready_through_each_change() {
    let ran = project(None).run_shipped("run --test-threads 2");
    ran.exits(0).case("explore::crash::create", "skipped", &["--provider bare"]);
    assert!(findings(&ran).is_empty(), "{}", ran.text);
    let cases = ran.report["runs"][0]["cases"].as_array().unwrap();
    for name in [SWITCH, "explore::field::spec.gateway.hostNetwork", "explore::field::spec.gateway.replicas"]
    {
        let checks = &cases.iter().find(|case| case["name"] == name).unwrap()["checks"];
        for check in ["stays_ready", "differs_from_fresh", "not_undone", "no_effect", "stuck"] {
            assert_eq!(checks[check], "passed", "{name}: {check}\n{}", ran.text);
        }
    }
}

fn a_change_that_stops_all_members_is_found() {
    let ran = project(Some("rolls-all-members-at-once")).run_shipped(&format!("run --exact {SWITCH}"));
    ran.exits(101).case(
        SWITCH,
        "failed",
        &["stays_ready: ", "StatefulSet demo-member had only 0 of 3 pods ready"],
    );
}
