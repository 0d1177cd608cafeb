//! `[[tests]]` with the real chainsaw. Installing it takes minutes, so `make nightly` runs this.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

crate::trials![its_tests_are_cases_with_its_own_verdicts];

/// `CHAINSAW_DIR` names the folder of another release.
fn installed() -> PathBuf {
    std::env::var_os("CHAINSAW_DIR").map(PathBuf::from).unwrap_or_else(|| {
        let dir = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("chainsaw");
        let install = duct::cmd!("go", "install", "github.com/kyverno/chainsaw@v0.2.15");
        install.env("GOBIN", &dir).env("CGO_ENABLED", "0").run().unwrap();
        dir
    })
}

fn its_tests_are_cases_with_its_own_verdicts() {
    let mut sandbox = Sandbox::new();
    sandbox.first_on_path = Some(installed());
    let write = |folder: &str, name: &str, mut spec: Value, operations: Value| {
        (spec["steps"], spec["timeouts"]) =
            (json!([{"try": operations}]), json!({"assert": "2s", "exec": "30s"}));
        let test = json!({"apiVersion": "chainsaw.kyverno.io/v1alpha1", "kind": "Test", "metadata": {"name": name}, "spec": spec});
        sandbox.write(&format!("tests/{folder}/chainsaw-test.yaml"), &test.to_string());
    };
    let paint = |colour| json!({"resource": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "paint"}, "data": {"colour": colour}}});
    let script = |content| json!([{"script": {"content": content}}]);
    write("passes", "passes", json!({}), json!([{"apply": paint("blue")}, {"assert": paint("blue")}]));
    write("fails", "fails", json!({}), json!([{"apply": paint("blue")}, {"assert": paint("red")}]));
    write("skips", "skips", json!({"skip": true}), script("false"));
    write("flaky", "flaky", json!({}), script("! mkdir tried"));
    write("a", "twin", json!({}), script("true"));
    write("b", "twin", json!({}), script("touch ran"));
    let settings = "[[tests]]\nname = 'saw'\nframework = 'chainsaw'\ncommand = ['chainsaw', 'test', 'tests', '--report-format=JUNIT-TEST']";
    sandbox.write("e2e.toml", &format!("provider = 'bare'\nsuites = ['saw']\n{settings}"));

    sandbox
        .run_shipped("run --keep --retries 1 --skip tests/b")
        .exits(101)
        .case("saw::passes", "passed", &[])
        .case("saw::fails", "failed", &["data.colour", "red"])
        .case("saw::flaky", "flaky", &[])
        .case("saw::skips", "skipped", &[])
        .case("saw::tests/a[twin]", "passed", &[]);
    assert!(sandbox.read("chainsaw-report.xml").contains("<failure"));
    assert!(!sandbox.path.join("tests/b/ran").exists(), "a test that was not selected has run");
    sandbox.run_shipped("run --exact saw::passes").exits(0).says("1 passed");
    sandbox.write("tests/passes/chainsaw-test.yaml", "kind: [").run_shipped("check").exits(2);
}
