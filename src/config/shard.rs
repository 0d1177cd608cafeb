//! `--shard I/N`, which splits the cases among several runs.

use std::str::FromStr;

use anyhow::{Context, Error, Result};
use derive_more::Display;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Part `index` of `total`, counted from 1.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("{index}/{total}")]
pub(crate) struct Shard {
    pub index: u32,
    pub total: u32,
}

impl Shard {
    /// Whether a case is in this shard. Only its name is hashed, so adding a case moves no other.
    pub fn holds(self, case: &str) -> bool {
        let hash = Sha256::digest(case);
        u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) % self.total == self.index - 1
    }

    /// Whether the case at this place of a list is in this shard, when the shards take one each in turn.
    pub fn is_dealt(self, place: usize) -> bool {
        place % self.total as usize == self.index as usize - 1
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.split_once('/')
            .and_then(|(index, total)| Some(Self { index: index.parse().ok()?, total: total.parse().ok()? }))
            .filter(|shard| (1..=shard.total).contains(&shard.index))
            .context("write I/N with I from 1 to N, like 2/3")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_case_is_in_exactly_one_shard() {
        for total in 1..8 {
            for case in (0..200).map(|n| format!("suite::case_{n}")) {
                assert_eq!((1..=total).filter(|&index| Shard { index, total }.holds(&case)).count(), 1);
            }
        }
    }

    #[test]
    fn the_split_is_the_same_in_every_release() {
        // SHA-256 of "abc" starts with ba7816bf, which is 3128432319.
        assert!(Shard { index: 320, total: 1000 }.holds("abc"));
    }

    #[test]
    fn shards_count_from_one() {
        assert!(["0/2", "3/2", "1/0", "1", "a/b"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
