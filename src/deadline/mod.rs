//! Deadlines, and the factor of `--timeout-scale` that stretches them all.
//!
//! A time limit is passed around as it was written. It is scaled once, by the function here that
//! enforces or shows it. A period for which a condition must hold, as in `stays`, is never scaled.

use std::{
    fmt::Display,
    str::FromStr,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::{Error, Result, ensure};
use backon::Retryable;
use derive_more::Display;
use serde::Deserialize;
use tokio::time::{Instant, error::Elapsed};

/// The timeout scale, as the bits of an `f64`. It is global because it describes the machine's speed.
static SCALE: AtomicU64 = AtomicU64::new(1f64.to_bits());

/// Stands for "no timeout", where another framework has timeouts of its own.
pub(crate) const NO_DEADLINE: Duration = Duration::from_hours(7 * 24);

const VALID_SCALES: &str = "the timeout scale is a number from 0.01 to 1000, such as 4 or 1.5";

#[derive(Clone, Copy, Debug, Deserialize, Display)]
#[serde(try_from = "f64")]
pub(crate) struct Scale(f64);

impl Scale {
    /// With it, a second becomes more than a day.
    pub const ENDLESS: Self = Self(1e5);

    /// Makes this the factor of every deadline from now on. `None` stands for 1.
    pub fn apply(scale: Option<Self>) {
        SCALE.store(scale.map_or(1.0, |scale| scale.0).to_bits(), Ordering::Relaxed);
    }
}

impl TryFrom<f64> for Scale {
    type Error = Error;

    fn try_from(factor: f64) -> Result<Self> {
        ensure!((0.01..=1000.0).contains(&factor), VALID_SCALES);
        Ok(Self(factor))
    }
}

impl FromStr for Scale {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().parse::<f64>().map_err(|_| Error::msg(VALID_SCALES))?.try_into()
    }
}

fn factor() -> f64 {
    f64::from_bits(SCALE.load(Ordering::Relaxed))
}

/// `limit` multiplied by the timeout scale, rounded to the millisecond.
pub(crate) fn scaled(limit: Duration) -> Duration {
    // The cap of a century keeps the sum with an `Instant` from overflowing.
    Duration::from_millis((limit.as_secs_f64() * factor() * 1e3).round().min(3e12) as u64)
}

/// The scaled limit in whole seconds, to pass to a program that enforces the timeout itself.
pub(crate) fn seconds(limit: Duration) -> u64 {
    scaled(limit).as_secs_f64().ceil() as u64
}

/// The scaled limit, formatted for a message.
pub(crate) fn shown(limit: Duration) -> impl Display {
    humantime::format_duration(scaled(limit))
}

/// The moment at which a limit that starts now runs out.
pub(crate) fn after(limit: Duration) -> Instant {
    Instant::now() + scaled(limit)
}

/// The unscaled limit that runs out at `deadline`. It is the inverse of [`after`].
pub(crate) fn left_until(deadline: Instant) -> Duration {
    deadline.duration_since(Instant::now()).div_f64(factor())
}

pub(crate) async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Elapsed> {
    tokio::time::timeout(scaled(limit), work).await
}

/// Retries `attempt` after each `pause` while `is_passing` says that its error is transient.
/// After `limit`, the last error is returned.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    pause: Duration,
    is_passing: fn(&Error) -> bool,
    attempt: impl FnMut() -> F,
) -> Result<T> {
    let deadline = after(limit);
    attempt
        .retry(std::iter::repeat(pause).take_while(move |_| Instant::now() < deadline))
        .when(is_passing)
        .await
}

/// An error caused by a timeout. Its type tells [`advice`] to suggest `--timeout-scale`.
#[derive(Debug, Display, derive_more::Error)]
pub(crate) struct Expired(#[error(not(source))] pub String);

/// A hint about `--timeout-scale` to append to a set-up error. It is empty unless a deadline ran out.
pub(crate) fn advice(error: &Error) -> String {
    if !error.is::<Expired>() {
        return String::new();
    }
    format!(
        "\nIf this machine is only slow, raise --timeout-scale (now {}), which multiplies every deadline.",
        factor()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scale_is_a_positive_number_within_bounds() {
        assert_eq!(["4", " 1.5"].map(|text| text.parse::<Scale>().unwrap().0), [4.0, 1.5]);
        for wrong in ["0", "-1", "NaN", "inf", "1001", "4x", "1,5", ""] {
            assert_eq!(wrong.parse::<Scale>().unwrap_err().to_string(), VALID_SCALES);
        }
    }

    #[test]
    fn only_an_expired_deadline_gets_the_advice() {
        let expired = Error::msg("no answer").context(Expired("timed out".into())).context("cannot deploy");
        assert!(advice(&expired).contains("--timeout-scale"));
        assert_eq!(advice(&Error::msg("refused")), "");
    }
}
