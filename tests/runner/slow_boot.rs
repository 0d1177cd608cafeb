//! Real kind nodes that boot slowly, or not at the first attempt. `make nightly` runs these.

use crate::sandbox::{REPOSITORY, Sandbox, from_conda};

crate::trials![a_node_that_is_paused_for_40_seconds_still_boots, a_failed_creation_is_tried_once_more];

/// Runs one case on the real kind. Beside each `kind create`, `disturb` runs as soon as the container `$node` does.
fn run_disturbed(disturb: &str) -> (Sandbox, crate::ran::Ran) {
    let (mut sandbox, kind) = (Sandbox::new(), from_conda("kubernetes-kind", "0.31.0").join("kind"));
    let wrapper = format!(
        r#"#!/bin/sh
        node=$(echo "$*" | sed -n 's/^create .*--name=\([^ ]*\).*/\1-control-plane/p')
        if [ -n "$node" ]; then
          cd "$(dirname "$0")" && echo create >>attempts
          (until docker top "$node"; do sleep 0.05; done; {disturb}) >/dev/null 2>&1 &
        fi
        exec {kind:?} "$@""#
    );
    sandbox.write("bin/kind", &wrapper);
    duct::cmd!("chmod", "+x", sandbox.path.join("bin/kind")).run().unwrap();
    sandbox.first_on_path = Some(sandbox.path.join("bin"));
    let ran = sandbox
        .run(&format!("run --kind-config '{REPOSITORY}/kind-configs/single-node.yaml' pods::exec_logs"));
    (sandbox, ran)
}

fn a_node_that_is_paused_for_40_seconds_still_boots() {
    let pause = r#"docker pause "$node" && docker logs "$node" >console 2>&1 && sleep 40 && docker unpause "$node" && touch resumed"#;
    let (sandbox, ran) = run_disturbed(pause);
    ran.exits(0).says("1 passed");
    assert!(!sandbox.read("bin/console").contains("Multi-User System"), "the pause came after the boot");
    assert_eq!([sandbox.read("bin/resumed"), sandbox.read("bin/attempts")], ["", "create\n"]);
}

fn a_failed_creation_is_tried_once_more() {
    let (sandbox, ran) = run_disturbed(r#"mkdir first && docker kill "$node""#);
    ran.exits(0).says("The cluster is created once more").says("1 passed");
    assert_eq!(sandbox.read("bin/attempts"), "create\ncreate\n");

    let (sandbox, ran) = run_disturbed(r#"docker kill "$node""#);
    ran.exits(3).says("the cluster did not start").does_not_say("cgroup v2");
    assert_eq!(sandbox.read("bin/attempts"), "create\ncreate\n");
    assert!(sandbox.clusters().is_empty());
}
