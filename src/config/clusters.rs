//! The value of `--clusters`.

use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use serde::Deserialize;

const VALID: &str = "the number of clusters is a whole number from 1 to 16";

#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "i64")]
pub(crate) struct Clusters(pub usize);

impl TryFrom<i64> for Clusters {
    type Error = Error;

    fn try_from(count: i64) -> Result<Self> {
        ensure!((1..=16).contains(&count), VALID);
        Ok(Self(count.try_into()?))
    }
}

impl FromStr for Clusters {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().parse::<i64>().map_err(|_| Error::msg(VALID))?.try_into()
    }
}
