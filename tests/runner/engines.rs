//! A daemon whose loopback is not this machine's. `make nightly` runs these, and `make vm` the other engines.

use crate::sandbox::{REPOSITORY, Sandbox};

crate::trials![a_daemon_on_another_network_is_reached_through_a_tunnel];

/// The private engine has a network namespace of its own, so to `--engine docker` it is such a daemon.
fn a_daemon_on_another_network_is_reached_through_a_tunnel() {
    let (owner, sandbox) = (Sandbox::new(), Sandbox::new());
    let one_node = format!("{REPOSITORY}/kind-configs/single-node.yaml");
    owner.run(&format!("run --keep --kind-config '{one_node}' gates::old")).exits(0);
    let ask = |script: &str| {
        owner.write("ask.sh", script).run("exec -- sh -e ask.sh").exits(0).text.trim().to_owned()
    };
    let daemon = ask("docker context inspect --format '{{.Endpoints.docker.Host}}'");
    let node = r#""$KIND_CLUSTER_NAME-control-plane""#;
    let image = ask(&format!("docker inspect --format '{{{{.Config.Image}}}}' {node}"));
    let probe =
        ask(&format!("docker exec {node} ctr -n k8s.io images ls -q | grep -m 1 -e probe -e busybox"));

    // The patch tells kubeadm the version of the etcd in a node image that was built here.
    let patch = "  - '{kind: ClusterConfiguration, etcd: {local: {imageTag: 3.5.16-0}}}'\n";
    let patch = if image.starts_with("kindest/") { "" } else { patch };
    let shape = std::fs::read_to_string(one_node).unwrap();
    let shape = shape.replace("- role: control-plane", &format!("- role: control-plane\n    image: {image}"));
    sandbox.write("kind.yaml", &(shape + patch)).write("e2e.toml", &format!("probe_image = '{probe}'"));
    let run = |line: &str| sandbox.finish(&sandbox.command(line).env("DOCKER_HOST", &daemon));
    let cases = "run --engine docker --kind-config kind.yaml --keep pods::exec_logs streams::";
    let ran = [cases, "exec -- kubectl get nodes", "down"].map(run);
    ran[0].exits(0).case("pods::exec_logs_and_port_forward", "passed", &[]);
    ran[0].case("streams::many_watches_stall_nothing", "passed", &[]);
    ran[1].exits(0).says("control-plane");
    ran[2].exits(0);
    assert_eq!(ask("docker ps --all --format '{{.Names}}' | grep -c '^e2e-'"), "1");
}
