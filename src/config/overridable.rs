//! Settings in e2e.toml that an environment variable can override.

use serde::Deserialize;

/// A text in which `${NAME:-default}` stands for that variable, or if it is unset or empty, the default.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
pub(crate) struct Overridable(pub String);

impl TryFrom<String> for Overridable {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        expand(&text, |name| std::env::var(name).ok())
            .map(Self)
            .ok_or("write a variable with its default, as in ${NAME:-default}")
    }
}

fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let mut pieces = text.split("${");
    let mut done = pieces.next()?.to_owned();
    for piece in pieces {
        let (inside, rest) = piece.split_once('}')?;
        let (name, default) = inside.split_once(":-")?;
        let value = variable(name).filter(|value| !value.is_empty());
        done = done + value.as_deref().unwrap_or(default) + rest;
    }
    Some(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_beats_its_default_and_stays_text() {
        let expand = |text| expand(text, |name| (name == "SET").then(|| "${X:-y}".to_owned()));
        assert_eq!(expand("$a ${SET:-1}/${UNSET:-2}:${UNSET:-}").unwrap(), "$a ${X:-y}/2:");
        assert_eq!((expand("${SET}"), expand("${SET:-")), (None, None));
    }
}
