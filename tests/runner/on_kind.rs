//! Tests on real kind clusters. They take minutes, so `make nightly` runs them.

use crate::sandbox::{REPOSITORY, Sandbox};

crate::trials![pods_network_and_volumes_work_and_the_cluster_can_be_kept, the_suite_catches_planted_faults];

/// The repository's e2e.toml, made to work from any folder.
pub fn example_settings() -> String {
    let settings = std::fs::read_to_string(format!("{REPOSITORY}/e2e.toml")).unwrap();
    let with_manifest = format!("\"--manifest-path={REPOSITORY}/Cargo.toml\", \"--bin\"");
    settings.replace("\"examples/", &format!("\"{REPOSITORY}/examples/")).replace("\"--bin\"", &with_manifest)
}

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
    sandbox.run("down").exits(0);
    assert!(sandbox.clusters().is_empty());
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
