//! Polling, for state that cannot be watched.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout_at};

use crate::{
    deadline::{self, Expired},
    manifest::Mismatch,
};

/// Repeats `attempt` while it fails with a mismatch. The deadline also cancels an attempt that is running.
pub(crate) async fn eventually<T, F>(limit: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let (deadline, mut last) = (deadline::after(limit), anyhow!("the first attempt did not end"));
    while let Ok(result) = timeout_at(deadline, attempt()).await {
        match result {
            Err(error) if error.is::<Mismatch>() => last = error,
            result => return result,
        }
        if timeout_at(deadline, sleep(Duration::from_millis(250))).await.is_err() {
            break;
        }
    }
    Err(last.context(Expired(format!("gave up after {}", deadline::shown(limit)))))
}
