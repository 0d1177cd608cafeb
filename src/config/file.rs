//! The top level of e2e.toml, and errors that point into it.

use std::{collections::BTreeMap, ops::Range, path::PathBuf, time::Duration};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IgnoredAny, IntoDeserializer},
};
use toml::{Spanned, de::DeTable};

use super::{
    EngineChoice, ProviderName, Tests, clusters::Clusters, kuttl::KuttlTable, operator::OperatorTable,
};
use crate::{deadline::Scale, manifest, version::WantedVersion};

const FORMAT: u32 = 1;

/// The settings of kind-e2e. Paths are relative to this file.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Root {
    /// The format of this file, which is 1.
    pub(super) format: Option<u32>,
    /// The suites of a run with no filter. The default is all of them.
    #[cfg_attr(test, schemars(with = "Option<Vec<String>>"))]
    pub(super) suites: Option<Vec<Spanned<String>>>,
    /// Where the cluster comes from.
    pub(super) provider: Option<ProviderName>,
    /// The Kubernetes versions to run on, such as "1.34".
    #[cfg_attr(test, schemars(with = "serde_json::Value", extend("type" = ["string", "array"], "items" = {"type": "string"})))]
    pub(super) k8s: Versions,
    /// How many clusters may run at once.
    pub(super) clusters: Option<Clusters>,
    /// The kind configuration file.
    pub(super) kind_config: Option<PathBuf>,
    /// The container engine for kind.
    pub(super) engine: Option<EngineChoice>,
    /// On the provider `bare`, pods are scheduled and turn ready, and claims bind, although nothing runs.
    pub(super) simulate_pods: bool,
    /// Where the reports go.
    pub(super) artifacts: Option<PathBuf>,
    /// The deadline of a case that sets none of its own, such as "5m".
    pub(super) timeout: Option<Time>,
    /// The deadline of one wait, such as "2m".
    pub(super) wait_timeout: Option<Time>,
    /// Multiplies every deadline, for a slow or busy machine.
    #[cfg_attr(test, schemars(with = "Option<f64>"))]
    pub(super) timeout_scale: Option<Scale>,
    /// A BusyBox image that the nodes can run.
    pub(super) probe_image: Option<String>,
    /// Fails on each warning that says that something was not checked, or that the operator misbehaved. The default is true.
    pub(super) strict: Option<bool>,
    pub(super) operator: Option<OperatorTable>,
    pub(super) kuttl: KuttlTable,
    /// Suites that another framework runs.
    pub(super) tests: Vec<Tests>,
    /// The settings of each suite that takes some.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, serde_json::Value>"))]
    pub(super) suite: BTreeMap<Spanned<String>, IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
pub(crate) struct Time(pub Duration);

impl TryFrom<String> for Time {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        parse_time(&text).map(Self)
    }
}

pub(super) fn parse_time(text: &str) -> Result<Duration> {
    humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero() && *time <= Duration::from_hours(7 * 24))
        .with_context(|| format!("{text:?} is not a usable time; write one like 90s or 5m, up to 7d"))
}

/// One version, or a list of them.
#[derive(Default)]
pub(super) struct Versions(pub Vec<WantedVersion>);

impl<'de> Deserialize<'de> for Versions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) => values,
            value => vec![value],
        };
        let read = |value: toml::Value| {
            value.try_into().map_err(|error: toml::de::Error| de::Error::custom(error.message()))
        };
        values.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }
}

/// Reads a TOML file other than e2e.toml. Its errors also show the line and suggest a fix.
pub(crate) fn read_toml<T: DeserializeOwned>(path: PathBuf) -> Result<T> {
    let file = ConfigFile::read(path)?;
    toml::from_str(&file.text).map_err(|error| file.explain(&error))
}

#[derive(Default)]
pub(super) struct ConfigFile {
    /// Empty if the project has no e2e.toml.
    pub path: PathBuf,
    pub text: String,
}

impl ConfigFile {
    pub fn read(path: PathBuf) -> Result<Self> {
        Ok(Self { text: manifest::read_text(&path)?, path })
    }

    pub fn root(&self) -> Result<Root> {
        // The format is checked first, because a later one may have keys that would be reported as typos.
        let format = self.value::<u32>(&["format"])?.unwrap_or(FORMAT);
        ensure!(
            format == FORMAT,
            "{} has format {format}, and this kind-e2e reads format {FORMAT}; upgrade kind-e2e",
            self.path.display()
        );
        toml::from_str(&self.text).map_err(|error| self.explain(&error))
    }

    /// Reads the value under a path of keys, if the file has it.
    pub fn value<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<Option<T>> {
        let table = DeTable::parse(&self.text).map_err(|error| self.explain(&error))?;
        let first = table.get_ref().get(keys[0]);
        let found = keys[1..].iter().fold(first, |value, key| value?.get_ref().get(*key));
        let read = found.map(|value| T::deserialize(value.clone().into_deserializer()));
        read.transpose().map_err(|error| self.explain(&error))
    }

    pub fn error_at(&self, span: Range<usize>, message: &str) -> Error {
        let index = self.text.as_bytes().iter().take(span.start).filter(|byte| **byte == b'\n').count();
        let line = self.text.lines().nth(index).unwrap_or_default().trim();
        anyhow!("{}:{}: {message}\n    {line}", self.path.display(), index + 1)
    }

    fn explain(&self, error: &toml::de::Error) -> Error {
        let mut message = error.message().trim().to_owned();
        // This parses serde's message, which reads: unknown field `typed`, expected one of `a`, `b`
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        if message.starts_with("unknown ")
            && let Some(typed) = quoted.next()
            && let [nearest] = manifest::nearest(typed, quoted, 1)[..]
        {
            message += &if strsim::jaro_winkler(typed, nearest) > 0.7 {
                format!("; did you mean `{nearest}`?")
            } else {
                "; a key belongs to the last [table] above it".to_owned()
            };
        }
        self.error_at(error.span().unwrap_or_default(), &message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root(text: &str) -> Result<Root> {
        ConfigFile { path: "e2e.toml".into(), text: text.to_owned() }.root()
    }

    #[test]
    fn mistakes_get_their_line_and_fix() {
        for (text, expected) in [
            ("\ntimeuot = '5m'", ["e2e.toml:2:", "did you mean `timeout`?"]),
            ("provider = 'kinds'", ["e2e.toml:1:", "did you mean `kind`?"]),
            ("k8s = '1.30'\nk8s = '1.31'", ["e2e.toml:2:", "duplicate"]),
            ("k8s = 1.30", ["k8s = 1.30", "put the version in quotes"]),
            ("k8s = ['1.31', 1.30]", ["e2e.toml:1:", "put the version in quotes"]),
            ("[operator]\ntimeout = '5m'", ["e2e.toml:2:", "the last [table] above it"]),
            ("timeout_scale = 0", ["e2e.toml:1:", "from 0.01 to 1000"]),
            ("timeout = '5'", ["e2e.toml:1:", "like 90s or 5m"]),
            ("[operator]\nmanifest = []", ["e2e.toml:2:", "did you mean `manifests`?"]),
            ("format = 2\nnew_key = 1", ["format 2", "upgrade"]),
        ] {
            let error = root(text).err().unwrap().to_string();
            assert!(expected.iter().all(|part| error.contains(part)), "{error}");
        }
    }

    #[test]
    fn k8s_takes_one_version_or_several() {
        assert_eq!(root("k8s = '1.30'").unwrap().k8s.0[0].to_string(), "1.30");
        assert_eq!(root("k8s = ['1.30', '1.9.8']").unwrap().k8s.0.len(), 2);
    }
}
