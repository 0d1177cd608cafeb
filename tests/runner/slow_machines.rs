//! `--timeout-scale`. Each test reads a limit from a message, so none depends on this machine's speed.

use crate::sandbox::Sandbox;

crate::trials![
    a_scale_multiplies_deadlines_and_no_window,
    a_deadline_in_set_up_names_the_flag,
    a_wrong_scale_is_refused_wherever_it_is_set,
];

fn a_scale_multiplies_deadlines_and_no_window() {
    let sandbox = Sandbox::new();
    sandbox.write("e2e.toml", "provider = 'bare'\ntimeout_scale = 1.5");
    let never = "{apiVersion: v1, kind: ConfigMap, metadata: {name: never}}";
    let assert = "{apiVersion: kuttl.dev/v1beta1, kind: TestAssert, timeout: 2}";
    let step = "{apiVersion: kuttl.dev/v1beta1, kind: TestStep, commands: [{command: tail -f /dev/null, timeout: 2}]}";
    sandbox.write("cases/assert/00-assert.yaml", &format!("{assert}\n---\n{never}"));
    sandbox.write("cases/command/00-step.yaml", step);
    sandbox
        .run(
            "run --keep --kuttl cases kuttl:: failing::wrong_value failing::hangs window::stays_for_a_second",
        )
        .exits(101)
        .case("failing::wrong_value", "failed", &["timed out after 3s"])
        .case("failing::hangs", "failed", &["deadline of 7s 500ms"])
        .case("kuttl::assert", "failed", &["timed out after 3s"])
        .case("kuttl::command", "failed", &["3s"])
        .case("window::stays_for_a_second", "passed", &[]);

    let with_variable = |line| sandbox.finish(&sandbox.command(line).env("E2E_TIMEOUT_SCALE", "2"));
    with_variable("run --keep failing::wrong_value").says("timed out after 4s");
    with_variable("run --keep failing::wrong_value --timeout-scale 2.5").says("timed out after 5s");
    // A window that grew with the scale would last 1,000 s, and the case's deadline is 100 s.
    sandbox.run("run stays_for_a_second --timeout-scale 1000 --timeout 100ms").exits(0).says("1 passed");
}

fn a_deadline_in_set_up_names_the_flag() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("run --provider bare --exact plain::passes --timeout-scale 0.01");
    ran.exits(3).says("raise --timeout-scale (now 0.01)");
    assert!(sandbox.clusters().is_empty());
}

fn a_wrong_scale_is_refused_wherever_it_is_set() {
    let (sandbox, range) = (Sandbox::new(), "a number from 0.01 to 1000");
    sandbox.run("run --timeout-scale 0").exits(2).says(range);
    sandbox.finish(&sandbox.command("run").env("E2E_TIMEOUT_SCALE", "4x")).exits(2).says(range);
    sandbox
        .write("e2e.toml", "timeout_scale = -4")
        .run("run")
        .exits(2)
        .says(range)
        .says("timeout_scale = -4");
    sandbox.write("e2e.toml", "timeout_scale = 4").run("run --list").exits(0);
}
