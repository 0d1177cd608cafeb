//! The rules that differ from case to case. A front end sets them, and the core only reads them.

use std::time::Duration;

/// Whether breaking a rule fails the case or only gives a warning.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Severity {
    #[default]
    Fail,
    /// A failure, or a warning if `strict` is off.
    FailIfStrict,
    Warn,
}

/// The rules for one case. The defaults are those of a case written in Rust.
#[derive(Clone, Copy, Default)]
pub(crate) struct CasePolicy {
    /// The operator crashes, or its pod is deleted, while the case runs.
    pub operator_exit: Severity,
    /// The case writes outside its namespace on a cluster that it may not disrupt.
    pub write_outside_namespace: Severity,
    /// The case writes a field that the server does not know.
    pub unknown_field: Severity,
    /// An assertion holds only for a status that is behind the object's generation.
    pub stale_status: Severity,
    /// An object that clean-up has deleted is still there after its namespace has gone.
    pub object_stays: Severity,
    /// The case restarts or crashes the operator on purpose, so no exit of the operator fails it.
    pub restarts_operator: bool,
    /// A pod that cannot get its image does not end the case.
    pub allows_pull_errors: bool,
    /// Clean-up leaves the case's objects and its namespace.
    pub leaves_objects: bool,
    /// Clean-up deletes all objects before it waits for any, and not one after another.
    pub deletes_objects_at_once: bool,
    /// The timeout of each clean-up wait, if it is longer than the default one.
    pub clean_up_limit: Duration,
    /// The case's name comes from elsewhere, such as a folder, and may have any characters.
    pub allows_any_name: bool,
    /// The case brings its own settings, so the run prints no note about a missing e2e.toml.
    pub is_self_contained: bool,
    /// The case makes namespaces of its own, so all that belong to no other case are recorded.
    pub records_all_namespaces: bool,
    /// A bare cluster simulates pods if this case is selected, whatever the settings say.
    pub simulates_pods: bool,
    /// The case runs checks, so `--only-new` can compare its findings with those of the previous build.
    pub has_checks: bool,
    /// The case is one of many generated ones, and those with a lower rank are likelier to find a bug. The run shows
    /// their progress, deals them out to shards in turn, and starts them only while `--budget` lasts.
    pub rank: Option<usize>,
}
