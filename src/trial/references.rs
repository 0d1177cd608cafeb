//! The objects that a resource may name: those of the sample, and those that are made up for generated values.

use std::{collections::BTreeSet, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::regex;
use serde_json::{Value, json};

use super::{Condition, Step};
use crate::{schema::MARKERS, tools::text};

/// A certificate and its key, which protect nothing.
static PAIR: LazyLock<[String; 2]> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["explore.example.com".to_owned()]);
    made.map(|pair| [pair.cert.pem(), pair.signing_key.serialize_pem()]).unwrap_or_default()
});

/// A Secret, a ConfigMap and a ServiceAccount for each made-up name in the specs. The first two also have `keys`.
pub(super) fn generated(steps: &[Step], keys: &BTreeSet<String>) -> Vec<Value> {
    let specs: String = steps.iter().filter_map(Step::spec).map(Value::to_string).collect();
    let names = regex!(r#""(explore-\d+)""#).captures_iter(&specs).map(|found| found.extract::<1>().1[0]);
    let renamed = steps.iter().filter_map(|step| match step.condition() {
        Some(Condition::Renamed(old, _)) if MARKERS.contains(&&**old) => Some(&**old),
        _ => None,
    });
    let objects = |name: &str| {
        let object = |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
        let [mut secret, mut map, account] = ["Secret", "ConfigMap", "ServiceAccount"].map(object);
        let common = || MARKERS.into_iter().chain([name, "ca.crt"]).chain(keys.iter().map(String::as_str));
        for key in common().chain(["username", "password", "tls.crt", "tls.key"]) {
            secret["stringData"][key] = value_for(key).unwrap_or("not-a-real-secret").into();
        }
        common().for_each(|key| map["data"][key] = value_for(key).unwrap_or_default().into());
        if regex!("(?i)tls|cert").is_match(&specs) {
            secret["type"] = json!("kubernetes.io/tls");
        }
        [secret, map, account]
    };
    names.chain(renamed).collect::<BTreeSet<_>>().into_iter().flat_map(objects).collect()
}

/// A value of the form that the key's name suggests.
pub(super) fn value_for(key: &str) -> Option<&'static str> {
    let key = key.to_lowercase();
    let forms = [
        (regex!(r"\.key$|key\.pem$"), &*PAIR[1]),
        (regex!(r"\.(crt|pem)$"), &PAIR[0]),
        (regex!(r"\.(json|ya?ml)$|dockerconfig"), "{}"),
        (regex!("endpoint|ur[il]$"), "https://service.example.net"),
        (regex!("port$"), "7719"),
    ];
    forms.into_iter().find(|(form, _)| form.is_match(&key)).map(|(_, value)| value)
}

/// Whether it is a Secret or a ConfigMap, of this name if one is given.
pub(super) fn is_reference(object: &Value, name: Option<&str>) -> bool {
    matches!(text(&object["kind"]), "Secret" | "ConfigMap")
        && name.is_none_or(|name| object["metadata"]["name"] == name)
}

/// Which of these objects a step applies, and in which form. `is_first` says that it is the trial's first creation.
pub(super) fn applied_in(step: &Step, is_first: bool, objects: &[Value]) -> Vec<Value> {
    let applied = |object: &Value| {
        let is = |name: &str| is_reference(object, Some(name));
        match (step, step.condition()) {
            (Step::CreateReference(name), _) if is(name) => vec![object.clone()],
            (Step::ChangeReference(name), _) | (_, Some(Condition::Changed(name))) if is(name) => {
                vec![changed(object)]
            }
            (_, Some(Condition::Without(name))) if is(name) => Vec::new(),
            (_, Some(Condition::Renamed(old, new))) if object["metadata"]["name"] == **old => {
                let mut copy = object.clone();
                copy["metadata"]["name"] = json!(new);
                vec![object.clone(), copy]
            }
            _ => Vec::from_iter(is_first.then(|| object.clone())),
        }
    };
    objects.iter().flat_map(applied).collect()
}

/// The object with other values of the same form.
fn changed(object: &Value) -> Value {
    let mut object = object.clone();
    for (section, is_encoded) in [("data", object["kind"] == "Secret"), ("stringData", false)] {
        for (_, value) in object.get_mut(section).and_then(Value::as_object_mut).into_iter().flatten() {
            let decoded = || String::from_utf8(BASE64_STANDARD.decode(text(value)).ok()?).ok();
            let Some(old) = (if is_encoded { decoded() } else { value.as_str().map(str::to_owned) }) else {
                continue;
            };
            *value = if is_encoded { BASE64_STANDARD.encode(another(&old)) } else { another(&old) }.into();
        }
    }
    object
}

/// A word, a number or an address gets another last character. A document gets one more line break, which keeps it valid.
fn another(value: &str) -> String {
    match value.char_indices().last() {
        _ if matches!(value, "true" | "false") => value.to_owned(),
        Some((at, last)) if last.is_ascii_alphanumeric() && !value.contains('\n') => {
            let others = if last.is_ascii_digit() { ['1', '2'] } else { ['a', 'b'] };
            format!("{}{}", &value[..at], others[usize::from(last == others[0])])
        }
        _ => format!("{value}\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_value_keeps_its_form() {
        let secret = json!({"kind": "Secret", "data": {"a": "aHVudGVyMQ==", "raw": "/w=="}, "stringData": {"b": "http://s3:9000", "c": "{}"}});
        let expected = json!({"kind": "Secret", "data": {"a": "aHVudGVyMg==", "raw": "/w=="}, "stringData": {"b": "http://s3:9001", "c": "{}\n"}});
        assert_eq!(changed(&secret), expected);
    }

    #[test]
    fn a_made_up_secret_has_a_real_pair_and_the_keys_that_are_asked_for() {
        let objects = generated(&[Step::Apply(json!({"tls": "explore-1"}))], &["endpoint".to_owned()].into());
        let values = &objects[0]["stringData"];
        let key = rcgen::KeyPair::from_pem(text(&values["tls.key"]));
        assert!(key.is_ok() && text(&values["tls.crt"]).starts_with("-----BEGIN CERTIFICATE"));
        assert!(text(&values["endpoint"]).starts_with("https://") && objects.len() == 3);
    }
}
