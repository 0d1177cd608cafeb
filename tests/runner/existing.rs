//! Runs on a cluster that is somebody else's.

use nix::sys::signal::Signal;

use crate::sandbox::{Sandbox, cluster_role, send};

crate::trials![
    it_is_left_as_it_was,
    a_killed_runs_objects_go_with_the_next_run,
    a_forbidden_absence_is_an_error,
    cases_are_recorded_with_few_namespaces_or_many
];

fn with_operator() -> (Sandbox, Sandbox) {
    let sandbox = Sandbox::new();
    sandbox.write("e2e.toml", "[operator]\nnamespace = 'op'\nmanifests = ['role.yaml']");
    sandbox.write("role.yaml", &cluster_role("op"));
    (Sandbox::lend_to(&sandbox), sandbox)
}

fn it_is_left_as_it_was() {
    let (owner, sandbox) = with_operator();
    let before = owner.inventory();
    let run = "run --kubeconfig kubeconfig reach::undeclared reach::sees context::simulated";
    sandbox
        .run(run)
        .exits(101)
        .case("context::simulated_nodes_obey", "skipped", &["--allow-disruption"])
        .case("reach::undeclared", "failed", &["outside the case's namespace"])
        .case("reach::sees_the_operator", "passed", &[]);
    sandbox.run(&format!("{run} --allow-disruption")).exits(0).says("3 passed");
    assert_eq!(owner.inventory(), before);

    owner.run("exec -- kubectl create clusterrole op --verb=get --resource=pods").exits(0);
    sandbox.run(run).exits(3).says("the cluster has ClusterRole op already");
    owner.run("exec -- kubectl get clusterrole op --output yaml").exits(0).says("- pods");
    assert_eq!(sandbox.read("kubeconfig"), owner.read("kubeconfig"));
    assert!(sandbox.clusters().is_empty());
}

fn a_killed_runs_objects_go_with_the_next_run() {
    let cache = tempfile::tempdir().unwrap();
    let (owner, mut killed) = with_operator();
    killed.cache = cache.path().to_owned();
    let before = owner.inventory();
    let start = |case| {
        killed.run_until(
            &format!("run --kubeconfig kubeconfig --allow-disruption --nocapture {case}"),
            "ConfigMap never",
        )
    };
    let (live, doomed) = (start("plain::waits"), start("makes_a_mess"));
    send(doomed.get_ref(), Signal::SIGKILL);
    killed.wait_for(doomed);
    assert!(owner.inventory().contains("role-e2e-makes-a-mess"));

    killed.run("run --kubeconfig kubeconfig gates::old").exits(0).says("left on this cluster: done");
    let after = owner.inventory();
    let left: Vec<_> = after.lines().filter(|name| !before.contains(name)).collect();
    assert!(matches!(left[..], [name] if name.starts_with("namespace/e2e-waits-for-ever")), "{left:?}");
    send(live.get_ref(), Signal::SIGINT);
    killed.wait_for(live).exits(130);
    assert_eq!((owner.inventory(), killed.clusters().len()), (before, 0));
}

fn a_forbidden_absence_is_an_error() {
    let sandbox = Sandbox::new();
    let owner = Sandbox::lend_to(&sandbox);
    owner
        .run("exec -- kubectl create clusterrole few --verb=* --resource=namespaces,serviceaccounts,pods")
        .exits(0);
    owner.run("exec -- kubectl create clusterrolebinding few --clusterrole=few --serviceaccount=default:default").exits(0);
    let token =
        owner.run("exec -- kubectl create token default").exits(0).text.lines().last().unwrap().to_owned();
    let mut kubeconfig: serde_json::Value = serde_json::from_str(&sandbox.read("kubeconfig")).unwrap();
    kubeconfig["users"][0]["user"] = serde_json::json!({"token": token});
    sandbox.write("kubeconfig", &kubeconfig.to_string());
    sandbox
        .run("run --kubeconfig kubeconfig forbidden_absence")
        .exits(101)
        .case("reach::forbidden_absence", "failed", &["waiting for Secret hidden to go", "forbidden"])
        .does_not_say("clean-up failed");
}

/// With few, the cases share watches that leave those out. With many, each case has its own.
fn cases_are_recorded_with_few_namespaces_or_many() {
    let sandbox = Sandbox::new();
    let owner = Sandbox::lend_to(&sandbox);
    let is_recorded = || {
        let ran = sandbox.run("run --kubeconfig kubeconfig leaving::in_order");
        let changes = ran.exits(0).timeline("leaving::in_order", "change");
        assert!(
            changes.contains(&"ConfigMap a: created") && changes.contains(&"ConfigMap a: deleted"),
            "{changes:?}"
        );
    };
    is_recorded();
    let many: String = (0..70)
        .map(|n| format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: n{n}}}}}\n"))
        .collect();
    owner.write("many.yaml", &many).run("exec -- kubectl create --filename many.yaml").exits(0);
    is_recorded();
}
