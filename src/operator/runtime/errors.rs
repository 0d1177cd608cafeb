//! Finds the errors of failed reconciles in the operator's log.

use regex::regex;

use crate::output::shorten;

/// The error that a line reports, in the formats of zap, klog, logrus, slog, tracing, Python and Java.
pub(crate) fn reconcile_error(line: &str) -> Option<String> {
    let is_an_error = regex!(
        r#"(?-u:Reconciler error|\bERROR\b|^E\d{4} |(level|severity)"?[=:] ?"?(?i-u:error)| is (invalid|forbidden): )"#
    );
    let field = regex!(r#"(?-u:\b)(?:error|err)"?[=:] ?"((?:\\.|[^"\\])+)""#);
    if !is_an_error.is_match(line) || is_transient(line) {
        return None;
    }
    let error = field.captures(line).map(|found| found[1].replace("\\\"", "\""));
    Some(shorten(error.as_deref().unwrap_or(line), 400))
}

/// A sound operator meets these whenever its cache is behind, or while its namespace is being deleted.
pub(crate) fn is_transient(text: &str) -> bool {
    ["the object has been modified", "Conflict", "is being terminated", crate::operator::proxy::INJECTED]
        .iter()
        .any(|words| text.contains(words))
}

/// Whether an error is that of a dial, a look-up or an exec that has reached nothing.
pub(crate) fn is_a_network_error(text: &str) -> bool {
    let words = regex!(
        "(?i-u)dial (tcp|udp)|connection ?refused|network is unreachable|no route to host|no such host|i/o timeout\
        |name resolution|name or service not known|unknownhost|connect(ion)? ?(error|exception)|dns error|max retries exceeded\
        |error dialing backend|pods are simulated"
    );
    words.is_match(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_taken_from_each_format() {
        for line in [
            r#"{"level":"error","msg":"Reconciler error","error":"no \"water\""}"#,
            "2030-01-01T00:00:00Z\tERROR\tReconciler error\t{\"error\": \"no \\\"water\\\"\"}",
            r#"E0101 00:00:00.0 1 controller.go:1] "cannot brew" err="no \"water\"""#,
            r#"time=1 level=error msg="cannot brew" error="no \"water\"""#,
        ] {
            assert_eq!(reconcile_error(line).unwrap(), "no \"water\"", "{line}");
        }
        for line in [r#"{"level":"info","error":"none"}"#, "ERROR the object has been modified; try again"] {
            assert_eq!(reconcile_error(line), None, "{line}");
        }
    }
}
