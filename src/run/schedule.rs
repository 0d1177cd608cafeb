//! Decides when and where each case starts: in order, as far as threads and locks allow.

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

/// Calls `start(case, cluster, permit)` for each of the `chosen` cases once some cluster has a thread and the
/// case's locks free, and waits for all. A cluster runs one of the cases that take turns at a time.
///
/// If one of their tasks panics, the others still run, and the panic is the error.
pub(super) async fn run<F>(
    cases: &[Arc<Case>],
    chosen: Vec<usize>,
    clusters: usize,
    threads: usize,
    takes_turns: impl Fn(&Case) -> bool,
    mut start: impl FnMut(usize, usize, Permit) -> F,
) -> Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    let (freed, mut freeings) = mpsc::unbounded_channel();
    let (mut waiting, mut tasks) = (VecDeque::from(chosen), JoinSet::new());
    let mut running = vec![Vec::<usize>::new(); clusters];
    while !waiting.is_empty() {
        let next_on = |cluster: usize| {
            let fits = |(_, index): &(usize, &usize)| {
                let (case, others) = (&*cases[**index], running[cluster].iter().map(|other| &*cases[*other]));
                !(takes_turns(case) && others.clone().any(&takes_turns)) && has_room(others, case, threads)
            };
            let mut fitting = waiting.iter().enumerate().filter(fits);
            // A case that breaks a node mostly waits. On a copy, it leaves the processor to the first cluster's cases.
            let breaks_a_node = |(_, index): &(usize, &usize)| cases[**index].gates.node_faults;
            let breaking = fitting.clone().take_while(|_| cluster > 0).find(breaks_a_node);
            breaking.or_else(|| fitting.next()).map(|(position, index)| (position, *index, cluster))
        };
        if let Some((position, index, cluster)) = (0..clusters).find_map(next_on) {
            waiting.remove(position);
            running[cluster].push(index);
            tasks.spawn(start(index, cluster, Permit { index, freed: freed.clone() }));
        } else if let Some(index) = freeings.recv().await {
            running.iter_mut().for_each(|cluster| cluster.retain(|other| *other != index));
        }
    }
    let mut first_panic = Ok(());
    while let Some(ended) = tasks.join_next().await {
        first_panic = first_panic.and(ended);
    }
    first_panic.context("the runner panicked; please report it")
}

/// How many clusters, up to `most`, it takes to start all of these cases at once. More would stand idle.
pub(super) fn clusters_needed<'a>(
    cases: impl Iterator<Item = &'a Case>,
    threads: usize,
    most: usize,
) -> usize {
    let mut clusters = vec![Vec::<&Case>::new()];
    for case in cases {
        if clusters.iter().flatten().any(|other| case.runs_with(other)) {
            continue;
        }
        match clusters.iter().position(|cluster| has_room(cluster.iter().copied(), case, threads)) {
            Some(cluster) => clusters[cluster].push(case),
            None if clusters.len() < most => clusters.push(vec![case]),
            None => break,
        }
    }
    clusters.len()
}

fn has_room<'a>(mut running: impl ExactSizeIterator<Item = &'a Case>, case: &Case, threads: usize) -> bool {
    running.len() < threads
        && running.all(|other| {
            let differ_in_process = case.gates.operator
                && other.gates.operator
                && case.gates.own_operator != other.gates.own_operator;
            !case.alone && !other.alone && !differ_in_process && case.locks.is_disjoint(&other.locks)
        })
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// Returns, for each case in the order of starting, the names of the cases that are running at its start.
    async fn company(cases: Vec<Case>, threads: usize) -> Vec<String> {
        let cases: Vec<_> = cases.into_iter().map(Arc::new).collect();
        let (running, mut seen) = (Arc::new(Mutex::new(String::new())), Vec::new());
        let takes_turns = |case: &Case| case.policy.rank.is_some();
        run(&cases, (0..cases.len()).collect(), 1, threads, takes_turns, |index, _, permit| {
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
        let start = |index, _, permit| {
            let ended = ended.clone();
            async move {
                let _permit: Permit = permit;
                assert!(index != 0, "on purpose");
                ended.lock().unwrap().push(index);
            }
        };
        let error = run(&cases, vec![0, 1], 1, 1, |_| false, start).await.unwrap_err();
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
    async fn cases_that_take_turns_keep_their_order_and_block_no_other() {
        let mut cases = vec![case("a"), case("b"), case("c"), case("d")];
        cases[..3].iter_mut().for_each(|case| case.policy.rank = Some(0));
        assert_eq!(company(cases, 8).await, ["a", "ad", "b", "c"]);
    }

    #[tokio::test]
    async fn a_lone_case_has_no_company() {
        assert_eq!(company(vec![case("a"), case("b").alone(), case("c")], 8).await, ["a", "ac", "b"]);
    }

    #[tokio::test]
    async fn a_case_that_clashes_goes_to_another_cluster() {
        let cases = [case("a").lock("x"), case("b").alone(), case("c"), case("d").lock("x")].map(Arc::new);
        let mut places = Vec::new();
        let start = |index, cluster, permit: Permit| {
            places.push((index, cluster));
            async move { drop(permit) }
        };
        run(&cases, vec![0, 1, 2, 3], 3, 8, |_| false, start).await.unwrap();
        assert_eq!(places, [(0, 0), (2, 0), (1, 1), (3, 2)]);
        let needed = |count, threads, most| {
            clusters_needed(cases.iter().take(count).map(|case| &**case), threads, most)
        };
        assert_eq!(
            [needed(1, 8, 9), needed(3, 8, 9), needed(4, 8, 9), needed(4, 1, 9), needed(4, 8, 2)],
            [1, 2, 3, 4, 2]
        );
    }

    #[tokio::test]
    async fn one_thread_keeps_the_order() {
        assert_eq!(company(vec![case("a"), case("b").alone(), case("c")], 1).await, ["a", "b", "c"]);
    }
}
