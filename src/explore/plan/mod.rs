//! What to try: the resource's fields and their values. Nothing here needs a cluster.

mod catalog;
mod fields;
mod path;
mod pattern;
mod schema;
#[cfg(test)]
mod tests;
mod values;
mod variants;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub(super) use self::{
    fields::Field,
    path::FieldPath,
    values::{MARKERS, chance},
    variants::{Purpose, Variant},
};
use super::settings::{Accept, Table};
use crate::{manifest::nearest, suites::sample::Readiness};

/// The resource that is explored, and how.
pub(super) struct Subject {
    pub companions: Vec<Value>,
    pub resource: Value,
    pub is_namespaced: bool,
    pub fields: Vec<Field>,
    pub ready: Option<Readiness>,
    pub accept: Vec<Accept>,
    pub own_network: bool,
    pub seed: u64,
    /// The schema of `spec`.
    schema: Value,
    values: BTreeMap<String, Vec<Value>>,
}

impl Subject {
    /// `manifests` are searched for the resource's CRD.
    pub fn new(
        table: Table,
        companions: Vec<Value>,
        mut resource: Value,
        manifests: &[Value],
    ) -> Result<Self> {
        table.ready.iter().try_for_each(Readiness::validate)?;
        let found =
            companions.iter().chain(manifests).find_map(|crd| Some((crd, schema::of_spec(crd, &resource)?)));
        let (crd, schema) = found.with_context(|| {
            let [api_version, kind] = ["apiVersion", "kind"].map(|key| resource[key].as_str().unwrap_or_default());
            format!("the operator's manifests have no CRD for {kind} in {api_version}, the sample's resource; if it is elsewhere, name its file as `crd`")
        })?;
        let (is_namespaced, mut schema) = (crd["spec"]["scope"] != "Cluster", schema.clone());
        if !resource["spec"].is_object() {
            resource["spec"] = json!({});
        }
        schema::complete(&mut schema, &resource["spec"], &FieldPath::default());
        let mut fields = fields::list(&schema, &resource["spec"], &table.skip)?;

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
                .and_then(|path| Some((schema::at(&schema, &path)?, path)))
                .with_context(|| unknown("values", name))?;
            if let Some(value) = given.iter().find(|value| !schema::takes(node, value)) {
                anyhow::bail!(
                    "the schema of {name} does not take {value}; check that value's type and limits under `values`"
                );
            }
            fields.extend((!names.contains(name)).then_some(Field { path, skip: None }));
        }
        let mut subject = Self {
            companions,
            resource,
            is_namespaced,
            fields: Vec::new(),
            schema,
            ready: table.ready,
            accept: table.accept,
            values: table.values,
            own_network: table.own_network.unwrap_or(true),
            seed: table.seed,
        };
        // A section that the sample has with only its required fields is covered by the cases of those.
        let is_covered = |field: &Field| {
            field.skip.is_none()
                && schema::at(&subject.schema, &field.path).and_then(schema::properties).is_some()
                && subject.variants(&field.path, subject.spec()).is_empty()
        };
        subject.fields = fields.into_iter().filter(|field| !is_covered(field)).collect();
        Ok(subject)
    }

    pub fn spec(&self) -> &Value {
        &self.resource["spec"]
    }

    pub fn name(&self) -> &str {
        self.resource["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// The sample's resource with another spec.
    pub fn with_spec(&self, spec: &Value) -> Value {
        let mut resource = self.resource.clone();
        resource["spec"] = spec.clone();
        resource
    }
}
