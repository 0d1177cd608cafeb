//! How a CRD has changed between two builds, and which of that breaks the resources that users have stored.

use derive_more::Display;
use itertools::Itertools;
use serde_json::{Value, json};

use super::node::{is_int_or_string, requires};
use crate::tools::{items, text};

const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";

#[derive(Display)]
#[display("{version}: {field} {what}")]
pub(crate) struct CrdChange {
    version: String,
    /// A dotted path from the resource's top. It is `apiVersion` for a change of a whole version.
    pub field: String,
    pub what: String,
    pub breaks: bool,
}

/// `after` is null if the CRD is gone.
pub(crate) fn compare_crds(before: &Value, after: &Value) -> Vec<CrdChange> {
    let mut all = Vec::new();
    for old in items(&before["spec"]["versions"]) {
        let mut note = |field: &str, what: String, breaks| {
            all.push(CrdChange {
                version: text(&old["name"]).to_owned(),
                field: field.to_owned(),
                what,
                breaks,
            })
        };
        let Some(new) = items(&after["spec"]["versions"]).find(|new| new["name"] == old["name"]) else {
            // A version that is still served may have been the stored one in an earlier release.
            note("apiVersion", "is removed".to_owned(), old["storage"] == true || old["served"] == true);
            continue;
        };
        if old["served"] == true && new["served"] != true {
            note("apiVersion", "is no longer served".to_owned(), old["storage"] == true);
        }
        if before["spec"]["scope"] != after["spec"]["scope"] {
            note(
                "metadata.namespace",
                format!("changes, as the scope becomes {}", after["spec"]["scope"]),
                true,
            );
        }
        // In apiextensions.k8s.io/v1beta1, all versions may share one schema.
        let [mut old, new] = [(old, before), (new, after)].map(|(version, crd)| {
            version.get("schema").unwrap_or(&crd["spec"]["validation"])["openAPIV3Schema"].clone()
        });
        // Each resource has a name, whether or not the schema lists it.
        if new["properties"]["metadata"]["properties"]["name"].is_object() && old.is_object() {
            json_patch::merge(
                &mut old["properties"]["metadata"],
                &json!({"type": "object", "properties": {"name": {"type": "string"}}}),
            );
        }
        walk(&old, &new, "", &mut note);
    }
    all
}

fn walk(old: &Value, new: &Value, path: &str, note: &mut impl FnMut(&str, String, bool)) {
    let own = if path.is_empty() { "spec" } else { path };
    let (from, to) = (type_of(old), type_of(new));
    let is_wider = to == "anything"
        || matches!((from, to), ("integer", "number") | ("integer" | "string", "integer or string"));
    if from != to && !is_wider && !(path.is_empty() && old.is_null()) {
        return note(own, format!("changes its type from {from} to {to}"), true);
    }
    narrowings(old, new).into_iter().for_each(|what| note(own, what, true));
    let below = |key: &str| format!("{path}.{key}").trim_start_matches('.').to_owned();
    let keys = |node: &Value| {
        node["properties"].as_object().into_iter().flat_map(|all| all.keys().cloned()).collect_vec()
    };
    let required = items(&new["required"]).map(|key| text(key).to_owned());
    for key in keys(old).into_iter().chain(keys(new)).chain(required).unique() {
        let of = |node: &Value| node["properties"].get(&key).or(node.get("additionalProperties")).cloned();
        let is_implied =
            path == "metadata" || (path.is_empty() && matches!(&*key, "apiVersion" | "kind" | "metadata"));
        let has_default = !new["properties"][&key]["default"].is_null();
        match (of(old), of(new)) {
            _ if requires(new, &key) && !requires(old, &key) && !has_default && !is_implied => {
                note(&below(&key), "becomes required".to_owned(), true)
            }
            (Some(old), Some(new)) => walk(&old, &new, &below(&key), note),
            (Some(_), None) if !is_implied && new[PRESERVES] != true => {
                note(&below(&key), "is removed".to_owned(), true)
            }
            (None, Some(_)) if !is_implied => note(&below(&key), "is added".to_owned(), false),
            _ => {}
        }
    }
    for key in ["items", "additionalProperties"].into_iter().filter(|key| old[key].is_object()) {
        match new[key].is_object() {
            true => walk(&old[key], &new[key], path, note),
            false if new[PRESERVES] == true => {}
            false => note(own, "no longer takes any key".to_owned(), true),
        }
    }
}

fn type_of(node: &Value) -> &str {
    if is_int_or_string(node) { "integer or string" } else { node["type"].as_str().unwrap_or("anything") }
}

/// Each way in which a node takes less than it did, or fills in another default.
fn narrowings(old: &Value, new: &Value) -> Vec<String> {
    let shown = |value: &Value| {
        if value.is_null() { "none".to_owned() } else { crate::output::shorten(&value.to_string(), 120) }
    };
    let is_narrower = |key: &str| {
        let (from, to) = (&old[key], &new[key]);
        let numbers = (from.as_f64(), to.as_f64());
        match key {
            _ if from == to => false,
            "default" => true,
            "nullable" | PRESERVES => from == true,
            _ if to.is_null() || to == false => false,
            "minimum" => numbers.0 < numbers.1,
            "minLength" | "minItems" | "minProperties" => numbers.0.or(Some(0.0)) < numbers.1,
            "maximum" | "maxLength" | "maxItems" | "maxProperties" => {
                numbers.0.is_none() || numbers.1 < numbers.0
            }
            "enum" => from.is_null() || items(from).any(|value| !items(to).contains(value)),
            "format" => {
                !matches!(text(to), "int32" | "int64" | "float" | "double")
                    || (from == "int64" && to == "int32")
            }
            "x-kubernetes-list-type" => to != "atomic",
            "x-kubernetes-list-map-keys" => items(from).any(|key| !items(to).contains(key)),
            "anyOf" | "oneOf" => {
                !is_int_or_string(new) && (from.is_null() || items(from).any(|it| !items(to).contains(it)))
            }
            _ => true,
        }
    };
    let keys = "default nullable x-kubernetes-preserve-unknown-fields minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
        minLength maxLength minItems maxItems minProperties maxProperties uniqueItems enum pattern format x-kubernetes-list-type \
        x-kubernetes-list-map-keys allOf anyOf oneOf not";
    let limits = keys.split(' ').filter(|key| is_narrower(key));
    let limits =
        limits.map(|key| format!("changes its {key} from {} to {}", shown(&old[key]), shown(&new[key])));

    // No stored resource has a field that is new, so a rule about one is taken to leave those alone.
    let added = new["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| old["properties"].get(key).is_none());
    let is_about_a_new_field =
        |rule: &str| added.clone().any(|(key, _)| rule.contains(&format!("has(self.{key})")));
    let rules = |node: &Value| {
        items(&node["x-kubernetes-validations"])
            .map(|it| text(&it["rule"]).split_whitespace().join(" "))
            .collect_vec()
    };
    let new_rules =
        rules(new).into_iter().filter(|rule| !rules(old).contains(rule) && !is_about_a_new_field(rule));
    limits.chain(new_rules.map(|rule| format!("gets the rule {}", shown(&json!(rule))))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crd(spec: &str) -> Value {
        let spec: Value = serde_saphyr::from_str(&format!("{{type: object, {spec}}}")).unwrap();
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        json!({"spec": {"versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}})
    }

    fn breaks(before: &Value, after: &Value) -> String {
        compare_crds(before, after).iter().filter(|it| it.breaks).join("; ")
    }

    #[test]
    fn a_field_may_only_take_more() {
        for (narrow, wide, words) in [
            ("type: integer", "type: number", "changes its type from number to integer"),
            (
                "type: string",
                "x-kubernetes-int-or-string: true",
                "changes its type from integer or string to string",
            ),
            ("enum: [a]", "enum: [a, b]", r#"changes its enum from ["a","b"] to ["a"]"#),
            ("maximum: 5", "", "changes its maximum from none to 5"),
            ("minimum: 1", "minimum: -1", "changes its minimum from -1 to 1"),
            ("minLength: 1", "minLength: 0", "changes its minLength from 0 to 1"),
            ("pattern: a", "", r#"changes its pattern from none to "a""#),
            ("", "nullable: true", "changes its nullable from true to none"),
            ("x-kubernetes-validations: [{rule: self > 0}]", "", r#"gets the rule "self > 0""#),
            ("items: {maxLength: 1}", "items: {}", "changes its maxLength from none to 1"),
        ] {
            let [narrow, wide] = [narrow, wide].map(|node| crd(&format!("properties: {{a: {{{node}}}}}")));
            assert_eq!(
                (breaks(&wide, &narrow), breaks(&narrow, &wide)),
                (format!("v1: spec.a {words}"), String::new())
            );
        }
    }

    #[test]
    fn only_an_optional_field_may_come_and_none_may_go() {
        let before = crd("properties: {a: {default: 1}, b: {}}");
        for (after, words) in [
            ("properties: {a: {default: 1}}", "v1: spec.b is removed"),
            ("properties: {a: {default: 2}, b: {}}", "v1: spec.a changes its default from 1 to 2"),
            ("required: [a, b], properties: {a: {default: 1}, b: {}}", "v1: spec.b becomes required"),
            ("required: [c], properties: {a: {default: 1}, b: {}, c: {}}", "v1: spec.c becomes required"),
            (
                "properties: {a: {default: 1}, b: {description: x}, c: {required: [d], properties: {d: {}}}}",
                "",
            ),
            (
                "x-kubernetes-validations: [{rule: '!has(self.c) || has(self.b)'}], properties: {a: {default: 1}, b: {}, c: {}}",
                "",
            ),
        ] {
            assert_eq!(breaks(&before, &crd(after)), words);
        }
        assert_eq!(breaks(&before, &Value::Null), "v1: apiVersion is removed");
    }
}
