//! Handling signals: work is cancelled, and clean-up gets a grace period.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Exit;
use crate::output::progress;

/// How long a clean-up may go on after a signal.
const CLEAN_UP_GRACE: Duration = Duration::from_secs(45);

/// The first SIGINT, SIGTERM or SIGHUP winds the run down. A second ends it at once.
#[derive(Clone, Default)]
pub(super) struct Interrupt {
    /// The number of the first signal, and when it arrived.
    first: Arc<OnceLock<(u8, Instant)>>,
    received: CancellationToken,
}

impl Interrupt {
    pub fn listen() -> Result<Self> {
        let mut int = signal(SignalKind::interrupt())?;
        let mut term = signal(SignalKind::terminate())?;
        let mut hup = signal(SignalKind::hangup())?;
        let interrupt = Self::default();
        let shared = interrupt.clone();
        tokio::spawn(async move {
            loop {
                let number = tokio::select! {
                    _ = int.recv() => 2,
                    _ = term.recv() => 15,
                    _ = hup.recv() => 1,
                };
                if shared.first.set((number, Instant::now())).is_err() {
                    progress::note(
                        "Stopping now. To finish the clean-up, run: kind-e2e down\nOn an existing cluster, the next run there does that.",
                    );
                    std::process::exit(Exit::Signal(number).code().into());
                }
                progress::note("Interrupted; cleaning up. A second signal stops at once.");
                shared.received.cancel();
            }
        });
        Ok(interrupt)
    }

    pub fn signal(&self) -> Option<u8> {
        self.first.get().map(|(number, _)| *number)
    }

    /// Runs `work` until a signal arrives.
    pub fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        // Unboxed, `work` is copied into every future around it, which overflows a debug build's stack.
        let work = Box::pin(work);
        async move {
            match self.received.run_until_cancelled(work).await {
                Some(result) => result,
                None => bail!("interrupted by signal {}", self.signal().unwrap_or_default()),
            }
        }
    }

    /// Runs a clean-up. A signal does not cancel it, but limits it to `CLEAN_UP_GRACE` from then on.
    pub async fn bound<T>(&self, clean_up: impl Future<Output = T>) -> Result<T> {
        self.bound_since(Instant::now(), clean_up).await
    }

    /// Like `bound`, for one part of a clean-up. All parts with the same `began` share one grace period.
    pub async fn bound_since<T>(&self, began: Instant, clean_up: impl Future<Output = T>) -> Result<T> {
        let grace = crate::deadline::scaled(CLEAN_UP_GRACE);
        let overdue = async {
            self.received.cancelled().await;
            let since = self.first.get().map_or(began, |(_, signalled)| began.max(*signalled));
            tokio::time::sleep_until((since + grace).into()).await;
        };
        tokio::select! {
            done = clean_up => Ok(done),
            () = overdue => bail!("given up {}s after the signal", grace.as_secs()),
        }
    }
}
