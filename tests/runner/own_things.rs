//! A run removes all that it has made, and nothing else.

use crate::{
    kuttl::{case, kuttl},
    sandbox::{Sandbox, processes_in},
};

crate::trials![
    the_cache_is_swept_only_of_our_folders,
    descendants_that_leave_the_group_end_with_their_case,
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
