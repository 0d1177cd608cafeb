//! The words that objects other than Secrets show in the open.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use serde_json::Value;

/// Past this many, no more words become public, so that memory stays bounded.
const MAX_WORDS: usize = 500_000;
/// A longer run of letters and digits is taken for a generated token.
const LONGEST_WORD: usize = 20;
/// A longer string is a whole file, and is not read.
const LONGEST_STRING: usize = 4096;

/// Hashes of the words, and of each pair of neighbours, so that `db.shop` is not public just because
/// `db` and `shop` are.
#[derive(Default)]
pub(super) struct PublicWords {
    seen: HashSet<u64>,
    hasher: RandomState,
}

impl PublicWords {
    /// Whether a value looks like a name, a host or a port, and not like something generated.
    pub fn could_hold(value: &str) -> bool {
        let is_plain = |word: &str| {
            let mixes = word.contains(char::is_numeric) && word.contains(char::is_alphabetic);
            word.len() <= LONGEST_WORD && !(mixes && (word.len() >= 8 || word.contains(char::is_uppercase)))
        };
        value.len() <= 253
            && value.chars().all(|c| c.is_alphanumeric() || "-._:/".contains(c))
            && words(value).next().is_some()
            && words(value).all(is_plain)
    }

    /// Notes an object's words. A status is left out: a message in it may be the leak itself.
    pub fn add_object(&mut self, object: &Value) {
        for (key, field) in object.as_object().into_iter().flatten().filter(|(key, _)| *key != "status") {
            self.add(key);
            self.add_strings_of(field);
        }
    }

    fn add_strings_of(&mut self, value: &Value) {
        match value {
            Value::String(text) if text.len() <= LONGEST_STRING => self.add(text),
            Value::Number(number) => self.add(&number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.add_strings_of(item)),
            Value::Object(_) => self.add_object(value),
            _ => {}
        }
    }

    pub fn holds(&self, value: &str) -> bool {
        hashes(&self.hasher, value).all(|hash| self.seen.contains(&hash))
    }

    fn add(&mut self, text: &str) {
        // Objects repeat the same strings, and one hash of a whole string is cheaper than those of its words.
        if self.seen.len() < MAX_WORDS && self.seen.insert(self.hasher.hash_one([text])) {
            self.seen.extend(hashes(&self.hasher, text));
        }
    }
}

fn hashes(hasher: &RandomState, text: &str) -> impl Iterator<Item = u64> {
    let pairs = words(text).zip(words(text).skip(1));
    words(text).map(|word| hasher.hash_one(word)).chain(pairs.map(|pair| hasher.hash_one(pair)))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}
