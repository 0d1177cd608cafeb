//! The `node_status` suite: what a kubelet reports when its node is healthy, and after a fault.

mod changes;
mod steady;

use kind_e2e::{Case, Suite, Value, json, k8s_openapi::api::core::v1::Node};

/// Checks what a real kubelet reports of its node, and how that changes when something breaks.
pub fn node_status() -> Suite {
    let steady = [
        Case::new("conditions_are_healthy", steady::conditions_are_healthy)
            .about(
                "the three pressures are False, and Ready is True and last, each with its reason and times",
            )
            .needs_version(">=1.10"),
        Case::new("out_of_disk_is_reported", steady::out_of_disk_is_reported)
            .about("the condition OutOfDisk is False")
            .needs_version("<1.13"),
        Case::new("out_of_disk_is_gone", steady::out_of_disk_is_gone)
            .about("there is no condition OutOfDisk")
            .needs_version(">=1.13"),
        Case::new("status_carries_the_heartbeat", steady::status_carries_the_heartbeat)
            .about("Ready's heartbeat time advances while its transition time stays")
            .needs_version("<1.14"),
        Case::new("lease_carries_the_heartbeat", steady::lease_carries_the_heartbeat)
            .about("the node's Lease is renewed while Ready's transition time stays")
            .needs_version(">=1.14"),
        Case::new("describes_the_machine", steady::describes_the_machine)
            .about("allocatable is at most capacity, and addresses and nodeInfo are filled in"),
        Case::new("images_are_listed_largest_first", steady::images_are_listed_largest_first)
            .about("images are listed largest first, within the limits of 50 images and 5 names each (it adds none to reach them)"),
    ];
    let changes = [
        Case::new("stopped_runtime_is_reported", changes::stopped_runtime_is_reported)
            .about("without the runtime, Ready is False with KubeletNotReady, a message and a new transition time; it recovers"),
        Case::new("deleted_node_registers_again", changes::deleted_node_registers_again)
            .about("a deleted Node returns when its kubelet restarts and not before, with a new UID and no custom label"),
        Case::new("restart_restores_the_attach_annotation", changes::restart_restores_the_attach_annotation)
            .about("the controller-managed-attach-detach annotation is true, and a restarted kubelet restores it"),
        Case::new("disk_pressure_outlasts_its_cause", changes::disk_pressure_outlasts_its_cause)
            .about("DiskPressure turns True under an unmet threshold, and clears only after the transition period")
            .slow(),
    ];
    Suite::new("node_status").cases(steady.map(Case::needs_kubelet)).cases(changes.map(Case::disrupts_nodes))
}

/// One of the node's conditions, or null.
fn condition_of(node: &Node, kind: &str) -> Value {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    json!(conditions.find(|condition| condition.type_ == kind))
}
