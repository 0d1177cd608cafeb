//! Runs the versions, as many at once as `--clusters` allows, and keeps the report up to date.

use std::sync::{
    Mutex,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::{Result, anyhow};

use super::{on_version::Job, runtime, turn::Turns};
use crate::{
    output::{Warnings, secrets::Secrets},
    report::Report,
};

pub(super) fn run(job: Job<'_>) -> Result<Report> {
    let Job { settings, plan, interrupt, .. } = job;
    let (targets, clusters) = (&settings.targets, settings.clusters);
    // An "unfinished" report is written first, so that a killed run leaves no earlier green report behind.
    let report =
        Report::new(plan.shard.clone(), targets.iter().map(|target| job.unfinished(target)).collect());
    report.write(&settings.artifacts)?;

    let (report, next, reds) = (Mutex::new(report), AtomicUsize::default(), AtomicUsize::default());
    let turns = Turns::default();
    let work = || async {
        while let index = next.fetch_add(1, Ordering::SeqCst)
            && let turn = turns.number(index)
            && let Some(target) = targets.get(index).filter(|_| interrupt.signal().is_none())
        {
            let result = if settings.args.fail_fast && reds.load(Ordering::SeqCst) > 0 {
                job.left_out(target)
            } else {
                job.run(target, share(clusters, targets.len(), index), turn).await
            };
            reds.fetch_add(result.is_red().into(), Ordering::SeqCst);
            let mut report = report.lock().unwrap();
            report.runs[index] = result;
            report.write(&settings.artifacts)?;
        }
        Ok(())
    };
    // Versions that run at once have a runtime each, because warnings are collected by thread.
    let secrets = Secrets::current();
    let worker = || {
        secrets.attach();
        Warnings::default().attach();
        runtime::block_on(work())
    };
    std::thread::scope(|scope| {
        let spawn =
            |_| std::thread::Builder::new().stack_size(runtime::STACK_BYTES).spawn_scoped(scope, worker);
        let workers: Vec<_> = (0..clusters.min(targets.len())).map(spawn).collect();
        let panicked = |_| anyhow!("the runner panicked; please report it");
        // All are joined even after an error, because glibc can crash when it detaches a thread that is just ending.
        let ended: Vec<_> = workers.into_iter().map(|worker| worker?.join().map_err(panicked)?).collect();
        ended.into_iter().collect::<Result<()>>()
    })?;
    Ok(report.into_inner().unwrap())
}

/// How many clusters one version may have. Those that are left over once each version has one are shared out.
fn share(clusters: usize, versions: usize, index: usize) -> usize {
    (clusters / versions + usize::from(index < clusters % versions)).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_versions_that_run_at_once_use_all_clusters_and_no_more() {
        for (clusters, versions) in
            (1..8).flat_map(|clusters| (1..8).map(move |versions| (clusters, versions)))
        {
            let used: usize = (0..clusters.min(versions)).map(|index| share(clusters, versions, index)).sum();
            assert_eq!(used, clusters, "with {versions} versions");
        }
    }
}
