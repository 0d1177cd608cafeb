//! What clients in other languages need of a bare cluster: strict certificates, a token, watch lists and WebSockets.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config, ResourceExt,
    config::Kubeconfig,
    runtime::watcher::{self, Event},
};

use crate::{
    kuttl::{case, kuttl},
    sandbox::{Sandbox, from_conda},
};

crate::trials![a_strict_client_watches_directly_and_through_the_proxy, kube_rs_gets_a_list_as_a_stream];

fn a_strict_client_watches_directly_and_through_the_proxy() {
    let mut sandbox = Sandbox::with_project("clients");
    sandbox.first_on_path = Some(from_conda("pytest", "9.0.3"));
    let tests = "[[tests]]\nname = 'client'\nframework = 'command'\ncommand = ['python', 'client.py']\nneeds_operator = false";
    sandbox.write("e2e.toml", &format!("operator.local.command = ['python', 'client.py', 'watch']\n{tests}"));
    // A case that asks for a kill gets a process behind the proxy. This operator writes nothing, so it only warns.
    let settings = "kill_operator = { step = 0, after = 'create ConfigMap a' }";
    case(
        &sandbox,
        "proxy",
        &[
            ("kind-e2e.toml", settings),
            ("0-assert.yaml", &kuttl("TestAssert", "commands: [script: grep -a ADDED ../../seen]")),
        ],
    );
    sandbox
        .run_shipped("run --provider bare --strict=false --kuttl cases client:: kuttl::")
        .exits(0)
        .case("client::run", "passed", &[])
        .case("kuttl::proxy", "passed", &[]);
}

#[tokio::main]
async fn kube_rs_gets_a_list_as_a_stream() {
    let guest = Sandbox::new();
    let _owner = Sandbox::lend_to(&guest);
    let kubeconfig = Kubeconfig::from_yaml(&guest.read("kubeconfig")).unwrap();
    let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    let namespaces = Api::<Namespace>::all(Client::try_from(config).unwrap());
    let mut events = watcher::watcher(namespaces, watcher::Config::default().streaming_lists()).boxed();
    let mut names = Vec::new();
    loop {
        match events.try_next().await.unwrap().unwrap() {
            Event::InitApply(namespace) => names.push(namespace.name_any()),
            Event::InitDone => break,
            _ => {}
        }
    }
    assert!(names.contains(&"kube-system".to_owned()), "{names:?}");
}
