//! The version that an API server reports.

use std::fmt;

use anyhow::{Context, Result};
use semver::Version;
use serde_json::Value;

use super::VersionRange;

/// The version that an API server reports at `/version`.
///
/// It displays as the server wrote it. Comparisons use only the three numbers, so a vendor's
/// `v1.28.3-gke.1200` is 1.28.3 and `v1.34.0-rc.1` is 1.34.0.
#[derive(Clone, Debug)]
pub struct ServerVersion {
    reported: String,
    number: Version,
    emulated: bool,
}

impl ServerVersion {
    /// Reads the reply to `/version`. Its `minor` field is not used: vendors send `28+` or nothing.
    pub(crate) fn from_reply(reply: &Value) -> Result<Self> {
        let text = |key: &str| reply[key].as_str().filter(|text| !text.is_empty());
        let reported = text("gitVersion")
            .with_context(|| format!("the server's /version has no gitVersion: {reply}"))?;
        let binary = three_numbers(reported).with_context(|| {
            format!("cannot read the server's version {reported:?}: expected one like \"v1.34.3\"")
        })?;
        let minor = match text("emulationMinor") {
            Some(minor) => minor.trim_end_matches('+').parse().with_context(|| {
                format!("cannot read the server's emulationMinor {minor:?}: expected a number")
            })?,
            None => binary.minor,
        };
        let emulated = minor != binary.minor;
        let number = if emulated { Version::new(binary.major, minor, 0) } else { binary };
        Ok(Self { reported: reported.to_owned(), number, emulated })
    }

    /// Whether the server is in a range, written as for [`Case::needs_version`](crate::Case::needs_version).
    pub fn is_in(&self, range: &str) -> Result<bool> {
        Ok(range.parse::<VersionRange>()?.contains(&self.number))
    }

    pub(crate) fn number(&self) -> &Version {
        &self.number
    }
}

impl fmt::Display for ServerVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reported)?;
        if self.emulated {
            write!(f, " (emulating {}.{})", self.number.major, self.number.minor)?;
        }
        Ok(())
    }
}

fn three_numbers(reported: &str) -> Option<Version> {
    let numbers = reported.trim_start_matches('v').split(['-', '+']).next()?;
    // A server built without version information reports v0.0.0, which is rejected.
    Version::parse(numbers).ok().filter(|version| version.major > 0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_vendor_tail_is_only_for_display() {
        for (reported, minor) in [
            ("v1.28.3-eks-4f4795d", "28+"),
            ("v1.28.3-gke.1200", "28"),
            ("v1.28.3+k3s1", ""),
            ("v1.28.3-gke.0100+a_b", ""),
        ] {
            let reply = json!({"gitVersion": reported, "minor": minor});
            let version = ServerVersion::from_reply(&reply).unwrap();
            assert_eq!(version.number, Version::new(1, 28, 3));
            assert_eq!(version.to_string(), reported);
        }
    }

    #[test]
    fn a_release_candidate_counts_as_its_release() {
        let version = ServerVersion::from_reply(&json!({"gitVersion": "v1.34.0-rc.1"})).unwrap();
        assert!(version.is_in(">=1.34").unwrap());
        assert!(!version.is_in("<1.34").unwrap());
    }

    #[test]
    fn gates_read_the_emulated_version_and_both_are_shown() {
        let reply = |minor| json!({"gitVersion": "v1.34.3", "emulationMinor": minor});
        let older = ServerVersion::from_reply(&reply("32")).unwrap();
        assert!(older.is_in("1.32").unwrap());
        assert_eq!(older.to_string(), "v1.34.3 (emulating 1.32)");

        let same = ServerVersion::from_reply(&reply("34")).unwrap();
        assert!(same.is_in("1.34.3").unwrap());
        assert_eq!(same.to_string(), "v1.34.3");
    }

    #[test]
    fn an_unreadable_version_is_quoted() {
        for (reply, quoted) in [
            (json!({"gitVersion": "nightly"}), "\"nightly\""),
            (json!({"gitVersion": "v1.30"}), "\"v1.30\""),
            (json!({"gitVersion": "v0.0.0-master+$Format:%h$"}), "v0.0.0-master"),
            (json!({"gitVersion": "v1.34.3", "emulationMinor": "old"}), "\"old\""),
            (json!({"major": "1"}), r#"{"major":"1"}"#),
        ] {
            let error = ServerVersion::from_reply(&reply).unwrap_err().to_string();
            assert!(error.contains(quoted), "{error}");
        }
    }
}
