use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::{Context, Result};
use semver::Version;
use serde::Deserialize;

use crate::version::WantedVersion;

pub(crate) static PINS: LazyLock<Pins> =
    LazyLock::new(|| toml::from_str(include_str!("../../scripts/pins.toml")).expect("the pins are tested"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pins {
    pub kind: Version,
    pub etcd: Version,
    pub coredns: Version,
    pub helm: Version,
    pub default_kubernetes: WantedVersion,
    pub probe_image: String,
    kubernetes: Vec<Version>,
    node_images: BTreeMap<Version, String>,
}

impl Pins {
    /// The release whose programs to fetch. An exact one need not be pinned.
    pub fn release(&self, wanted: WantedVersion, oldest: &Version) -> Result<Version> {
        let release = wanted.exact().or_else(|| wanted.newest_of(&self.kubernetes).cloned());
        release.filter(|release| release >= oldest).with_context(|| self.no_release(wanted, oldest))
    }

    pub fn default_release(&self) -> Version {
        self.default_kubernetes.newest_of(&self.kubernetes).expect("the default is pinned").clone()
    }

    pub fn no_release(&self, wanted: WantedVersion, oldest: &Version) -> String {
        let known = listed(self.kubernetes.iter().filter(|release| *release >= oldest));
        format!("Kubernetes {wanted} cannot be had for this provider; these can: {known}")
    }

    pub fn published_node_image(&self, wanted: WantedVersion) -> Result<String> {
        let version = wanted.newest_of(self.node_images.keys()).with_context(|| {
            format!(
                "no published node image is pinned for Kubernetes {wanted}; these are: {}. For another, \
                 name its image in a kind configuration, or use --provider bare",
                listed(self.node_images.keys())
            )
        })?;
        Ok(format!("kindest/node:v{version}@{}", self.node_images[version]))
    }
}

fn listed<'a>(versions: impl Iterator<Item = &'a Version>) -> String {
    versions.map(Version::to_string).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minor_picks_a_published_image_by_digest() {
        let image = PINS.published_node_image(PINS.default_kubernetes).unwrap();
        assert_eq!(image.strip_prefix("kindest/node:v1.34.3@sha256:").unwrap().len(), 64);
        let error = PINS.published_node_image("1.30.3".parse().unwrap()).unwrap_err().to_string();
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
