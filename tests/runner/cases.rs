//! How cases run, fail and are cleaned up after, on a bare control plane.

use crate::sandbox::Sandbox;

crate::trials![
    the_context_works_on_the_oldest_and_the_newest_server,
    every_kind_of_failure_is_explained_and_cleaned_up,
    gates_skip_with_their_reasons,
    a_failed_set_up_exits_3_and_still_tears_down,
    clean_up_has_its_order_and_holds_the_lock,
    a_namespace_that_stays_fails_its_case,
    only_a_denial_is_a_refusal,
];

const PROTECTING_POLICY: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: protect}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [DELETE], resources: [configmaps]}]
  validations: [{expression: oldObject.metadata.name != 'protected', message: it is protected}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: protect}
spec: {policyName: protect, validationActions: [Deny]}
";

fn the_context_works_on_the_oldest_and_the_newest_server() {
    let ran = Sandbox::new().run("run --provider bare --k8s 1.9.8,1.34 context::");
    ran.exits(0).says("test result: ok. 6 passed; 0 failed; 0 ignored").does_not_say("1 ignored");
}

fn every_kind_of_failure_is_explained_and_cleaned_up() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("run --provider bare --keep failing::");
    ran.exits(101)
        .case("failing::returns_an_error", "failed", &["outer: inner", "logged first", "second clean-up"])
        .case("failing::panics", "failed", &["panicked: on purpose", "failing.rs:", "first clean-up"])
        .case("failing::panics_in_a_clean_up", "failed", &["clean-up panicked", "first clean-up"])
        .case(
            "failing::hangs",
            "failed",
            &["deadline of 5s", "stopped waiting for ConfigMap never: it does not exist"],
        )
        .case(
            "failing::wrong_value",
            "failed",
            &["timed out after 2s", r#"data.colour: expected "red", saw "blue""#],
        )
        .case("failing::selects_nothing", "failed", &["every Pod with app=none: 0 matched"])
        .case("failing::does_not_stay", "failed", &[r#"data.colour: expected "blue", saw "red""#])
        .case("failing::flickers", "failed", &[r#"paint: data.colour: expected "blue", saw "red""#])
        .case("failing::comes_back", "failed", &["expected nothing, and it is there"])
        .case("failing::misspelt_field", "failed", &[".dta"])
        .case("failing::absence_of_an_unserved_kind", "failed", &["waiting for Gadget g to go", "404"])
        .case(
            "failing::leaves_a_finalizer",
            "failed",
            &["ConfigMap stuck", "held by the finalizer \"example.com/hold\""],
        )
        .says("---- failing::panics ----")
        .says("0 passed; 12 failed");

    // Only the namespace that the finalizer holds is left, and no ClusterRole.
    let left = sandbox.run("exec -- kubectl get namespaces,clusterroles --output name");
    let ours: Vec<_> = left.exits(0).text.lines().filter(|name| name.contains("e2e-")).collect();
    assert!(matches!(ours[..], [name] if name.starts_with("namespace/e2e-leaves-a-finalizer")), "{ours:?}");
}

fn gates_skip_with_their_reasons() {
    let sandbox = Sandbox::new();
    // This operator cannot start, so the run fails if it is deployed with no case to need it.
    sandbox.write("e2e.toml", "[operator]\nmanifests = []\nlocal = { command = ['./missing'] }");
    sandbox
        .run("run --provider bare gates:: --skip bug")
        .exits(0)
        .case("gates::served_api", "passed", &[])
        .case(
            "gates::api_switched_off",
            "skipped",
            &["needs the API DeviceTaintRule in resource.k8s.io/v1alpha3"],
        )
        .case(
            "gates::old_servers_only",
            "skipped",
            &["needs Kubernetes <1.20; needs a kubelet", "the server is v1.34.3"],
        )
        .says("ignored (needs Kubernetes <1.20");
    assert!(sandbox.read("target/e2e/junit.xml").contains(r#"<skipped message="needs Kubernetes &lt;1.20"#));
}

fn a_failed_set_up_exits_3_and_still_tears_down() {
    let ran = Sandbox::new().run("run --provider bare --nocapture set_up::");
    ran.exits(3).says("the set-up of broken_set_up failed: no bucket").case(
        "good_set_up::case",
        "failed",
        &["not run"],
    );
    ran.says("good_set_up tears down").says("broken_set_up tears down");
}

fn clean_up_has_its_order_and_holds_the_lock() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("run --provider bare --keep leaving::");
    ran.exits(0).says("4 passed");
    let mut deletions = ran.timeline("leaving::in_order", "change");
    deletions.retain(|line| line.ends_with("deleted"));
    assert_eq!(deletions, ["ConfigMap c: deleted", "ConfigMap a: deleted", "ConfigMap b: deleted"]);
    sandbox.run("exec -- kubectl get clusterrole replaced").exits(0);
    sandbox
        .run("run --provider bare --nocapture panicking::")
        .exits(3)
        .says("panicked: on purpose")
        .says("panicking tears down");
}

fn a_namespace_that_stays_fails_its_case() {
    let sandbox = Sandbox::new();
    sandbox
        .write("e2e.toml", "wait_timeout = '30s'")
        .run("run --provider bare --keep behind::nothing")
        .exits(0);
    assert!(!sandbox.inventory().contains("namespace/e2e-"));

    sandbox
        .write("policy.yaml", PROTECTING_POLICY)
        .run("exec -- kubectl create --filename policy.yaml")
        .exits(0);
    // The server begins to enforce a new policy up to a second after it is stored.
    sandbox.run("exec -- kubectl create configmap protected").exits(0);
    let is_enforced = |_| {
        sandbox
            .run("exec -- kubectl delete configmap protected --dry-run=server")
            .text
            .contains("it is protected")
    };
    assert!((0..200).any(is_enforced));
    let ran = sandbox.run("run --provider bare --keep behind::");
    ran.exits(101)
        .case("behind::nothing_that_holds", "passed", &[])
        .case("behind::a_finalizer", "failed", &["example.com/hold"])
        .case("behind::what_a_policy_protects", "failed", &["it is protected"]);
    assert_eq!(ran.after("test behind::a_finalizer "), "... FAILED");
    assert_eq!(ran.after("test behind::what_a_policy_protects "), "... FAILED");
    let left = sandbox.run("exec -- kubectl get leases --all-namespaces --output yaml");
    left.exits(0).says("example.com/hold");
}

fn only_a_denial_is_a_refusal() {
    let sandbox = Sandbox::new();
    sandbox
        .write("e2e.toml", "wait_timeout = '8s'")
        .run("run --provider bare webhook::")
        .exits(101)
        .case("webhook::listens_late_and_denies", "passed", &[])
        .case("webhook::is_unreachable", "failed", &["expected a refusal", "connection refused"])
        .case("webhook::accepts", "failed", &["it was accepted"])
        .case("webhook::denies_for_another_reason", "failed", &["it was refused with", "red paint"]);
}
