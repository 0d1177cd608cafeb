//! If a team's own command would fail, so does the run, and the files that the command writes are not lost.

use std::fs;

use crate::sandbox::{Sandbox, assert_has, from_conda};

crate::trials![
    all_that_go_test_runs_counts,
    an_ordered_container_stays_whole,
    ginkgos_own_reports_and_verdicts_are_kept,
    each_start_of_pytest_counts,
];

fn configure<'a>(sandbox: &'a Sandbox, framework: &str, command: &str, more: &str) -> &'a Sandbox {
    let words = shlex::split(command).unwrap();
    let entry = format!("[[tests]]\nname = 't'\nframework = '{framework}'\ncommand = {words:?}\n{more}");
    sandbox.write("e2e.toml", &format!("provider = 'bare'\nsuites = ['t']\n{entry}"))
}

fn all_that_go_test_runs_counts() {
    let sandbox = Sandbox::with_project("go-beyond-tests");
    sandbox.write(
        "broken/a_test.go",
        "package a\nimport \"testing\"\nfunc TestBroken(t *testing.T) { misspelt() }",
    );
    let ran = configure(&sandbox, "go", "go test -timeout=2s ./...", "").run_shipped("run --keep");
    ran.exits(101)
        .case("t::TestHot", "passed", &[])
        .case("t::ExampleBrew", "failed", &["coffee"])
        .case("t::FuzzBrew", "failed", &["cold"])
        .case("t::TestMain", "failed", &["3 scenarios have failed"]);
    assert_has(ran.reason("t::TestHangs"), &["panic: test timed out"]);
    assert_has(ran.reason("t::TestBroken"), &["undefined: misspelt"]);

    fs::remove_dir(sandbox.path.join("tea/tried")).unwrap();
    configure(&sandbox, "go", "go test -run=Test -coverprofile=cover.out ./tea", "")
        .run_shipped("run --keep --retries 1")
        .exits(0);
    let functions = duct::cmd!("go", "tool", "cover", "-func=cover.out").dir(&sandbox.path).read().unwrap();
    assert_has(&functions, &["100.0%"]);

    let leaky = "package a\nimport \"testing\"\nvar left int\nfunc TestCreate(t *testing.T) { left++ }\n\
        func TestDelete(t *testing.T) { if left > 0 { t.Fatal(\"one is left\") } }";
    sandbox.write("order/a_test.go", leaky);
    configure(&sandbox, "go", "go test ./order", "").run_shipped("run --keep --retries 1").exits(101).case(
        "t::TestCreate",
        "passed",
        &[],
    );

    sandbox.write("untested/a.go", "package a\nvar x int = \"\"");
    configure(&sandbox, "go", "go test ./tea ./untested", "").run_shipped("run TestHot").exits(101).case(
        "t::TestHot",
        "failed",
        &["untested/a.go"],
    );
    configure(&sandbox, "go", "go test -run=Misspelt ./tea ./features", "")
        .run_shipped("check")
        .exits(2)
        .says("has no tests");
}

fn an_ordered_container_stays_whole() {
    let sandbox = Sandbox::with_project("ginkgo");
    let ran = configure(&sandbox, "ginkgo", "go test ./more", "")
        .run_shipped("run --keep --retries 1 teapot TestPlain");
    ran.exits(101).case("t::a teapot leaves no child", "failed", &["a child is left"]).case(
        "t::TestPlain",
        "passed",
        &[],
    );
    let rerun = ran.after("Rerun:").split_once(" run ").unwrap().1;
    sandbox.run_shipped(&format!("run {rerun}")).exits(101).says("2 passed; 1 failed");
    let in_shard =
        |shard| sandbox.run_shipped(&format!("run --list --shard {shard}/3")).text.matches("teapot").count();
    assert_eq!([1, 2, 3].map(in_shard).iter().max(), Some(&3));

    let hidden = sandbox.shipped("run 'is tried twice'").env("HIDDEN_SPEC", "1");
    sandbox.finish(&hidden).exits(101).says("a hidden bug");
}

fn ginkgos_own_reports_and_verdicts_are_kept() {
    let sandbox = Sandbox::with_project("ginkgo");
    let gates = "gates = [{ match = 'times out', broken_on = [{ versions = '>=1.30', bug = 'a' }] }, \
        { match = 'panics', broken_on = [{ versions = '>=1.30', bug = 'b' }] }]";
    let command =
        "go tool ginkgo --junit-report=junit.xml --json-report=mine.json --coverprofile=cover.out ./more";
    sandbox.write("junit.xml", "yesterday's").write("more/from-code.xml", "yesterday's");
    configure(&sandbox, "ginkgo", command, gates).run_shipped("check").exits(0);
    assert_eq!(["junit.xml", "more/from-code.xml"].map(|file| sandbox.read(file)), ["yesterday's"; 2]);
    assert!(!sandbox.path.join("cover.out").exists() && !sandbox.path.join("mine.json").exists());

    sandbox
        .run_shipped("run --audit-gates --skip teapot")
        .exits(0)
        .says("only the first time")
        .case("t::is tried twice", "flaky", &[])
        .case("t::times out", "gate_confirmed", &[])
        .case("t::panics", "gate_confirmed", &[]);
    assert_has(
        &["junit.xml", "mine.json", "cover.out"].map(|file| sandbox.read(file)).concat(),
        &["status=\"panicked\"", "SuitePath", "mode: "],
    );

    let separate = "go tool ginkgo --keep-separate-reports --junit-report=own.xml ./more";
    configure(&sandbox, "ginkgo", separate, "").run_shipped("run washed --skip leaves").exits(0);
    assert_has(&sandbox.read("more/own.xml"), &["is washed"]);

    let misspelt = "go test ./more -ginkgo.label-filter=smoek";
    configure(&sandbox, "ginkgo", misspelt, "").run_shipped("check").exits(2).says("has no tests");
    sandbox.write(
        "more/suite_test.go",
        &sandbox.read("more/suite_test.go").replace("It(\"panics", "FIt(\"panics"),
    );
    configure(&sandbox, "ginkgo", "go test ./more", "")
        .run_shipped("check")
        .exits(2)
        .says("FIt")
        .does_not_say("dry run");
}

fn each_start_of_pytest_counts() {
    let mut sandbox = Sandbox::new();
    sandbox.first_on_path = Some(from_conda("pytest-rerunfailures", "16.6.1"));
    let flaky = "import os\ndef test_flaky():\n    if not os.path.exists('tried'):\n        os.mkdir('tried')\n        raise OSError('once')";
    sandbox
        .write("test_first.py", "def test_fails():\n    assert 1 == 2")
        .write("test_second.py", flaky)
        .write("junit.xml", "yesterday's");
    let twice = "sh -c 'pytest test_first.py; pytest --reruns 1 --junitxml junit.xml test_second.py'";
    configure(&sandbox, "pytest", twice, "").run_shipped("check").exits(0).says("cases: 2");
    assert_eq!(sandbox.read("junit.xml"), "yesterday's");
    sandbox
        .run_shipped("run --keep")
        .exits(101)
        .case("t::test_first.py::test_fails", "failed", &["1 == 2"])
        .case("t::test_second.py::test_flaky", "flaky", &[]);
    assert_has(&sandbox.read("junit.xml"), &["test_flaky"]);
    configure(&sandbox, "pytest", &twice.replace(';', " &&"), "").run_shipped("run test_flaky").exits(0);

    sandbox.write("test_first.py", "import misspelt");
    configure(&sandbox, "pytest", twice, "")
        .run_shipped("check")
        .exits(2)
        .says("cannot collect")
        .says("misspelt");
}
