//! Tells an admission rejection apart from a webhook that could not be reached.

use std::time::Duration;

use anyhow::{Error, Result};
use kube::core::Status;

/// Retries a write while a webhook is unreachable. That is safe, because such a write stored nothing.
pub(crate) async fn retry_while_webhook_is_down<T, F>(limit: Duration, write: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let is_down = |error: &Error| status_of(error).is_some_and(is_unreachable);
    crate::deadline::retry(limit, Duration::from_millis(200), is_down, write).await
}

/// The API server's message, if `error` is a rejection such as one by validation or admission.
pub(crate) fn refusal(error: &Error) -> Option<&str> {
    let status = status_of(error)?;
    // A webhook can deny with any status code, so its denial is recognised by the message.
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
