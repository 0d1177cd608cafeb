//! The programs that the runner needs: which versions will do, and where each is published.

use semver::Version;

use super::{Env, PINS, download::Release};

pub(crate) struct Program {
    pub(super) name: &'static str,
    /// The versions to fetch, the best one first.
    pub(super) versions: Vec<Version>,
    /// The range of versions that is accepted for a copy found on PATH.
    pub(super) fits: String,
    pub(super) version_args: &'static [&'static str],
    pub(super) conda_package: &'static str,
    pub(super) release: fn(&str, &Version) -> Release,
}

impl Program {
    /// The `kind` program, in any version that the runner supports.
    pub fn kind() -> Self {
        Self::kind_from(PINS.kind.last().expect("kind is pinned"))
    }

    /// The `kind` program, in version `oldest` or later.
    pub fn kind_from(oldest: &Version) -> Self {
        Self {
            name: "kind",
            versions: PINS.kind.iter().filter(|version| *version >= oldest).cloned().collect(),
            fits: format!(">={oldest}"),
            version_args: &["version"],
            conda_package: "kubernetes-kind",
            release: |_, version| {
                let base = format!("https://github.com/kubernetes-sigs/kind/releases/download/v{version}");
                Release::with_checksum(format!("{base}/kind-{}", platform("-")), "sha256sum")
            },
        }
    }

    pub fn etcd() -> Self {
        Self {
            name: "etcd",
            versions: PINS.etcd.clone(),
            fits: format!(">={}, <3.6", PINS.etcd.last().expect("etcd is pinned")),
            version_args: &["--version"],
            conda_package: "etcd",
            release: |_, version| {
                let base = format!("https://github.com/etcd-io/etcd/releases/download/v{version}");
                let url = format!("{base}/etcd-v{version}-{}.tar.gz", platform("-"));
                Release { url, checksums: format!("{base}/SHA256SUMS") }
            },
        }
    }

    pub fn coredns() -> Self {
        Self {
            name: "coredns",
            versions: vec![PINS.coredns.clone()],
            fits: PINS.coredns.to_string(),
            version_args: &["-version"],
            conda_package: "coredns",
            release: |_, version| {
                let base = format!("https://github.com/coredns/coredns/releases/download/v{version}");
                Release::with_checksum(format!("{base}/coredns_{version}_{}.tgz", platform("_")), "sha256")
            },
        }
    }

    pub fn helm() -> Self {
        Self {
            name: "helm",
            versions: vec![PINS.helm.clone()],
            fits: ">=3.10, <5.0".to_owned(),
            version_args: &["version", "--short"],
            conda_package: "kubernetes-helm",
            release: |_, version| {
                let url = format!("https://get.helm.sh/helm-v{version}-{}.tar.gz", platform("-"));
                Release::with_checksum(url, "sha256sum")
            },
        }
    }

    /// One of Kubernetes' own programs, at exactly this version.
    pub fn kubernetes(name: &'static str, version: &Version) -> Self {
        Self {
            name,
            versions: vec![version.clone()],
            fits: version.to_string(),
            version_args: match name {
                "kubectl" => &["version", "--client"],
                "kubeadm" => &["version", "--output=short"],
                _ => &["--version"],
            },
            conda_package: match name {
                "kubectl" => "kubernetes-client",
                "kubeadm" | "kubelet" | "kube-proxy" => "kubernetes-node",
                _ => "kubernetes-server",
            },
            release: |name, version| {
                let url = format!("https://dl.k8s.io/release/v{version}/bin/{}/{name}", platform("/"));
                Release::with_checksum(url, "sha256")
            },
        }
    }

    /// A kubectl within one minor version of the server, as Kubernetes supports.
    ///
    /// Not every source has every patch release, so nearby pinned releases serve as fallbacks.
    pub fn kubectl_for(server: &Version) -> Self {
        let fits = format!(">=1.{}, <=1.{}", server.minor.saturating_sub(1), server.minor + 1);
        let mut versions = vec![server.clone()];
        if !PINS.is_pinned(server) {
            versions.extend(PINS.releases_near(server));
        }
        Self { fits, versions, ..Self::kubernetes("kubectl", server) }
    }

    /// The environment variables that the program needs in order to start on this machine.
    pub fn env(&self) -> Env {
        self.env_on(std::env::consts::ARCH)
    }

    fn env_on(&self, processor: &str) -> Env {
        match (self.name, processor) {
            // etcd 3.4 calls arm64 experimental, and exits there unless told to go on.
            ("etcd", "aarch64") => Env::default().set("ETCD_UNSUPPORTED_ARCH", "arm64"),
            _ => Env::default(),
        }
    }

    pub(super) fn conda_package_of(&self, version: &Version) -> &'static str {
        // Before 1.17, conda-forge has all of Kubernetes in one package.
        let is_of_kubernetes = self.name.starts_with("kube");
        if is_of_kubernetes && version.minor < 17 { "kubernetes" } else { self.conda_package }
    }
}

/// This machine's GOOS and GOARCH, as release URLs spell them.
fn platform(separator: &str) -> String {
    let system = std::env::consts::OS.replace("macos", "darwin");
    let processor = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    [system, processor].join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubectl_that_is_not_pinned_has_the_nearest_pinned_ones_behind_it() {
        let versions = |server: &str| {
            let kubectl = Program::kubectl_for(&server.parse().unwrap());
            kubectl.versions.iter().map(Version::to_string).collect::<Vec<_>>()
        };
        assert_eq!(versions("1.31.14"), ["1.31.14", "1.31.4", "1.32.3", "1.30.3"]);
        assert_eq!(versions("1.35.8"), ["1.35.8", "1.34.3"]);
        assert_eq!(versions("1.34.3"), ["1.34.3"]);
    }

    #[test]
    fn etcd_is_told_to_run_on_arm64() {
        let told = |processor| Program::etcd().env_on(processor).get("ETCD_UNSUPPORTED_ARCH");
        assert_eq!((told("aarch64").as_deref(), told("x86_64")), (Some("arm64"), None));
    }
}
