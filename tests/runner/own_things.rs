//! A run removes all that it has made, and nothing else.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::{
    kuttl::{case, kuttl, map},
    sandbox::{Sandbox, processes_in, send},
};

crate::trials![
    the_cache_is_swept_only_of_our_folders,
    descendants_that_leave_the_group_end_with_their_case,
    no_process_of_the_operator_outlives_its_run,
    an_existing_clusters_objects_are_not_changed,
    a_verdict_does_not_depend_on_keep,
    a_list_into_a_closed_pipe_is_quiet,
];

fn the_cache_is_swept_only_of_our_folders() {
    let mut sandbox = Sandbox::new();
    sandbox.cache = sandbox.path.clone();
    let foreign = ["production/app.yaml", "production-2/record.json", "e2e-0123abcd/notes.txt"];
    let ours = ["e2e-deadbeef/record.json", "e2e-00000000/lock"];
    foreign.iter().chain(&ours).for_each(|file| _ = sandbox.write(&format!("clusters/{file}"), ""));
    sandbox.run("down").exits(0);
    let exists = |file: &&str| sandbox.path.join("clusters").join(file).exists();
    assert!(foreign.iter().all(exists) && !ours.iter().any(exists));
}

fn descendants_that_leave_the_group_end_with_their_case() {
    let sandbox = Sandbox::new();
    let script = "timeout 120 env -i sleep 120 & setsid sleep 120 & sleep 1";
    case(&sandbox, "a", &[("0-a.yaml", &kuttl("TestStep", &format!("commands: [script: '{script}']")))]);
    sandbox.run("run --provider bare --kuttl cases kuttl::").exits(0);
    assert_eq!(processes_in(&sandbox.path.join("cases")), 0);
}

fn no_process_of_the_operator_outlives_its_run() {
    let sandbox = Sandbox::new();
    let inner = sandbox.path.join("inner");
    sandbox
        .write("inner/empty", "")
        .write_operator("cd inner; setsid sleep 120 & touch started; timeout 120 sleep 120; true");
    let started = kuttl("TestAssert", "commands: [script: rm ../../inner/started]");
    case(&sandbox, "a", &[("0-assert.yaml", &started)]);
    sandbox.run("run --provider bare --keep --kuttl cases kuttl::").exits(0);
    assert_eq!(processes_in(&inner), 0);

    case(&sandbox, "a", &[("1-hang.yaml", &kuttl("TestStep", "commands: [command: sleep 120]"))]);
    let run = sandbox.run_until("run --provider bare --nocapture --kuttl cases kuttl::", "step 1-hang");
    assert!(processes_in(&inner) > 0);
    send(run.get_ref(), Signal::SIGKILL);
    let has_ended = |_| {
        std::thread::sleep(Duration::from_millis(100));
        processes_in(&inner) == 0
    };
    assert!((0..600).any(has_ended), "the operator has survived the runner");
}

fn an_existing_clusters_objects_are_not_changed() {
    let sandbox = Sandbox::new();
    let owner = Sandbox::lend_to(&sandbox);
    owner.run("exec -- kubectl create configmap theirs --from-literal=a=theirs").exits(0);
    let theirs = |value: &str| map("name: theirs, namespace: default", &format!("a: {value}"));
    let delete =
        kuttl("TestStep", "delete: [{apiVersion: v1, kind: ConfigMap, namespace: default, name: theirs}]");
    case(&sandbox, "patches", &[("0-a.yaml", &theirs("ours")), ("0-assert.yaml", &theirs("ours"))]);
    case(&sandbox, "deletes", &[("0-a.yaml", &delete), ("0-errors.yaml", &theirs("theirs"))]);
    case(&sandbox, "agrees", &[("0-a.yaml", &theirs("theirs")), ("0-assert.yaml", &theirs("theirs"))]);
    sandbox
        .run("run --kubeconfig kubeconfig --kuttl cases kuttl::")
        .exits(101)
        .case("kuttl::patches", "failed", &["ConfigMap theirs was there before this run"])
        .case("kuttl::deletes", "failed", &["--allow-disruption"])
        .case("kuttl::agrees", "passed", &[]);
    owner.run("exec -- kubectl get configmap theirs --output yaml").exits(0).says("a: theirs");
}

fn a_verdict_does_not_depend_on_keep() {
    let ran = Sandbox::new()
        .write("e2e.toml", "wait_timeout = '1s'")
        .run("run --provider bare behind::a_finalizer");
    ran.exits(101).case("behind::a_finalizer", "failed", &["the clean-up failed", "example.com/hold"]);
}

fn a_list_into_a_closed_pipe_is_quiet() {
    let (sandbox, (reader, writer)) = (Sandbox::new(), std::io::pipe().unwrap());
    drop(reader);
    let output = sandbox.command("run --list").stdout_file(writer).stderr_capture().run().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr)), (Some(0), "".into()));
}
