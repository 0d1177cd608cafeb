//! The CEL expressions of a TestAssert's `assertAll` and `assertAny`.

use std::collections::HashMap;

use anyhow::{Result, bail};
use cel::{Context, ExecutionError, Program};
use serde::Deserialize;
use serde_json::Value;

use crate::{api::conditions::Check, manifest::Mismatch};

#[derive(Deserialize)]
#[serde(try_from = "Assertion")]
pub(super) struct Expression {
    source: String,
    program: Program,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Assertion {
    cel_expr: String,
}

impl TryFrom<Assertion> for Expression {
    type Error = String;

    fn try_from(Assertion { cel_expr: source }: Assertion) -> Result<Self, String> {
        let program =
            Program::compile(&source).map_err(|error| format!("{source:?} is not valid CEL: {error}"))?;
        Ok(Self { source, program })
    }
}

impl Expression {
    /// Evaluates the expression. The outer error is a mistake in it, which waiting longer cannot fix.
    pub fn check(&self, variables: &[(&str, Value)]) -> Result<Check> {
        let mut context = Context::default();
        variables.iter().for_each(|(name, object)| context.add_variable_from_value(*name, to_cel(object)));
        let source = self.source.trim();
        Ok(match self.program.execute(&context) {
            Ok(cel::Value::Bool(holds)) => Mismatch::unless(holds, format!("`{source}` is false")),
            Ok(other) => Err(Mismatch::new(format!("`{source}` gives {other:?}, not true"))),
            Err(ExecutionError::UndeclaredReference(name)) => {
                bail!("in `{source}`, `{name}` is neither a `ref` nor a supported function")
            }
            Err(error) => Err(Mismatch::new(format!("`{source}`: {error}"))),
        })
    }
}

/// Converts JSON to CEL. serde's conversion would make integers unsigned, so `replicas + 1` would fail.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(is) => (*is).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), to_cel(field))).collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_true_is_a_pass() {
        let object =
            [("d", json!({"replicas": 2, "conditions": [{"type": "Ready"}], "at": "2026-01-01T00:00:00Z"}))];
        let check = |source: &str| {
            Expression::try_from(Assertion { cel_expr: source.to_owned() }).map(|it| it.check(&object))
        };
        for source in [
            "d.replicas + 1 == 3 && !has(d.status)",
            "d.conditions.exists(c, c.type.matches('^Re'))",
            "timestamp(d.at) < timestamp('2027-01-01T00:00:00Z')",
        ] {
            assert_eq!(check(source).unwrap().unwrap(), Ok(()));
        }
        assert!(
            ["d.replicas == 1", "d.replicas", "d.status.ready"]
                .into_iter()
                .all(|source| check(source).unwrap().unwrap().is_err())
        );
        assert!(check("e.replicas == 2").unwrap().is_err() && check("d.replicas ==").is_err());
    }
}
