//! The checks of `lifecycle`, `explore` and `upgrade`. CONTRIBUTING.md shows how to add one.

mod becomes_ready;
mod common;
mod crash;
mod crash_point;
mod deletion_leaves_nothing;
mod differs_from_fresh;
mod failing_reconcile;
mod goes_quiet;
mod is_acted_on;
mod loops;
mod no_effect;
mod not_undone;
mod owned_objects_come_back;
mod rbac_is_enough;
mod refused_write;
mod restart_changes_nothing;
mod stays_ready;
mod stuck;
#[cfg(test)]
mod tests;
mod upgrade;

pub(crate) use self::common::{fresh, is_no_trial};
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
    crash_point::CHECK,
    upgrade::CHECK,
    crash::CHECK,
    loops::CHECK,
    refused_write::CHECK,
    failing_reconcile::CHECK,
];

/// The checks of a case. With `only`, that is the one check that decides it.
pub(crate) fn of_case(kind: CaseKind, only: Option<&str>) -> Vec<&'static Check> {
    let decides = |check: &Check| check.decides.contains(&kind) && only.is_none_or(|name| name == check.name);
    ALL.iter().filter(|check| decides(check) || check.also_in.contains(&kind)).collect()
}
