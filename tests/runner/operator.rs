//! The example operator beside a bare cluster, sound and with planted faults.

use crate::sandbox::Sandbox;

crate::trials![
    a_sound_operator_survives_a_kill_and_goes_quiet,
    a_crash_fails_its_case_and_not_the_next,
    a_reconcile_loop_is_caught,
    a_crash_outside_its_cases_fails_the_run,
];

fn a_sound_operator_survives_a_kill_and_goes_quiet() {
    Sandbox::with_example(None, "2m")
        .run("run --provider bare operator:: good_set_up")
        .exits(101)
        .case("operator::reconciles_again_after_a_kill", "passed", &[])
        .case("operator::then_goes_quiet", "passed", &[])
        .case("operator::then_has_nothing_to_be_quiet_about", "failed", &["0 matched"])
        .case("good_set_up::case", "passed", &[]);
}

fn a_crash_fails_its_case_and_not_the_next() {
    Sandbox::with_example(Some("crashes-on-host-network"), "2m")
        .run("run --provider bare --test-threads 1 operator::reconciles then_goes_quiet")
        .exits(101)
        .case(
            "operator::reconciles_again_after_a_kill",
            "failed",
            &["the operator crashed", "planted: cannot handle hostNetwork"],
        )
        .case("operator::then_goes_quiet", "passed", &[]);
}

fn a_reconcile_loop_is_caught() {
    let parts =
        ["did not go quiet for 2s", "EtcdCluster demo was written", "status.conditions[Ready].message"];
    Sandbox::with_example(Some("reconcile-loop"), "10s")
        .run("run --provider bare then_goes_quiet")
        .exits(101)
        .case("operator::then_goes_quiet", "failed", &parts);
}

fn a_crash_outside_its_cases_fails_the_run() {
    let sandbox = Sandbox::new();
    let script = "flock lock sleep 600 & until test -e die; do sleep 0.05; done; echo goodbye";
    sandbox.write_operator(script);
    let options = "--provider bare --nocapture --timeout 3s --test-threads 1";
    let run =
        sandbox.run_until(&format!("run {options} reach::sees waiting::"), "waiting for ConfigMap never");
    sandbox.write("die", "");
    sandbox.wait_for(run).exits(3).says("crashed while no case was using it").says("goodbye").case(
        "reach::sees_the_operator",
        "passed",
        &[],
    );
    // The lock comes free only when the first operator's child is dead.
    duct::cmd!("flock", "--wait", "30", "lock", "true").dir(&sandbox.path).run().unwrap();
}
