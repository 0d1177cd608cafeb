//! Marking the check that a known bug breaks, so that `--audit-gates` can tell it from other failures.

use anyhow::{Error, Result};
use derive_more::Display;

use crate::manifest::Mismatch;

/// Marks the check that the bug in [`Case::broken_on`](crate::Case::broken_on) breaks.
///
/// Under `--audit-gates` only a [`Mismatch`] from such a check confirms a gate. Any other error
/// passes through unmarked, and outside an audit the mark changes nothing.
///
/// ```
/// # use kind_e2e::{conditions::has, json, k8s_openapi::api::core::v1::Pod, symptom};
/// # let pod = Pod::default();
/// symptom(has(json!({"spec": {"hostNetwork": null}}))(&pod))?;
/// # anyhow::Ok(())
/// ```
pub fn symptom<T>(check: Result<T, impl Into<Error>>) -> Result<T> {
    check
        .map_err(Into::into)
        .map_err(|error| if error.is::<Mismatch>() { Symptom(error).into() } else { error })
}

pub(crate) fn is_symptom(error: &Error) -> bool {
    error.is::<Symptom>()
}

/// Marks an error as a symptom. It prints exactly like the error that it wraps.
#[derive(Debug, Display, derive_more::Error)]
#[display("{_0:#}")]
struct Symptom(#[error(not(source))] Error);

#[cfg(test)]
mod tests {
    use anyhow::{Context, anyhow};

    use super::*;

    #[test]
    fn only_a_marked_mismatch_is_a_symptom() {
        let mismatch = || Err::<(), _>(Mismatch::new("wrong")).context("inner");
        let marked = symptom(mismatch()).context("outer").unwrap_err();
        assert!(is_symptom(&marked));
        assert_eq!(format!("{marked:#}"), "outer: inner: wrong");

        assert!(!is_symptom(&mismatch().unwrap_err()));
        assert!(!is_symptom(&symptom(Err::<(), _>(anyhow!("connection refused"))).unwrap_err()));
    }
}
