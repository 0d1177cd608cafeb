//! Spellings that YAML 1.2 forbids and that kubectl's parser takes.

use granit_parser::ScanError;

/// Rewrites the place of a syntax error into YAML that means what kubectl reads there. Returns false if it knows none.
///
/// Only the parser can tell these places from the same characters inside a text. No line is added.
pub(super) fn repair(text: &mut String, error: &ScanError) -> bool {
    let Some(at) = error.marker().byte_offset().filter(|at| text.is_char_boundary(*at)) else { return false };
    match text.as_bytes()[at..] {
        // A comment right after a quote or a bracket.
        [b'#', ..] if text[..at].ends_with(|c: char| !c.is_whitespace()) => text.insert(at, ' '),
        // A lone dash in a list or a map, as in `[cat, -]`.
        [b'-', b',' | b']' | b'}', ..] => text.replace_range(at..=at, "\"-\""),
        [b'"', ..] => return unescape_single_quotes(text, at),
        _ => return false,
    }
    true
}

/// Turns each `\'` into `'`, in the double-quoted text that begins at `start`.
fn unescape_single_quotes(text: &mut String, start: usize) -> bool {
    let (mut rest, mut backslashes) = (text[start..].char_indices().skip(1), Vec::new());
    while let Some((at, next)) = rest.next().filter(|(_, next)| *next != '"') {
        if next == '\\' && rest.next().is_some_and(|(_, escaped)| escaped == '\'') {
            backslashes.push(start + at);
        }
    }
    backslashes.iter().rev().for_each(|at| _ = text.remove(*at));
    !backslashes.is_empty()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::manifest::documents;

    #[test]
    fn what_only_kubectl_takes_is_read_as_it_reads_it() {
        let text = "é: \"b\"#c\nd: [cat, -]#e\nf: {g: -, h: \"x\\'y\\\\'z\\'\"}\ni: |\n  \"j\"#k [-] \\'\n---# next\nl: 'm'#n";
        let first =
            json!({"é": "b", "d": ["cat", "-"], "f": {"g": "-", "h": "x'y\\'z'"}, "i": "\"j\"#k [-] \\'\n"});
        assert_eq!(documents(text).unwrap(), [first, json!({"l": "m"})]);
        assert!(format!("{:#}", documents("a: \"b\"#c\nd: \"\\q\"").unwrap_err()).contains("line 2"));
    }
}
