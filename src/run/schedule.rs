//! Decides when each case starts: in order, as far as threads and locks allow.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Context, Result};
use tokio::{sync::mpsc, task::JoinSet};

use crate::case::Case;

/// A case's hold on a test thread and its locks. Dropping it frees them, even before the case's task ends.
pub(super) struct Permit {
    index: usize,
    freed: mpsc::UnboundedSender<usize>,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _ = self.freed.send(self.index);
    }
}

/// Calls `start` for each of the `chosen` cases once its locks and a thread are free, and waits for all.
///
/// If one of their tasks panics, the others still run, and the panic is the error.
pub(super) async fn run<F>(
    cases: &[Arc<Case>],
    chosen: Vec<usize>,
    threads: usize,
    mut start: impl FnMut(usize, Permit) -> F,
) -> Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    let (freed, mut freeings) = mpsc::unbounded_channel();
    let (mut waiting, mut running, mut tasks) = (VecDeque::from(chosen), Vec::new(), JoinSet::new());
    while !waiting.is_empty() {
        let can_start =
            |index: &usize| running.iter().all(|other: &usize| !clash(&cases[*index], &cases[*other]));
        let next = (running.len() < threads).then(|| waiting.iter().position(can_start)).flatten();
        if let Some(index) = next.and_then(|position| waiting.remove(position)) {
            running.push(index);
            tasks.spawn(start(index, Permit { index, freed: freed.clone() }));
        } else if let Some(index) = freeings.recv().await {
            running.retain(|other| *other != index);
        }
    }
    let mut first_panic = Ok(());
    while let Some(ended) = tasks.join_next().await {
        first_panic = first_panic.and(ended);
    }
    first_panic.context("the runner panicked; please report it")
}

fn clash(a: &Case, b: &Case) -> bool {
    a.alone || b.alone || !a.locks.is_disjoint(&b.locks)
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// Returns, for each case in the order of starting, the names of the cases that are running at its start.
    async fn company(cases: Vec<Case>, threads: usize) -> Vec<String> {
        let cases: Vec<_> = cases.into_iter().map(Arc::new).collect();
        let (running, mut seen) = (Arc::new(Mutex::new(String::new())), Vec::new());
        run(&cases, (0..cases.len()).collect(), threads, |index, permit| {
            let (running, name) = (running.clone(), cases[index].name.clone());
            running.lock().unwrap().push_str(&name);
            seen.push(running.lock().unwrap().clone());
            async move {
                running.lock().unwrap().retain(|other| !name.contains(other));
                drop(permit);
            }
        })
        .await
        .unwrap();
        seen
    }

    #[tokio::test]
    async fn a_panic_is_an_error_and_stops_no_other_case() {
        let (cases, ended) = ([case("a"), case("b")].map(Arc::new), Arc::new(Mutex::new(Vec::new())));
        let start = |index, permit| {
            let ended = ended.clone();
            async move {
                let _permit: Permit = permit;
                assert!(index != 0, "on purpose");
                ended.lock().unwrap().push(index);
            }
        };
        let error = run(&cases, vec![0, 1], 1, start).await.unwrap_err();
        assert!(format!("{error:#}").contains("on purpose"), "{error:#}");
        assert_eq!(*ended.lock().unwrap(), [1]);
    }

    fn case(name: &str) -> Case {
        Case::new(name, |_| async { Ok(()) })
    }

    #[tokio::test]
    async fn cases_with_a_common_lock_never_overlap_and_block_no_other() {
        let cases = vec![case("a").lock("x"), case("b").lock("x").lock("y"), case("c").lock("z")];
        assert_eq!(company(cases, 8).await, ["a", "ac", "b"]);
    }

    #[tokio::test]
    async fn a_lone_case_has_no_company() {
        assert_eq!(company(vec![case("a"), case("b").alone(), case("c")], 8).await, ["a", "ac", "b"]);
    }

    #[tokio::test]
    async fn one_thread_keeps_the_order() {
        assert_eq!(company(vec![case("a"), case("b").alone(), case("c")], 1).await, ["a", "b", "c"]);
    }
}
