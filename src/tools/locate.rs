//! Finds a program on PATH or in the cache, or else fetches it.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use semver::Version;
use which::which;

use super::{Cmd, Env, Program, cache};
use crate::{output::progress, version::VersionRange};

pub(crate) struct Located {
    pub path: PathBuf,
    pub version: Version,
}

#[derive(Clone, Copy)]
enum Source {
    Conda,
    Makers,
}

impl Program {
    /// Like [`find`](Self::find), but returns only the path.
    pub async fn locate(&self) -> Result<PathBuf> {
        Ok(self.find().await?.path)
    }

    /// Takes the program from PATH if its version fits, or else from the cache, conda-forge or upstream.
    pub async fn find(&self) -> Result<Located> {
        if let Some(located) = self.at_hand().await {
            return Ok(located);
        }
        // Several clusters may need the program at once. One fetches it, and the others then find it.
        let _fetching = cache::lock(&format!("fetch-{}", self.name)).await?;
        match self.in_cache() {
            Some(located) => Ok(located),
            None => Box::pin(self.fetch(conda().as_deref())).await,
        }
    }

    /// Says where `find` would take the program from, and fetches nothing.
    pub async fn whereabouts(&self) -> String {
        let (name, best) = (self.name, &self.versions[0]);
        let url = (self.release)(name, best).url;
        match (self.at_hand().await, conda()) {
            (Some(Located { path, version }), _) => format!("{name} {version} is {}", path.display()),
            (None, Some(_)) => format!("{name} {best} will come from conda-forge, or else from {url}"),
            (None, None) => format!("{name} {best} will come from {url}"),
        }
    }

    /// Looks on PATH and in the cache. A cached fallback version counts, or each run would fetch again.
    async fn at_hand(&self) -> Option<Located> {
        self.fitting_on_path().await.or_else(|| self.in_cache())
    }

    fn in_cache(&self) -> Option<Located> {
        self.offers().find_map(|(version, source)| {
            let path = self.path_in(&cache::entry_path(&self.entry(version, source)).ok()?, source);
            path.exists().then(|| Located { path, version: version.clone() })
        })
    }

    async fn fitting_on_path(&self) -> Option<Located> {
        let (path, fits) = (which(self.name).ok()?, self.fits.parse::<VersionRange>().ok()?);
        let ask = Cmd::new(&path).args(self.version_args).env(&self.env()).timeout(Duration::from_secs(10));
        let version = first_version(&ask.run().await.ok()?)?;
        fits.contains(&version).then_some(Located { path, version })
    }

    /// A source that lacks the program is not mentioned, unless all do.
    async fn fetch(&self, conda: Option<&Path>) -> Result<Located> {
        let located = progress::step(format!("Fetching {}", self.name), self.try_each_source(conda)).await?;
        let best = &self.versions[0];
        if located.version != *best {
            progress::note(format_args!(
                "No source has {} {best}, so {} is used.",
                self.name, located.version
            ));
        }
        Ok(located)
    }

    async fn try_each_source(&self, conda: Option<&Path>) -> Result<Located> {
        let mut failures = String::new();
        for (version, source) in self.offers() {
            let entry = self.entry(version, source);
            cache::drop_if_damaged(&entry, &self.path_in(Path::new(""), source)).await?;
            let fetched = match (source, conda) {
                (Source::Conda, None) => continue,
                (Source::Conda, Some(conda)) => {
                    cache::entry(&entry, |dir| self.install_with(conda, version, dir)).await
                }
                (Source::Makers, _) => cache::entry(&entry, |dir| self.download(version, dir)).await,
            };
            match fetched {
                Ok(dir) => return Ok(Located { path: self.path_in(&dir, source), version: version.clone() }),
                Err(error) => failures += &format!("\n{error:#}"),
            }
        }
        bail!("cannot get {} {}; you can put it on PATH yourself.{failures}", self.name, self.versions[0])
    }

    /// Each version from each source, in the order in which they are tried.
    fn offers(&self) -> impl Iterator<Item = (&Version, Source)> {
        self.versions.iter().flat_map(|version| [(version, Source::Conda), (version, Source::Makers)])
    }

    fn entry(&self, version: &Version, source: Source) -> String {
        match source {
            Source::Conda => format!("conda-{}-{version}", self.conda_package_of(version)),
            Source::Makers => format!("release-{}-{version}", self.name),
        }
    }

    fn path_in(&self, entry: &Path, source: Source) -> PathBuf {
        match source {
            Source::Conda => entry.join("env/bin").join(self.name),
            Source::Makers => entry.join(self.name),
        }
    }

    async fn install_with(&self, conda: &Path, version: &Version, dir: PathBuf) -> Result<()> {
        let package = self.conda_package_of(version);
        let install = async {
            let root = cache::folder("conda")?;
            let _one_at_a_time = cache::lock("conda").await?;
            let private = Env::default()
                .set("MAMBA_ROOT_PREFIX", &root)
                .set("CONDA_PKGS_DIRS", root.join("pkgs"))
                .set("CONDA_REGISTER_ENVS", "false")
                .set("MAMBA_REGISTER_ENVS", "false");
            let create = Cmd::new(conda).args(["create", "--yes", "--quiet", "--no-deps"]).env(&private);
            let create = create.args(["--override-channels", "--channel=conda-forge"]);
            create.flag("prefix", dir.join("env")).arg(format!("{package}=={version}")).run().await?;
            ensure!(self.path_in(&dir, Source::Conda).exists(), "the package has no {}", self.name);
            anyhow::Ok(())
        };
        install.await.with_context(|| format!("cannot get {package} {version} from conda-forge"))
    }

    async fn download(&self, version: &Version, dir: PathBuf) -> Result<()> {
        let (name, release) = (self.name, (self.release)(self.name, version));
        tokio::task::spawn_blocking(move || release.save(name, &dir)).await?
    }
}

fn conda() -> Option<PathBuf> {
    which("micromamba").or_else(|_| which("conda")).ok()
}

fn first_version(text: &str) -> Option<Version> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::{super::download::Release, *};

    #[test]
    fn versions_are_found_in_what_programs_print() {
        for (printed, version) in [
            ("kind v0.31.0 go1.25.5 linux/amd64", "0.31.0"),
            ("etcd Version: 3.4.16\nGo Version: go1.16.4", "3.4.16"),
            ("Client Version: v1.32.4-dispatcher\nKustomize Version: v5.5.0", "1.32.4"),
            (r#"version.Info{Major:"1", Minor:"9", GitVersion:"v1.9.8"}"#, "1.9.8"),
            ("CoreDNS-1.8.4\nlinux/amd64", "1.8.4"),
        ] {
            assert_eq!(first_version(printed).unwrap().to_string(), version);
        }
    }

    #[tokio::test]
    async fn when_no_source_has_it_the_error_has_what_each_one_said() {
        let program = Program {
            name: "no-such-program",
            conda_package: "no-such-package",
            release: |_, version| Release::with_checksum(format!("http://127.0.0.1:1/{version}"), "sum"),
            ..Program::kind()
        };
        let error = program.fetch(Some(Path::new("false"))).await.err().unwrap().to_string();
        let said = ["0.33.0 from conda-forge", "1/0.33.0.sum", "0.31.0 from conda-forge", "1/0.31.0.sum"];
        assert!(said.map(|part| error.find(part).expect(&error)).is_sorted(), "{error}");
    }
}
