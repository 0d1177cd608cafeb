//! The engine under `lifecycle` and `explore` sees every object, excuses no bug, and blames no sound operator.

use crate::{explore::findings, kettle, sandbox::assert_has};

crate::trials![
    a_sound_operators_habits_are_no_findings,
    a_claim_that_the_operator_writes_is_compared,
    a_cluster_wide_resource_is_checked_like_any_other,
    failures_are_red_unless_the_simulation_is_their_cause,
    a_leak_is_found_among_large_objects,
    a_known_finding_is_accepted_and_a_misspelt_entry_is_refused;
    nightly: no_object_is_overlooked,
    an_operator_may_wait_for_the_event_that_comes_with_a_conflict,
    a_cluster_wide_resource_may_have_a_finalizer_and_copies,
    cases_that_take_turns_keep_to_the_budget,
    a_deletion_behind_a_wait_for_the_application_is_not_judged,
];

fn no_object_is_overlooked() {
    let sandbox = kettle::explored("pot", "stale-extras appends");
    let seen = [
        "Preview pot at spec.tea",
        "Lease pot at metadata.labels.tea",
        "vault.hashicorp.com/role",
        "saw `--boil, --boil`",
    ];
    sandbox.run_shipped("run --exact explore::field::spec.tea").exits(101).case(
        "explore::field::spec.tea",
        "failed",
        &seen,
    );
}

fn a_deletion_behind_a_wait_for_the_application_is_not_judged() {
    let sandbox = kettle::project(&[("pot", "awaits-a-role")], "");
    let roles = sandbox.read("deploy/operator.yaml").replace("[configmaps, ", "[configmaps, pods, ");
    sandbox
        .write("deploy/operator.yaml", &roles)
        .run_shipped("run is_acted_on leaves_nothing")
        .exits(0)
        .case("lifecycle::pot::deletion_leaves_nothing", "skipped", &["a pod with the label role=leader"]);
}

fn an_operator_may_wait_for_the_event_that_comes_with_a_conflict() {
    let ran =
        kettle::explored("pot", "waits-for-events").run_shipped("run --exact explore::conflict::create");
    ran.exits(0).case("explore::conflict::create", "passed", &["disturb the operator at `update Kettle pot"]);
}

fn a_cluster_wide_resource_may_have_a_finalizer_and_copies() {
    let sandbox = kettle::explored("canteen", "finalizer descales copies");
    sandbox
        .run_shipped("run explore::neighbours::same_namespace explore::deletion::during")
        .exits(0)
        .says("2 passed");
}

fn cases_that_take_turns_keep_to_the_budget() {
    let ran = kettle::explored("canteen", "").run_shipped("run explore:: --budget 1s --test-threads 8");
    ran.exits(0).case("explore::field::spec", "passed", &[]);
    // It is among the first eight, which all get a thread at once.
    ran.case("explore::drift::fields", "skipped", &["--budget"]);
}

fn a_sound_operators_habits_are_no_findings() {
    let sandbox = kettle::explored("pot", "sweeps replaces-slowly");
    let ran = sandbox.run_shipped("run --exact explore::field::spec explore::crash::change");
    ran.exits(0).says("2 of 2 judged").case(
        "explore::crash::change",
        "passed",
        &["after `delete configmaps pot`"],
    );
}

fn a_claim_that_the_operator_writes_is_compared() {
    let sandbox = kettle::explored("pot", "grows-its-claim");
    let ran = sandbox.run_shipped("run --keep explore::crash::change lifecycle::pot::is_acted_on");
    ran.exits(101).case(
        "explore::crash::change",
        "failed",
        &["PersistentVolumeClaim water-tank-0", "expected `2Gi`"],
    );
    // The simulation itself gives a StatefulSet with a claim no Warning, and a Service its endpoints.
    let (events, changes) = (
        ran.timeline("lifecycle::pot::is_acted_on", "event"),
        ran.timeline("lifecycle::pot::is_acted_on", "change"),
    );
    assert!(!events.is_empty() && events.iter().all(|event| event.starts_with("Normal")), "{events:?}");
    assert!(
        changes.iter().any(|change| change.starts_with("EndpointSlice tank-") && change.contains("239.")),
        "{changes:?}"
    );
}

fn a_cluster_wide_resource_is_checked_like_any_other() {
    let sandbox = kettle::explored("canteen", "cluster-role");
    let ran = sandbox.run_shipped("run --keep come_back leaves_nothing explore::field::spec.tea");
    ran.exits(101)
        .case("lifecycle::canteen::owned_objects_come_back", "passed", &["delete Deployment canteen"])
        .case(
            "lifecycle::canteen::deletion_leaves_nothing",
            "failed",
            &["these are left: ClusterRole canteen-in-kitchen;"],
        )
        .case("explore::field::spec.tea", "passed", &[]);
    sandbox
        .run_shipped("exec -- kubectl get clusterroles,configmaps,canteens --namespace kitchen")
        .exits(0)
        .does_not_say("/canteen");
}

fn failures_are_red_unless_the_simulation_is_their_cause() {
    let faults = ["never-ready", "dials fails", "fails", "bad-name", "other-condition"];
    let sandbox = kettle::project(&faults.map(|faults| (faults.split(' ').next().unwrap(), faults)), "");
    let ran = sandbox.run_shipped("run becomes_ready dials::is_acted_on");
    ran.exits(101)
        .case("lifecycle::never-ready::becomes_ready", "failed", &["Ready=False (Heating)"])
        .case("lifecycle::fails::becomes_ready", "failed", &["failing_reconcile: ", "no water"])
        .case(
            "lifecycle::bad-name::becomes_ready",
            "failed",
            &["refused_write: ", "Invalid value: \"Upper\""],
        )
        .case("lifecycle::other-condition::becomes_ready", "skipped", &["Brewing=True (Hot)"])
        .case("lifecycle::dials::becomes_ready", "skipped", &["it has dialled"])
        .case("lifecycle::dials::is_acted_on", "passed", &[]);
    for text in [&ran.text, &sandbox.read("target/e2e/summary.md")] {
        assert_has(
            text,
            &[
                "4 of 6 judged",
                "1 not judged: the operator waits for an application",
                "1 judged without failing_reconcile",
                "no water",
            ],
        );
    }
}

fn a_leak_is_found_among_large_objects() {
    let name = "lifecycle::pot::deletion_leaves_nothing";
    let ran = kettle::project(&[("pot", "leaks")], "").run_shipped(&format!("run {name}"));
    ran.exits(101).case(name, "failed", &["these are left: ConfigMap pot-5;"]);
}

fn a_known_finding_is_accepted_and_a_misspelt_entry_is_refused() {
    let samples = [("pot", "heartbeat"), ("urn", "")];
    for (wrong, said) in [
        ("accept = [{ check = 'goes_quite', why = '' }]", "the nearest are goes_quiet"),
        ("accept = [{ check = 'goes_quiet', sample = 'pto', why = '' }]", "the sample \"pto\""),
        (
            "[suite.explore]\naccept = [{ check = 'loop', field = 'spec.tee', why = '' }]",
            "the nearest are spec.tea",
        ),
        ("accept = [{ check = 'goes_quiet', field = 'pot', why = '' }]", "write `sample` instead"),
        ("ignore = ['Secrets']", "such as \"Secret\""),
        ("ignore = ['configmap/pot']", "such as \"ConfigMap\""),
    ] {
        kettle::project(&samples, wrong).run_shipped("check explore:: lifecycle::").exits(2).says(said);
    }
    // Kubernetes' own ClusterRoles have the name of this namespace in their rules.
    let table =
        "namespace = 'apps'\naccept = [{ check = 'goes_quiet', sample = 'pot', why = 'a heartbeat' }]";
    let ran = kettle::project(&samples, table).run_shipped("run pot::goes_quiet urn::deletion");
    ran.exits(0).says("2 passed");
    assert_eq!(Vec::from_iter(findings(&ran).iter().map(|finding| &finding["accepted"])), ["a heartbeat"]);
}
