//! The project: its folder and its e2e.toml.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::file::ConfigFile;
use crate::{deadline::Scale, manifest};

/// The folder of e2e.toml, to which the paths in settings and cases are relative.
pub struct Project {
    dir: PathBuf,
    pub(super) file: ConfigFile,
}

impl Project {
    /// Opens the named settings file, or else e2e.toml in the current folder if there is one.
    pub(crate) fn open(config: Option<&Path>) -> Result<Self> {
        let path = config.unwrap_or(Path::new("e2e.toml"));
        let file = if config.is_some() || path.symlink_metadata().is_ok() {
            ConfigFile::read(path.to_owned())?
        } else {
            ConfigFile::default()
        };
        let absolute = std::path::absolute(path)?;
        let dir = absolute.parent().context("the settings file has no folder")?.canonicalize()?;
        Ok(Self { dir, file })
    }

    /// The project in the current folder, with settings that are not written yet.
    pub(crate) fn drafted(text: &str) -> Result<Self> {
        Ok(Self {
            dir: Path::new(".").canonicalize()?,
            file: ConfigFile { path: "e2e.toml".into(), text: text.to_owned() },
        })
    }

    /// The project's folder in the checkout of another commit. It has no settings of its own.
    pub(crate) fn at(dir: PathBuf) -> Self {
        Self { dir, file: ConfigFile::default() }
    }

    /// Reads the Kubernetes objects in a YAML or JSON file, or in a folder of them.
    pub fn read_objects(&self, path: impl AsRef<Path>) -> Result<Vec<Value>> {
        manifest::read_objects(&self.dir.join(path))
    }

    /// Reads only `timeout_scale`, so that `down` and `exec` work even when the rest of the file is wrong.
    pub(crate) fn timeout_scale(&self) -> Option<Scale> {
        self.file.value(&["timeout_scale"]).ok().flatten()
    }

    pub(crate) fn has_settings(&self) -> bool {
        !self.file.path.as_os_str().is_empty()
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn suite_table<T: DeserializeOwned>(&self, suite: &str) -> Result<Option<T>> {
        self.file.value(&["suite", suite])
    }

    /// Refuses an entry of `suites` that is none of `known`.
    pub(crate) fn check_listed_suites(&self, known: &[&str]) -> Result<()> {
        for name in self.file.root()?.suites.unwrap_or_default() {
            if !known.contains(&name.get_ref().as_str()) {
                let message = format!("there is no suite `{name}`; pick from {}", known.join(", "));
                return Err(self.file.error_at(name.span(), &message));
            }
        }
        Ok(())
    }

    /// Refuses a `[suite.NAME]` table that none of `readers` would read.
    pub(crate) fn check_suite_tables(&self, readers: &[&str]) -> Result<()> {
        let tables = self.file.root()?.suite;
        let Some(name) = tables.keys().find(|name| !readers.contains(&name.get_ref().as_str())) else {
            return Ok(());
        };
        let mut message = format!("no suite named `{name}` takes settings");
        if let [nearest] = manifest::nearest(name.get_ref(), readers.iter().copied(), 1)[..] {
            message = format!("{message}; did you mean `{nearest}`?");
        }
        Err(self.file.error_at(name.span(), &message))
    }
}
