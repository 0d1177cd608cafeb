//! The cache folder, which holds fetched programs, the private container engine and the state of clusters.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// Where the cache is. It may not exist yet.
pub(crate) fn root() -> Result<PathBuf> {
    Ok(match std::env::var_os("E2E_CACHE_DIR").filter(|dir| !dir.is_empty()) {
        Some(dir) => std::path::absolute(dir)?,
        None => dirs::cache_dir().context("there is no home folder; set E2E_CACHE_DIR")?.join("kind-e2e"),
    })
}

/// A folder in the cache that only this user can enter.
pub(crate) fn folder(name: &str) -> Result<PathBuf> {
    let path = root()?.join(name);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).with_context(|| {
        format!("cannot create {}; set E2E_CACHE_DIR to a folder that you can write", path.display())
    })?;
    Ok(path)
}

/// Takes a lock, if nobody holds it. It lasts until the file closes or the process dies.
pub(crate) fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {}", path.display())),
    }
}

/// Waits for a named lock. It polls, so that a signal can end the wait.
pub(crate) async fn lock(name: &str) -> Result<File> {
    let path = folder("locks")?.join(name);
    loop {
        if let Some(held) = try_lock(&path)? {
            return Ok(held);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Where [`entry`] keeps `name`. It may not exist.
pub(crate) fn entry_path(name: &str) -> Result<PathBuf> {
    Ok(root()?.join("store").join(name))
}

/// Returns the cached folder `name`. On first use `fill` writes a draft, which is then renamed into place.
pub(crate) async fn entry<F>(name: &str, fill: impl FnOnce(PathBuf) -> F) -> Result<PathBuf>
where
    F: Future<Output = Result<()>>,
{
    folder("store")?;
    let path = entry_path(name)?;
    let _held = lock(name).await?;
    if !path.exists() {
        let draft = path.with_file_name(format!("{name}.partial"));
        if draft.exists() {
            super::blocking(|| fs::remove_dir_all(&draft))?;
        }
        fs::create_dir(&draft)?;
        fill(draft.clone()).await.inspect_err(|_| _ = fs::remove_dir(&draft))?;
        fs::rename(draft, &path)?;
    }
    Ok(path)
}

/// Removes the entry `name` if its file `needed` is gone, as after a cleaner has been through the cache.
pub(crate) async fn drop_if_damaged(name: &str, needed: &Path) -> Result<()> {
    let (path, _held) = (entry_path(name)?, lock(name).await?);
    if path.exists() && !path.join(needed).exists() {
        super::blocking(|| fs::remove_dir_all(&path))
            .with_context(|| format!("{} is damaged; delete it", path.display()))?;
    }
    Ok(())
}

/// A short hash of a list of inputs, for use in names and cache keys.
pub(crate) fn fingerprint(inputs: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    inputs.into_iter().for_each(|input| hash.update(Sha256::digest(input)));
    hex(&hash.finalize()[..6])
}

pub(crate) fn sha256(mut file: &File) -> io::Result<String> {
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 20]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..length]);
    }
    Ok(hex(&hash.finalize()))
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
