use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use semver::Version;

use super::{Cmd, Env, PINS, cache, download::Release};
use crate::{event::progress, version::VersionRange};

/// A program that the runner needs: which versions will do, and where the pinned one comes from.
pub(crate) struct Program {
    name: &'static str,
    version: Version,
    fits: String,
    version_args: &'static [&'static str],
    conda_package: &'static str,
    release: Release,
}

impl Program {
    pub fn kind() -> Self {
        let version = PINS.kind.clone();
        let url = format!(
            "https://github.com/kubernetes-sigs/kind/releases/download/v{version}/kind-{}",
            platform("-")
        );
        Self {
            name: "kind",
            fits: format!(">={version}"),
            version,
            version_args: &["version"],
            conda_package: "kubernetes-kind",
            release: Release { checksums: format!("{url}.sha256sum"), url },
        }
    }

    pub fn etcd() -> Self {
        let version = PINS.etcd.clone();
        let base = format!("https://github.com/etcd-io/etcd/releases/download/v{version}");
        let url = format!("{base}/etcd-v{version}-{}.tar.gz", platform("-"));
        Self {
            name: "etcd",
            fits: format!(">={version}, <3.6"),
            version,
            version_args: &["--version"],
            conda_package: "etcd",
            release: Release { url, checksums: format!("{base}/SHA256SUMS") },
        }
    }

    pub fn coredns() -> Self {
        let version = PINS.coredns.clone();
        let base = format!("https://github.com/coredns/coredns/releases/download/v{version}");
        let url = format!("{base}/coredns_{version}_{}.tgz", platform("_"));
        Self {
            name: "coredns",
            fits: version.to_string(),
            version,
            version_args: &["-version"],
            conda_package: "coredns",
            release: Release { checksums: format!("{url}.sha256"), url },
        }
    }

    /// Helm 4 takes only plugins as post-renderers.
    pub fn helm() -> Self {
        let version = PINS.helm.clone();
        let url = format!("https://get.helm.sh/helm-v{version}-{}.tar.gz", platform("-"));
        Self {
            name: "helm",
            fits: ">=3.10, <4.0".to_owned(),
            version,
            version_args: &["version", "--short"],
            conda_package: "kubernetes-helm",
            release: Release { checksums: format!("{url}.sha256sum"), url },
        }
    }

    /// One of Kubernetes' own programs, at exactly this version.
    pub fn kubernetes(name: &'static str, version: &Version) -> Self {
        let url = format!("https://dl.k8s.io/release/v{version}/bin/{}/{name}", platform("/"));
        Self {
            name,
            version: version.clone(),
            fits: version.to_string(),
            version_args: match name {
                "kubectl" => &["version", "--client"],
                "kubeadm" => &["version", "--output=short"],
                _ => &["--version"],
            },
            conda_package: match name {
                _ if version.minor < 17 => "kubernetes",
                "kubectl" => "kubernetes-client",
                "kubeadm" | "kubelet" | "kube-proxy" => "kubernetes-node",
                _ => "kubernetes-server",
            },
            release: Release { checksums: format!("{url}.sha256"), url },
        }
    }

    /// A kubectl within one minor version of the server, as Kubernetes supports.
    pub fn kubectl_for(server: &Version) -> Self {
        let fits = format!(">=1.{}, <=1.{}", server.minor.saturating_sub(1), server.minor + 1);
        Self { fits, ..Self::kubernetes("kubectl", server) }
    }

    /// From PATH if the version there fits, and else from the cache, fetching it if need be.
    pub async fn locate(&self) -> Result<PathBuf> {
        if let Some(path) = self.fitting_on_path().await {
            return Ok(path);
        }
        let folder = match conda() {
            Some(conda) => self.install_with(conda).await,
            None => self.download().await,
        };
        let advice = || format!("cannot get {} {}; you can put it on PATH yourself", self.name, self.version);
        let path = folder.with_context(advice)?.join(self.name);
        ensure!(path.exists(), advice());
        Ok(path)
    }

    /// Says where `locate` would take it from, and fetches nothing.
    pub async fn whereabouts(&self) -> String {
        match (self.fitting_on_path().await, conda()) {
            (Some(path), _) => format!("{} is {}", self.name, path.display()),
            (None, Some(_)) => {
                format!("{} {} comes from conda-forge, unless it is cached", self.name, self.version)
            }
            (None, None) => {
                format!("{} {} comes from {}, unless it is cached", self.name, self.version, self.release.url)
            }
        }
    }

    async fn fitting_on_path(&self) -> Option<PathBuf> {
        let (path, fits) = (on_path(self.name)?, self.fits.parse::<VersionRange>().ok()?);
        fits.contains(&self.version_of(&path).await?).then_some(path)
    }

    async fn version_of(&self, path: &Path) -> Option<Version> {
        first_version(
            &Cmd::new(path).args(self.version_args).timeout(Duration::from_secs(10)).run().await.ok()?,
        )
    }

    async fn install_with(&self, conda: PathBuf) -> Result<PathBuf> {
        let (package, version) = (self.conda_package, &self.version);
        let install = |dir: PathBuf| async move {
            let root = cache::folder("conda")?;
            let _one_at_a_time = cache::lock("conda").await?;
            let private = Env::default()
                .set("MAMBA_ROOT_PREFIX", &root)
                .set("CONDA_PKGS_DIRS", root.join("pkgs"))
                .set("CONDA_REGISTER_ENVS", "false")
                .set("MAMBA_REGISTER_ENVS", "false");
            Cmd::new(conda)
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--no-deps",
                    "--override-channels",
                    "--channel=conda-forge",
                ])
                .flag("prefix", dir.join("env"))
                .arg(format!("{package}=={version}"))
                .env(&private)
                .run()
                .await
                .map(drop)
        };
        let label = format!("Fetching {package} {version} from conda-forge");
        let name = format!("conda-{package}-{version}");
        Ok(cache::entry(&name, |dir| progress::step(label, install(dir))).await?.join("env/bin"))
    }

    async fn download(&self) -> Result<PathBuf> {
        let (name, release) = (self.name, self.release.clone());
        let label = format!("Downloading {}", release.url);
        let save = |dir: PathBuf| async move {
            tokio::task::spawn_blocking(move || release.save(name, &dir)).await?
        };
        cache::entry(&format!("release-{name}-{}", self.version), |dir| progress::step(label, save(dir)))
            .await
    }
}

fn conda() -> Option<PathBuf> {
    on_path("micromamba").or_else(|| on_path("conda"))
}

pub(crate) fn on_path(name: &str) -> Option<PathBuf> {
    let runs = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found = std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(runs)?;
    std::path::absolute(found).ok()
}

/// The system and the processor, in Go's words.
fn platform(separator: &str) -> String {
    let system = std::env::consts::OS.replace("macos", "darwin");
    let processor = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    [system, processor].join(separator)
}

fn first_version(text: &str) -> Option<Version> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
