//! Kept, existing and abandoned clusters, and what the runner must not touch.

use std::{
    io::{BufRead, ErrorKind, Read},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
};

use nix::sys::signal::Signal;

use crate::sandbox::{Sandbox, cluster_role, processes_in, send};

crate::trials![
    a_kept_cluster_is_reused_replaced_and_removed,
    a_kept_cluster_loses_what_left_the_manifests,
    ambient_clusters_and_proxies_get_no_request,
    a_signal_ends_in_clean_up_and_reports,
    a_second_signal_names_the_command_that_finishes,
    a_killed_run_takes_its_children_along,
    the_next_run_removes_what_a_killed_one_left_and_spares_a_live_one,
];

const QUICK: &str = "run --provider bare gates::old";
const WAITING: &str = "run --provider bare --nocapture plain::waits_for_ever";

fn a_kept_cluster_is_reused_replaced_and_removed() {
    let sandbox = Sandbox::new();
    sandbox.run("exec -- true").exits(3).says("run with --keep first");
    sandbox.run(&format!("{QUICK} --keep")).exits(0);
    sandbox.run("exec -- kubectl create configmap marker").exits(0);
    sandbox.run("exec -- sh -c 'exit 7'").exits(7);
    sandbox.run("exec -- sh -c 'stat -c %a \"$KUBECONFIG\"'").says("600");

    sandbox.run(&format!("{QUICK} --keep")).exits(0).says("Using the kept cluster");
    sandbox.run("exec -- kubectl get configmap marker").exits(0);
    sandbox
        .run(&format!("{QUICK} --keep --k8s 1.31"))
        .exits(0)
        .says("version or shape has changed")
        .says("v1.31.4");
    sandbox.run("exec -- kubectl get configmap marker").exits(1);

    let [cluster] = &sandbox.clusters()[..] else { panic!("expected one cluster") };
    assert_eq!(cluster.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(processes_in(cluster), 4);
    sandbox.run("down").exits(0);
    assert_eq!((processes_in(cluster), cluster.exists()), (0, false));
}

fn a_kept_cluster_loses_what_left_the_manifests() {
    let sandbox = Sandbox::new();
    sandbox
        .write("e2e.toml", "[operator]\nmanifests = ['role.yaml']\nlocal = { command = ['sleep', '600'] }");
    let run_with = |role: &str| {
        sandbox.write("role.yaml", &cluster_role(role)).run("run --provider bare --keep sees_the_operator")
    };
    run_with("op").exits(0);
    run_with("renamed").exits(101).says("Using the kept cluster").says("\"op\" not found");
}

fn ambient_clusters_and_proxies_get_no_request() {
    let sandbox = Sandbox::new();
    // Programs are fetched beforehand, since a download is right to use the proxy.
    sandbox.run(QUICK).exits(0);
    let trap = TcpListener::bind("127.0.0.1:0").unwrap();
    trap.set_nonblocking(true).unwrap();
    let address = trap.local_addr().unwrap();
    let ambient = format!(
        "current-context: a\ncontexts: [{{name: a, context: {{cluster: a}}}}]\nclusters: [{{name: a, cluster: {{server: 'http://{address}'}}}}]"
    );
    sandbox.write("ambient", &ambient);
    sandbox
        .write("home/.kube/config", &ambient)
        .write_operator("echo \"$KUBECONFIG $KUBERNETES_SERVICE_HOST.\" >seen; sleep 600");
    let home_config = sandbox.path.join("home/.kube/config");
    std::fs::set_permissions(&home_config, std::fs::Permissions::from_mode(0o400)).unwrap();
    let run = |line: &str| {
        let command = sandbox
            .command(line)
            .env("KUBECONFIG", sandbox.path.join("ambient"))
            .env("HOME", sandbox.path.join("home"))
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", address.port().to_string())
            .env("HTTPS_PROXY", format!("http://{address}"));
        sandbox.finish(&command)
    };
    std::thread::scope(|both| {
        for artifacts in ["a", "b"] {
            both.spawn(move || {
                _ = run(&format!("run --provider bare reach::sees --artifacts {artifacts}"))
                    .exits(0)
                    .says("1 passed")
            });
        }
    });
    run("run --provider bare --k8s 1.99 reach::sees").exits(3);
    let seen = sandbox.read("seen");
    assert!(seen.starts_with(sandbox.cache.to_str().unwrap()) && seen.ends_with(" .\n"), "{seen}");
    assert_eq!(
        (sandbox.read("home/.kube/config"), sandbox.path.join("home/.kube").read_dir().unwrap().count()),
        (ambient.clone(), 1)
    );
    assert_eq!(trap.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(sandbox.read("ambient"), ambient);
}

fn a_signal_ends_in_clean_up_and_reports() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.run_until(WAITING, "waiting for ConfigMap never");
    let cluster = sandbox.clusters().remove(0);
    send(run.get_ref(), Signal::SIGTERM);
    let mut rest = String::new();
    run.read_to_string(&mut rest).unwrap();

    assert_eq!(run.get_ref().try_wait().unwrap().unwrap().status.code(), Some(143), "{rest}");
    assert!(rest.contains("first clean-up"), "{rest}");
    assert_eq!(sandbox.report("target/e2e")["runs"][0]["cases"][0]["reason"], "interrupted by signal 15");
    assert_eq!((processes_in(&cluster), cluster.exists()), (0, false));
}

fn a_second_signal_names_the_command_that_finishes() {
    let cache = tempfile::tempdir().unwrap();
    let [sandbox, _] = Sandbox::pair_apart(cache.path());
    let mut run = sandbox.run_until("run --provider bare --nocapture stuck::", "waiting for ConfigMap never");
    send(run.get_ref(), Signal::SIGINT);
    assert!((&mut run).lines().any(|line| line.unwrap().contains("stuck in a clean-up")));
    send(run.get_ref(), Signal::SIGINT);
    let ran = sandbox.wait_for(run);
    let cluster = sandbox.clusters().remove(0);
    sandbox.run(ran.exits(130).after("run: kind-e2e")).exits(0);
    assert_eq!((processes_in(&cluster), cluster.exists()), (0, false));
}

fn a_killed_run_takes_its_children_along() {
    let cache = tempfile::tempdir().unwrap();
    let [sandbox, _] = Sandbox::pair_apart(cache.path());
    let build = "trap '' TERM; flock lock sh -c 'touch locked; sleep 600' & wait";
    sandbox.write("build.sh", build);
    sandbox.write(
        "e2e.toml",
        "[operator]\nmanifests = []\nlocal = { build = ['sh', 'build.sh'], command = ['true'] }",
    );
    let run = sandbox.run_until("run --provider bare reach::sees", "Building the operator");
    while !sandbox.path.join("locked").exists() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    send(run.get_ref(), Signal::SIGKILL);
    sandbox.wait_for(run);
    // The lock comes free only when the grandchild is dead.
    duct::cmd!("flock", "--wait", "30", "lock", "true").dir(&sandbox.path).run().unwrap();
}

fn the_next_run_removes_what_a_killed_one_left_and_spares_a_live_one() {
    let cache = tempfile::tempdir().unwrap();
    let [killed, live] = Sandbox::pair_apart(cache.path());
    let mut runs = [&killed, &live].map(|sandbox| sandbox.run_until(WAITING, "waiting for ConfigMap never"));
    let [left, in_use] = [&killed, &live].map(|sandbox| sandbox.clusters().remove(0));
    let mut end = |index: usize, signal| {
        send(runs[index].get_ref(), signal);
        runs[index].read_to_end(&mut Vec::new()).unwrap();
    };
    end(0, Signal::SIGKILL);
    assert_eq!(processes_in(&left), 4);
    assert_eq!(killed.report("target/e2e")["runs"][0]["error"], "the run did not finish");

    killed
        .run("doctor --engine private")
        .exits(3)
        .says("clusters from killed runs: 1;")
        .says("run `kind-e2e down`");
    killed.run("run --provider bare --k8s 1.99").says("which a killed run left");
    assert_eq!((processes_in(&left), left.exists(), processes_in(&in_use)), (0, false, 4));
    end(1, Signal::SIGINT);
}
