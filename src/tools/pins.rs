//! The pinned versions of programs and images, from scripts/pins.toml.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::{Context, Result};
use itertools::Itertools;
use semver::Version;
use serde::Deserialize;

use crate::version::WantedVersion;

pub(crate) static PINS: LazyLock<Pins> =
    LazyLock::new(|| toml::from_str(include_str!("../../scripts/pins.toml")).expect("the pins are tested"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pins {
    pub kind: Vec<Version>,
    pub etcd: Vec<Version>,
    pub coredns: Version,
    pub helm: Version,
    pub default_kubernetes: WantedVersion,
    pub probe_image: String,
    kubernetes: Vec<Version>,
    /// Node image digests, keyed by the oldest kind whose `kind load` works with them, then by Kubernetes.
    node_images: BTreeMap<Version, BTreeMap<Version, String>>,
}

impl Pins {
    /// The Kubernetes release whose binaries to fetch. An exact patch version need not be pinned.
    pub fn release(&self, wanted: WantedVersion, oldest: &Version) -> Result<Version> {
        let release = wanted.exact().or_else(|| wanted.newest_of(&self.kubernetes).cloned());
        release.filter(|release| release >= oldest).with_context(|| self.no_release(wanted, oldest))
    }

    pub fn default_release(&self) -> Version {
        self.default_kubernetes.newest_of(&self.kubernetes).expect("the default is pinned").clone()
    }

    pub fn no_release(&self, wanted: WantedVersion, oldest: &Version) -> String {
        let known = self.kubernetes.iter().filter(|release| *release >= oldest).join(", ");
        format!("Kubernetes {wanted} cannot be had for this provider; these can: {known}")
    }

    pub fn is_pinned(&self, release: &Version) -> bool {
        self.kubernetes.contains(release)
    }

    /// The pinned releases within one minor version: those of the same minor first, then the newest.
    pub fn releases_near(&self, version: &Version) -> Vec<Version> {
        let distance = |release: &Version| release.minor.abs_diff(version.minor);
        let near = self.kubernetes.iter().rev().filter(|near| distance(near) <= 1);
        near.cloned().sorted_by_key(distance).collect()
    }

    /// The kindest/node image for a version. A minor prefers its newest patch that this `kind` can load into.
    pub fn published_node_image(&self, wanted: WantedVersion, kind: &Version) -> Result<String> {
        let all: BTreeMap<_, _> = self.node_images.values().flatten().collect();
        let loadable = self.node_images.range(..=kind).flat_map(|(_, images)| images.keys());
        let version = wanted.newest_of(loadable).or_else(|| wanted.newest_of(all.keys().copied()));
        let version = version.with_context(|| {
            format!(
                "no published node image is pinned for Kubernetes {wanted}; these are: {}. For another, \
                 name its image in a kind configuration, or use --provider bare",
                all.keys().join(", ")
            )
        })?;
        Ok(format!("kindest/node:v{version}@{}", all[version]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minor_picks_a_published_image_by_digest() {
        let image = |wanted: &str, kind| {
            PINS.published_node_image(wanted.parse().unwrap(), &Version::new(0, kind, 0))
        };
        for (wanted, kind, patch) in [
            ("1.34", 31, "1.34.3"),
            ("1.34", 33, "1.34.11"),
            ("1.34.3", 33, "1.34.3"),
            ("1.35.0", 33, "1.35.0"),
            ("1.34.11", 31, "1.34.11"),
            ("1.36", 31, "1.36.4"),
            ("1.37", 33, "1.37.0"),
            ("1.30", 33, "1.30.13"),
        ] {
            let image = image(wanted, kind).unwrap();
            assert_eq!(
                image.strip_prefix(&format!("kindest/node:v{patch}@sha256:")).expect(&image).len(),
                64
            );
        }
        let error = image("1.30.3", 33).unwrap_err().to_string();
        assert!(error.contains("these are: 1.30.13, 1.31.14"), "{error}");
    }

    #[test]
    fn a_release_that_is_too_old_lists_those_that_are_not() {
        let oldest = Version::new(1, 30, 0);
        assert_eq!(PINS.release("1.31".parse().unwrap(), &oldest).unwrap(), Version::new(1, 31, 4));
        let error = PINS.release("1.15.4".parse().unwrap(), &oldest).unwrap_err().to_string();
        assert!(error.contains("these can: 1.30.3, 1.31.4"), "{error}");
    }
}
