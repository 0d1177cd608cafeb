//! What a failure leaves to read.

use crate::sandbox::{Sandbox, assert_has};

crate::trials![
    the_console_and_the_bundle_explain_it,
    keep_failed_leaves_the_namespace_to_look_into,
    no_secret_value_is_printed_or_stored,
    a_failed_start_keeps_the_servers_logs,
];

/// Numbers its lines, and the first is not UTF-8.
pub const TALKER: &str =
    r"echo before any case; while sleep 0.5; do printf 'tick \377 %s\n' $((n += 1)); done";
const BUNDLE: &str = "target/e2e/bundles/bare-1.34-evidence.wrong_colour";

fn the_console_and_the_bundle_explain_it() {
    let sandbox = Sandbox::new();
    sandbox.write_operator(TALKER);
    let command =
        sandbox.command("run --provider bare --keep --test-threads 1 evidence::wrong context::apply");
    let ran = sandbox.finish(&command.env("GITHUB_ACTIONS", "true"));
    let screen = ran
        .exits(101)
        .text
        .split("---- evidence::wrong_colour ----")
        .nth(1)
        .unwrap()
        .split("failures:")
        .next()
        .unwrap();
    let cause = r#"waiting for ConfigMap paint: data.colour: expected "red", saw "blue""#;
    assert_has(
        screen,
        &[
            cause,
            "\nat tests/runner/fixtures/evidence.rs:",
            "Warning events:\n    ConfigMap paint Dripping the paint is wet",
            "tick \u{fffd}",
            BUNDLE,
        ],
    );
    assert!(screen.lines().count() < 45 && !screen.contains("before any case"), "{screen}");

    let file = |name: &str| sandbox.read(&format!("{BUNDLE}/{name}"));
    assert_has(&file("failure.txt"), &[cause]);
    assert_has(&file("objects.yaml"), &["colour: blue", "kind: ClusterRole"]);
    assert_has(
        &file("timeline.txt"),
        &[
            r#"change   ConfigMap paint: data.colour: "green" → "blue""#,
            "operator tick",
            "failure  timed out",
        ],
    );
    assert_has(&file("events.txt"), &["Warning ConfigMap paint: Dripping: the paint is wet"]);
    assert_has(&file("operator.log"), &["tick"]);
    assert_has(
        &sandbox.read("target/e2e/report.html"),
        &["the paint is wet", "&lt;script&gt;", "<div>ConfigMap paint</div>", ">failure</text>"],
    );
    assert_has(
        &sandbox.read("target/e2e/summary.md"),
        &["FAILED evidence::wrong_colour on bare v1.34.3: timed out"],
    );

    let commands = ran.text.rsplit_once(&format!("::{}::", ran.after("::stop-commands::"))).unwrap().1;
    assert_has(commands, &["::error title=evidence%3A%3Awrong_colour on bare v1.34.3::timed out"]);
    assert!(!commands.contains("::warning::"), "{commands}");

    sandbox.run("report target/e2e --artifacts merged").exits(101);
    assert_eq!(
        sandbox.read(&format!("{BUNDLE}/failure.txt").replace("target/e2e", "merged")),
        file("failure.txt")
    );

    let rerun = ran.after("Rerun: ").split_once(" run ").unwrap().1;
    assert_eq!(rerun, "--exact evidence::wrong_colour --provider bare --k8s 1.34 --keep");
    sandbox.run(&format!("run {rerun}")).exits(101).says("0 passed; 1 failed");
    sandbox.run("run --provider bare gates::old").exits(0);
    assert!(!sandbox.path.join(BUNDLE).exists());
}

fn keep_failed_leaves_the_namespace_to_look_into() {
    let sandbox = Sandbox::new();
    let ran =
        sandbox.write_operator(TALKER).run("run --provider bare --keep-failed --retries 1 evidence::wrong");
    ran.exits(101).case("evidence::wrong_colours_neighbour", "skipped", &["which holds the lock brush"]);
    sandbox.run(ran.after("To look into evidence::wrong_colour: kind-e2e")).exits(0).says("the paint is wet");
    assert_eq!(sandbox.inventory().matches("namespace/e2e-").count(), 1);
    assert!(sandbox.path.join(BUNDLE).exists() && sandbox.path.join(format!("{BUNDLE}+2")).exists());

    sandbox
        .run("run --provider bare --keep-failed gates::old")
        .exits(0)
        .says("it holds what the last run's cases left");
    assert!(sandbox.clusters().is_empty());
}

fn no_secret_value_is_printed_or_stored() {
    let sandbox = Sandbox::new();
    sandbox.write_operator("while sleep 0.2; do echo using hush-of-the-operator; done");
    sandbox.write(
        "role.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: op}, stringData: {key: hush-of-the-operator}}",
    );
    let ran = sandbox.run("run --provider bare --nocapture spills_secrets");
    ran.exits(101)
        .says(r#"data.password: expected "***", saw "***""#)
        .says("using ***")
        .says("cannot log in with ***");
    let stored = sandbox.read_all("target/e2e");
    assert_has(&stored, &["password: \"***\"", "pin: \"***\"", "colour: \"***\""]);
    for leak in ["hush", "aHVza", "Nw=="] {
        assert_eq!(stored.lines().chain(ran.text.lines()).find(|line| line.contains(leak)), None);
    }
}

fn a_failed_start_keeps_the_servers_logs() {
    let sandbox = Sandbox::new();
    // The real etcd reads this, and refuses to start.
    let ran =
        sandbox.finish(&sandbox.command("run --provider bare gates::old").env("ETCD_SNAPSHOT_COUNT", "many"));
    let bundle = ran.exits(3).report["runs"][0]["bundle"].as_str().unwrap();
    assert_has(&sandbox.read(&format!("target/e2e/{bundle}/etcd.log")), &["ETCD_SNAPSHOT_COUNT"]);
    assert!(sandbox.clusters().is_empty());
}
