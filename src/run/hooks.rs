//! The set-ups, fixtures and teardowns of suites on one cluster.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Error, Result, bail};

use super::{body, signals::Interrupt};
use crate::{
    case::{CaseScope, Environment, Gates, SuiteHooks},
    deadline,
    output::progress,
};

/// The suites whose set-up has begun, oldest first. Each needs its teardown, even if its set-up failed.
pub(super) struct OpenSuites<'a> {
    interrupt: &'a Interrupt,
    open: Vec<(&'a SuiteHooks, Arc<CaseScope>)>,
}

impl<'a> OpenSuites<'a> {
    pub fn new(interrupt: &'a Interrupt) -> Self {
        Self { interrupt, open: Vec::new() }
    }

    pub async fn set_up(
        &mut self,
        environment: &Arc<Environment>,
        suite: &str,
        hooks: &'a SuiteHooks,
    ) -> Result<()> {
        let gates = Gates::default();
        let opening = CaseScope::open(environment, suite, hooks.namespace.as_deref(), hooks.policy, &gates);
        let scope = self.interrupt.bound(opening).await??;
        self.open.push((hooks, scope.clone()));
        for step in hooks.set_up.iter().chain(&hooks.fixtures) {
            let work = body::run(step, &scope, hooks.timeout.unwrap_or(environment.case_timeout));
            if let Err(error) =
                progress::step(format!("Setting up {suite}"), self.interrupt.guard(work)).await
            {
                let place = scope.log.place_of(&format!("{error:#}"));
                let hints = scope.retried.remarks() + &place + &deadline::advice(&error);
                bail!("the set-up of {suite} failed: {error:#}{hints}\n{}", scope.log.text());
            }
        }
        raise_warnings(&scope);
        Ok(())
    }

    /// Tears the suites down, newest first. It goes on after an error, and returns them all.
    pub async fn tear_down(&mut self) -> Vec<Error> {
        let (interrupt, mut errors) = (self.interrupt, Vec::new());
        for (hooks, scope) in self.open.drain(..).rev() {
            let failed = || format!("the teardown of {} failed", scope.suite);
            if let Some(teardown) = &hooks.teardown {
                let ended =
                    interrupt.bound(body::run(teardown, &scope, scope.environment.case_timeout)).await;
                errors.extend(ended.flatten().with_context(failed).err());
            }
            scope.environment.fixtures.remove(&scope.suite);
            let began = Instant::now();
            let mut cleaned = body::clean_up(scope.close(false), &scope.log, interrupt, began).await;
            if cleaned.is_ok() {
                cleaned = body::clean_up(scope.finish_closing(), &scope.log, interrupt, began).await;
            }
            errors.extend(cleaned.with_context(failed).err());
            raise_warnings(&scope);
        }
        errors
    }
}

/// A set-up has no result of its own, so its warnings are the run's.
fn raise_warnings(scope: &CaseScope) {
    for warning in scope.warnings() {
        warning.of(format!("the set-up of {}", scope.suite)).raise();
    }
}
