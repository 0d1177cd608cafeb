//! The JSON Schema of e2e.toml. `make docs` writes it from the types that read that file.

pub(super) const TEXT: &str = include_str!("../../e2e.schema.json");

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;
    use serde_json::{Value, json};

    use crate::{config, suites};

    /// TOML has no null, and a default that is empty tells nothing.
    fn tidy(schema: &mut Value) {
        match schema {
            Value::Array(items) => {
                items.retain(|item| item != "null" && *item != json!({"type": "null"}));
                items.iter_mut().for_each(tidy);
            }
            Value::Object(fields) => {
                fields.retain(|key, _| key != "default");
                fields.values_mut().for_each(tidy);
            }
            _ => {}
        }
    }

    #[test]
    fn the_shipped_schema_is_current() {
        let mut generator = SchemaSettings::draft07().into_generator();
        let tables = json!({
            "explore": generator.subschema_for::<suites::tables::Explore>(),
            "host_network": generator.subschema_for::<suites::host_network::settings::Table>(),
            "lifecycle": generator.subschema_for::<suites::tables::Lifecycle>(),
            "upgrade": generator.subschema_for::<suites::tables::Upgrade>(),
        });
        let mut schema = generator.into_root_schema_for::<config::Root>().to_value();
        schema["title"] = json!("e2e.toml");
        schema["properties"]["suite"]["properties"] = tables;
        tidy(&mut schema);
        let text = format!("{schema:#}\n");
        match std::env::var_os("WRITE_SCHEMA_TO") {
            Some(path) => std::fs::write(path, text).unwrap(),
            None => assert!(text == super::TEXT, "e2e.schema.json is out of date; run `make docs`"),
        }
    }
}
