//! Telling a refusal from a webhook that could not be asked.

use std::time::Duration;

use anyhow::{Error, Result};
use kube::core::Status;
use tokio::time::Instant;

/// Repeats a write while a webhook cannot be reached, as when it listens late. Nothing was stored then.
pub(crate) async fn past_webhooks<T, F>(patience: Duration, write: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = crate::deadline::after(patience);
    loop {
        match write().await {
            Err(error) if status_of(&error).is_some_and(is_unreachable) && Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            written => return written,
        }
    }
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
