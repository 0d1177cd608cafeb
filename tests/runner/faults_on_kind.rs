//! Evidence, images and the operator's deaths on real kind clusters. `make nightly` runs these.

use std::fs;

use serde_json::{Value, json};

use crate::{
    ran::Ran,
    sandbox::{REPOSITORY, Sandbox, assert_has, example_settings},
};

crate::trials![
    a_bundle_has_the_logs_of_pods_that_are_gone,
    a_failed_provisioning_keeps_the_node_logs,
    a_kubelet_that_exits_is_the_first_thing_said,
    a_control_plane_pod_that_exits_is_the_first_thing_said,
    the_operators_crash_and_loop_are_caught,
    a_kept_cluster_runs_the_new_build_and_crds,
    a_dockerfile_is_built_only_after_a_change,
];

fn on_one_node(arguments: &str) -> String {
    format!("run --kind-config '{REPOSITORY}/kind-configs/single-node.yaml' {arguments}")
}

fn run_with_kubeadm_patch(sandbox: &Sandbox, patch: &str) -> Ran {
    let shape =
        json!({"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "kubeadmConfigPatches": [patch]});
    sandbox.write("broken.yaml", &shape.to_string()).run("run --kind-config broken.yaml gates::old")
}

fn a_bundle_has_the_logs_of_pods_that_are_gone() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(&on_one_node("evidence::pod_"));
    ran.exits(101).case(
        "evidence::pod_lacks_its_image",
        "failed",
        &["Pod lost: ", "127.0.0.1:1/missing", "allows_pull_errors"],
    );
    let log = |case: &str, name: &str| {
        sandbox.read(&format!("target/e2e/bundles/kind-1.34-evidence.{case}/pods/{name}.log"))
    };
    for (name, text) in [
        ("restarted.main.0", "first life"),
        ("restarted.main.1", "second life"),
        ("deleted.main.0", "short life"),
    ] {
        assert_has(&log("pod_logs", name), &[text]);
    }

    let (flood, number) = (log("pod_floods", "flood.main.0"), |text: &str| {
        text.split(' ').next().unwrap().parse::<u64>().unwrap()
    });
    let (streamed, growth) = (number(&flood[1..]), number(ran.after("the peak grew by")));
    println!("{streamed} bytes of log were read, and the runner's peak grew by {growth} KiB");
    assert!(streamed > 200_000_000 && flood.len() < 300_000 && growth < 30_000);
    assert!(flood.ends_with("the end\n"), "the log's end is missing");
}

fn a_failed_provisioning_keeps_the_node_logs() {
    let sandbox = Sandbox::new();
    let patch = "kind: InitConfiguration\nnodeRegistration: {criSocket: 'unix:///no/such.sock'}\ntimeouts: {kubeletHealthCheck: 5s}";
    let ran = run_with_kubeadm_patch(&sandbox, patch);
    assert_has(
        &sandbox.read_all(ran.exits(3).after("The cluster's logs are in")),
        &["Multi-User System", "containerd"],
    );
    assert!(sandbox.clusters().is_empty());
}

fn a_kubelet_that_exits_is_the_first_thing_said() {
    let sandbox = Sandbox::new();
    let patch = "kind: KubeletConfiguration\nimageGCHighThresholdPercent: 200";
    let ran = run_with_kubeadm_patch(&sandbox, patch);
    ran.exits(3).says("To fix it, check the kubeadmConfigPatches").does_not_say("runtime.goexit");
    assert_has(ran.after("the cluster did not start:"), &["kubelet on e2e-", "imageGCHighThresholdPercent"]);
    assert!(sandbox.clusters().is_empty());
}

/// The API server exits too, for lack of etcd, and must not get the blame.
fn a_control_plane_pod_that_exits_is_the_first_thing_said() {
    let sandbox = Sandbox::new();
    let patch = "kind: ClusterConfiguration\napiServer: {timeoutForControlPlane: 40s}\n\
        etcd: {local: {extraArgs: {no-such-flag: x}}}";
    let ran = run_with_kubeadm_patch(&sandbox, patch);
    ran.exits(3).says("To fix it, check that this version of Kubernetes has the extraArgs");
    assert_has(ran.after("the cluster did not start:"), &["etcd on e2e-", "not defined: -no-such-flag"]);
}

fn the_operators_crash_and_loop_are_caught() {
    let sandbox = Sandbox::with_example(Some("crashes-on-host-network"), "2m");
    sandbox
        .run(&on_one_node("--keep --test-threads 1 operator:: --skip nothing"))
        .exits(101)
        .case(
            "operator::pod_deleted_by_stealth",
            "failed",
            &["the operator was restarted", "restarts_operator()"],
        )
        .case("operator::pod_deleted_openly", "passed", &[])
        .case(
            "operator::reconciles_again_after_a_kill",
            "failed",
            &["crashed", "exited with code 101", "planted: cannot"],
        )
        .case("operator::then_goes_quiet", "passed", &[]);
    let looping = sandbox
        .read("e2e.toml")
        .replace("crashes-on-host-network", "reconcile-loop")
        .replace("'2m'", "'20s'");
    let ran = sandbox.write("e2e.toml", &looping).run(&on_one_node("then_goes_quiet"));
    ran.exits(101).case("operator::then_goes_quiet", "failed", &["EtcdCluster demo was written"]);
}

fn a_kept_cluster_runs_the_new_build_and_crds() {
    let sandbox = Sandbox::new();
    let deploy = |name: &str| {
        fs::read_to_string(format!("{REPOSITORY}/examples/etcd-operator/deploy/{name}")).unwrap()
    };
    sandbox.write("deploy/crd.yaml", &deploy("crd.yaml"));
    sandbox.write(
        "deploy/operator.yaml",
        &deploy("operator.yaml").replace("etcd-operator:e2e", "rebuilt:latest"),
    );
    let base = example_settings().split("build = [\"").nth(1).unwrap().split('"').next().unwrap().to_owned();
    sandbox.write("build.sh", &format!("IMAGE=base:e2e '{base}' && docker build --tag \"$IMAGE\" image"));
    let settings = "[operator]\nnamespace = 'etcd-operator'\nmanifests = ['deploy']\nimages = [{ name = 'rebuilt', build = ['sh', 'build.sh'] }]";
    let run = |dockerfile: &str| {
        sandbox.write("image/Dockerfile", dockerfile).run(&on_one_node("--keep pod_deleted_openly"))
    };
    sandbox.write("e2e.toml", settings);
    run("FROM base:e2e").exits(0).says("Loading rebuilt");

    sandbox.write(
        "deploy/crd.yaml",
        &deploy("crd.yaml").replacen("metadata:", "metadata:\n  labels: {new: crd}", 1),
    );
    run("FROM base:e2e").exits(0).says("Using the kept cluster").does_not_say("Loading");
    sandbox.run("exec -- kubectl get crds --selector new=crd").says("etcdclusters");

    // Only the new build refuses to start.
    let ran = run("FROM base:e2e\nENV ETCD_OPERATOR_TEST_FAULT=unheard-of");
    ran.exits(3).says("CrashLoopBackOff").says("unheard-of").does_not_say("timed out");

    sandbox.run("exec -- docker save --output saved.tar base:e2e").exits(0);
    name_a_missing_platform(&sandbox);
    sandbox.write("e2e.toml", &settings.replace("build = ['sh', 'build.sh']", "archive = 'partial.tar'"));
    run("").exits(0).says("Loading rebuilt");

    sandbox.write("e2e.toml", settings.split("images").next().unwrap());
    sandbox.write(
        "deploy/operator.yaml",
        &deploy("operator.yaml").replace("etcd-operator:e2e", "127.0.0.1:1/missing"),
    );
    run("").exits(3).says("ImagePullBackOff").does_not_say("timed out");
}

fn a_dockerfile_is_built_only_after_a_change() {
    let (sandbox, example) = (Sandbox::new(), format!("{REPOSITORY}/examples/etcd-operator"));
    sandbox.run(&on_one_node("--keep plain::passes")).exits(0);
    sandbox.run(&format!("exec -- env IMAGE=its-base:e2e '{example}/build-image.sh'")).exits(0);
    let settings = format!(
        "[operator]\nnamespace = 'etcd-operator'\nmanifests = ['{example}/deploy']\n\
images = [{{ name = 'etcd-operator:e2e', dockerfile = 'Dockerfile' }}]"
    );
    sandbox
        .write("e2e.toml", &settings)
        .write("Dockerfile", "FROM its-base:e2e\nCOPY note /")
        .write("note", "1");
    sandbox.write(
        "cases/any/0-assert.yaml",
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}",
    );
    let run = || sandbox.run(&on_one_node("--keep --kuttl cases kuttl::"));
    let pod_and_image = || {
        let ran = sandbox
            .run("exec -- kubectl -n etcd-operator get pods -o 'jsonpath={..metadata.name} {..imageID}'");
        let (pod, image) = ran.exits(0).text.split_once(' ').unwrap();
        (pod.to_owned(), image.to_owned())
    };

    run().exits(0).says("Building etcd-operator");
    let first = pod_and_image();
    // The reports are in the context, and are no change.
    run().exits(0).says("unchanged").does_not_say("Building").does_not_say("Loading");
    assert_eq!(pod_and_image(), first);

    sandbox.write("note", "2");
    run().exits(0).says("Building etcd-operator");
    let second = pod_and_image();
    assert!(first.0 != second.0 && first.1 != second.1, "{first:?} {second:?}");

    // Only a build on the new base refuses to start.
    let new_base = r#"printf "FROM its-base:e2e\nENV ETCD_OPERATOR_TEST_FAULT=unheard-of" | docker build --tag its-base:e2e -"#;
    sandbox.run(&format!("exec -- sh -c '{new_base}'")).exits(0);
    run().exits(3).says("unheard-of");
}

/// Makes partial.tar as Docker's containerd store saves a pulled image: its index names a platform that is not in it.
fn name_a_missing_platform(sandbox: &Sandbox) {
    let sh = |script: &str| duct::cmd!("sh", "-ec", script).dir(&sandbox.path).read().unwrap();
    sh("mkdir saved; tar -xf saved.tar -C saved; rm saved/manifest.json");
    let mut index: Value = serde_json::from_str(&sandbox.read("saved/index.json")).unwrap();
    let mut present = index["manifests"][0].take();
    present["annotations"].take();
    present["platform"] = json!({"os": "linux", "architecture": std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64")});
    let mut missing = present.clone();
    (missing["digest"], missing["platform"]["architecture"]) =
        (json!(format!("sha256:{}", "0".repeat(64))), json!("s390x"));
    index["manifests"] = json!([present, missing]);
    let platforms = index.to_string();
    sandbox.write("platforms", &platforms);
    let digest = sh(
        "digest=$(sha256sum platforms | cut -c 1-64); mv platforms saved/blobs/sha256/$digest; echo $digest",
    );
    index["manifests"] = json!([{"mediaType": index["mediaType"], "digest": format!("sha256:{digest}"), "size": platforms.len(),
        "annotations": {"io.containerd.image.name": "docker.io/library/rebuilt:latest"}}]);
    sandbox.write("saved/index.json", &index.to_string());
    sh("cd saved; tar -cf ../partial.tar *");
}
