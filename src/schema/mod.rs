//! What to try: the resource's fields and their values. Nothing here needs a cluster.

mod catalog;
mod compare;
mod fields;
mod node;
mod pairs;
mod path;
mod pattern;
#[cfg(test)]
mod tests;
mod values;
mod variants;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub(crate) use self::{
    compare::compare_crds,
    fields::Field,
    path::FieldPath,
    values::{MARKERS, chance},
    variants::{Purpose, Variant},
};
use crate::manifest::nearest;

/// The fields of one sample, and how they are explored.
pub(crate) struct Schema {
    pub fields: Vec<Field>,
    pub seed: u64,
    /// The sample's own spec.
    pub spec: Value,
    /// The schema of `spec`.
    schema: Value,
    values: BTreeMap<String, Vec<Value>>,
}

/// The keys of `[suite.explore]` that pick fields and values.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub(crate) struct Choices {
    pub skip: Vec<String>,
    pub values: BTreeMap<String, Vec<Value>>,
    pub seed: u64,
}

impl Schema {
    /// Whether the resource's CRD in these other manifests has all that `spec` uses. It is true if they have no such CRD.
    pub fn is_known_to(&self, manifests: &[Value], resource: &Value, spec: &Value) -> bool {
        let pruned = |schema: &Value| {
            let mut spec = spec.clone();
            node::prune(schema, &mut spec);
            spec
        };
        manifests.iter().find_map(|crd| node::of_spec(crd, resource)).is_none_or(|other| {
            let mut other = other.clone();
            node::complete(&mut other, &self.spec, &FieldPath::default());
            pruned(&other) == pruned(&self.schema)
        })
    }

    /// `manifests` are searched for the resource's CRD.
    pub fn new(table: Choices, resource: &Value, manifests: &[Value]) -> Result<Self> {
        let found = manifests.iter().find_map(|crd| node::of_spec(crd, resource));
        let mut schema = found.cloned().with_context(|| {
            let [api_version, kind] = ["apiVersion", "kind"].map(|key| resource[key].as_str().unwrap_or_default());
            format!("the operator's manifests have no CRD for {kind} in {api_version}, the sample's resource; if it is elsewhere, name its file as `crd`")
        })?;
        let spec = Some(resource["spec"].clone()).filter(Value::is_object).unwrap_or(json!({}));
        node::complete(&mut schema, &spec, &FieldPath::default());
        let mut fields = fields::list(&schema, &spec, &table.skip)?;

        let names: Vec<_> = fields.iter().map(|field| field.path.to_string()).collect();
        let unknown = |key: &str, name: &str| {
            let nearest = nearest(name, names.iter().map(String::as_str), 3).join(", ");
            format!(
                "`{key}` names {name:?}, which is not a field that is explored; the nearest are {nearest}"
            )
        };
        for name in &table.skip {
            let is_below_another = table.skip.iter().any(|other| name.starts_with(&format!("{other}.")));
            ensure!(names.contains(name) || is_below_another, unknown("skip", name));
        }
        for (name, given) in &table.values {
            ensure!(
                !given.is_empty(),
                "`values` has no value for {name}; give one, or list the field under `skip`"
            );
            let known =
                fields.iter().find(|field| field.path.to_string() == *name).map(|field| field.path.clone());
            let path = known.or(FieldPath::parse(name)).filter(|path| !path.0.is_empty());
            let (node, path) = path
                .and_then(|path| Some((node::at(&schema, &path)?, path)))
                .with_context(|| unknown("values", name))?;
            if let Some(value) = given.iter().find(|value| !node::takes(node, value)) {
                anyhow::bail!(
                    "the schema of {name} does not take {value}; check that value's type and limits under `values`"
                );
            }
            fields.extend((!names.contains(name)).then_some(Field { path, skip: None }));
        }
        let mut subject = Self { fields: Vec::new(), seed: table.seed, spec, schema, values: table.values };
        // A section that the sample has with only its required fields is covered by the cases of those.
        let is_covered = |field: &Field| {
            field.skip.is_none()
                && node::at(&subject.schema, &field.path).and_then(node::properties).is_some()
                && subject.variants(&field.path, &subject.spec).is_empty()
        };
        subject.fields = fields.into_iter().filter(|field| !is_covered(field)).collect();
        Ok(subject)
    }
}
