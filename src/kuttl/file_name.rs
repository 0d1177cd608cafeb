//! Parsing the name of a step's file: `INDEX-WORD[-MORE][.gotmpl][.yaml]`.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Apply,
    Assert,
    Errors,
}

#[derive(Debug, PartialEq)]
pub(super) struct FileName<'a> {
    pub index: Option<u32>,
    /// The name without its index and its extension.
    pub words: &'a str,
    pub role: Role,
    pub is_template: bool,
}

impl<'a> FileName<'a> {
    /// Returns `None` for a name that kuttl ignores.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (stem, ending) = name.split_at(name.find('.').unwrap_or(name.len()));
        let numbered =
            stem.split_once('-').filter(|(digits, _)| digits.bytes().all(|byte| byte.is_ascii_digit()));
        let numbered = numbered.and_then(|(digits, words)| Some((Some(digits.parse().ok()?), words)));
        let (index, words) = numbered.unwrap_or((None, stem));
        let (first, more) = words.split_once('-').map_or((words, None), |(first, more)| (first, Some(more)));
        let role = match first.to_lowercase().as_str() {
            "assert" => Role::Assert,
            "errors" => Role::Errors,
            _ => Role::Apply,
        };
        let is_valid =
            !first.is_empty() && more != Some("") && matches!(ending, "" | ".yaml" | ".gotmpl.yaml");
        is_valid.then_some(Self { index, words, role, is_template: ending == ".gotmpl.yaml" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_word_gives_the_role() {
        for (name, read) in [
            ("00-assert.yaml", Some((Some(0), Role::Assert))),
            ("12-Errors-of-pods.yaml", Some((Some(12), Role::Errors))),
            ("01-asserts.yaml", Some((Some(1), Role::Apply))),
            ("01-pod-assert.yaml", Some((Some(1), Role::Apply))),
            ("02-folder", Some((Some(2), Role::Apply))),
            ("assert.yaml", Some((None, Role::Assert))),
            ("00-assert.yml", None),
            ("00-v1.2.yaml", None),
            ("00-.yaml", None),
            ("kind-e2e.toml", None),
        ] {
            assert_eq!(FileName::parse(name).map(|name| (name.index, name.role)), read, "{name}");
        }
    }
}
