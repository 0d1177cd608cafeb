//! The place of a field below `spec`.

use std::fmt;

use regex::regex;
use serde_json::Value;

/// The keys from `spec` down. An item of a list has its index as its key.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct FieldPath(pub(super) Vec<String>);

impl FieldPath {
    /// Reads `spec.a.b`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut keys = text.split('.').map(str::to_owned);
        (keys.next()? == "spec").then(|| Self(keys.collect()))
    }

    pub(super) fn child(&self, key: &str) -> Self {
        Self([&self.0[..], &[key.to_owned()]].concat())
    }

    pub fn name(&self) -> &str {
        self.0.last().map_or("spec", String::as_str)
    }

    /// The paths above this one, from the top. `spec` is not among them.
    pub fn parents(&self) -> impl Iterator<Item = Self> {
        (1..self.0.len()).map(|length| Self(self.0[..length].to_vec()))
    }

    /// Whether this is the field `dotted`, or lies below it.
    pub fn is_within(&self, dotted: &str) -> bool {
        self.to_string().strip_prefix(dotted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Whether the field may give pods a port of their node, so that two trials of it would collide.
    pub fn needs_a_port(&self) -> bool {
        let name = self.to_string().to_lowercase();
        name.contains("hostnetwork") || name.contains("hostport")
    }

    /// Whether the field's name, or that of its section if it is just `name`, says that it names a Secret or a ConfigMap.
    pub fn names_a_reference(&self) -> bool {
        let words =
            regex!(r"(?i)(secret|configmap|cert|certificate|\bca|credentials?)s?(key)?(ref)?s?\.?(name)?s?$");
        words.is_match(&self.to_string())
    }

    /// Whether nothing in the path names a component, as in `spec.pod.labels` and unlike `spec.proxy.resources`.
    pub fn is_of_the_main_pods(&self) -> bool {
        let Some((name, sections)) = self.0.split_last() else { return false };
        let is_general = |section: &String| {
            section.starts_with("pod") || matches!(&**section, "template" | "spec" | "metadata")
        };
        let has_prefix = name.contains(char::is_uppercase)
            && !["pod", "node", "security", "priority", "host", "dns", "topology"]
                .iter()
                .any(|start| name.starts_with(start));
        sections.iter().all(is_general) && !has_prefix
    }

    /// The field's value in a spec, or null.
    pub fn of<'a>(&self, spec: &'a Value) -> &'a Value {
        self.0.iter().fold(spec, |value, key| match (value, key.parse::<usize>()) {
            (Value::Array(_), Ok(index)) => &value[index],
            _ => &value[key],
        })
    }

    /// A copy of `spec` in which the field has this value. Null leaves it out. The field's parent must be there.
    pub fn set(&self, spec: &Value, value: Value) -> Value {
        let (mut spec, Some((last, above))) = (spec.clone(), self.0.split_last()) else { return value };
        let escaped = above.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1")));
        match spec.pointer_mut(&escaped.collect::<String>()) {
            Some(Value::Object(fields)) if value.is_null() => drop(fields.remove(last)),
            Some(Value::Object(fields)) => drop(fields.insert(last.clone(), value)),
            Some(Value::Array(items)) => {
                match last.parse().ok().and_then(|index: usize| items.get_mut(index)) {
                    Some(item) => *item = value,
                    None => items.push(value),
                }
            }
            _ => {}
        }
        spec
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("spec")?;
        self.0.iter().try_for_each(|key| write!(f, ".{key}"))
    }
}
