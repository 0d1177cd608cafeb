//! Finds the Secrets and ConfigMaps that a resource names, and the keys that its operator wants in them.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use regex::regex;
use serde_json::Value;

use super::subject;
use crate::{
    output::secrets::scrub,
    schema::Variant,
    tools::{items, text},
    trial::{DoesNotApply, Observation, Rules, Target, Trials, leaves},
};

/// A spec, the name of a Secret or a ConfigMap that goes with it, and its undisturbed creation.
pub(in crate::checks) type Reference = (Value, String, Observation);

/// Each of the sample's own, or the one that a field names with a marker.
pub(in crate::checks) async fn references(trials: &mut Trials) -> Result<Vec<Reference>> {
    let marker = trials.variant().ok().as_ref().and_then(Variant::marker);
    if marker.is_none() && !matches!(trials.target, Target::Scenario(_)) {
        bail!(DoesNotApply);
    }
    let (spec, seen) = subject(trials).await?;
    let names = match (marker, trials.variant()) {
        (Some(marker), Ok(variant)) => {
            let is_new = !variant.from.to_string().contains(marker);
            let is_named = variant.path.names_a_reference() || (is_new && is_used_by_pods(&seen, marker));
            Vec::from_iter(is_named.then(|| marker.to_owned()))
        }
        _ => trials.facts.references.clone(),
    };
    if names.is_empty() {
        bail!(DoesNotApply);
    }
    Ok(names.into_iter().map(|name| (spec.clone(), name, seen.clone())).collect())
}

fn is_used_by_pods(seen: &Observation, name: &str) -> bool {
    let place = regex!(r"\.(secretName|(secret|configMap)(Key)?(Ref)?\.name)$");
    let mut all = seen.snapshot.created().flat_map(|entry| leaves(&entry.object, &Rules::exact()));
    all.any(|(path, value)| value == name && place.is_match(&path))
}

/// The keys that pods take from a made-up object, and the words that the operator quotes when it complains of one.
pub(crate) fn wanted_keys(seen: &Observation) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for all in seen.snapshot.created().map(|entry| leaves(&entry.object, &Rules::exact())) {
        let sources = all.iter().filter(|(_, value)| value.starts_with("explore-"));
        for source in
            sources.filter_map(|(path, _)| path.strip_suffix(".name").or(path.strip_suffix(".secretName")))
        {
            let is_its_key = |path: &str| {
                path.strip_prefix(source)
                    .is_some_and(|rest| regex!(r"^(\.items\[\d+\])?\.key$").is_match(rest))
            };
            keys.extend(all.iter().filter(|(path, _)| is_its_key(path)).map(|(_, key)| key.clone()));
        }
    }
    let messages = items(&seen.resource["status"]["conditions"]).map(|condition| text(&condition["message"]));
    let said = messages.chain(seen.complaints.iter().chain(&seen.reconcile_error).map(String::as_str));
    for text in said.filter(|text| regex!("(?i)secret|config ?map|explore-").is_match(text)) {
        let named =
            regex!(r#"["'`]([\w.-]{2,40})\\*["'`]|\b(?:key|field):? ([\w.-]{2,40})"#).captures_iter(text);
        keys.extend(
            named.filter_map(|found| {
                Some(found.get(1).or(found.get(2))?.as_str().trim_matches('.').to_owned())
            }),
        );
    }
    // A quoted word may be the value of a user's Secret.
    keys.retain(|key| scrub(key) == *key);
    keys.retain(|key| !key.starts_with("explore") && regex!("^[A-Za-z0-9_][A-Za-z0-9_.-]*$").is_match(key));
    keys
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_are_read_from_pods_and_from_complaints() {
        let variable = json!({"valueFrom": {"secretKeyRef": {"name": "explore-1", "key": "token"}}});
        let key = json!({"kind": "Pod", "group": "", "namespace": "", "name": "a"});
        let snapshot = json!([{"key": key, "origin": "Created", "object": {"spec": {"env": [variable]}}}]);
        let complaints = [
            r#"secret "explore-1" must contain "bucket""#,
            "Secret has no key access_id.",
            "waiting for \"pods\"",
        ];
        let seen = serde_json::from_value(json!({"snapshot": snapshot, "complaints": complaints})).unwrap();
        assert_eq!(Vec::from_iter(wanted_keys(&seen)), ["access_id", "bucket", "token"]);
    }
}
