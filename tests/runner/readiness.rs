//! An operator is ready only once it leads.

use crate::{
    kuttl::{case, kuttl},
    sandbox::Sandbox,
};

crate::trials![a_case_starts_when_the_operator_leads_and_a_rerun_waits_for_no_dead_leader];

/// It can lead only if there is no Lease, so a dead leader's would stop it for good.
const OPERATOR: &str = r#"sleep 2
echo '{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: op}, spec: {holderIdentity: "'$$'"}}' >lease.yaml
echo $$ >pid
./kubectl create --namespace default --filename lease.yaml
exec sleep 600"#;

fn a_case_starts_when_the_operator_leads_and_a_rerun_waits_for_no_dead_leader() {
    let sandbox = Sandbox::new();
    sandbox.run("run --provider bare gates::old --keep").exits(0);
    sandbox.run("exec -- sh -c 'ln -s \"$(realpath \"$(command -v kubectl)\")\" kubectl'").exits(0);
    sandbox
        .write("operator.sh", OPERATOR)
        .write("e2e.toml", "[operator.local]\ncommand = ['sh', 'operator.sh', '--leader-elect']");
    let leads = "test \"$(kubectl get lease op --namespace default --output jsonpath={.spec.holderIdentity})\" = \"$(cat ../../pid)\" && rm ../../pid";
    case(&sandbox, "a", &[("0-a.yaml", &kuttl("TestStep", &format!("commands:\n- script: '{leads}'")))]);
    let run = "run --provider bare --keep --kuttl cases kuttl::";
    sandbox.run(run).exits(0);
    // Without the flag, the last process's Lease tells that there is an election.
    sandbox.write("e2e.toml", "[operator.local]\ncommand = ['sh', 'operator.sh']").run(run).exits(0);
}
