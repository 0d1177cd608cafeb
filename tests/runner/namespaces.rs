//! The removal of the cases' namespaces by the runner itself.

use crate::sandbox::Sandbox;

crate::trials![
    a_namespace_goes_without_its_controller,
    a_write_that_a_webhook_holds_leaves_no_orphan;
    nightly: writers_leave_no_orphan
];

const LIST_EVERYTHING: &str = r#"exec -- sh -ec 'kubectl get --all-namespaces --no-headers \
    --output custom-columns=:metadata.namespace,:kind,:metadata.name \
    "$(kubectl api-resources --verbs list --output name | paste -s -d ,)"'"#;

fn a_namespace_goes_without_its_controller() {
    let name = "writing::with_no_controller";
    let ran = Sandbox::new().run(&format!("run --provider bare --k8s 1.9.8,1.15.4,1.34 {name}"));
    assert_eq!(ran.exits(0).row(name), ["passed"; 3]);
}

fn writers_leave_no_orphan() {
    let sandbox = Sandbox::new();
    sandbox.run("run --provider bare --keep writing::goes_on").exits(0).says("300 passed");
    sandbox.run(LIST_EVERYTHING).exits(0).says("kube-root-ca.crt").does_not_say("e2e-goes-on");
}

fn a_write_that_a_webhook_holds_leaves_no_orphan() {
    let sandbox = Sandbox::new();
    sandbox.run("run --provider bare --keep held::").exits(0);
    sandbox.run("exec -- kubectl wait --for create configmap/landed").exits(0);
    sandbox.run(LIST_EVERYTHING).exits(0).says("landed").does_not_say("\ne2e-by-a-webhook");
}
