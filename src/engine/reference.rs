//! Converting image names between their short and fully qualified forms.

/// The name under which containerd looks an image up: with its registry, and a digest or else a tag.
pub(crate) fn full_name(image: &str) -> String {
    let (named, digest) =
        image.split_once('@').map_or((image, None), |(named, digest)| (named, Some(digest)));
    let (repository, tag) =
        named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, "latest"));
    let (registry, path) = repository
        .split_once('/')
        .filter(|(first, _)| first.contains(['.', ':']) || *first == "localhost")
        .unwrap_or(("docker.io", repository));
    let registry = if registry == "index.docker.io" { "docker.io" } else { registry };
    let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
    let version = digest.map_or_else(|| format!(":{tag}"), |digest| format!("@{digest}"));
    format!("{registry}/{library}{path}{version}")
}

/// The name as people write it. Podman lists an image that it has built under `localhost/`.
pub(super) fn short_name(image: &str) -> &str {
    let prefixes = ["localhost/", "docker.io/library/", "docker.io/"];
    prefixes.into_iter().find_map(|prefix| image.strip_prefix(prefix)).unwrap_or(image)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_containerd_does_it() {
        for (written, full) in [
            ("op", "docker.io/library/op:latest"),
            ("op:e2e", "docker.io/library/op:e2e"),
            ("team/op", "docker.io/team/op:latest"),
            ("docker.io/op:1", "docker.io/library/op:1"),
            ("index.docker.io/team/op:1", "docker.io/team/op:1"),
            ("localhost/op:1", "localhost/op:1"),
            ("registry:5000/op", "registry:5000/op:latest"),
            ("op:1@sha256:ab", "docker.io/library/op@sha256:ab"),
            ("example.com:5000/a/op@sha256:ab", "example.com:5000/a/op@sha256:ab"),
        ] {
            assert_eq!(full_name(written), full);
        }
    }
}
