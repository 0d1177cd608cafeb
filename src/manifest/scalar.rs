//! The type of a YAML scalar, by the rules of kubectl's parser. They are neither YAML 1.1's nor 1.2's.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use serde_json::Value;

/// A scalar before it becomes JSON, which has no infinity and only text as keys.
#[derive(Clone)]
pub(super) enum Scalar {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Scalar {
    /// `tag` is the part after `!!`, or is empty for a tag of any other family.
    pub fn read(text: &str, is_plain: bool, tag: Option<&str>) -> Result<Self> {
        Ok(match tag {
            None if is_plain => Self::of_plain(text),
            Some("binary") => {
                let bytes = BASE64_STANDARD.decode(text.replace('\n', "")).context("it is not base64")?;
                Self::Text(String::from_utf8_lossy(&bytes).into_owned())
            }
            Some(tag @ ("null" | "bool" | "int" | "float")) => match (tag, Self::of_plain(text)) {
                ("float", Self::Integer(number)) => Self::Float(number as f64),
                ("null", scalar @ Self::Null)
                | ("bool", scalar @ Self::Bool(_))
                | ("int", scalar @ Self::Integer(_))
                | ("float", scalar @ Self::Float(_)) => scalar,
                _ => bail!("the value does not fit its tag !!{tag}"),
            },
            _ => Self::Text(text.to_owned()),
        })
    }

    fn of_plain(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
                Self::Bool(true)
            }
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
                Self::Bool(false)
            }
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            _ => number(text).unwrap_or_else(|| Self::Text(text.to_owned())),
        }
    }

    pub fn into_value(self) -> Result<Value> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(is) => is.into(),
            Self::Integer(number) => number.into(),
            Self::Float(number) => {
                ensure!(number.is_finite(), "JSON has no infinity and no NaN; put the value in quotes");
                // kubectl sends `1.0` and `1e3` as integers.
                number.to_string().parse::<i64>().map_or(number.into(), Value::from)
            }
            Self::Text(text) => text.into(),
        })
    }

    pub fn into_key(self) -> Result<String> {
        Ok(match self {
            Self::Null => bail!("a key cannot be empty or null; put it in quotes"),
            Self::Bool(is) => is.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => float_as_key(number as f32),
            Self::Text(text) => text,
        })
    }
}

/// Spells a float as Go's `%g` does.
fn float_as_key(number: f32) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((_, -4..6)) => number.to_string(),
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => scientific.to_lowercase().replace("inf", ".inf").replace("nan", ".nan"),
    }
}

/// Reads a number as Go does. One that is too large for a float, such as the commit id `41e7302`, is none.
fn number(text: &str) -> Option<Scalar> {
    let digits = match text.bytes().next()? {
        b'+' | b'-' | b'0'..=b'9' => text.replace('_', ""),
        b'.' if text.split('_').tuple_windows().all(are_parted_between_digits) => text.replace('_', ""),
        _ => return None,
    };
    let unsigned = digits.strip_prefix(['+', '-']).unwrap_or(&digits);
    let (radix, rest) = match unsigned.get(..2) {
        Some("0x" | "0X") => (16, &unsigned[2..]),
        Some("0o" | "0O") => (8, &unsigned[2..]),
        Some("0b" | "0B") => (2, &unsigned[2..]),
        _ => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
    };
    // After a bare `0b`, kubectl's parser also takes a sign.
    let takes_a_sign = digits.starts_with("0b");
    if let Some(size) =
        i128::from_str_radix(rest, radix).ok().filter(|_| takes_a_sign || !rest.starts_with(['+', '-']))
    {
        if let Ok(number) = i64::try_from(if digits.starts_with('-') { -size } else { size }) {
            return Some(Scalar::Integer(number));
        }
        if let Some(number) = u64::try_from(size).ok().filter(|_| unsigned == digits) {
            return Some(Scalar::Float(number as f64));
        }
    }
    digits.parse().ok().filter(|number: &f64| number.is_finite()).map(Scalar::Float)
}

fn are_parted_between_digits((before, after): (&str, &str)) -> bool {
    before.ends_with(|c: char| c.is_ascii_digit()) && after.starts_with(|c: char| c.is_ascii_digit())
}
