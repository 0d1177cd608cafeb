//! The machine or the server lets a run down half way.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::sandbox::{Sandbox, processes_in};

crate::trials![
    a_wait_survives_a_restart_of_the_api_server,
    a_full_artifacts_folder_is_an_error_and_the_cluster_goes
];

const WAITING: &str = "run --provider bare --nocapture plain::waits_for_ever";

fn a_wait_survives_a_restart_of_the_api_server() {
    let sandbox = Sandbox::new();
    let run = sandbox.run_until(WAITING, "waiting for ConfigMap never");
    let namespaces = sandbox.inventory();
    let namespace =
        namespaces.lines().find(|name| name.contains("/e2e-")).unwrap().trim_start_matches("namespace/");

    let create = format!(
        "for n in $(seq 60); do sleep 1; test -e go && kubectl -n {namespace} create configmap never && exit; done"
    );
    let creator = sandbox.run_until(&format!("exec -- sh -c 'echo connected; {create}'"), "connected");

    let cluster = sandbox.clusters().remove(0);
    let record = fs::read_to_string(cluster.join("kube-apiserver.pid")).unwrap();
    let pid = record.lines().nth(1).unwrap().split(' ').next().unwrap();
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap();
    let words: Vec<_> =
        line.split(|byte| *byte == 0).filter(|word| !word.is_empty()).map(OsStr::from_bytes).collect();
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(2));
    let server = duct::cmd(words[0], &words[1..]).dir(&cluster).stderr_null().unchecked().start().unwrap();

    let created = sandbox.write("go", "").wait_for(creator);
    let ran = sandbox.wait_for(run);
    server.kill().unwrap();
    created.exits(0);
    ran.exits(0).case("plain::waits_for_ever", "passed", &[]);
}

fn a_full_artifacts_folder_is_an_error_and_the_cluster_goes() {
    let sandbox = Sandbox::new();
    sandbox
        .write("file", "")
        .run(&format!("{WAITING} --artifacts file/below"))
        .exits(3)
        .says("cannot write into file/below")
        .does_not_say("Starting");

    let run = sandbox.run_until(&format!("{WAITING} --timeout 3s"), "waiting for ConfigMap never");
    let (cluster, artifacts) = (sandbox.clusters().remove(0), sandbox.path.join("target/e2e"));
    let bundle = artifacts.join("bundles/bare-1.34-plain.waits_for_ever");
    fs::create_dir_all(&bundle).unwrap();
    for file in
        [bundle.join("objects.yaml"), artifacts.join(format!(".report.json.{}", run.get_ref().pids()[0]))]
    {
        std::os::unix::fs::symlink("/dev/full", file).unwrap();
    }
    let ran = sandbox.wait_for(run);
    ran.exits(3).says("make room there, or pick another folder with --artifacts: No space left on device");
    assert_eq!(ran.report["runs"][0]["error"], "the run did not finish");
    assert_eq!((processes_in(&cluster), cluster.exists()), (0, false));
}
