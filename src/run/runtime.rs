//! The tokio runtimes of a run.

use anyhow::Result;

use crate::output::{Warnings, secrets::Secrets};

/// Test binaries are debug builds, where deeply nested futures outgrow the usual 2 MiB.
pub(super) const STACK_BYTES: usize = 64 << 20;

/// Runs `work` on a new runtime, whose threads share this thread's Secret values and warnings.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // There are at least four threads, so that deadlines still fire when a case blocks its thread.
    let threads = std::thread::available_parallelism().map_or(4, |cores| cores.get().clamp(4, 16));
    let (secrets, warnings) = (Secrets::current(), Warnings::current());
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.on_thread_start(move || {
        secrets.attach();
        warnings.attach();
    });
    let runtime = builder.worker_threads(threads).thread_stack_size(STACK_BYTES).enable_all().build()?;
    let ended = runtime.block_on(work);
    // Dropping the runtime waits for every blocked thread, so another thread does that. None is detached, as
    // `shutdown_background` would do, because glibc can crash when it detaches a thread that is just ending.
    std::mem::forget(std::thread::spawn(move || drop(runtime)));
    ended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_thread_does_not_hold_up_the_end() {
        let (release, released) = std::sync::mpsc::channel();
        let (started, has_started) = tokio::sync::oneshot::channel();
        let work = async {
            tokio::task::spawn_blocking(move || started.send(()).map(|()| released.recv()));
            Ok(has_started.await?)
        };
        block_on(work).unwrap();
        assert!(release.send(()).is_ok(), "the thread had ended");
    }

    /// The crash is too rare to provoke, so this counts the call that it comes from.
    #[test]
    #[cfg(target_env = "gnu")]
    fn no_thread_is_detached() {
        thread_local!(static DETACHED: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
        // SAFETY: it replaces glibc's function in the unit tests, where a thread that is not detached only keeps its stack.
        #[unsafe(no_mangle)]
        extern "C" fn pthread_detach(_: nix::libc::pthread_t) -> nix::libc::c_int {
            DETACHED.set(DETACHED.get() + 1);
            0
        }
        drop(std::thread::spawn(|| ()));
        assert_eq!(DETACHED.take(), 1);
        block_on(async { Ok(()) }).unwrap();
        assert_eq!(DETACHED.get(), 0);
    }
}
