//! Formats errors for users.

use anyhow::Error;

/// Formats an error with its causes. An API error shows only its message and code, not the whole `Status`.
pub(crate) fn explain(error: &Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            parts.push(format!("{} (HTTP {})", status.message.trim(), status.code));
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn a_refusal_is_its_message_and_its_code() {
        let refusal = kube::Error::Api(Status::failure("no name", "Invalid").with_code(422).boxed());
        assert_eq!(
            explain(&Error::from(refusal).context("cannot apply")),
            "cannot apply: no name (HTTP 422)"
        );
    }
}
