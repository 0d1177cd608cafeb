//! Downloads a program's upstream release, and verifies it against the published checksum.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use ureq::tls::{RootCerts, TlsConfig};

use super::cache::{hex, sha256};
use crate::deadline;

#[derive(Clone)]
pub(super) struct Release {
    /// The URL of the binary, or of a gzipped tar archive that holds it.
    pub url: String,
    pub checksums: String,
}

impl Release {
    /// A release whose checksum is published at `<url>.<ending>`.
    pub fn with_checksum(url: String, ending: &str) -> Self {
        Self { checksums: format!("{url}.{ending}"), url }
    }

    pub fn save(&self, program: &str, dir: &Path) -> Result<()> {
        let file_name = self.url.rsplit('/').next().unwrap_or_default();
        let listing = io::read_to_string(get(&self.checksums)?.take(1 << 20))?;
        let expected = checksum_in(&listing, file_name)
            .with_context(|| format!("{} has no SHA-256 checksum for {file_name}", self.checksums))?;

        let mut file = tempfile::tempfile_in(dir)?;
        io::copy(&mut get(&self.url)?, &mut file).with_context(|| format!("cannot download {}", self.url))?;
        file.rewind()?;
        let actual = sha256(&file)?;
        ensure!(
            actual.eq_ignore_ascii_case(expected),
            "{} has the checksum {actual}, but its makers published {expected}; it was not installed. \
             Try again, and check any proxy in between",
            self.url
        );
        file.rewind()?;

        let path = dir.join(program);
        if file_name.ends_with("gz") {
            extract(file, program, &path)?;
        } else {
            io::copy(&mut file, &mut File::create(&path)?)?;
        }
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
    }
}

#[allow(deprecated, reason = "ring is kube's default too, and it builds without CMake")]
pub(crate) fn crypto_provider() -> rustls::crypto::CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // X25519 goes first: each watch opens a connection, and a P-384 handshake takes ring milliseconds.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}

/// 128 random bits, in hex.
pub(crate) fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).context("the system gives no random numbers")?;
    Ok(hex(&bytes))
}

fn get(url: &str) -> Result<impl Read> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(crypto_provider()));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(deadline::scaled(Duration::from_secs(30))))
        .timeout_global(Some(deadline::scaled(Duration::from_mins(20))));
    let reply =
        config.build().new_agent().get(url).call().with_context(|| format!("cannot download {url}"))?;
    Ok(reply.into_body().into_reader())
}

/// Reads a lone checksum, or the line for one file in the output of `sha256sum`.
fn checksum_in<'a>(listing: &'a str, file_name: &str) -> Option<&'a str> {
    listing.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next().filter(|word| word.len() == 64)?;
        words.next().is_none_or(|path| path.rsplit(['/', '*']).next() == Some(file_name)).then_some(checksum)
    })
}

fn extract(archive: File, program: &str, to: &Path) -> Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(program) {
            io::copy(&mut entry, &mut File::create(to)?)?;
            return Ok(());
        }
    }
    bail!("the archive holds no {program}")
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
    };

    use sha2::{Digest, Sha256};

    use super::*;

    const TOOL: &[u8] = b"#!/bin/sh\necho fetched\n";

    /// Serves a file and its checksums over HTTP on loopback, and fetches `tool` from there.
    fn fetch(file_name: &str, file: Option<Vec<u8>>, checksums: String) -> (Result<()>, tempfile::TempDir) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().take(2).flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body = if request[0].contains("/sums") {
                    Some(checksums.clone().into_bytes())
                } else {
                    file.clone()
                };
                let (status, body) = body.map_or((404, Vec::new()), |body| (200, body));
                write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        let dir = tempfile::tempdir().unwrap();
        let release = Release { url: format!("{base}/{file_name}"), checksums: format!("{base}/sums") };
        (release.save("tool", dir.path()), dir)
    }

    fn sum(bytes: &[u8]) -> String {
        hex(&Sha256::digest(bytes))
    }

    #[test]
    fn a_program_arrives_executable_alone_or_from_an_archive() {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        for (path, content) in [("v1/toolctl", &b"other"[..]), ("v1/tool", TOOL)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, content).unwrap();
        }
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let listing = format!("{}  other.tar.gz\n{}  tool.tar.gz\n", sum(b"other"), sum(&archive));

        for (result, dir) in
            [fetch("tool", Some(TOOL.into()), sum(TOOL)), fetch("tool.tar.gz", Some(archive), listing)]
        {
            result.unwrap();
            let path = dir.path().join("tool");
            assert_eq!(fs::read(&path).unwrap(), TOOL);
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o755);
        }
    }

    #[test]
    fn nothing_is_installed_unless_the_checksum_matches() {
        for (file, checksums, cause) in [
            (Some(b"tampered".to_vec()), sum(TOOL), "its makers published"),
            (Some(TOOL.to_vec()), "<html>Sign in</html>".to_owned(), "no SHA-256 checksum"),
            (None, sum(TOOL), "404"),
        ] {
            let (result, dir) = fetch("tool", file, checksums);
            let error = format!("{:#}", result.unwrap_err());
            assert!(error.contains(cause), "{error}");
            assert_eq!(dir.path().read_dir().unwrap().count(), 0);
        }
    }
}
