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

/// The same for a Samovar. Its reproducers also fail in the words of their findings.
const OF_A_SAMOVAR: [[&str; 4]; 16] = [
    ["names", "name-in-label", "explore::names::long", "must be no more than 63"],
    [
        "missing_reference",
        "ready-without-login",
        "explore::references::missing",
        "should not claim to be ready",
    ],
    ["changed_reference", "reads-once", "explore::references::changed", "annotations.login"],
    ["changed_reference", "reads-once", "explore::field::spec.secretName", "annotations.login"],
    ["drift", "trusts-its-hash", "explore::drift::fields", "saw `edited-by-hand`"],
    ["foreign_label", "strips-labels", "explore::drift::foreign_label", "added-by-another-controller"],
    ["autoscaler", "fights-autoscaler", "explore::field::spec.autoscale", "expected `2`, saw `1`"],
    ["deletion", "rinses-with-login", "explore::deletion::references_first", "kitchen.example.com/rinse"],
    ["deletion", "ignores-deletion", "explore::deletion::foreground", "should not be made again"],
    ["neighbours", "fixed-name", "explore::neighbours::same_namespace", "ConfigMap menu"],
    ["stale_status", "stale-generation", "explore::field::spec.morning", "observedGeneration 1"],
    ["unstable_order", "set-order", "explore::field::spec.settings", "containers[0].env["],
    ["misplaced_value", "swaps", "explore::field::spec.morning", "data.morning"],
    ["no_effect", "drops-evening", "explore::field::spec.evening", "should differ, but nothing differs"],
    ["api_error", "forgets-errors", "explore::server_error::create", "ConfigMap samovar is missing"],
    ["stale_view", "trusts-its-cache", "explore::stale_view::create", "exists, and should not"],
];

pub fn trials() -> Vec<Trial> {
    let trial = |sample: &'static str, [check, fault, case, words]: [&'static str; 4]| {
        let last = case.rsplit("::").next().unwrap();
        crate::timed(format!("planted_faults::{check}::{sample}::{last}"), move || {
            let sandbox = kettle::explored(sample, fault);
            sandbox.run_shipped(&format!("run --keep --exact {case}")).exits(101).case(
                case,
                "failed",
                &[&format!("{check}: "), words],
            );
            kettle::reproduces(&sandbox, check, if sample == "samovar" { words } else { "" });
            sandbox.run_shipped(&format!("run --exact {case}")).exits(0).case(case, "passed", &[]);
        })
    };
    let sound = crate::timed("planted_faults::none".to_owned(), || {
        let ran = kettle::explored("samovar", "").run_shipped("run explore::");
        assert!(crate::explore::findings(ran.exits(0)).is_empty(), "{}", ran.text);
        ran.says("0 failed; 1 ignored").case("explore::stale_view::change", "skipped", &["that it watches"]);
    });
    let of_a_samovar = OF_A_SAMOVAR.map(|row| trial("samovar", row));
    FAULTS.map(|row| trial("pot", row)).into_iter().chain(of_a_samovar).chain([sound]).collect()
}
