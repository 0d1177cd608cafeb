//! The patterns of `go test -run` and `-skip`, which chainsaw takes too.

use anyhow::{Context, Result};
use regex::Regex;

/// Alternatives that are divided by `|`, each with an expression for every level of subtests, divided by `/`.
pub(super) struct Pattern(Vec<Vec<Regex>>);

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut alternatives, mut levels, mut start, mut depth, mut is_escaped) =
            (Vec::new(), Vec::new(), 0, 0, false);
        for (at, c) in text.char_indices().chain([(text.len(), '|')]).filter(|_| !text.is_empty()) {
            match c {
                _ if std::mem::take(&mut is_escaped) && at < text.len() => {}
                '\\' => is_escaped = true,
                '(' | '[' => depth += 1,
                ')' | ']' => depth -= 1,
                '/' | '|' if depth == 0 || at == text.len() => {
                    let level = Regex::new(&text[start..at]);
                    levels.push(level.with_context(|| format!("cannot read the pattern {text:?}"))?);
                    alternatives.extend((c == '|').then(|| std::mem::take(&mut levels)));
                    start = at + 1;
                }
                _ => {}
            }
        }
        Ok(Self(alternatives))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As `-run`: for each alternative that selects the test, what it asks of the subtests, as in `/small`.
    pub fn below(&self, path: &[&str]) -> Vec<String> {
        let rest =
            |levels: &Vec<Regex>| levels.iter().skip(path.len()).map(|level| format!("/{level}")).collect();
        if self.0.is_empty() { vec![String::new()] } else { self.matching(path).map(rest).collect() }
    }

    /// As `-skip`: whether the whole test is left out.
    pub fn skips(&self, path: &[&str]) -> bool {
        self.matching(path).any(|levels| levels.len() <= path.len())
    }

    fn matching(&self, path: &[&str]) -> impl Iterator<Item = &Vec<Regex>> {
        self.0.iter().filter(move |levels| levels.iter().zip(path).all(|(level, name)| level.is_match(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_split_as_go_splits_it() {
        let pattern = Pattern::parse(r"Test(A|B)/small|^TestC$|a\|b").unwrap();
        assert_eq!(pattern.below(&["TestB"]), ["/small"]);
        assert_eq!(pattern.below(&["TestC"]), [""]);
        assert!(pattern.below(&["TestCase"]).is_empty());
        assert!(pattern.skips(&["TestC"]) && pattern.skips(&["a|b"]) && !pattern.skips(&["TestB"]));
        let none = Pattern::parse("").unwrap();
        assert!(none.below(&["TestA"]) == [""] && !none.skips(&["TestA"]));
        assert!(Pattern::parse("(").is_err());
    }
}
