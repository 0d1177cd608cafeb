//! The helpers for authors of kube-rs operators, on a bare control plane.

use crate::sandbox::{Sandbox, processes_in};

crate::trials![typed_objects_fixtures_tables_conditions_and_commands];

fn typed_objects_fixtures_tables_conditions_and_commands() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("run --provider bare --keep typed::");
    ran.exits(101)
        .says("6 passed; 3 failed")
        .case("typed::size_one", "passed", &["size 1, from run 1 of the fixture"])
        .case("typed::size_two", "passed", &["size 2, from run 1 of the fixture"])
        .case("typed::commands_reach_the_cluster", "passed", &["end `sleep 600`"])
        .case("typed::fails_for_size_three", "failed", &["size < 3"])
        .case(
            "typed::fails_for_a_missing_fixture",
            "failed",
            &["no fixture that gives a alloc::string::String"],
        )
        .case(
            "typed::fails_for_an_unmet_condition",
            "failed",
            &["kube's condition is not met", "last seen: w"],
        );
    assert_eq!(processes_in(&sandbox.path), 0);
    assert!(!sandbox.inventory().contains("widgets"));
}
