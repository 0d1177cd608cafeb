//! Which fields and values come of a schema.

use serde_json::{Value, json};

use super::*;

fn try_subject(schema: &str, spec: Value, settings: &str) -> Result<Schema> {
    let schema = crate::manifest::documents(schema)?.remove(0);
    let versions = json!([{"name": "v1", "schema": {"openAPIV3Schema": {"properties": {"spec": schema}}}}]);
    let crd = json!({"kind": "CustomResourceDefinition", "spec": {"group": "a.io", "names": {"kind": "A"}, "versions": versions}});
    let resource = json!({"apiVersion": "a.io/v1", "kind": "A", "metadata": {"name": "a"}, "spec": spec});
    Schema::new(toml::from_str(settings)?, &resource, &[crd])
}

const SCHEMA: &str = "
type: object
required: [size]
properties:
  size: {type: integer, minimum: 1, maximum: 3}
  mode: {type: string, enum: [a, b, c, d, e, f]}
  code: {type: string, pattern: '^[A-Z]{3}-\\d+(x|y)$'}
  resources: {type: object, properties: {limits: {type: object}, requests: {type: object}}}
  racks: {type: array, items: {type: object, properties: {name: {type: string}}}}
  config: {type: object, x-kubernetes-preserve-unknown-fields: true}
  backup:
    type: object
    required: [bucket]
    properties: {enabled: {type: boolean}, bucket: {type: string}, keep: {type: integer}}
";

fn subject(settings: &str) -> Schema {
    try_subject(SCHEMA, json!({"size": 3, "racks": [{"name": "r1"}], "config": {"heap": "2g"}}), settings)
        .unwrap()
}

fn variants(subject: &Schema, path: &str) -> Vec<Variant> {
    subject.variants(&FieldPath::parse(path).unwrap(), &subject.spec)
}

fn values(subject: &Schema, path: &str) -> Value {
    variants(subject, path).iter().map(|variant| variant.path.of(&variant.to).clone()).collect()
}

#[test]
fn an_embedded_type_is_one_field_and_the_sample_opens_lists_and_free_maps() {
    let mut names: Vec<_> = subject("").fields.iter().map(|field| field.path.to_string()).collect();
    names.sort();
    let expected = "backup backup.bucket backup.enabled backup.keep code config config.heap mode racks racks.0.name resources size";
    assert_eq!(names.join(" ").replace("spec.", ""), expected);
}

#[test]
fn values_keep_to_the_schema() {
    let subject = subject("");
    assert_eq!(values(&subject, "spec.size"), json!([2, 1]));
    assert_eq!(values(&subject, "spec.config.heap"), json!(["3g", "explore-1", null]));
    assert_eq!(values(&subject, "spec.racks")[0], json!([{"name": "r1"}, {"name": "r2"}]));
    assert_eq!(values(&subject, "spec.resources")[0]["limits"]["cpu"], "7");
    let pattern = regex::Regex::new(r"^[A-Z]{3}-\d+(x|y)$").unwrap();
    let codes = values(&subject, "spec.code");
    assert!([0, 1].iter().all(|index| pattern.is_match(codes[index].as_str().unwrap())), "{codes}");
}

#[test]
fn a_section_is_switched_on_and_gets_what_it_requires() {
    let keep = variants(&subject(""), "spec.backup.keep").remove(0);
    assert_eq!(keep.from["backup"], json!({"enabled": true, "bucket": "explore-1"}));
    assert_eq!(keep.to["backup"], json!({"enabled": true, "bucket": "explore-1", "keep": 2}));
    assert_eq!(
        variants(&subject(""), "spec.backup.enabled")[0].from["backup"],
        json!({"bucket": "explore-1"})
    );
}

const STORAGE: &str = "
type: object
properties:
  backend: {type: string, enum: [memory, S3]}
  s3: {type: object, properties: {secretName: {type: string}}}
  tls: {type: object, properties: {enabled: {type: boolean}, secretName: {type: string}}}
  labels: {type: object, additionalProperties: {type: string}}
  pools: {type: object, additionalProperties: {type: object, properties: {size: {type: integer}}}}
";

#[test]
fn a_map_is_tried_full_and_empty_and_one_of_objects_is_entered() {
    let subject = try_subject(STORAGE, json!({}), "").unwrap();
    let sizes =
        variants(&subject, "spec.labels").into_iter().map(|it| it.to["labels"].as_object().unwrap().len());
    assert_eq!(Vec::from_iter(sizes), [1, 12, 0]);
    assert!(subject.fields.iter().any(|field| field.path.to_string() == "spec.pools.explore-1.size"));
    assert_eq!(
        variants(&subject, "spec.pools.explore-1.size")[0].to,
        json!({"pools": {"explore-1": {"size": 2}}})
    );
}

#[test]
fn the_first_pair_gives_two_references_one_name_in_sections_that_are_in_use() {
    let subject = try_subject(STORAGE, json!({}), "").unwrap();
    let [both, ..] = subject.pair(&subject.pairs(3)[0], &subject.spec).unwrap();
    let [s3, tls] = [json!({"secretName": "explore-1"}), json!({"enabled": true, "secretName": "explore-1"})];
    assert_ne!(both.from, both.to);
    assert_eq!(both.to, json!({"backend": "S3", "s3": s3, "tls": tls}));
    assert_eq!((subject.pairs(3).len(), subject.pairs(0).len()), (3, 0));
}

#[test]
fn the_seed_alone_decides_the_values() {
    let modes = |seed: u8| values(&subject(&format!("seed = {seed}")), "spec.mode");
    assert_eq!(modes(1), modes(1));
    assert!((2..6).any(|seed| modes(seed) != modes(1)));
}

#[test]
fn given_values_replace_generated_ones_even_inside_an_embedded_type() {
    let subject = subject("values = { 'spec.size' = [1], 'spec.resources.limits' = [{ cpu = '1' }] }");
    assert_eq!(values(&subject, "spec.size"), json!([1]));
    assert_eq!(
        variants(&subject, "spec.resources.limits")[0].to["resources"],
        json!({"limits": {"cpu": "1"}})
    );
}

#[test]
fn a_wrong_setting_is_named() {
    for (settings, said) in [
        ("skip = ['spec.bakup']", "the nearest are spec.backup"),
        ("values = { size = [1] }", "`values` names \"size\""),
        ("values = { 'spec.size' = [9] }", "does not take 9"),
        ("values = { 'spec.size' = [] }", "has no value"),
    ] {
        let error = try_subject(SCHEMA, json!({}), settings).err().unwrap().to_string();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn depth_and_size_have_limits() {
    let nest = |inner: Value, keys: usize| json!({"type": "object", "properties": Value::from_iter((0..keys).map(|key| (format!("k{key}"), inner.clone())))});
    let deep = (0..20).fold(json!({"type": "string"}), |inner, _| nest(inner, 1));
    let fields = try_subject(&deep.to_string(), json!({}), "").unwrap().fields;
    assert_eq!((fields.len(), fields.iter().filter(|field| field.skip.is_some()).count()), (10, 1));

    let wide = nest(nest(nest(json!({"type": "string"}), 50), 50), 1).to_string();
    let error = try_subject(&wide, json!({}), "").err().unwrap().to_string();
    assert!(error.contains("more than 2000 fields") && error.ends_with("spec.k0"), "{error}");
    assert_eq!(try_subject(&wide, json!({}), "skip = ['spec.k0']").unwrap().fields.len(), 1);
}

#[test]
fn a_reference_whose_name_defaults_to_nothing_gets_one() {
    let schema = "{type: object, properties: {login: {type: object, required: [key], properties: {key: {type: string}, name: {type: string, default: ''}}}}}";
    let subject = try_subject(schema, json!({}), "").unwrap();
    assert_eq!(values(&subject, "spec.login")[0], json!({"key": "explore-1", "name": "explore-1"}));
}
