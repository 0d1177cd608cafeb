//! The product as other teams use it, on kind. `make nightly` runs these.

use std::fs;

use crate::{
    deploying::go_operator,
    sandbox::{REPOSITORY, Sandbox, assert_has, example_settings},
};

crate::trials![
    the_go_operator_passes_its_kuttl_folders,
    the_go_operator_passes_with_helm_4,
    an_upgrade_that_changes_the_pod_template_is_caught,
    an_upgrade_may_change_its_crd_while_stored_objects_can_be_read,
    installed_from_git,
    installed_from_the_package,
    a_ten_line_crate_has_its_own_test_binary,
];

const MAIN_JOB: &str = "host_network::on_from_the_start";
const TEST_BINARY: &str = r#"use kind_e2e::{Case, Context, Suite, conditions::exists, k8s_openapi::api::apps::v1::StatefulSet};
fn main() -> std::process::ExitCode {
    let ours = Suite::new("ours").case(Case::new("starts", starts).needs_operator());
    kind_e2e::main(kind_e2e::suites::all().into_iter().chain([ours]))
}
async fn starts(cx: Context) -> anyhow::Result<()> {
    cx.apply_file("sample.yaml").await?;
    cx.wait::<StatefulSet>("demo-member").until(exists()).await?;
    Ok(())
}"#;

fn the_go_operator_passes_its_kuttl_folders() {
    run_the_go_operator(&go_operator());
}

fn the_go_operator_passes_with_helm_4() {
    run_the_go_operator(&go_operator().with_helm_4());
}

fn run_the_go_operator(sandbox: &Sandbox) {
    let settings = fs::read_to_string(format!("{REPOSITORY}/examples/go-operator/e2e.toml"))
        .unwrap()
        .replace("../..", REPOSITORY);
    // The pod is ready long before its webhook listens.
    sandbox.write("e2e.toml", &settings.replace("release =", "set = ['startDelay=8s'], release ="));
    let ran = sandbox.run_shipped("run --keep kuttl::");
    let (while_it_boots, _) = ran.exits(0).says("2 passed").text.split_once("cluster DNS ...").unwrap();
    assert_has(while_it_boots, &["Building go-operator:e2e"]);
    let pods = || {
        sandbox.run("exec -- kubectl --namespace go-operator get pods --output name").exits(0).text.clone()
    };
    let first = pods();
    sandbox.run_shipped("run --keep kuttl::").exits(0).does_not_say("Building").does_not_say("Loading");
    assert_eq!(pods(), first);

    // The same objects, but made by a command. The release is removed, since e2e.toml no longer has it.
    let kinds = "serviceaccount,clusterrole,clusterrolebinding,secret,service,deployment,validatingwebhookconfiguration";
    let copy =
        format!("kubectl -n go-operator get {kinds} go-operator -o yaml | grep -v -e resourceVersion -e uid");
    sandbox.run(&format!("exec -- sh -c '{copy} >made.yaml'")).exits(0);
    let by_command =
        settings.replace("helm =", "manifests = ['dist/chart/crds']\ncommand = ['sh', '-c', 'kubectl -n $NAMESPACE apply -f made.yaml']\n# ");
    sandbox.write("e2e.toml", &by_command).run_shipped("run --keep kuttl::").exits(0).says("2 passed");

    // The command changes nothing this time, and the pod must still get the new build.
    let controller = "internal/controller/note_controller.go";
    sandbox
        .write(
            controller,
            &sandbox.read(controller).replace("len(strings.Fields(", "1 + len(strings.Fields("),
        )
        .write("kuttl-test.yaml", &sandbox.read("kuttl-test.yaml").replace("60", "5"));
    sandbox.run_shipped("run kuttl::").exits(101).case(
        "kuttl::publishes",
        "failed",
        &["status.words: expected 2, saw 3"],
    );
}

fn an_upgrade_that_changes_the_pod_template_is_caught() {
    let sandbox = Sandbox::new();
    let planted = "[operator]\nenv = { ETCD_OPERATOR_TEST_FAULT = 'changed-pod-template' }\n";
    sandbox.write("e2e.toml", &example_settings().replace("[operator]\n", planted));
    sandbox.run_shipped("run --keep upgrade::").exits(101).case(
        "upgrade::keeps_the_resource_ready_and_its_pods",
        "failed",
        &["Pod demo-member-2 is deleted"],
    );
    let images =
        sandbox.run("exec -- kubectl --namespace etcd-operator get pods --output jsonpath={..spec..image}");
    assert_eq!(images.text.trim(), "etcd-operator:e2e");
}

fn an_upgrade_may_change_its_crd_while_stored_objects_can_be_read() {
    let (sandbox, deploy) = (Sandbox::new(), format!("{REPOSITORY}/examples/etcd-operator/deploy"));
    let crd = fs::read_to_string(format!("{deploy}/crd.yaml")).unwrap();
    let settings = example_settings()
        .replace(&format!("[\"{deploy}\"]"), &format!("['crd.yaml', '{deploy}/operator.yaml']"))
        .replace("[operator.previous]\n", "[operator.previous]\nmanifests = ['old']\n");
    let old_operator = fs::read_to_string(format!("{deploy}/operator.yaml"))
        .unwrap()
        .replace("etcd-operator:e2e", "etcd-operator:previous");
    sandbox
        .write("e2e.toml", &format!("wait_timeout = '1m'\n{settings}"))
        .write("old/crd.yaml", &crd)
        .write("old/operator.yaml", &old_operator);
    let name = "upgrade::keeps_the_resource_ready_and_its_pods";

    let with_a_field = crd.replacen("openAPIV3Schema:\n", "openAPIV3Schema:\n          title: changed\n", 1);
    assert_ne!(with_a_field, crd);
    sandbox.write("crd.yaml", &with_a_field).run_shipped("run --keep upgrade::").exits(0).case(
        name,
        "passed",
        &[],
    );

    // The new release no longer serves the version in which the resource was made.
    let stored = "  versions:\n    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}\n";
    let unserved = crd.replace("served: true", "served: false").replace("  versions:\n", stored);
    sandbox.write("crd.yaml", &unserved).run_shipped("run upgrade::").case(
        name,
        "failed",
        &["can no longer be read"],
    );
}

/// All three builds share one folder, and so their dependencies.
fn cargo(sandbox: &Sandbox, line: &str) -> duct::Expression {
    let target = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("adoption");
    sandbox
        .start(env!("CARGO").into(), line)
        .env("CARGO_TARGET_DIR", target)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
}

fn install_and_run(sandbox: &Sandbox, source: &str) {
    sandbox.finish(&cargo(sandbox, &format!("install --locked --debug --root installed {source}"))).exits(0);
    // Nothing may be read from where it was built.
    let _ = fs::remove_dir_all(sandbox.path.join("source"));
    let run = sandbox.start(sandbox.path.join("installed/bin/kind-e2e"), &format!("run {MAIN_JOB}"));
    sandbox.write("e2e.toml", &example_settings()).finish(&run).exits(0).case(MAIN_JOB, "passed", &[]);
}

fn installed_from_git() {
    install_and_run(&Sandbox::new(), &format!("--git 'file://{REPOSITORY}' kind-e2e"));
}

fn installed_from_the_package() {
    let sandbox = Sandbox::new();
    let package = format!(
        "package --manifest-path '{REPOSITORY}/Cargo.toml' -p kind-e2e --no-verify --allow-dirty --target-dir packed"
    );
    sandbox.finish(&cargo(&sandbox, &package)).exits(0);
    let unpack = "mkdir source && tar -xzf packed/package/kind-e2e-*.crate -C source --strip-components 1";
    duct::cmd!("sh", "-c", unpack).dir(&sandbox.path).run().unwrap();
    install_and_run(&sandbox, "--path source");
}

fn a_ten_line_crate_has_its_own_test_binary() {
    assert_eq!(TEST_BINARY.lines().count(), 10);
    let sandbox = Sandbox::with_example(None, "2m");
    let manifest = format!(
        "[package]\nname = 'theirs'\nedition = '2024'\n[dev-dependencies]\nanyhow = '1'\nkind-e2e = {{ path = '{REPOSITORY}' }}\n\
         [[test]]\nname = 'e2e'\nharness = false\ntest = false"
    );
    sandbox
        .write("Cargo.toml", &manifest)
        .write("tests/e2e.rs", TEST_BINARY)
        .write("e2e.toml", &example_settings());
    sandbox.write("Cargo.lock", &fs::read_to_string(format!("{REPOSITORY}/Cargo.lock")).unwrap());
    let built = sandbox.finish(&cargo(&sandbox, "test --test e2e --no-run"));
    let program = built.exits(0).after("Executable tests/e2e.rs (").trim_end_matches(')');
    let run = sandbox.start(program.into(), &format!("ours:: {MAIN_JOB}"));
    sandbox.finish(&run).exits(0).says("2 passed");
}
