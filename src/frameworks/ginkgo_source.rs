//! Finds out from a suite's source which containers are `Ordered`. Ginkgo's JSON report leaves that out.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::go_command::COMMENTS_AND_LITERALS;
use crate::manifest::read_text;

pub(super) struct Sources {
    dir: PathBuf,
    /// The answer for each container that has been asked about, by its file and line.
    known: HashMap<(String, u64), bool>,
}

impl Sources {
    pub fn of_suite(dir: &str) -> Self {
        Self { dir: dir.into(), known: HashMap::new() }
    }

    /// A container whose source cannot be read counts as ordered, since keeping it whole does no harm.
    pub fn is_ordered(&mut self, file: &str, line: u64) -> bool {
        *self.known.entry((file.to_owned(), line)).or_insert_with(|| {
            // With `-trimpath`, the file is named by its module.
            let path = Path::new(file);
            let source =
                read_text(path).or_else(|_| read_text(&self.dir.join(path.file_name().unwrap_or_default())));
            source.ok().is_none_or(|source| {
                let before =
                    source.split_inclusive('\n').take(line.saturating_sub(1).try_into().unwrap_or(0));
                may_be_ordered(&source[before.map(str::len).sum()..])
            })
        })
    }
}

/// What a container may be given besides its text and its body, and that does not make it ordered.
const OTHER_DECORATORS: &str = "Label Serial Pending Focus Offset FlakeAttempts MustPassRepeatedly OncePerOrdered \
    ContinueOnFailure SemVerConstraint SpecPriority AroundNode Entry FEntry PEntry XEntry EntryDescription nil";

/// Reads the call with which `source` begins, without the bodies of its functions. Any variable, helper or list among
/// its decorators could hold `Ordered`, so it counts.
fn may_be_ordered(source: &str) -> bool {
    static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"{COMMENTS_AND_LITERALS}|[\w.]+|[(){{}},\n]")).expect("the expression is fixed")
    });
    let (mut depth, mut awaits_decorator) = (0, false);
    for token in TOKENS.find_iter(source).map(|token| token.as_str()) {
        match token {
            "(" | "{" => depth += 1,
            ")" | "}" => depth -= 1,
            "\n" if depth <= 0 => break,
            "," => awaits_decorator |= depth == 1,
            _ if !token.starts_with(char::is_alphabetic) => {}
            _ if depth == 0 && token.to_lowercase().contains("ordered") => return true,
            _ if std::mem::take(&mut awaits_decorator) && token != "func" => {
                let name = token.rsplit('.').next().unwrap_or(token);
                if OTHER_DECORATORS.split(' ').all(|other| other != name) {
                    return true;
                }
            }
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_containers_own_decorators_count() {
        for call in [
            "var _ = Describe(\"a\", Ordered, func() {\n})",
            "Context(\"a)\",\n\tLabel(\"b\"), // c\n\tginkgo.Ordered,\n\tfunc() {})",
            "When(\"a\", func() {\n\tIt(\"b\", func() {})\n}, Ordered)",
            "return Describe(text, decorators...)",
            "Describe(\"a\", inOrder, func() {})",
            "Describe(\"a\", []any{Ordered}, func() {})",
        ] {
            assert!(may_be_ordered(call), "{call}");
        }
        for call in [
            "Describe(\"Ordered\", func() { // Ordered\n\tContext(\"b\", Ordered, func() {})\n})",
            "Describe(\"a\", Label(labels...), func() {})\nDescribe(\"b\", Ordered, func() {})",
        ] {
            assert!(!may_be_ordered(call), "{call}");
        }
    }
}
