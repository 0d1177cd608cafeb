//! Tests on real kind clusters. They take minutes, so `make nightly` runs them.

use std::io::Read;

use nix::sys::signal::Signal;

use crate::{
    sandbox::{REPOSITORY, Sandbox, example_settings, send},
    shipped::{FOR_OLDER_VERSIONS, PLATFORM_SUITES},
};

crate::trials![
    pods_network_and_volumes_work_and_the_cluster_can_be_kept,
    node_faults_are_undone_however_a_case_ends,
    the_suite_catches_planted_faults
];

fn pods_network_and_volumes_work_and_the_cluster_can_be_kept() {
    let sandbox = Sandbox::new();
    sandbox.run("run --keep pods::").exits(0).says("3 passed; 0 failed; 0 ignored");
    sandbox.run("run --keep gates::old").exits(0).says("Using the kept cluster");
    let nodes =
        || sandbox.run("exec -- kubectl get nodes --output name").exits(0).text.matches("node/").count();
    assert_eq!(nodes(), 4);

    sandbox
        .run(&format!("run --keep pods:: --kind-config '{REPOSITORY}/kind-configs/single-node.yaml'"))
        .exits(0)
        .says("version or shape has changed")
        .case("pods::exec_logs_and_port_forward", "passed", &[])
        .case("pods::services_work_across_nodes", "skipped", &["needs 2 workers, and the cluster has 1"]);
    assert_eq!(nodes(), 1);

    sandbox.run("exec -- sh -c 'kubectl cordon \"$(kubectl get nodes --output name)\"'").exits(0);
    let single = format!("run --keep exec_logs --kind-config '{REPOSITORY}/kind-configs/single-node.yaml'");
    sandbox.run(&single).exits(0).says("Removing the kept cluster").says("1 passed");
    sandbox.run("down").exits(0);
    assert!(sandbox.clusters().is_empty());
}

fn node_faults_are_undone_however_a_case_ends() {
    let sandbox = Sandbox::new();
    sandbox
        .run("run --keep --test-threads 1 nodes::")
        .exits(101)
        .case("nodes::a_frozen_then_panics", "failed", &["panicked: on purpose", "undo: freeze"])
        .case(
            "nodes::b_two_faults_then_hangs",
            "failed",
            &["its deadline", "undo: cut off", "undo: stop the kubelet"],
        )
        .case("nodes::c_restart_boots_anew", "passed", &[])
        .case("nodes::d_all_are_as_before", "passed", &[])
        .case("nodes::e_undeclared", "failed", &["disrupts_nodes()"])
        .does_not_say("clean-up failed");

    // Only skips are looked at, so the cases that do run get no time.
    let ran = sandbox.run_shipped(&format!("run --keep --include-ignored --timeout 1ms {PLATFORM_SUITES}"));
    assert_eq!(ran.says("Using the kept cluster").skipped(0, ""), FOR_OLDER_VERSIONS);

    let mut run = sandbox.run_until("run --keep --nocapture nodes::b_two", "waiting for ConfigMap never");
    send(run.get_ref(), Signal::SIGKILL);
    run.read_to_end(&mut Vec::new()).unwrap();
    sandbox.run("run nodes::d_all").exits(0).says("which a killed run left").says("1 passed");
}

fn the_suite_catches_planted_faults() {
    let sandbox = Sandbox::new();
    let with_fault = |fault: &str, cases: &str| {
        let planted =
            format!("wait_timeout = '60s'\n[operator]\nenv = {{ ETCD_OPERATOR_TEST_FAULT = '{fault}' }}\n");
        sandbox.write("e2e.toml", &example_settings().replace("[operator]\n", &planted));
        sandbox.run_shipped(&format!("run --keep {cases}"))
    };
    with_fault("dns-policy-unchanged", "off_by_default on_from_the_start resolves switch_on")
        .exits(101)
        .case("host_network::off_by_default", "passed", &[])
        .case(
            "host_network::on_from_the_start",
            "failed",
            &[r#"dnsPolicy: expected "ClusterFirstWithHostNet", saw "ClusterFirst""#],
        )
        .case(
            "host_network::resolves_cluster_dns",
            "failed",
            &["with dnsPolicy ClusterFirst, cannot resolve"],
        )
        .case("host_network::switch_on_then_off", "failed", &["hostNetwork with dnsPolicy ClusterFirst"]);
    with_fault("gateway-reads-members-flag", "on_from_the_start independent")
        .exits(101)
        .case("host_network::on_from_the_start", "passed", &[])
        .case(
            "host_network::components_are_independent",
            "failed",
            &["spec.gateway.hostNetwork stayed false"],
        );
    with_fault("never-switches-off", "on_from_the_start switch_on")
        .exits(101)
        .case("host_network::on_from_the_start", "passed", &[])
        .case(
            "host_network::switch_on_then_off",
            "failed",
            &["spec.members.hostNetwork = false", "expected false, saw true"],
        );
}
