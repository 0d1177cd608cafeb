//! The checks of `lifecycle`, `explore` and `upgrade`. CONTRIBUTING.md shows how to add one.

mod api_error;
mod autoscaler;
mod becomes_ready;
mod changed_reference;
mod common;
mod crash;
mod crash_point;
mod crds;
mod deletion;
mod deletion_leaves_nothing;
mod differs_from_fresh;
mod drift;
mod failing_reconcile;
mod foreign_label;
mod goes_quiet;
mod is_acted_on;
mod loops;
mod misplaced_value;
mod missing_reference;
mod names;
mod neighbours;
mod no_effect;
mod not_undone;
mod owned_objects_come_back;
mod rbac_is_enough;
mod refused_write;
mod restart_changes_nothing;
mod stale_status;
mod stale_view;
mod stays_ready;
mod stuck;
mod takes_over;
#[cfg(test)]
mod tests;
mod unstable_order;
mod upgrade;
mod upgrade_like_fresh;

pub(crate) use self::common::{fresh, is_no_trial, wanted_keys};
use crate::trial::{CaseKind, Check};

/// A case runs its checks in this order. Those that judge every trace come last.
pub(crate) const ALL: &[Check] = &[
    is_acted_on::CHECK,
    becomes_ready::CHECK,
    goes_quiet::CHECK,
    owned_objects_come_back::CHECK,
    restart_changes_nothing::CHECK,
    deletion_leaves_nothing::CHECK,
    rbac_is_enough::CHECK,
    stuck::CHECK,
    differs_from_fresh::CHECK,
    not_undone::CHECK,
    no_effect::CHECK,
    stays_ready::CHECK,
    misplaced_value::CHECK,
    unstable_order::CHECK,
    names::CHECK,
    missing_reference::CHECK,
    changed_reference::CHECK,
    drift::CHECK,
    foreign_label::CHECK,
    autoscaler::CHECK,
    deletion::CHECK,
    neighbours::CHECK,
    crash_point::CHECK,
    api_error::CHECK,
    stale_view::CHECK,
    upgrade::CHECK,
    takes_over::CHECK,
    upgrade_like_fresh::CHECK,
    crds::CHECK,
    stale_status::CHECK,
    crash::CHECK,
    loops::CHECK,
    refused_write::CHECK,
    failing_reconcile::CHECK,
];

/// The checks of a case. With `only`, that is the one check that decides it.
pub(crate) fn of_case(kind: CaseKind, only: Option<&str>) -> Vec<&'static Check> {
    let decides = |check: &Check| check.decides.contains(&kind) && only.is_none_or(|name| name == check.name);
    ALL.iter().filter(|check| decides(check) || check.runs_afterwards_in(kind)).collect()
}
