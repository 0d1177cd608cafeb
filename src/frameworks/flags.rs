//! Flags in a user's command, as Go's `flag` package reads them.

/// A flag's name without its dashes, and its value if that follows `=`. `None` if the word is no flag.
pub(super) fn parse(word: &str) -> Option<(&str, Option<&str>)> {
    let flag = word.strip_prefix("--").or(word.strip_prefix('-'))?;
    Some(flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value))))
}

/// Removes each flag of these names with its value, and returns the last value.
pub(super) fn take(words: &mut Vec<String>, names: &[&str]) -> Option<String> {
    let (mut rest, mut last) = (std::mem::take(words).into_iter(), None);
    while let Some(word) = rest.next() {
        match parse(&word).filter(|(name, _)| names.contains(name)) {
            Some((_, value)) => last = value.map(str::to_owned).or_else(|| rest.next()),
            None => words.push(word),
        }
    }
    last
}

/// Removes each flag of these names that takes no value.
pub(super) fn remove(words: &mut Vec<String>, names: &[&str]) {
    words.retain(|word| parse(word).is_none_or(|(name, _)| !names.contains(&name)));
}
