//! What a bare cluster gives an operator in place of a pod: certificates, webhooks, and simulated pods.

use serde_json::json;

use crate::{kettle, sandbox::Sandbox};

crate::trials![
    webhooks_reach_the_local_process,
    simulated_pods_live_and_go,
    it_gets_what_its_pod_would_have,
    an_operator_can_be_started_by_hand
];

/// Makes a script the case `script::run`. It is retried by nothing, so the cluster must be ready for it.
fn with_script(sandbox: &Sandbox, settings: &str, script: &str) {
    let tests = "[[tests]]\nname = 'script'\nframework = 'command'\ncommand = ['sh', '-ex', 'test.sh']";
    sandbox.write("test.sh", script).write("e2e.toml", &format!("provider = 'bare'\n{settings}\n{tests}"));
}

fn webhooks_reach_the_local_process() {
    let sandbox = Sandbox::with_project("webhook");
    sandbox.run_shipped("init").exits(0).says("Each ServiceMonitor is left out");
    let settings = sandbox.read("e2e.toml");
    for name in ["rose", "weed"] {
        sandbox.write(
            name,
            &json!({"apiVersion": "example.com/v1", "kind": "Bed", "metadata": {"name": name}}).to_string(),
        );
    }
    let script = "kubectl create -f weed 2>&1 | grep 'no weeds'\nkubectl create -f rose\n\
        kubectl get beds.v2.example.com rose -o yaml | grep converted\nkubectl delete -f rose";
    with_script(&sandbox, &settings, script);
    // The second process has another port, and finds the webhooks of the first on the kept cluster.
    for _ in 0..2 {
        sandbox.run_shipped("run --keep script::").exits(0).says("1 passed");
    }
    // On this machine's network, it listens on its container's port, or on one that it is given.
    let on_its_port = settings.replace("like_its_pod = true", "");
    let settings = on_its_port.replace(r#""$(ARGS)"]"#, r#""$(ARGS)", "--webhook-port=$(WEBHOOK_PORT)"]"#);
    for settings in [&on_its_port, &settings] {
        with_script(&sandbox, settings, script);
        sandbox.run_shipped("run --keep script::").exits(0).says("1 passed");
    }

    let silent = "[operator]\nnamespace = 'op'\nmanifests = ['deploy']\nleave_out = ['ServiceMonitor']\nlocal.command = ['sleep', '600']";
    with_script(&sandbox, silent, "kubectl create -f weed\nkubectl delete -f weed");
    sandbox
        .run_shipped("run --keep --timeout-scale 0.3 script::")
        .exits(101)
        .says("the webhooks are left out: nothing listens on port 19443")
        .case("script::run", "passed", &[]);
    let manifests = sandbox.read("deploy/all.yaml");
    for (right, wrong, cause) in [
        ("{port: 443,", "{port: 80,", "has only the ports [80]"),
        ("targetPort: hooks", "targetPort: 8080", "told to serve them on [19443]"),
        ("[hooks.op.svc]", "[hooks.system.svc]", "not valid for name"),
        ("issuerRef: {name: self-signed}", "issuerRef: {name: other}", "names the Issuer other"),
    ] {
        with_script(sandbox.write("deploy/all.yaml", &manifests.replace(right, wrong)), &settings, "");
        sandbox.run_shipped("run --keep script::").exits(3).says(cause);
    }
    sandbox.run_shipped("check script::").exits(2).says("names the Issuer other");
    sandbox.write("deploy/all.yaml", &manifests);
    with_script(&sandbox, &(silent.replace("'sleep', '600'", "'false'") + "\nlocal.webhooks = true"), "");
    sandbox.run_shipped("run script::").exits(3).says("does not serve its webhooks");
}

fn it_gets_what_its_pod_would_have() {
    let (sandbox, taken) = (
        kettle::project(&[("pot", "")], "[suite.explore]"),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let container = json!({
        "name": "manager", "image": "kettle", "command": ["/op", format!("--port={}", taken.local_addr().unwrap().port())], "args": ["$(POD).$(TEA)"],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/kettle-e2e/conf"}, {"name": "data", "mountPath": "/kettle-e2e"}],
    });
    let volumes =
        json!([{"name": "settings", "configMap": {"name": "settings"}}, {"name": "data", "emptyDir": {}}]);
    let manifests = sandbox.read("deploy/operator.yaml").replace("[configmaps, ", "[configmaps, pods, ");
    let manifests = manifests
        .replace("[{name: manager, image: kettle}]", &format!("[{container}]\n      volumes: {volumes}"));
    let settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {TEA: mint}}";
    sandbox.write("deploy/operator.yaml", &manifests).write("deploy/settings.yaml", settings);
    sandbox.write(
        "e2e.toml",
        &sandbox
            .read("e2e.toml")
            .replace("'kettle.py']", "'in_a_pod.py', '$(ARGS)', '$(KUBECONFIG)']\nlocal.like_its_pod = true"),
    );
    // The trials of `explore` reach the server through a proxy.
    sandbox
        .run_shipped("run restart_changes_nothing explore::drift::foreign_label")
        .exits(0)
        .says("2 passed; 0 failed; 0 ignored");
    assert!(!["/kettle-e2e", "/etc/kettle-e2e"].iter().any(|path| std::path::Path::new(path).exists()));
    sandbox.write("deploy/settings.yaml", &settings.replace("name: settings", "name: setings"));
    sandbox.run_shipped("run is_acted_on").exits(3).says("the operator's pod would not start");
}

fn an_operator_can_be_started_by_hand() {
    let sandbox = kettle::project(&[("pot", "")], "");
    sandbox.write("e2e.toml", &sandbox.read("e2e.toml").replace("'15s'", "'1s'"));
    let mut run = sandbox.run_until("run --attach is_acted_on restart_changes_nothing", "with no deadline.");
    let mut command = String::new();
    std::io::BufRead::read_line(&mut run, &mut command).unwrap();
    // The case would have run out of time by now.
    std::thread::sleep(std::time::Duration::from_secs(4));
    let operator = duct::cmd!("sh", "-c", command.trim().trim_matches(['(', ')'])).unchecked();
    let operator = operator.stderr_null().start().unwrap();
    let ran = sandbox.wait_for(run);
    operator.kill().unwrap();
    ran.exits(0).case("lifecycle::pot::is_acted_on", "passed", &[]).case(
        "lifecycle::pot::restart_changes_nothing",
        "skipped",
        &["--attach"],
    );
}

fn simulated_pods_live_and_go() {
    let sandbox = Sandbox::new();
    let container = json!([{
        "name": "db", "image": "db", "volumeMounts": [{"name": "key", "mountPath": "/key"}],
        "env": [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "key", "key": "password"}}}],
    }]);
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let pod = json!({"containers": container, "volumes": [{"name": "key", "secret": {"secretName": "key"}}]});
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {
        "replicas": 2, "selector": {"matchLabels": {"a": "b"}}, "volumeClaimTemplates": [claim],
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod},
    }});
    let script = r#"kubectl create -f set.json
        kubectl create service clusterip db --tcp=5432 --dry-run=client -o yaml | sed 's/app: db/statefulset.kubernetes.io\/pod-name: db-0/' | kubectl create -f -
        kubectl wait --for=create pod/db-0
        kubectl wait --for=condition=PodScheduled pod/db-0
        if kubectl wait --for=condition=Ready pod/db-0 --timeout=1s; then exit 1; fi
        kubectl create secret generic key
        kubectl wait '--for=jsonpath={.status.containerStatuses[0].state.waiting.message}=Secret key has no key password' pod/db-0
        kubectl patch secret key -p '{"stringData": {"password": "open sesame"}}'
        kubectl rollout status statefulset/db
        kubectl get pod db-0 -o 'jsonpath={.metadata.creationTimestamp}{"\n"}{.status.startTime}{"\n"}' | sort -c
        kubectl wait '--for=jsonpath={.subsets[0].addresses[0].targetRef.name}=db-0' endpoints/db
        retained=$(kubectl get pvc data-db-0 -o 'jsonpath={.spec.volumeName}')
        deleted=$(kubectl get pvc data-db-1 -o 'jsonpath={.spec.volumeName}')
        kubectl patch pv "$retained" -p '{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}'
        kubectl patch pvc data-db-0 -p '{"spec": {"resources": {"requests": {"storage": "2Gi"}}}}'
        kubectl wait '--for=jsonpath={.status.capacity.storage}=2Gi' pvc/data-db-0
        kubectl create job once --image=once
        kubectl wait --for=condition=Complete job/once
        kubectl delete statefulset db --cascade=foreground
        kubectl delete pvc --all
        kubectl wait --for=delete "pv/$deleted"
        kubectl wait '--for=jsonpath={.status.phase}=Released' "pv/$retained"
        sleep 1
        kubectl get "pv/$retained""#;
    with_script(sandbox.write("set.json", &set.to_string()), "simulate_pods = true", script);
    let ran = sandbox.run("run --timeout 1m script:: pods::exec_logs");
    ran.exits(0).case("script::run", "passed", &[]).case(
        "pods::exec_logs_and_port_forward",
        "skipped",
        &["needs a kubelet"],
    );
}
