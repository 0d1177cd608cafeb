//! Finds known values in a text, in little more memory than the values take.
//!
//! A search automaton would be faster, but takes a hundred times the size of its patterns.

use std::{
    collections::BTreeSet,
    ops::{
        Bound::{Included, Unbounded},
        Range,
    },
};

use super::tail::CUT;

/// The length of the shortest value. A shorter one would match all over ordinary text.
pub(super) const SHORTEST: usize = 4;
const FILTER_BITS: u32 = 22;

#[derive(Default)]
pub(super) struct Finder {
    values: BTreeSet<Box<[u8]>>,
    longest: usize,
    /// Has a bit set for the first bytes of each value, so that most places in a text need no search.
    filter: Vec<u8>,
}

impl Finder {
    pub fn insert(&mut self, value: &str) {
        let Some((byte, bit)) = place_in_filter(value.as_bytes()) else { return };
        if self.filter.is_empty() {
            self.filter = vec![0; 1 << (FILTER_BITS - 3)];
        }
        self.filter[byte] |= bit;
        self.longest = self.longest.max(value.len());
        self.values.insert(value.as_bytes().into());
    }

    /// The places of the values that `is_wanted` picks, and of the start of any value that was cut short.
    pub fn find_all(&self, text: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
        if self.values.is_empty() {
            return Vec::new();
        }
        let (bytes, mut found) = (text.as_bytes(), Vec::new());
        let may_start = |at: &usize| {
            place_in_filter(&bytes[*at..]).is_some_and(|(byte, bit)| self.filter[byte] & bit != 0)
        };
        let is_wanted = |value: &[u8]| str::from_utf8(value).is_ok_and(&is_wanted);
        for start in (0..bytes.len()).filter(may_start) {
            found.extend(self.longest_at(&bytes[start..], is_wanted).map(|length| start..start + length));
        }
        // A text may have been cut before the value in it was known.
        for (end, _) in text.match_indices(CUT) {
            let begins_a_value = |start: &usize| {
                let piece = &bytes[*start..end];
                let next = self.values.range::<[u8], _>((Included(piece), Unbounded)).next();
                next.is_some_and(|value| value.starts_with(piece) && is_wanted(value))
            };
            let starts = end.saturating_sub(self.longest)..(end + 1).saturating_sub(SHORTEST);
            found.extend(starts.filter(may_start).find(begins_a_value).map(|start| start..end));
        }
        found
    }

    /// The length of the longest wanted value that `text` begins with.
    fn longest_at(&self, mut text: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Option<usize> {
        while text.len() >= SHORTEST {
            // Any value that begins the text also begins the last value that sorts before the text.
            let before = self.values.range::<[u8], _>((Unbounded, Included(text))).next_back()?;
            let shared = before.iter().zip(text).take_while(|(a, b)| a == b).count();
            if shared == before.len() && is_wanted(before) {
                return Some(shared);
            }
            text = &text[..shared.min(before.len() - 1)];
        }
        None
    }
}

fn place_in_filter(text: &[u8]) -> Option<(usize, u8)> {
    let hash = u32::from_le_bytes(*text.first_chunk()?).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS);
    Some((hash as usize >> 3, 1 << (hash & 7)))
}
