//! Shows a child files at paths of its own, in a mount namespace, and changes nothing on the machine.
//!
//! A path that the machine lacks has nowhere to be mounted. So its nearest folder is replaced, for the child, by a
//! copy in which each entry leads to the real one.

use std::{
    collections::BTreeMap,
    ffi::CString,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// The steps are worked out beforehand, because a child may not allocate between fork and exec.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(crate) struct Mounts {
    /// Each source and target, and whether the child can do without it.
    binds: Vec<(CString, CString, bool)>,
    /// The copy of `/`, if one is needed.
    root: Option<CString>,
    dir: CString,
    _copies: TempDir,
}

fn c_string(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn make_like(model: &Path, path: &Path) -> Result<()> {
    fs::create_dir_all(if model.is_dir() { path } else { path.parent().unwrap_or(path) })?;
    Ok(if model.is_dir() { Ok(()) } else { fs::write(path, "") }?)
}

impl Mounts {
    /// `wanted` has each path in the child with what is to be there. `dir` is the child's working directory.
    pub fn new(wanted: &BTreeMap<PathBuf, PathBuf>, dir: &Path, scratch: &Path) -> Result<Self> {
        let (copies, mut binds, mut root) = (tempfile::tempdir_in(scratch)?, Vec::new(), None);
        let mut missing = BTreeMap::<PathBuf, Vec<_>>::new();
        for (target, source) in wanted {
            let near =
                target.ancestors().find(|path| path.exists()).context("a mount's path must be absolute")?;
            match target.strip_prefix(near)? {
                rest if rest.as_os_str().is_empty() => {
                    binds.push((c_string(source)?, c_string(target)?, false))
                }
                rest => missing.entry(near.canonicalize()?).or_default().push((source, rest)),
            }
        }
        // The deepest folder comes first, so that the copies of those above it have its mounts.
        for (index, (folder, mounts)) in missing.iter().rev().enumerate() {
            let copy = copies.path().join(index.to_string());
            fs::create_dir(&copy)?;
            for entry in
                folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))?.flatten()
            {
                let (real, own) = (entry.path(), copy.join(entry.file_name()));
                if let Ok(link) = real.read_link() {
                    symlink(link, own)?;
                } else {
                    make_like(&real, &own)?;
                    binds.push((c_string(&real)?, c_string(&own)?, true));
                }
            }
            for (source, rest) in mounts {
                make_like(source, &copy.join(rest))?;
                binds.push((c_string(source)?, c_string(&copy.join(rest))?, false));
            }
            match folder.parent() {
                Some(_) => binds.push((c_string(&copy)?, c_string(folder)?, false)),
                None => root = Some(c_string(&copy)?),
            }
        }
        Ok(Self { binds, root, dir: c_string(dir)?, _copies: copies })
    }

    /// Runs in the child, between fork and exec, once it has a mount namespace.
    #[cfg(target_os = "linux")]
    pub(super) fn enter(&self) -> nix::Result<()> {
        use nix::{
            mount::{MsFlags, mount},
            unistd::{chdir, chroot},
        };
        const NONE: Option<&std::ffi::CStr> = None;

        // Without this, the machine would see the mounts too.
        mount(NONE, c"/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
        for (source, target, is_optional) in &self.binds {
            let bound = mount(Some(&**source), &**target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE);
            bound.or_else(|error| if *is_optional { Ok(()) } else { Err(error) })?;
        }
        self.root.iter().try_for_each(|root| chroot(&**root))?;
        chdir(&*self.dir)
    }
}
