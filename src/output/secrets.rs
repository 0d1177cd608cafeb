//! Redacts the values of Secrets from everything that is printed or stored.

use std::{
    cell::RefCell,
    sync::{Arc, LazyLock, RwLock},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::{
    finder::{Finder, SHORTEST},
    public_words::PublicWords,
    secret_forms::{fragments, looks_generated, parts, spellings},
};

pub(crate) const HIDDEN: &str = "***";
/// A Secret's key that has one of these in its name holds a credential, which is never shown.
const CREDENTIAL_KEYS: [&str; 9] = ["pass", "pw", "pin", "token", "secret", "key", "cred", "auth", "cookie"];
/// Very long values are split into search patterns of about this many bytes.
const LONGEST: usize = 4096;

thread_local! {
    /// The current run's Secret values. Conditions and progress lines have no handle that could carry them.
    static CURRENT: RefCell<Secrets> = RefCell::default();
}

/// The Secret values that one run has seen. The run owns it, and attaches it to each of its threads.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    /// What is hidden wherever it appears.
    always: Finder,
    /// Plain words, such as a user name. Each is hidden unless it is among the `public` ones.
    words: Finder,
    public: PublicWords,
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

/// Registers a Secret's values for redaction, or notes the words that any other object shows in the open.
pub(crate) fn learn(object: &Value) {
    match object["kind"].as_str() {
        // Helm's release Secrets are large, and `scrub` knows them by how they begin.
        Some("Secret") if object["type"] != "helm.sh/release.v1" => learn_fields(object),
        // An Event only repeats what some program has said, which may be the leak itself.
        None | Some("Secret" | "Event") => {}
        Some(_) => Secrets::current().0.write().unwrap().public.add_object(object),
    }
}

/// Registers the values in a Secret, or in a patch for one, for redaction.
pub(crate) fn learn_fields(secret: &Value) {
    let is_token = secret["type"] == "kubernetes.io/service-account-token";
    for section in ["data", "stringData"] {
        let fields = secret[section].as_object().into_iter().flatten();
        for (key, value) in fields.filter(|(key, _)| !is_token || *key == "token") {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            // The API server takes base64 that is wrapped in lines.
            let decoded =
                BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok().filter(|_| section == "data");
            let is_credential = CREDENTIAL_KEYS.iter().any(|part| key.to_lowercase().contains(part));
            let value = decoded.unwrap_or(text.into_bytes());
            remember(&value, is_credential);
            for part in str::from_utf8(&value).into_iter().flat_map(parts) {
                remember(part.as_bytes(), true);
            }
        }
    }
}

fn remember(value: &[u8], is_credential: bool) {
    let is_worth_hiding = |text: &&str| text.len() >= SHORTEST && !matches!(*text, "true" | "false" | "null");
    let whole = String::from_utf8_lossy(value);
    let Some(text) = Some(whole.trim()).filter(is_worth_hiding) else { return };
    let mut forms = spellings(value);
    if is_credential
        || (looks_generated(text) && !PublicWords::could_hold(text) && text.contains(char::is_uppercase))
    {
        forms.extend(fragments(text).into_iter().map(str::to_owned));
    }
    let lines = text.lines().map(str::trim).filter(is_worth_hiding);
    let secrets = Secrets::current();
    let mut known = secrets.0.write().unwrap();
    for mut rest in forms.iter().map(String::as_str).chain([text]).chain(lines) {
        if !is_credential && PublicWords::could_hold(rest) {
            known.words.insert(rest);
            continue;
        }
        while !rest.is_empty() {
            // The last piece is never short, or it would match by chance.
            let end = if rest.len() < 2 * LONGEST { rest.len() } else { rest.floor_char_boundary(LONGEST) };
            known.always.insert(&rest[..end]);
            rest = &rest[end..];
        }
    }
}

/// The text with every known value hidden.
pub(crate) fn scrub(text: &str) -> String {
    // A Helm release holds every Secret of its chart. It is gzip in base64, and in base64 again inside its Secret.
    static HELM_RELEASE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(H4sIAAAAAAAC/|SDRzSUFBQUFBQUFDL)[A-Za-z0-9+/=]+").expect("the expression is fixed")
    });
    replace(&HELM_RELEASE.replace_all(text, HIDDEN), |_| HIDDEN)
}

/// The text with each known value, or each run of overlapping ones, replaced by what `substitute` gives for it.
pub(crate) fn replace<'a>(text: &'a str, substitute: impl Fn(&'a str) -> &'a str) -> String {
    let secrets = Secrets::current();
    let known = secrets.0.read().unwrap();
    let mut spans = known.always.find_all(text, |_| true);
    spans.extend(known.words.find_all(text, |word| !known.public.holds(word)));
    spans.sort_unstable_by_key(|span| span.start);
    let runs = spans.into_iter().coalesce(|run, next| {
        if next.start < run.end { Ok(run.start..run.end.max(next.end)) } else { Err((run, next)) }
    });
    let (mut clean, mut done) = (String::new(), 0);
    for span in runs {
        clean.extend([&text[done..span.start], substitute(&text[span.clone()])]);
        done = span.end;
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
    fn encoded_values_their_parts_and_their_fragments_are_hidden() {
        let values = json!({
            "password": "Qx7/Zr+Lm9=Kd2w", "phrase": "Grün Tee", "token": "Nf4Gk8Rw2Tz6Yb1Vc5Xm9Pq3Ls7Dh0Ju",
            "uri": "amqp://app:in%2Fa-url@queue/", "conf": "mode = fast\ndb_password = in-a-file\nsecret: my-tls",
            "env": "-----BEGIN A-----\nabcd\n-----END A-----\nDB_PASS=after-a-ca\ndb:5432:*:me:in-pgpass",
            "config": json!({"auths": {"r": {"auth": BASE64_STANDARD.encode("me:of-a-registry")}}}).to_string(),
        });
        learn(&json!({"kind": "Secret", "stringData": values}));
        for (text, clean) in [
            ("app:Qx7%2FZr%2BLm9%3DKd2w@db", "app:***@db"),
            (&BASE64_STANDARD.encode("admin:Qx7/Zr+Lm9=Kd2w"), "YWRtaW46***"),
            (&BASE64_STANDARD.encode("root:Qx7/Zr+Lm9=Kd2w"), "cm9vdDp***c="),
            (r"Gr\u00fcn Tee, b'Gr\xc3\xbcn Tee', Gr%C3%BCn+Tee", "***, b'***', ***"),
            ("[71 114 195 188 110 32 84 101 101]", "[***]"),
            ("in%2Fa-url in/a-url in-a-file of-a-registry", "*** *** *** ***"),
            ("'Nf4Gk8Rw2Tz6...9Pq3Ls7Dh0Ju'", "'***...***'"),
            ("after-a-ca in-pgpass", "*** ***"),
            (&format!("release: {}", BASE64_STANDARD.encode("H4sIAAAAAAAC/6yTXW+b")), "release: ***"),
            ("app queue fast my-tls", "app queue fast my-tls"),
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
    fn a_value_that_was_cut_before_it_was_known_is_hidden() {
        let early = crate::output::shorten("use LEAK-correct-horse-battery", 20);
        learn(
            &json!({"kind": "Secret", "stringData": {"a": "LEAK-correct-horse-battery", "b": "ab1X\ncd2Y\n"}}),
        );
        assert_eq!(scrub(&format!("`{early}` cd2Y")), "`use *** [cut]` ***");
    }

    #[test]
    fn a_public_word_stays_readable_unless_it_is_a_credential() {
        let values = json!({"user": "teapot", "host": "db.shop", "password": "sunshine", "id": "Zx81kq", "team": "kettle"});
        learn(&json!({"kind": "Secret", "stringData": values}));
        learn(
            &json!({"kind": "Pod", "metadata": {"name": "teapot-0"}, "spec": {"args": ["sunshine Zx81kq", "shop db"]}}),
        );
        learn(&json!({"kind": "Event", "message": "kettle"}));
        learn(&json!({"kind": "Pod", "status": {"message": "cannot log in with kettle"}}));
        assert_eq!(scrub("teapot:2 db.shop sunshine Zx81kq kettle"), "teapot:2 *** *** *** ***");
    }

    #[test]
    fn a_value_is_found_beside_longer_ones_that_begin_like_it() {
        learn(&json!({"kind": "Secret", "stringData": {"a": "AAAA1", "b": "AAAA1B-long", "c": "AAAA1C"}}));
        assert_eq!(scrub("AAAA1D AAAA1B-long AAAA0"), "***D *** AAAA0");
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
