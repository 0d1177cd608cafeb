//! What both entry points set for the whole process before anything else happens.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Each watch and each followed log holds a socket, and macOS starts a process with room for 256.
/// This is the most that every macOS allows.
const OPEN_FILES: u64 = 10_240;

pub(super) fn prepare() {
    crate::tools::tidy_no_proxy();
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If this is refused, a small run still fits.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(OPEN_FILES.min(hard)), hard);
    }
}
