//! Ranges of versions, such as `<1.13.11 || >=1.14, <1.14.7`.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use derive_more::Display;
use semver::{Comparator, Op, Version, VersionReq};

/// Alternatives joined by `||`, each a list of comparisons joined by commas.
#[derive(Clone, Debug, Display)]
#[display("{text}")]
pub(crate) struct VersionRange {
    text: String,
    alternatives: Vec<VersionReq>,
}

impl VersionRange {
    pub fn contains(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|alternative| alternative.matches(version))
    }
}

impl FromStr for VersionRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let alternatives = text.split("||").map(alternative).collect::<Result<_>>().with_context(|| {
            format!("bad version range {text:?} (a valid example: \"<1.13.11 || >=1.14, <1.14.7\")")
        })?;
        Ok(Self { text: text.trim().to_owned(), alternatives })
    }
}

fn alternative(text: &str) -> Result<VersionReq> {
    let comparators = text.split(',').map(comparison).collect::<Result<_>>()?;
    let request = VersionReq { comparators };
    // An empty range would skip its case on every server, for ever.
    ensure!(can_match(&request), "no version is in {:?}; `||` joins alternatives", text.trim());
    Ok(request)
}

fn comparison(text: &str) -> Result<Comparator> {
    let text = text.trim();
    let number = text.trim_start_matches(['<', '>', '=']);
    let operator = match &text[..text.len() - number.len()] {
        // semver would read a bare 1.28 as ^1.28, which includes every later 1.x.
        "" => "=",
        operator => operator,
    };
    let comparator: Comparator = format!("{operator}{}", number.trim().trim_start_matches('v')).parse()?;
    ensure!(
        comparator.minor.is_some() && comparator.pre.is_empty() && comparator.op != Op::Wildcard,
        "{text:?} must name MAJOR.MINOR or MAJOR.MINOR.PATCH"
    );
    Ok(comparator)
}

/// Whether any version is in the range. The lowest is at or just above a bound, so only those are tried.
fn can_match(request: &VersionReq) -> bool {
    let near_bounds = request.comparators.iter().flat_map(|bound| {
        let (minor, patch) = (bound.minor.unwrap_or(0), bound.patch.unwrap_or(0));
        [(minor, patch), (minor, patch.saturating_add(1)), (minor.saturating_add(1), 0), (0, 0)]
            .map(|(minor, patch)| Version::new(bound.major, minor, patch))
    });
    near_bounds.into_iter().any(|version| request.matches(&version))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn contains(range: &str, (minor, patch): (u64, u64)) -> bool {
        range.parse::<VersionRange>().unwrap().contains(&Version::new(1, minor, patch))
    }

    #[test]
    fn a_bare_minor_means_that_minor_alone() {
        assert!(contains("1.28", (28, 9)));
        assert!(!contains("1.28", (29, 0)));
        assert!(contains("<=v1.28", (28, 9)));
        assert!(!contains("> 1.28", (28, 9)));
    }

    #[test]
    fn bad_ranges_are_refused() {
        for range in ["", "1", "new", "^1.28", ">=1.34.0-rc.1", ">=1.2 <1.3", "1.2 ||", "<1.13, >1.14"] {
            let error = range.parse::<VersionRange>().unwrap_err().to_string();
            assert!(error.contains(&format!("{range:?}")), "{error}");
        }
    }

    fn version() -> impl Strategy<Value = (u64, u64)> {
        (1..6u64, 0..4u64)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(78420),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_bound_splits_all_versions_in_two(v in version(), (minor, patch) in version(), short: bool) {
            let bound = if short { format!("1.{minor}") } else { format!("1.{minor}.{patch}") };
            let holds = |operator| contains(&format!("{operator}{bound}"), v);
            prop_assert_ne!(holds(">="), holds("<"));
            prop_assert_ne!(holds(">"), holds("<="));
            prop_assert_eq!(holds(""), holds(">=") && holds("<="));
        }

        #[test]
        fn ranges_agree_with_comparing_numbers(v in version(), a in version(), b in version(), c in version()) {
            let range = format!(">=1.{}.{}, <1.{}.{} || 1.{}.{}", a.0, a.1, b.0, b.1, c.0, c.1);
            if a < b {
                prop_assert_eq!(contains(&range, v), (a <= v && v < b) || v == c);
            } else {
                prop_assert!(range.parse::<VersionRange>().is_err());
            }
        }

        #[test]
        fn no_text_panics(text in "[0-9v<>=|,. é*-]{0,16}") {
            if let Ok(range) = text.parse::<VersionRange>() {
                prop_assert_eq!(range.to_string(), text.trim());
            }
        }
    }
}
