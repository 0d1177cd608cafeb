//! What `init` finds besides the deployment, and what it says of the rest.

use crate::sandbox::{REPOSITORY, Sandbox, assert_has};

crate::trials![samples_and_tests_are_found_by_their_content, a_rust_operator_gets_its_program];

fn with_example_manifests() -> Sandbox {
    let sandbox = Sandbox::new();
    for (from, to) in [
        ("deploy/operator.yaml", "k8s/install.yaml"),
        ("deploy/crd.yaml", "api/gen/kind.yaml"),
        ("sample.yaml", "docs/first.yaml"),
    ] {
        sandbox.write(
            to,
            &std::fs::read_to_string(format!("{REPOSITORY}/examples/etcd-operator/{from}")).unwrap(),
        );
    }
    sandbox
}

fn samples_and_tests_are_found_by_their_content() {
    let sandbox = with_example_manifests();
    let test = |body: &str| {
        format!("//go:build slow\n\npackage e2e\nimport \"testing\"\nfunc TestIt(t *testing.T) {{ {body} }}")
    };
    sandbox
        .write("docs/invalid.yaml", &sandbox.read("docs/first.yaml"))
        .write("broken/Chart.yaml", "{}")
        .write("Dockerfile", "FROM scratch\nCOPY --chown=1 out/$ARCH/op /op")
        .write("go.mod", "module example.com/op")
        .write("cmd/tool/main.go", "package main\nfunc main() {}")
        .write("cmd/operator/main.go", "package main\nfunc main() {}")
        .write("test/e2e/it_test.go", &test(""))
        .write("test/own-e2e/it_test.go", &test("t.Log(\"make deploy\")"))
        .write("py/e2e/test_it.py", "import a_module_that_is_missing");
    sandbox
        .run_shipped("init")
        .exits(0)
        .says("which deploys api/gen, k8s/install.yaml")
        .says("broken is not used, because it does not render")
        .says("Dockerfile copies out, which is not here")
        .says("`kind-e2e run go-2::` runs them")
        .says("The suite pytest is commented out");
    assert_has(
        &sandbox.read("e2e.toml"),
        &[
            "\nsuites = [\"lifecycle\", \"go\"]",
            "\n    \"docs/first.yaml\",\n]",
            "\"./cmd/operator\"",
            "\"-tags=slow\"",
        ],
    );
    sandbox.run_shipped("check").exits(0).says("ok; cases: 8, warnings: 0");
}

fn a_rust_operator_gets_its_program() {
    let sandbox = with_example_manifests();
    sandbox
        .write("Cargo.toml", "package = { name = 'op', edition = '2024' }")
        .write("src/bin/crdgen.rs", "")
        .write("src/bin/serve.rs", "");
    sandbox
        .run_shipped("init")
        .exits(0)
        .says("cargo build --package op --bin serve")
        .says("There is no Dockerfile");
    sandbox.run_shipped("check").exits(0).says("ok; cases: 7");
}
