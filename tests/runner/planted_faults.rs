//! Each check finds its planted fault, and its reproducer fails with that fault alone. `make nightly` runs this.
//! With E2E_TRACES set, it stores the traces of the checks' unit tests.

use libtest_mimic::Trial;

use crate::kettle;

/// Each row has a check, the fault that it must find, the case that shows it, and words of the finding.
const FAULTS: [[&str; 4]; 16] = [
    ["is_acted_on", "idle", "lifecycle::pot::is_acted_on", "nothing was made"],
    ["becomes_ready", "never-ready", "lifecycle::pot::becomes_ready", "Ready=False (Heating)"],
    ["goes_quiet", "heartbeat", "lifecycle::pot::goes_quiet", "status.seen"],
    [
        "owned_objects_come_back",
        "never-repairs",
        "lifecycle::pot::owned_objects_come_back",
        "ConfigMap pot should come back",
    ],
    ["restart_changes_nothing", "stamps", "lifecycle::pot::restart_changes_nothing", "annotations.started"],
    [
        "deletion_leaves_nothing",
        "cluster-role",
        "lifecycle::pot::deletion_leaves_nothing",
        "ClusterRole pot-in-<namespace>",
    ],
    ["rbac_is_enough", "reads-secrets", "lifecycle::pot::rbac_is_enough", "it cannot list secrets"],
    ["stuck", "finalizer", "explore::field::spec", "kitchen.example.com/descale"],
    [
        "differs_from_fresh",
        "handles-once",
        "explore::field::spec.tea",
        "Only a restart of the operator mends it",
    ],
    ["not_undone", "keeps-labels", "explore::field::spec.podLabels", "should be as at first"],
    ["no_effect", "drops-labels", "explore::field::spec.podLabels", "nothing differs"],
    ["crash_point", "skips-after-a-crash", "explore::crash::create", "Deployment pot is missing"],
    ["crash", "raises", "explore::field::spec.tea", "KeyError: 'sage', at reconcile (kettle.py:"],
    ["loop", "heartbeat", "explore::field::spec", "Kettle pot has changed"],
    ["refused_write", "labels-in-selector", "explore::field::spec.podLabels", "field is immutable"],
    ["failing_reconcile", "fails", "lifecycle::pot::is_acted_on", "the last: no water"],
];

pub fn trials() -> Vec<Trial> {
    let trial = |[check, fault, case, words]: [&'static str; 4]| {
        crate::timed(format!("planted_faults::{check}"), move || {
            let sandbox = kettle::explored("pot", fault);
            sandbox.run_shipped(&format!("run --keep --exact {case}")).exits(101).case(
                case,
                "failed",
                &[&format!("{check}: "), words],
            );
            kettle::reproduces(&sandbox, check);
            sandbox.run_shipped(&format!("run --exact {case}")).exits(0).case(case, "passed", &[]);
        })
    };
    FAULTS.map(trial).into()
}
