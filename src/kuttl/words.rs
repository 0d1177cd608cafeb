//! Turning a `command` into a program and its arguments, by the rules of the Go libraries that kuttl uses.

/// Replaces `$NAME` and `${NAME}`, with nothing if it is not set, and `$$` with `$`.
pub(super) fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let word = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
        let is_special = after.starts_with(|c: char| c.is_ascii_digit() || "*#$@!?-".contains(c));
        let braced = after.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let name;
        (name, rest) = braced.unwrap_or_else(|| after.split_at(if is_special { 1 } else { word }));
        done += before;
        done += &if matches!(name, "" | "$") { "$".to_owned() } else { variable(name).unwrap_or_default() };
    }
    done + rest
}

/// Splits a line into words. `None` if a quote is not closed.
///
/// Unlike in a shell, a backslash in double quotes escapes any character.
pub(super) fn split(line: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote, mut rest) = (Vec::new(), None::<String>, None, line.chars());
    while let Some(next) = rest.next() {
        match (quote, next) {
            (None | Some('"'), '\\') => word.get_or_insert_default().push(rest.next()?),
            (Some(open), _) if open == next => quote = None,
            (None, '"' | '\'') => (quote, word) = (Some(next), word.or(Some(String::new()))),
            (None, ' ' | '\t' | '\r' | '\n') => words.extend(word.take()),
            (None, '#') if word.is_none() => _ = rest.find(|next| *next == '\n'),
            _ => word.get_or_insert_default().push(next),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_replaced_as_go_does_it() {
        let expand = |text| expand(text, |name| (name == "A").then(|| "$B".to_owned()));
        assert_eq!(expand("$A-${A}x $Ax. $$A $1st a$ $(b) 5$"), "$B-$Bx . $A st a$ $(b) 5$");
    }

    #[test]
    fn words_are_split_as_go_does_it() {
        assert_eq!(
            split("a \"b\\.c\" 'd\\e' '' f#g # h\ni\\ j").unwrap(),
            ["a", "b.c", "d\\e", "", "f#g", "i j"]
        );
        assert_eq!(split("a 'b"), None);
    }
}
