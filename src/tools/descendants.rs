//! Finds the descendants of a command that have left its process group, as `timeout` and `setsid` do.
//!
//! Their parent may be gone, so they are known by a variable that they have inherited. This needs /proc.

use std::{
    collections::HashSet,
    fs,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, UNIX_EPOCH},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs_core::{FromRead, process::Stat};

/// The name of a variable that one command has, and no other on this machine.
pub(super) struct Mark(String);

impl Mark {
    pub fn new() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let (count, now) = (COUNT.fetch_add(1, Ordering::Relaxed), UNIX_EPOCH.elapsed().unwrap_or_default());
        Self(format!("KIND_E2E_COMMAND_{}_{count}_{}", std::process::id(), now.as_millis()))
    }

    pub fn variable(&self) -> &str {
        &self.0
    }

    /// The processes that have the mark or are in `group`, and their descendants, apart from the group's leader.
    pub fn processes(&self, group: i32) -> Vec<Descendant> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all: Vec<_> =
            entries.filter_map(|entry| stat_of(entry.file_name().to_str()?.parse().ok()?)).collect();
        let wanted = format!("{}=1", self.0);
        let has_mark = |stat: &Stat| {
            let variables = fs::read(format!("/proc/{}/environ", stat.pid)).unwrap_or_default();
            String::from_utf8_lossy(&variables).contains(&wanted)
        };
        let known = all.iter().filter(|stat| stat.pgrp == group || has_mark(stat));
        let mut found: HashSet<_> = known.map(|stat| stat.pid).collect();
        // A process that has cleared its environment is still known by its parent.
        while let Some(child) =
            all.iter().find(|stat| found.contains(&stat.ppid) && !found.contains(&stat.pid))
        {
            found.insert(child.pid);
        }
        let ours = all.iter().filter(|stat| found.contains(&stat.pid) && stat.pid != group);
        ours.map(|stat| Descendant {
            pid: stat.pid,
            born: stat.starttime,
            is_in_the_group: stat.pgrp == group,
        })
        .collect()
    }
}

/// The processor time that a process and its children have used so far.
pub(crate) fn processor_time(pid: i32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    // Linux counts it in hundredths of a second on every architecture.
    let own = stat_of(pid).map_or(0, |stat| (stat.utime + stat.stime) * 10);
    let children = children.split_whitespace().filter_map(|child| child.parse().ok());
    Duration::from_millis(own) + children.map(processor_time).sum::<Duration>()
}

/// A process, known by its start time too, so that another with the same id is never signalled.
pub(super) struct Descendant {
    pid: i32,
    born: u64,
    pub is_in_the_group: bool,
}

impl Descendant {
    pub fn is_running(&self) -> bool {
        stat_of(self.pid).is_some_and(|stat| stat.starttime == self.born)
    }

    /// Returns whether the process was still running.
    pub fn signal(&self, signal: Signal) -> bool {
        self.is_running() && kill(Pid::from_raw(self.pid), signal).is_ok()
    }
}

fn stat_of(pid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok().filter(|stat| stat.state != 'Z')
}
