//! Retries, repeats, and stopping at the first failure.

use crate::sandbox::Sandbox;

crate::trials![a_retry_that_passes_is_flaky, a_repeat_finds_the_rare_failure_and_fail_fast_stops_there];

fn a_retry_that_passes_is_flaky() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("run --provider bare --retries 1 fails_at_first");
    ran.exits(0).says("FLAKY").says("attempt 1 is bad").case(
        "flakes::fails_at_first",
        "flaky",
        &["passed in attempt 2"],
    );
    assert_eq!(ran.report["runs"][0]["cases"][0]["failed_attempts"][0]["reason"], "attempt 1 is bad");
    assert!(sandbox.read("target/e2e/junit.xml").contains("<flakyFailure"));

    let ran = sandbox.run("run --provider bare --retries 1 returns_an_error");
    ran.exits(101).case("failing::returns_an_error", "failed", &["outer: inner"]);
    assert_eq!(ran.report["runs"][0]["cases"][0]["failed_attempts"].as_array().unwrap().len(), 1);
}

fn a_repeat_finds_the_rare_failure_and_fail_fast_stops_there() {
    let options = "--provider bare --k8s 1.34,1.99 --repeat 5 --fail-fast --test-threads 1";
    let ran = Sandbox::new().run(&format!("run {options} --exact flakes::fails_later plain::passes"));
    ran.exits(101).case("flakes::fails_later", "failed", &["in round 2 of 5: attempt 2 is bad"]).case(
        "plain::passes",
        "skipped",
        &["--fail-fast"],
    );
    assert_eq!(ran.row("flakes::fails_later"), ["failed", "skipped"]);
}
