//! Telling a refusal from a webhook that could not be asked.

use std::time::Duration;

use anyhow::{Error, Result};
use kube::core::Status;

/// Repeats a write while a webhook cannot be reached, as when it listens late. Nothing was stored then.
pub(crate) async fn retry_while_webhook_is_down<T, F>(limit: Duration, write: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let is_down = |error: &Error| status_of(error).is_some_and(is_unreachable);
    crate::deadline::retry(limit, Duration::from_millis(200), is_down, write).await
}

/// The server's words, if it judged the object and refused it.
pub(crate) fn refusal(error: &Error) -> Option<&str> {
    let status = status_of(error)?;
    // A webhook picks the code of its denial.
    (matches!(status.code, 400 | 403 | 422) || is_denial(status)).then_some(&status.message)
}

fn status_of(error: &Error) -> Option<&Status> {
    if let kube::Error::Api(status) = error.downcast_ref()? { Some(status) } else { None }
}

fn is_denial(status: &Status) -> bool {
    status.message.contains("denied the request")
}

fn is_unreachable(status: &Status) -> bool {
    let says = |words| status.message.contains(words);
    status.code == 500 && !is_denial(status) && says("failed calling ") && says("webhook")
}
