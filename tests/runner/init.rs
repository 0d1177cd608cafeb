//! What `init` finds besides the deployment, and what it says of the rest.

use crate::{
    kettle,
    sandbox::{REPOSITORY, Sandbox, assert_has},
};

crate::trials![
    samples_and_tests_are_found_by_their_content,
    a_rust_operator_gets_its_program,
    a_try_keeps_the_samples_that_the_operator_acts_on
];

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
        .write("test/smoke/it_test.go", &test("t.Log(\"kubectl\")"))
        .write("test/unit/it_test.go", &test(""))
        .write(
            "docs/restore.yaml",
            &sandbox.read("docs/first.yaml").replace("spec:\n", "spec:\n  from: s3://backups\n"),
        );
    sandbox
        .run_shipped("init")
        .exits(0)
        .says("which deploys api/gen, k8s/install.yaml")
        .says("broken is not used, because it does not render")
        .says("Dockerfile copies out, which is not here")
        .says("`kind-e2e run go-2::` runs them");
    assert_has(
        &sandbox.read("e2e.toml"),
        &[
            "\nsuites = [\"lifecycle\", \"go\", \"go-3\"]",
            "\"./test/smoke/...\"",
            "\n    \"docs/first.yaml\",\n]",
            "\"./cmd/operator\"",
            "\"-tags=slow\"",
        ],
    );
    sandbox.run_shipped("check").exits(0).says("ok; cases: 9, warnings: 0");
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

fn a_try_keeps_the_samples_that_the_operator_acts_on() {
    let sandbox = kettle::project(&[("a", "idle"), ("pot", "phase"), ("canteen", "fails never-ready")], "");
    std::fs::remove_file(sandbox.path.join("e2e.toml")).unwrap();
    let dockerfile = "FROM python\nWORKDIR /app\nCOPY kettle.py .\nCMD [\"/usr/local/bin/python3\", \"-u\", \"kettle.py\"]";
    let manifests = sandbox.read("deploy/operator.yaml");
    let (rights, deployment) = manifests.rsplit_once("---\n").unwrap();
    sandbox
        .write("deploy/operator.yaml", deployment)
        .write("deploy/rights.yaml", rights)
        .write("Dockerfile", dockerfile);
    kettle::git(&sandbox, "init --quiet");
    sandbox
        .run_shipped("init")
        .exits(0)
        .says("on bare  python3 -u kettle.py")
        .says("a.yaml")
        .says("ignored  /target/e2e/");

    let tried = sandbox.run_shipped("init --try");
    tried.exits(0).says("samples  pot.yaml\n").says("canteen.yaml is commented out").says("no water");
    assert_has(
        &sandbox.read("e2e.toml"),
        &[r#"{ file = "pot.yaml", ready = { status = { "phase" = "Running" } } }"#, "\n[suite.explore]"],
    );
    assert_eq!(
        (sandbox.read(".gitignore"), sandbox.path.join("target").exists()),
        ("/target/e2e/\n".to_owned(), false)
    );
    sandbox.run_shipped("check lifecycle:: explore::").exits(0);
    sandbox.run_shipped("init --try").exits(2).says("move it away");
}
