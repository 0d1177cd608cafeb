//! What clients in other languages need of a bare cluster: strict certificates, a token, watch lists and WebSockets.

use crate::{
    kuttl::{case, kuttl},
    sandbox::{Sandbox, from_conda},
};

crate::trials![a_strict_client_watches_directly_and_through_the_proxy];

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
