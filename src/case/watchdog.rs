//! Watches the operator during a case, and separates the exits that the case caused from unexpected ones.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow};

use super::{CasePolicy, Severity};
use crate::{
    deadline::NO_DEADLINE,
    operator::{Operator, OperatorExit, Process},
    output::Line,
};

pub(crate) struct Watchdog {
    operator: Option<Arc<Operator>>,
    /// When the case started. Earlier exits of the operator do not count against it.
    started: Instant,
    needs_operator: bool,
    policy: CasePolicy,
    expected: Mutex<Expected>,
    /// The process that serves the case's namespace alone. It is held here until the case's objects are gone.
    own_process: OnceLock<Arc<Process>>,
}

#[derive(Default)]
struct Expected {
    /// The case has killed or replaced the operator. A crash is still unexpected.
    restart: bool,
    /// The case has broken these nodes, so any exit on one of them is expected.
    nodes: BTreeSet<String>,
    /// Exits up to this moment are judged by the caller of `allow_exits`.
    allowed_until: Option<Instant>,
}

impl Watchdog {
    pub(super) fn new(
        operator: Option<Arc<Operator>>,
        started: Instant,
        needs_operator: bool,
        policy: CasePolicy,
    ) -> Self {
        Self {
            operator,
            started,
            needs_operator,
            policy,
            expected: Mutex::default(),
            own_process: OnceLock::new(),
        }
    }

    /// The operator, if the case has declared that it needs it.
    pub(super) fn watched(&self) -> Option<&Operator> {
        self.operator.as_deref().filter(|_| self.needs_operator)
    }

    pub(super) fn expect_restart(&self) {
        self.expected.lock().unwrap().restart = true;
    }

    pub(super) fn expect_exits_on(&self, node: &str) {
        self.expected.lock().unwrap().nodes.insert(node.to_owned());
    }

    pub(super) fn follow(&self, process: Arc<Process>) {
        let _ = self.own_process.set(process);
    }

    pub(super) fn operator_log(&self) -> Vec<Line> {
        if let Some(process) = self.own_process.get() {
            return process.log_since(self.started);
        }
        self.watched().map(|operator| operator.monitor.log_since(self.started)).unwrap_or_default()
    }

    /// Returns after the first exit that the case did not ask for, which may be never.
    pub(super) async fn unexpected_exit(&self) {
        let Some(operator) = self.watched() else { return std::future::pending().await };
        operator.monitor.wait_for(|exit| self.is_unexpected(exit)).await;
        // The operator's last lines may still be on their way.
        tokio::time::sleep(Duration::from_millis(300)).await;
    }

    /// Lists the operator's pods, so that a lagging watch hides no exit.
    pub(super) async fn refresh(&self) -> Result<()> {
        let Some(operator) = self.watched() else { return Ok(()) };
        operator.refresh().await
    }

    /// Attributes exits to this case, so that the run does not report them again. Fails on an unexpected one.
    pub(super) fn claim_exits(&self) -> Result<()> {
        let Some(operator) = &self.operator else { return Ok(()) };
        let claimed = operator.monitor.claim(|exit| self.is_unexpected(exit) || self.is_expected(exit));
        let Some(exit) = claimed.iter().find(|exit| self.is_unexpected(exit)) else { return Ok(()) };
        Err(self.explain(operator, exit))
    }

    /// Counts every exit as expected, until `end_allowance` is called.
    pub fn allow_exits(&self) {
        self.expected.lock().unwrap().allowed_until = self.watched().map(|_| Instant::now() + NO_DEADLINE);
    }

    /// Returns the exits that `allow_exits` has kept from failing the case.
    pub fn end_allowance(&self) -> Vec<(Instant, Error)> {
        let Some(operator) = self.watched() else { return Vec::new() };
        let now = Instant::now();
        self.expected.lock().unwrap().allowed_until = Some(now);
        let exits = operator
            .monitor
            .claim(|exit| (self.started..=now).contains(&exit.at) && !self.policy.restarts_operator);
        exits.iter().map(|exit| (exit.at, self.explain(operator, exit))).collect()
    }

    fn explain(&self, operator: &Operator, exit: &OperatorExit) -> Error {
        let (verb, advice) = match (exit.is_crash, self.policy.operator_exit) {
            (true, _) => ("crashed", ""),
            (false, Severity::Warn | Severity::FailIfStrict) => ("was restarted", ""),
            (false, Severity::Fail) => {
                ("was restarted", " If this case does that, mark it `restarts_operator()`.")
            }
        };
        anyhow!(
            "the operator {verb}: {}.{advice} Its last log:{}",
            exit.what,
            operator.monitor.last_lines_at(exit.at)
        )
    }

    fn is_unexpected(&self, exit: &OperatorExit) -> bool {
        self.needs_operator && exit.at >= self.started && !self.is_expected(exit)
    }

    fn is_expected(&self, exit: &OperatorExit) -> bool {
        let expected = self.expected.lock().unwrap();
        exit.at >= self.started
            && (self.policy.restarts_operator
                || expected.allowed_until.is_some_and(|end| exit.at <= end)
                || (expected.restart && !exit.is_crash)
                || exit.node.as_ref().is_some_and(|node| expected.nodes.contains(node)))
    }
}
