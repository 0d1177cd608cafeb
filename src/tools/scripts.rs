//! The scripts/ folder, embedded so that an installed command needs no checkout.

use std::path::PathBuf;

use anyhow::Result;
use include_dir::{Dir, DirEntry, include_dir};

use super::{Cmd, cache};

static SCRIPTS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scripts");

/// The path of a script on disk. The first use extracts the embedded scripts into the cache.
pub(crate) async fn path(script: &str) -> Result<PathBuf> {
    let name = format!("scripts-{}", fingerprint(&[""]));
    cache::drop_if_damaged(&name, script.as_ref()).await?;
    Ok(cache::entry(&name, |dir| async { Ok(super::blocking(|| SCRIPTS.extract(dir))?) }).await?.join(script))
}

pub(crate) async fn command(script: &str) -> Result<Cmd> {
    Ok(Cmd::new("bash").arg(path(script).await?))
}

/// A hash of the embedded files whose paths start with one of `prefixes`.
pub(crate) fn fingerprint(prefixes: &[&str]) -> String {
    let mut pending: Vec<_> = SCRIPTS.entries().iter().collect();
    let mut inputs = Vec::new();
    while let Some(entry) = pending.pop() {
        match entry {
            DirEntry::Dir(dir) => pending.extend(dir.entries()),
            DirEntry::File(file) if prefixes.iter().any(|prefix| file.path().starts_with(prefix)) => {
                inputs.extend([file.path().as_os_str().as_encoded_bytes(), file.contents()]);
            }
            DirEntry::File(_) => {}
        }
    }
    cache::fingerprint(inputs)
}
