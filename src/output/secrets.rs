//! Redacts the values of Secrets from everything that is printed or stored.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use aho_corasick::AhoCorasick;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

pub(crate) const HIDDEN: &str = "***";
/// Values shorter than this are not redacted, because they would match all over ordinary text.
const SHORTEST: usize = 4;
/// Each line of a multi-line value, such as a key file, is also redacted alone if it is this long.
const SHORTEST_LINE: usize = 8;
/// Very long values are split into search patterns of about this many bytes.
const LONGEST: usize = 4096;

thread_local! {
    /// The current run's Secret values. Conditions and progress lines have no handle that could carry them.
    static CURRENT: RefCell<Secrets> = RefCell::default();
}

/// The Secret values that one run has seen. The run owns it, and attaches it to each of its threads.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    forms: BTreeSet<String>,
    /// The matcher for `forms`. Adding a form clears it, and `scrub` rebuilds it.
    finder: Option<Arc<AhoCorasick>>,
}

impl Secrets {
    /// The Secret values that are attached to this thread.
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// Attaches these values to this thread, so that `learn` and `scrub` use them here.
    pub fn attach(&self) {
        CURRENT.set(self.clone());
    }
}

/// Registers the values of `object` for redaction, if it is a Secret.
pub(crate) fn learn(object: &Value) {
    // Helm's release Secrets are skipped: they are large, compressed and never shown in a message.
    if object["kind"] == "Secret" && object["type"] != "helm.sh/release.v1" {
        learn_fields(object);
    }
}

/// Registers the values in a Secret, or in a patch for one, for redaction.
pub(crate) fn learn_fields(secret: &Value) {
    let is_token = secret["type"] == "kubernetes.io/service-account-token";
    for section in ["data", "stringData"] {
        let fields = secret[section].as_object().into_iter().flatten();
        for (_, value) in fields.filter(|(key, _)| !is_token || *key == "token") {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let decoded = BASE64_STANDARD.decode(&text).ok().filter(|_| section == "data");
            remember(&decoded.unwrap_or(text.into_bytes()));
        }
    }
}

fn remember(value: &[u8]) {
    let text = String::from_utf8_lossy(value);
    let text = text.trim();
    if text.len() < SHORTEST || matches!(text, "true" | "false" | "null") {
        return;
    }
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let in_json = unquoted(Value::from(text).to_string());
    let in_gos_json = in_json.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e");
    let whole =
        [text.to_owned(), BASE64_STANDARD.encode(value), in_json, in_gos_json, unquoted(format!("{text:?}"))];
    let lines = text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE).map(str::to_owned);
    let secrets = Secrets::current();
    let mut known = secrets.0.lock().unwrap();
    for form in whole.into_iter().chain(lines) {
        let mut rest = form.as_str();
        while !rest.is_empty() {
            // The last piece is never short, or it would match by chance.
            let end = if rest.len() < 2 * LONGEST { rest.len() } else { rest.floor_char_boundary(LONGEST) };
            if known.forms.insert(rest[..end].to_owned()) {
                known.finder = None;
            }
            rest = &rest[end..];
        }
    }
}

/// The text with every known value hidden.
pub(crate) fn scrub(text: &str) -> String {
    let finder = {
        let secrets = Secrets::current();
        let Known { forms, finder } = &mut *secrets.0.lock().unwrap();
        let build = || Arc::new(AhoCorasick::new(forms.iter()).expect("no pattern is too long"));
        finder.get_or_insert_with(build).clone()
    };
    let mut spans: Vec<_> =
        finder.find_overlapping_iter(text).map(|found| (found.start(), found.end())).collect();
    spans.sort_unstable();
    let (mut clean, mut done) = (String::new(), 0);
    for (start, end) in spans {
        if start >= done {
            clean.extend([&text[done..start], HIDDEN]);
        }
        done = done.max(end);
    }
    clean + &text[done..]
}

/// Hides known values in every string of an object. Keys stay.
pub(crate) fn scrub_strings(value: &mut Value) {
    match value {
        Value::String(text) => *text = scrub(text),
        Value::Number(number) if scrub(&number.to_string()).contains(HIDDEN) => *value = HIDDEN.into(),
        Value::Array(items) => items.iter_mut().for_each(scrub_strings),
        Value::Object(fields) => fields.values_mut().for_each(scrub_strings),
        _ => {}
    }
}

/// Hides all values of a Secret, however short. Keys stay.
pub(crate) fn blank(object: &mut Value) {
    if object["kind"] == "Secret" {
        for section in ["data", "stringData"] {
            let values = object.get_mut(section).and_then(Value::as_object_mut).into_iter().flatten();
            values.for_each(|(_, value)| *value = HIDDEN.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_hidden_in_each_of_its_forms() {
        let data = json!({"a": BASE64_STANDARD.encode("pa\"ss-é\n"), "on": "dHJ1ZQ=="});
        let pem = "first-line-of-a-key\nsecond-line-of-a-key";
        learn(
            &json!({"kind": "Secret", "data": data, "stringData": {"b": pem, "c": "ss-é and more", "d": "ab", "e": "a&b<c"}}),
        );
        for (text, clean) in [
            ("x pa\"ss-é y", "x *** y"),
            (r#"{"key":"pa\"ss-é"}"#, r#"{"key":"***"}"#),
            (data["a"].as_str().unwrap(), "***"),
            (r"a\u0026b\u003cc", "***"),
            ("read second-line-of-a-key", "read ***"),
            ("pa\"ss-é and more!", "***!"),
            ("expected true, saw ab", "expected true, saw ab"),
        ] {
            assert_eq!(scrub(text), clean);
        }
    }

    #[test]
    fn a_cut_leaves_no_half_of_a_value() {
        learn(&json!({"kind": "Secret", "stringData": {"a": "across-the-cut"}}));
        assert_eq!(crate::output::shorten("12345 across-the-cut 12345", 12), "12345 *** 12 [cut]");
    }

    #[test]
    fn each_run_has_a_list_of_its_own() {
        learn(&json!({"kind": "Secret", "stringData": {"a": "of-the-first"}}));
        let first = Secrets::current();
        Secrets::default().attach();
        assert_eq!(scrub("of-the-first"), "of-the-first");
        first.attach();
        assert_eq!(scrub("of-the-first"), HIDDEN);
    }

    #[test]
    fn only_secrets_are_secret() {
        learn(&json!({"kind": "ConfigMap", "data": {"a": "in the open"}}));
        assert_eq!(scrub("in the open"), "in the open");
    }
}
