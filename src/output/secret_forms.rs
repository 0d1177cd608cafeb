//! The ways in which programs print a Secret's value: encoded, escaped, in parts, or cut short.

use std::{fmt::Write, sync::LazyLock};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

/// A longer value is a file. Its lines and its parts are hidden, and it gets only the commonest encodings.
const LONGEST_PASSWORD: usize = 256;
/// The encodings of a shorter value would match by chance.
const SHORTEST_ENCODED: usize = 6;
const FRAGMENT: usize = 8;

/// The value as the usual encoders and formatters spell it.
pub(super) fn spellings(value: &[u8]) -> Vec<String> {
    let mut forms = vec![BASE64_STANDARD.encode(value)];
    let trimmed = value.trim_ascii();
    if let Ok(text) = str::from_utf8(trimmed) {
        let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
        let in_json = |text: &str| unquoted(Value::from(text).to_string());
        let json = in_json(text);
        let of_go = json.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e");
        forms.extend([of_go, unquoted(format!("{text:?}"))]);
        if text.len() <= LONGEST_PASSWORD {
            forms.extend([
                in_json(&json),
                with_ascii_only(&json),
                text.replace('\'', r"'\''"),
                text.replace('\'', "''"),
            ]);
            forms.push(quick_xml::escape::escape(text).into_owned());
            forms.extend(in_urls(text));
        }
        forms.push(json);
    }
    if (SHORTEST_ENCODED..=LONGEST_PASSWORD).contains(&trimmed.len()) {
        let bytes = |spell: fn(&u8) -> String, between| trimmed.iter().map(spell).join(between);
        forms.extend([
            bytes(u8::to_string, " "),
            bytes(u8::to_string, ", "),
            bytes(|byte| format!("{byte:#x}"), ", "),
        ]);
        forms.extend([bytes(|byte| format!("{byte:02x}"), ""), trimmed.escape_ascii().to_string()]);
        forms
            .extend(inside_base64(trimmed).flat_map(|form| [form.replace('+', "-").replace('/', "_"), form]));
    }
    forms
}

/// As Python's `json.dumps` escapes it.
fn with_ascii_only(json: &str) -> String {
    json.encode_utf16().fold(String::new(), |mut text, unit| {
        match u8::try_from(unit) {
            Ok(byte @ ..0x80) => text.push(byte.into()),
            _ => _ = write!(text, r"\u{unit:04x}"),
        }
        text
    })
}

/// Each library leaves other punctuation as it is: Python's `quote`, JavaScript's, Java's, and Go's in a URL's user.
fn in_urls(text: &str) -> impl Iterator<Item = String> {
    let encode = move |kept: &str| {
        let is_kept = |byte: u8| {
            byte.is_ascii_alphanumeric() || b"-._".contains(&byte) || kept.as_bytes().contains(&byte)
        };
        let spell = |byte| if is_kept(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") };
        text.bytes().map(spell).collect::<String>()
    };
    ["~", "~/", "~!*'()", "*", "~$&+,;=", "~$&+=:@"]
        .into_iter()
        .map(encode)
        .flat_map(|form| [form.replace("%20", "+"), form])
}

/// Inside a longer text, such as `user:password`, a value's base64 depends on its offset. Only the characters
/// that its neighbours do not affect are known.
fn inside_base64(value: &[u8]) -> impl Iterator<Item = String> {
    (0..3).map(move |offset| {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], value].concat());
        encoded[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_owned()
    })
}

/// The credentials inside a value that is a URL, a connection string or a configuration file.
pub(super) fn parts(text: &str) -> Vec<String> {
    static IN_A_URL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:://|^)[^/:@\s]*:([^/\s]\S*)@").expect("the expression is fixed"));
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let value = r#"(?:"((?:\\.|[^"\\\n])+)"|'([^'\n]+)'|([^\s"'&;,<{\[$][^\s"'&;,<]*))"#;
        Regex::new(&format!(r#"(?i-u:(password|passwd|passphrase|pwd|requirepass|(?:\b|_)pass|token|secret|key|auth))["']?(?:[ \t]*[:=>][ \t]*|[ \t]+){value}"#))
            .expect("the expression is fixed")
    });
    static PEM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)-----BEGIN.*?-----END[^-]*-----").expect("the expression is fixed")
    });
    static PGPASS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^[^:\s]+:(?:[0-9]+|\*):[^:\s]+:[^:\s]+:(\S+)").expect("the expression is fixed")
    });
    let text = &*PEM.replace_all(text, "");
    let mut parts: Vec<_> = PGPASS.captures_iter(text).map(|found| found[1].to_owned()).collect();
    for found in IN_A_URL.captures_iter(text) {
        parts.push(found[1].to_owned());
        parts.push(percent_encoding::percent_decode_str(&found[1]).decode_utf8_lossy().into_owned());
    }
    for found in SETTING.captures_iter(text) {
        let Some(value) = found.iter().skip(2).flatten().next().map(|value| value.as_str()) else { continue };
        let value = serde_json::from_str(&format!("\"{value}\"")).unwrap_or(value.to_owned());
        // Other keys often hold a name or a mode, as `secret: my-tls` and `auth: basic` do.
        if found[1].to_lowercase().contains(['p']) || looks_generated(&value) {
            // A pull secret's `auth` is `user:password` in base64.
            let login = BASE64_STANDARD.decode(&value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            parts.extend(login.and_then(|login| Some(login.split_once(':')?.1.to_owned())));
            parts.push(value);
        }
    }
    parts
}

/// Overlapping pieces of a generated token, which hide what is left of it when a program cuts it short.
pub(super) fn fragments(text: &str) -> Vec<&str> {
    if text.len() > 4 * LONGEST_PASSWORD || text.contains("://") || text.contains([' ', '\n', '{']) {
        return Vec::new();
    }
    let is_one_long_word = text.len() >= 20 && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let last = text.len().saturating_sub(FRAGMENT);
    let pieces =
        (0..last).step_by(FRAGMENT / 2).chain([last]).filter_map(|start| text.get(start..start + FRAGMENT));
    pieces.filter(|piece| is_one_long_word || looks_generated(piece)).collect()
}

/// Whether a text changes between small letters, capitals and digits more often than names and words do.
pub(super) fn looks_generated(text: &str) -> bool {
    let class = |c: char| (c.is_ascii_digit(), c.is_ascii_uppercase());
    let classes: Vec<_> = text.chars().filter(char::is_ascii_alphanumeric).map(class).collect();
    let changes = classes.windows(2).filter(|pair| pair[0] != pair[1]).count();
    text.len() >= FRAGMENT && changes >= 3.max(classes.len() / 4)
}
