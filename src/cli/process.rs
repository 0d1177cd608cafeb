//! Process-wide setup that both entry points do first.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Each watch and each followed log holds a socket, and macOS starts a process with room for 256.
/// This is the highest limit on open files that every macOS version allows.
const OPEN_FILES: u64 = 10_240;

pub(super) fn prepare() {
    crate::tools::tidy_no_proxy();
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // A failure is ignored, because a small run fits within the default limit.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(OPEN_FILES.min(hard)), hard);
    }
}
