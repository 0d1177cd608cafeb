//! kuttl folders, on a bare control plane.

use crate::sandbox::Sandbox;

crate::trials![
    steps_follow_kuttls_rules,
    what_is_not_supported_is_refused_by_name,
    check_warns_of_what_kuttl_lets_pass,
    a_test_suite_sets_up_and_a_side_file_gates,
];

pub fn kuttl(kind: &str, fields: &str) -> String {
    format!("apiVersion: kuttl.dev/v1beta1\nkind: {kind}\n{fields}\n")
}

pub fn map(metadata: &str, data: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{{metadata}}}\ndata: {{{data}}}\n")
}

/// Writes a case's folder. A step that is to fail takes 2 s for it.
pub fn case(sandbox: &Sandbox, name: &str, files: &[(&str, &str)]) {
    for (file, text) in files {
        sandbox.write(&format!("cases/{name}/{file}"), text);
    }
}

fn steps_follow_kuttls_rules() {
    let sandbox = Sandbox::new();
    let (blue, briefly) = (
        map("name: paint, labels: {wet: 'yes'}", "colour: blue, coats: '2'"),
        kuttl("TestAssert", "timeout: 2"),
    );
    let fails = |name: &str, file: &str, text: &str| {
        case(&sandbox, name, &[("0-paint.yaml", &blue), ("0-assert-limit.yaml", &briefly), (file, text)]);
    };
    let cel = |key: &str, expressions: &str| {
        kuttl(
            "TestAssert",
            &format!(
                "timeout: 2\nresourceRefs: [{{ref: m, apiVersion: v1, kind: ConfigMap, name: paint}}]\n{key}: {expressions}"
            ),
        )
    };
    let commands = "commands:\n- {command: kubectl create configmap made --from-literal=in=$NAMESPACE, namespaced: true}\n\
        - {command: 'false', ignoreFailure: true}\n- script: (sleep 1; kubectl -n $NAMESPACE create configmap late) >/dev/null 2>&1 &";
    case(
        &sandbox,
        "tout va bien é",
        &[
            ("00-paint.yaml", &format!("\u{feff}# a remark\n---\n{blue}").replace('\n', "\r\n")),
            ("2-repaint.yaml", &map("name: paint", "colour: red")),
            ("2-assert.yaml", &map("labels: {wet: 'yes'}", "colour: red, coats: '2'")),
            ("2-errors.yaml", &map("name: paint", "colour: blue")),
            ("2-assert-cel.yaml", &cel("assertAny", "[celExpr: 'false', celExpr: 'size(m.data) == 2']")),
            (
                "10-folder/run.yaml",
                &kuttl(
                    "TestStep",
                    &format!(
                        "delete: [{{apiVersion: v1, kind: ConfigMap, labels: {{wet: 'yes'}}}}]\n{commands}"
                    ),
                ),
            ),
            ("10-folder/errors.yaml", &map("name: paint", "")),
            (
                "10-folder/assert.yaml",
                &kuttl(
                    "TestAssert",
                    "commands: [script: 'kubectl -n $NAMESPACE get configmap late made -o yaml | grep \"in: $NAMESPACE\" && kubectl -n $NAMESPACE get configmap late']",
                ),
            ),
            (
                "11-unselected.yaml",
                &format!(
                    "{}---\n{}",
                    kuttl("TestFile", "testRunSelector: {matchLabels: {cloud: 'yes'}}"),
                    kuttl("TestStep", "commands: [command: 'false']")
                ),
            ),
        ],
    );
    case(
        &sandbox,
        "unknown-field",
        &[
            ("0-a.yaml", &blue.replace("\ndata:", "\ndta:")),
            ("0-assert.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: paint}}"),
        ],
    );
    fails("wrong-value", "0-assert.yaml", &map("name: paint", "colour: red"));
    fails("wrong-type", "0-assert.yaml", &map("name: paint", "coats: 2"));
    fails("no-match", "0-assert.yaml", &map("labels: {wet: 'no'}", ""));
    fails("still-there", "0-errors.yaml", &map("", "colour: blue"));
    fails("misspelt-absence", "0-errors.yaml", "{apiVersion: v1, kind: ConfigMapp, metadata: {name: paint}}");
    fails(
        "expression",
        "0-assert.yaml",
        &cel("assertAll", "[celExpr: 'true', celExpr: m.data.colour == 'red']"),
    );
    fails(
        "command",
        "0-run.yaml",
        &kuttl("TestStep", "commands: [{script: echo hush; exit 4, skipLogOutput: true}]")
            .replace("hush", "h'ush'"),
    );
    fails("slow-command", "0-run.yaml", &kuttl("TestStep", "commands: [{command: sleep 600, timeout: 1}]"));
    fails(
        "collects",
        "0-assert.yaml",
        &kuttl(
            "TestAssert",
            "timeout: 2\ncommands: [command: 'false']\ncollectors: [command: kubectl get configmaps -n $NAMESPACE]",
        ),
    );

    sandbox
        .run("run --provider bare --keep --strict=false --kuttl cases kuttl::")
        .exits(101)
        .case("kuttl::tout va bien é", "passed", &["step 10-run"])
        .case("kuttl::unknown-field", "passed", &["warning: ConfigMap paint", "dta"])
        .case(
            "kuttl::wrong-value",
            "failed",
            &["step 0-paint: timed out after 2s", r#"data.colour: expected "red", saw "blue""#],
        )
        .case("kuttl::wrong-type", "failed", &[r#"data.coats: expected 2, saw "2""#])
        .case("kuttl::no-match", "failed", &["any ConfigMap with wet=no: 0 matched"])
        .case("kuttl::still-there", "failed", &["it matches an errors file"])
        .case("kuttl::misspelt-absence", "failed", &["did you mean ConfigMap?"])
        .case("kuttl::expression", "failed", &["`m.data.colour == 'red'` is false"])
        .case("kuttl::command", "failed", &["exit status: 4"])
        .case("kuttl::slow-command", "failed", &["did not end within 1s"])
        .case("kuttl::collects", "failed", &["`false` failed", "kube-root-ca.crt"])
        .says("--exact kuttl::wrong-value --provider bare --k8s 1.34 --kuttl cases --keep")
        .says("at cases/wrong-value/0-assert.yaml:1")
        .does_not_say("hush");
    let selected = sandbox.run("run --provider bare --kuttl cases --kuttl-labels cloud=yes bien");
    selected.exits(101).case("kuttl::tout va bien é", "failed", &["step 11-unselected"]);
}

fn what_is_not_supported_is_refused_by_name() {
    for (file, text, cause) in [
        ("0-a.gotmpl.yaml", String::new(), "Go templates"),
        ("0-a.yaml", kuttl("TestStep", "kubeconfig: other"), "`kubeconfig` in a TestStep is not supported"),
        ("0-a.yaml", kuttl("TestStep", "apply: ['https://example.com/a.yaml']"), "a URL in a TestStep"),
        ("0-a.yaml", kuttl("TestStep", "apply: [missing.yaml]"), "cannot read"),
        (
            "0-a.yaml",
            kuttl("TestStep", "commands: [{command: a, script: b}]"),
            "either `command` or `script`",
        ),
        ("0-a.yaml", kuttl("TestAssert", "timeout: 5"), "belongs in a file named NN-assert.yaml"),
        ("0-a.yaml", kuttl("TestStep", "").replace("kuttl.dev", "kudo.dev"), "kudo.dev"),
        ("0-assert.yaml", kuttl("TestAssert", "assertAll: [celExpr: 'a ==']"), "not valid CEL"),
        ("0-assert.yaml", kuttl("TestAssert", "timeout: '60'"), "timeout: invalid type"),
        ("0-assert.yaml", "kind: [".to_owned(), "line 1"),
        ("kind-e2e.toml", "needs_versoin = '>=1.30'".to_owned(), "did you mean `needs_version`?"),
        (
            "kind-e2e.toml",
            "broken_on = [{versions = '1.30', bug = 'a', step = 3}]".to_owned(),
            "names step 3",
        ),
    ] {
        let sandbox = Sandbox::new();
        case(&sandbox, "bad", &[(file, &text)]);
        case(&sandbox, "good", &[("0-assert.yaml", &map("name: a", ""))]);
        sandbox.run("run --kuttl cases").exits(2).says("kuttl::bad").says(cause);
        sandbox.run("check --kuttl cases kuttl::good").exits(0);
        sandbox.run("run --kuttl cases/good").exits(2).says("holds no case");
        assert!(!sandbox.path.join("target").exists());
    }
}

fn check_warns_of_what_kuttl_lets_pass() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "kuttl-test.yaml",
        &kuttl("TestSuite", "testDirs: [cases/a, cases/b]\nreportFormat: xml\ntimeuot: 5"),
    );
    case(
        &sandbox,
        "a/same",
        &[
            ("0-error.yaml", &map("name: a", "")),
            ("0-assert.yml", ""),
            ("1-run.yaml", &kuttl("TestStep", "comands: []")),
        ],
    );
    case(&sandbox, "b/same", &[("0-assert.yaml", &map("name: a", "b: '1', b: '2'"))]);
    sandbox.run("check kuttl::").exits(2).says("6 of the warnings above would fail a run");
    let ran = sandbox.run("check kuttl:: --strict=false");
    ran.exits(0)
        .says("ok; cases: 2, warnings: 7")
        .says("kuttl::a/same: it asserts nothing")
        .does_not_say("b/same: it asserts");
    ran.says("0-assert.yml is passed over")
        .says("0-error.yaml is applied")
        .says("did you mean `commands`?")
        .says("did you mean `timeout`?");
    ran.says("`reportFormat` has no effect").says("the last of two equal keys counts");
}

fn a_test_suite_sets_up_and_a_side_file_gates() {
    let sandbox = Sandbox::new();
    let commands = "commands: [command: kubectl create namespace fixed, {script: 'sleep 1; kubectl -n fixed create configmap background; exec sleep 600', background: true}]";
    let suite = format!(
        "testDirs: [cases]\nstartControlPlane: true\ncrdDir: crds\nmanifestDirs: [more]\nnamespace: fixed\n{commands}"
    );
    sandbox
        .write("kuttl-test.yaml", &kuttl("TestSuite", &suite))
        .write_operator("until test -e die; do sleep 0.1; done; rm die");
    let schema = format!("{{openAPIV3Schema: {{type: object, description: '{}'}}}}", "long ".repeat(200_000));
    let crd = format!(
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: widgets.example.com}}\n{}\
         spec: {{group: example.com, scope: Cluster, names: {{kind: Widget, plural: widgets}}, versions: [{{name: v1, served: true, storage: true, schema: {schema}}}]}}",
        "# as large as a generated one\n".repeat(70_000)
    );
    let widget = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}";
    sandbox.write("crds/deep/widgets.yaml", &crd).write("more/widget.json", widget);
    case(
        &sandbox,
        "sees-the-set-up",
        &[
            (
                "0-assert.yaml",
                &format!(
                    "{widget}\n---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: background, namespace: fixed}}}}"
                ),
            ),
            (
                "1-run.yaml",
                &kuttl(
                    "TestStep",
                    "commands: [script: 'test $NAMESPACE = fixed && touch ../../die && sleep 1']",
                ),
            ),
        ],
    );
    let unmet = format!("{}---\n{}", kuttl("TestAssert", "timeout: 2"), map("name: never", ""));
    case(
        &sandbox,
        "old",
        &[("0-assert.yaml", &unmet), ("kind-e2e.toml", "needs_version = '<1.20'\nlocks = ['a']")],
    );
    case(
        &sandbox,
        "bug",
        &[
            ("3-assert.yaml", &unmet),
            ("kind-e2e.toml", "broken_on = [{versions = '>=1.30', bug = 'a bug', step = 3}]"),
        ],
    );
    sandbox
        .run("run --audit-gates --strict=false kuttl::")
        .exits(0)
        .case("kuttl::sees-the-set-up", "passed", &["warning: the operator crashed"])
        .case("kuttl::old", "skipped", &["needs Kubernetes <1.20"])
        .case("kuttl::bug", "gate_confirmed", &["ConfigMap never: it does not exist"]);
}
