//! Calls that block their thread, such as those on files and processes.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work` after tokio has moved this thread's other tasks away, so it delays no watch or deadline.
///
/// Unlike `spawn_blocking`, it can borrow and it works in `Drop`. It cannot be cancelled, so long work
/// that would delay Ctrl-C belongs in `spawn_blocking`.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_go_on_while_the_only_worker_blocks() {
        let (sender, receiver) = std::sync::mpsc::channel();
        let blocked = tokio::spawn(async move {
            tokio::spawn(async move { sender.send(()) });
            blocking(|| receiver.recv_timeout(std::time::Duration::from_mins(1)))
        });
        assert_eq!(blocked.await.unwrap(), Ok(()));
    }
}
