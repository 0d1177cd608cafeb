//! Runs a user's function on its own task, so that a panic or a blocked thread cannot stop the runner.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow};
use tokio_util::task::AbortOnDropHandle;

use super::signals::Interrupt;
use crate::{
    case::{Body, CaseScope, Context},
    deadline::{self, Expired},
    output::{CaseLog, explain, progress, secrets::Secrets},
};

tokio::task_local! {
    static LOG: CaseLog;
}

/// Sends the message of a panic in a case to that case's output, not to the console.
pub(super) fn capture_panics() {
    let (elsewhere, secrets) = (std::panic::take_hook(), Secrets::current());
    std::panic::set_hook(Box::new(move |panic| {
        let record = |log: &CaseLog| {
            log.write(panic);
            panic.location().zip(panic.payload_as_str()).inspect(|(place, text)| log.note_error(text, place));
        };
        if LOG.try_with(record).is_err() {
            // This panic is on another task or thread, which a case may have spawned.
            secrets.attach();
            let message = panic.to_string();
            match crate::output::secrets::scrub(&message) {
                scrubbed if scrubbed != message => progress::note(scrubbed),
                _ => elsewhere(panic),
            }
        }
    }));
}

pub(super) async fn run(body: &Body, scope: &Arc<CaseScope>, limit: Duration) -> Result<()> {
    let (body, own) = (body.clone(), scope.clone());
    let work = async move {
        own.wait_until_pods_are_admitted().await?;
        body(Context::new(own)).await
    };
    let mut task = AbortOnDropHandle::new(tokio::spawn(
        LOG.scope(scope.log.clone(), scope.retried.clone().watch(progress::about(None, work))),
    ));
    let cause = tokio::select! {
        ended = &mut task => {
            let ended = ended.unwrap_or_else(|failure| Err(panic_of(failure)));
            // An exit of the operator is reported first, because it probably caused the case's own error.
            return match (scope.check_operator().await, ended) {
                (Err(death), Err(error)) => Err(anyhow!("{death:#}\nThe case itself failed with: {error:#}")),
                (checked, ended) => checked.and(ended),
            };
        }
        cause = scope.outside_failure() => cause,
        () = tokio::time::sleep_until(deadline::after(limit)) => {
            Expired(format!("it did not end within its deadline of {}", deadline::shown(limit))).into()
        }
    };
    task.abort();
    // The aborted task gets a moment to end, because a wait that is dropped logs what it was missing.
    let _ = deadline::timeout(Duration::from_secs(1), task).await;
    Err(cause)
}

/// Runs one part of a clean-up, and joins its errors into one. `began` is when the whole clean-up started.
pub(super) async fn clean_up(
    work: impl Future<Output = Vec<Error>>,
    log: &CaseLog,
    interrupt: &Interrupt,
    began: Instant,
) -> Result<()> {
    let errors =
        interrupt.bound_since(began, LOG.scope(log.clone(), work)).await.unwrap_or_else(|error| vec![error]);
    let lines: Vec<_> =
        errors.iter().map(|error| format!("the clean-up failed: {}", explain(error))).collect();
    if lines.is_empty() { Ok(()) } else { Err(Error::msg(lines.join("\n"))) }
}

fn panic_of(failure: tokio::task::JoinError) -> Error {
    let payload = match failure.try_into_panic() {
        Ok(payload) => payload,
        Err(cancelled) => return cancelled.into(),
    };
    let message =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    anyhow!("panicked: {}", message.unwrap_or("with no message"))
}
