//! A pass means that something was checked, and every warning is heard.

use crate::{
    kuttl::{case, kuttl, map},
    sandbox::{Sandbox, assert_has},
};

crate::trials![
    what_is_never_checked_is_named,
    warnings_reach_every_report_and_strict_fails_them,
    kuttls_order_and_spellings_give_kuttls_verdicts,
    a_dead_server_is_the_environments_fault,
];

fn what_is_never_checked_is_named() {
    let (sandbox, holds) = (Sandbox::new(), map("name: a", ""));
    let (failing, step) =
        (kuttl("TestAssert", "commands: [script: exit 1]"), |fields| kuttl("TestStep", fields));
    for (name, file, text, warning) in [
        ("two", "0-assert-a.yaml", failing, "replaces the one at cases/two/0-assert-a.yaml:1"),
        ("unnumbered", "assert.yaml", holds.clone(), "assert.yaml is passed over"),
        ("empty", "1-assert.yaml", String::new(), "1-assert.yaml holds no object"),
        ("idle", "1-assert.yaml", kuttl("TestAssert", "timeout: 5"), "step 1 has a TestAssert, and nothing"),
        ("folder", "1-a.yaml", step("assert: [checks]"), "checks/a.yml is passed over"),
        ("chainsaw", "chainsaw-test.yaml", String::new(), "is a chainsaw test"),
        ("misplaced", "1-a.yaml", step("timeout: 5"), "it belongs in a TestAssert"),
    ] {
        let first = format!("{}---\n{holds}", kuttl("TestAssert", "timeout: 5"));
        case(&sandbox, name, &[("0-assert.yaml", &first), ("checks/a.yml", &holds), (file, &text)]);
        let check = format!("check --kuttl cases kuttl::{name}");
        sandbox.run(&format!("{check} --strict=false")).exits(0).says(warning).says("warnings: 1");
        sandbox.run(&check).exits(2).says(warning);
    }
    case(&sandbox, "named", &[("0-a.yaml", &step("assert: [assert.yaml]")), ("assert.yaml", &holds)]);
    std::os::unix::fs::symlink("me@here.42", sandbox.path.join("cases/named/.#0-a.yaml")).unwrap();
    sandbox
        .write("cases/named/._0-assert.yaml", "\0")
        .run("check --kuttl cases kuttl::named")
        .exits(0)
        .says("warnings: 0");
    std::os::unix::fs::symlink("nowhere", sandbox.path.join("cases/lost")).unwrap();
    sandbox.run("check --kuttl cases kuttl::named").exits(2).says("lost is a link that leads nowhere");
}

fn warnings_reach_every_report_and_strict_fails_them() {
    let (sandbox, holds) = (Sandbox::new(), map("name: kube-root-ca.crt", ""));
    sandbox.write_operator("until rm die; do sleep 0.1; done 2>/dev/null");
    sandbox.write("kuttl-test.yaml", &kuttl("TestSuite", "testDirs: [cases]\nreportName: x"));
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: warning}}";
    case(&sandbox, "a-unread", &[("0-a.yaml", secret), ("0-assert.yaml", &holds), ("1-assert.yml", &holds)]);
    case(
        &sandbox,
        "b-crash",
        &[
            ("0-a.yaml", &kuttl("TestStep", "commands: [script: 'touch ../../die; sleep 1']")),
            ("0-assert.yaml", &holds),
        ],
    );
    let run = "run --provider bare --keep --test-threads 1 kuttl::";
    let ran = sandbox.finish(&sandbox.command(run).env("GITHUB_ACTIONS", "true").env("E2E_STRICT", "0"));
    assert!(ran.exits(0).after("test result: ok. 2 passed").ends_with("s; 3 warnings"), "{}", ran.text);
    let annotations: String = ran.text.lines().filter(|line| line.starts_with("::warning title=")).collect();
    let reports = ["report.json", "junit.xml", "summary.md", "report.html"]
        .map(|name| sandbox.read(&format!("target/e2e/{name}")));
    for report in reports.iter().chain([&annotations]) {
        assert_has(report, &["has no effect", "1-assert.yml is passed over", "the operator crashed"]);
    }

    sandbox
        .run(run)
        .exits(101)
        .case("kuttl::a-unread", "failed", &["because of --strict", "passed over"])
        .case("kuttl::b-crash", "failed", &["the operator crashed"])
        .does_not_say("error: --strict");
    sandbox.write("e2e.toml", &format!("strict = true\n{}", sandbox.read("e2e.toml")));
    let run = "run --provider bare --keep plain::passes --skip slowly";
    sandbox.run(run).exits(101).says("error: no case that runs needs the operator");
    sandbox.run("report target/e2e").exits(101).says("FAILED on bare");
    sandbox.run(&format!("{run} --strict=false")).exits(0).says("; 2 warnings");
}

fn kuttls_order_and_spellings_give_kuttls_verdicts() {
    let (sandbox, paint) = (Sandbox::new(), map("name: paint", "colour: green"));
    let assert = |fields: &str| kuttl("TestAssert", &format!("timeout: 4\n{fields}"));
    let make = "commands: [script: 'kubectl -n $NAMESPACE create configmap paint --from-literal=colour=green || true']";
    case(
        &sandbox,
        "errors-after-commands",
        &[("0-assert.yaml", &assert(make)), ("0-errors.yaml", &map("name: paint", "colour: green"))],
    );
    let spoil = r#"commands:
- script: kubectl -n $NAMESPACE patch cm paint -p '{"data":{"colour":"red"}}' "#;
    let cel = "resourceRefs: [{apiVersion: v1, kind: ConfigMap, name: paint, ref: m}]\nassertAll: [celExpr: m.data.colour == 'green']";
    case(
        &sandbox,
        "cel-after-commands",
        &[("0-a.yaml", &paint), ("0-assert.yaml", &assert(&format!("{spoil}\n{cel}")))],
    );
    let nowhere = map("name: paint, namespace: ''", "colour: green");
    case(
        &sandbox,
        "empty-namespace",
        &[("0-a.yaml", &nowhere), ("0-assert.yaml", &assert("")), ("0-errors.yaml", &nowhere)],
    );
    let delete = kuttl("TestStep", "delete: [{apiVersion: v1, kind: configmap, name: paint}]");
    let old = map("name: paint, resourceVersion: '12'", "colour: red");
    case(
        &sandbox,
        "spellings",
        &[
            ("0-a.yaml", &paint),
            ("1-a.yaml", &old),
            ("2-a.yaml", &delete),
            ("2-errors.yaml", &map("name: paint", "colour: red")),
        ],
    );
    let title = format!("a#b\u{ffff}{}", "長".repeat(80));
    case(
        &sandbox,
        &title,
        &[("0-a.yaml", &kuttl("TestStep", r#"commands: [script: "printf 'x\\r# y'; exit 1"]"#))],
    );

    let ran = sandbox.run("run --provider bare --kuttl cases kuttl::");
    ran.exits(101)
        .case(
            "kuttl::errors-after-commands",
            "failed",
            &["it matches an errors file\nat cases/errors-after-commands/0-errors.yaml:1"],
        )
        .case("kuttl::cel-after-commands", "failed", &["is false"])
        .case("kuttl::empty-namespace", "failed", &["it matches an errors file"])
        .case("kuttl::spellings", "passed", &[]);
    let bundle = ran.report["runs"][0]["cases"][0]["bundle"].as_str().unwrap();
    assert!(
        !bundle.contains('#')
            && sandbox.read(&format!("target/e2e/{bundle}/failure.txt")).contains("0-a.yaml:1")
    );
    for report in ["junit.xml", "summary.md"] {
        assert!(!sandbox.read(&format!("target/e2e/{report}")).contains(['\u{ffff}', '\r']), "{report}");
    }
}

fn a_dead_server_is_the_environments_fault() {
    let sandbox = Sandbox::new();
    let service = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.dead.test}, spec: {group: dead.test, \
        version: v1, groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: none}}}";
    let kill = r#"commands: [script: 'kill -KILL $(sed -n 2p "$(dirname "$KUBECONFIG")/kube-apiserver.pid" | cut -d" " -f1); exit 1']"#;
    sandbox.write("kuttl-test.yaml", &kuttl("TestSuite", "testDirs: [cases]\nskipDelete: true\ntimeout: 3"));
    let (pause, absent) =
        (kuttl("TestStep", "commands: [command: sleep 1]"), "{apiVersion: dead.test/v1, kind: X}");
    case(
        &sandbox,
        "a-unavailable",
        &[("0-a.yaml", service), ("1-a.yaml", &pause), ("1-errors.yaml", absent)],
    );
    case(&sandbox, "b-kills", &[("0-a.yaml", &kuttl("TestStep", kill))]);
    sandbox.run("run --provider bare --test-threads 1 kuttl::").exits(3).says("the API server is down").case(
        "kuttl::a-unavailable",
        "failed",
        &["The server kept answering 503 Service Unavailable to GET /apis/dead.test/v1"],
    );
}
