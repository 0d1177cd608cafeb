//! The engine under `lifecycle`, `explore` and `upgrade`. A trial takes the steps of a scenario on one copy of a
//! sample, and gives a trace. Checks say which scenarios to run, and judge their traces.

mod accept;
mod act;
mod baseline;
mod check;
mod closing;
mod diff;
mod evidence;
mod failures;
mod observe;
mod references;
mod reproducer;
mod run;
mod sample;
mod scenario;
mod settle;
mod setup;
mod snapshot;
mod status;
mod trace;
mod tracker;
mod trials;
mod verdict;

pub(crate) use self::{
    accept::{Accept, Accepts, Subject},
    baseline::learn,
    check::{CaseKind, Check, DoesNotApply, Expectation, Found, Outcome, not_judged},
    diff::{Difference, Rules, VARIES, leaves},
    sample::{Readiness, Sample, read as read_sample, with_name_replaced},
    scenario::{Condition, Deletion, Edit, Goal, NEIGHBOUR, Neighbour, Step},
    setup::{Pods, Setup},
    snapshot::Entry,
    status::{ABOUT_A_NAME, conditions},
    trace::{End, Observation, Trace},
    trials::{Target, Trials},
    verdict::Judge,
};
