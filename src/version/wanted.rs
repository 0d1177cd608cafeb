//! The Kubernetes version that a user asks for.

use std::{fmt, str::FromStr};

use anyhow::{Error, Result, bail};
use semver::Version;
use serde::{Deserialize, Deserializer, de};

/// A Kubernetes version as the user asks for it: `1.34` or `1.34.3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WantedVersion {
    minor: u64,
    patch: Option<u64>,
}

impl WantedVersion {
    pub fn minor(self) -> u64 {
        self.minor
    }

    pub fn exact(self) -> Option<Version> {
        self.patch.map(|patch| Version::new(1, self.minor, patch))
    }

    /// The newest of `versions` that this one stands for.
    pub fn newest_of<'a>(self, versions: impl IntoIterator<Item = &'a Version>) -> Option<&'a Version> {
        let fits = |version: &&Version| {
            version.minor == self.minor && self.patch.is_none_or(|patch| patch == version.patch)
        };
        versions.into_iter().filter(fits).max()
    }
}

impl FromStr for WantedVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Result<Vec<u64>, _> =
            text.trim().trim_start_matches('v').split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[1, minor]) => Ok(Self { minor, patch: None }),
            Ok(&[1, minor, patch]) => Ok(Self { minor, patch: Some(patch) }),
            _ => bail!("{text:?} is not a Kubernetes version; write one like 1.34 or 1.34.3"),
        }
    }
}

impl fmt::Display for WantedVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

impl<'de> Deserialize<'de> for WantedVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Quoted;

        impl de::Visitor<'_> for Quoted {
            type Value = WantedVersion;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a version in quotes, like \"1.34\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<WantedVersion, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_f64<E: de::Error>(self, _: f64) -> Result<WantedVersion, E> {
                Err(E::custom("put the version in quotes: as a number it loses a final zero"))
            }
        }

        deserializer.deserialize_any(Quoted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minor_picks_its_newest_patch() {
        let known = [Version::new(1, 15, 0), Version::new(1, 15, 4), Version::new(1, 3, 0)];
        let pick = |text: &str| text.parse::<WantedVersion>().unwrap().newest_of(&known);
        assert_eq!(pick("1.15"), Some(&known[1]));
        assert_eq!(pick("v1.15.0"), Some(&known[0]));
        assert_eq!(pick("1.30"), None);
    }
}
