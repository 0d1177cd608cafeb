//! `[[tests]]`, with the real frameworks and the suites in `projects/`.

use std::fs;

use crate::sandbox::{Sandbox, assert_has, from_conda};

crate::trials![
    go_runs_once_for_all_its_tests,
    go_never_passes_unchecked,
    ginkgo_specs_are_cases,
    pytest_ids_are_cases,
    a_command_shows_its_junit_file
];

const GO: &str = "[[tests]]\nname = 'go'\nframework = 'go'\ncommand = ['go', 'test', './...']\n";

fn with_tests(project: &str, tests: &str) -> Sandbox {
    let sandbox = Sandbox::with_project(project);
    sandbox.write("e2e.toml", &format!("provider = 'bare'\n{tests}"));
    sandbox
}

fn go_runs_once_for_all_its_tests() {
    let gates = "env.LEVEL = 'full'\n[[tests.gates]]\nmatch = 'Gated'\nneeds_version = '<1.20'";
    let sandbox = with_tests("go", &format!("{GO}{gates}"));
    sandbox
        .run_shipped("run --list go::")
        .exits(0)
        .says("go::TestReaches: test")
        .says("go::a.TestTwin: test")
        .does_not_say("TestMain");
    assert!(!sandbox.path.join("ran").exists(), "the listing has run TestMain");

    let ran = sandbox.run_shipped("run --keep go:: --skip Exits --skip Crashes --skip a.TestTwin");
    ran.exits(101)
        .case("go::TestReaches", "passed", &[])
        .case("go::b.TestTwin", "passed", &[])
        .case("go::TestSubtest", "failed", &["TestSubtest/bad has failed", "wanted 2 replicas"])
        .case("go::TestSkips", "skipped", &["no bucket"])
        .case("go::TestGated", "skipped", &["needs Kubernetes <1.20"]);
    assert_eq!(sandbox.read("ran"), "set-up\nreaches full\n");
    assert_has(
        &sandbox.read_all("target/e2e/bundles/bare-1.34-go.TestSubtest"),
        &["kind: Pod", "ScalingReplicaSet", "(in theirs-"],
    );

    // The failed test runs again after those that came before it, and no result comes from Go's cache.
    fs::remove_dir(sandbox.path.join("tried")).unwrap();
    sandbox
        .write("ran", "")
        .run_shipped("run --keep --retries 1 --exact go::TestFlaky go::TestReaches")
        .exits(0)
        .case("go::TestFlaky", "flaky", &[]);
    assert_eq!(sandbox.read("ran"), "set-up\nreaches full\n".repeat(2));

    let bugs = "[[tests.gates]]\nmatch = 'go::Test'\nbroken_on = [{ versions = '>=1.30', bug = 'a bug' }]";
    sandbox.write("e2e.toml", &format!("provider = 'bare'\n{GO}{bugs}"));
    sandbox
        .run_shipped("run --audit-gates TestSubtest TestReachesToo")
        .exits(101)
        .case("go::TestSubtest", "gate_confirmed", &[])
        .case("go::TestReachesToo", "gate_stale", &[]);
    sandbox
        .write("e2e.toml", &format!("{GO}[[tests.gates]]\nmatch = 'TestGatde'"))
        .run_shipped("check")
        .exits(2)
        .says("matches no test")
        .says("TestGated");
}

fn go_never_passes_unchecked() {
    let sandbox = with_tests("go", GO);
    sandbox
        .run_shipped("run --keep TestExits TestNeverReached TestReaches")
        .exits(101)
        .case("go::TestReaches", "passed", &[])
        .case("go::TestExits", "failed", &["no result"])
        .case("go::TestNeverReached", "failed", &["no result"]);
    sandbox
        .finish(&sandbox.shipped("run --keep TestReaches").env("BAD_TEARDOWN", "1"))
        .exits(101)
        .case("go::TestReaches", "failed", &["the teardown has failed"])
        .case("go::TestReachesToo", "passed", &[]);

    sandbox.write_operator("until test -e die; do sleep 0.05; done; rm die; echo goodbye");
    sandbox.write("e2e.toml", &format!("provider = 'bare'\n{}\n{GO}", sandbox.read("e2e.toml")));
    sandbox
        .run_shipped("run --keep --exact go::TestReaches go::TestCrashesTheOperator")
        .exits(101)
        .case("go::TestReaches", "passed", &[])
        .case("go::TestCrashesTheOperator", "failed", &["the operator crashed", "goodbye"]);
    sandbox
        .write("b/broken.go", "package b\nvar x int = \"\"")
        .run_shipped("run TestReachesToo")
        .exits(101)
        .case("go::TestReachesToo", "failed", &["no result", "broken.go"]);
}

fn ginkgo_specs_are_cases() {
    let sandbox = Sandbox::with_project("ginkgo");

    for command in [
        "'go', 'test', '.', '-ginkgo.label-filter=!off'",
        "'go', 'tool', 'ginkgo', '--label-filter', '!off', '-r', '--skip-package=more'",
    ] {
        let _ = fs::remove_dir(sandbox.path.join("tried"));
        sandbox.write(
            "e2e.toml",
            &format!("provider = 'bare'\n[[tests]]\nname = 'g'\nframework = 'ginkgo'\ncommand = [{command}]"),
        );
        sandbox
            .run_shipped("run --keep --retries 1 g:: --skip slowly")
            .exits(101)
            .does_not_say("is filtered")
            .does_not_say("it is not selected")
            .case("g::a cluster starts", "passed", &[])
            .case("g::a cluster skips", "skipped", &["not today"])
            .case("g::a cluster is pending", "skipped", &["pending"])
            .case("g::a cluster in order is flaky", "flaky", &[])
            .case("g::a cluster in order comes later", "failed", &["it was reached", "suite_test.go:"]);
    }
    let with_bad_set_up = sandbox.shipped("run 'starts [slowly]'").env("BAD_SET_UP", "1");
    sandbox.finish(&with_bad_set_up).exits(101).case(
        "g::a cluster starts [slowly]",
        "failed",
        &["in BeforeSuite: no bucket"],
    );
}

fn pytest_ids_are_cases() {
    let mut sandbox = with_tests(
        "pytest",
        "[[tests]]\nname = 'py'\nframework = 'pytest'\ncommand = ['sh', '-c', 'pytest -v .']",
    );
    sandbox.first_on_path = Some(from_conda("pytest", "9.0.3"));
    sandbox
        .run_shipped("run test_ab test_s")
        .exits(101)
        .does_not_say("it is not selected")
        .case("py::test_it.py::test_ab", "passed", &[])
        .case("py::test_it.py::test_scales[1]", "passed", &["scaling"])
        .case("py::test_it.py::test_scales[2]", "failed", &["assert 2 == 1"])
        .case("py::test_it.py::test_set_up", "failed", &["in its setup: RuntimeError: no bucket"])
        .case("py::test_it.py::test_skips", "skipped", &["not today"]);
}

fn a_command_shows_its_junit_file() {
    let sandbox = Sandbox::new();
    let good = "<testsuite><testcase name='starts'/><testcase name='later'><skipped/></testcase></testsuite>";
    let bad = "<testsuites><testsuite><testcase classname='db' name='a &lt; b'><failure message='too small'>…</failure></testcase></testsuite></testsuites>";
    sandbox
        .write("good.xml", good)
        .write("bad.xml", bad)
        .write("empty.xml", "<testsuite/>")
        .write("cut.xml", "<testsuite><testcase name='a'/>");
    let mut settings = "provider = 'bare'\n".to_owned();
    let scripts = [
        ("good", "cp good.xml"),
        ("bad", "cp bad.xml"),
        ("empty", "cp empty.xml"),
        ("cut", "cp cut.xml"),
        ("stale", "true"),
        ("exits", "trap 'exit 4' EXIT; cp good.xml"),
        ("hangs", "sleep 600;"),
    ];
    for (name, script) in scripts {
        sandbox.write(&format!("{name}.out"), good);
        settings += &format!(
            "[[tests]]\nname = '{name}'\nframework = 'command'\ncommand = ['sh', '-c', \"{script} {name}.out\"]\njunit = '{name}.out'\n"
        );
    }
    sandbox
        .write("e2e.toml", &settings)
        .run_shipped("run --timeout 3s ::run")
        .exits(101)
        .case("good::run", "passed", &["passed starts", "skipped later"])
        .case("bad::run", "failed", &["failed db a < b: too small"])
        .case("empty::run", "failed", &["holds no test"])
        .case("cut::run", "failed", &["ends too early"])
        .case("stale::run", "failed", &["has not written"])
        .case("exits::run", "failed", &["exit status: 4"])
        .case("hangs::run", "failed", &["did not end within 3s"]);
}
