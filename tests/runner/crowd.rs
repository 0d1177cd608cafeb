//! More cases than the namespace controller can keep up with. `make nightly` runs this.

use crate::sandbox::Sandbox;

crate::trials![cases_wait_for_the_namespace_controller];

fn cases_wait_for_the_namespace_controller() {
    let sandbox = Sandbox::new();
    let owner = Sandbox::lend_to(&sandbox);
    for number in 0..300 {
        let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}";
        sandbox.write(&format!("cases/{number}/0-assert.yaml"), account);
    }
    let count = || {
        let listed = owner.run("exec -- kubectl get namespaces --output name");
        listed.exits(0).text.matches("namespace/e2e-").count()
    };
    let most = std::thread::scope(|scope| {
        let run = scope.spawn(|| {
            let ran = sandbox.run("run --kubeconfig kubeconfig --allow-disruption --kuttl cases kuttl::");
            ran.exits(0).says("300 passed");
        });
        std::iter::repeat_with(count).take_while(|_| !run.is_finished()).max().unwrap()
    });
    // 128 may be going, and 8 running.
    assert!((128..=136).contains(&most), "there were {most} at once");
    assert_eq!(count(), 0);
}
