//! What the tests have reached of a Go operator, and coverage.out, which `go tool cover` and Codecov read.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use regex::regex;
use serde::{Deserialize, Serialize};

pub(super) const FILE: &str = "coverage.out";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Coverage {
    statements: u64,
    reached: u64,
    /// Each function that nothing has reached, as `file:line name`.
    unreached: BTreeSet<String>,
    /// The local processes that have ended without writing their counters, as by a panic.
    lost_processes: usize,
    /// The text of coverage.out.
    #[serde(skip)]
    pub(super) profile: String,
}

impl Coverage {
    /// `functions` is what `go tool covdata func` prints.
    pub fn new(profile: String, functions: &str, lost_processes: usize) -> Self {
        let unreached = regex!(r"(?m)^(.+:\d+):\s+(\S+)\s+0\.0%$").captures_iter(functions);
        let unreached = unreached.map(|found| format!("{} {}", &found[1], &found[2])).collect();
        let (mut statements, mut reached) = (0, 0);
        for (block, count) in blocks(&profile) {
            let size = block.rsplit(' ').next().and_then(|size| size.parse().ok()).unwrap_or(0);
            (statements, reached) = (statements + size, reached + if count > 0 { size } else { 0 });
        }
        Self { statements, reached, unreached, lost_processes, profile }
    }

    pub(super) fn merge(self, other: Self) -> Self {
        let mut profile = "mode: atomic\n".to_owned();
        for (block, count) in blocks(&format!("{}\n{}", self.profile, other.profile)) {
            let _ = writeln!(profile, "{block} {count}");
        }
        Self {
            unreached: &self.unreached & &other.unreached,
            ..Self::new(profile, "", self.lost_processes + other.lost_processes)
        }
    }

    pub fn total(&self) -> String {
        let percent = 100.0 * self.reached as f64 / self.statements.max(1) as f64;
        let lost = match self.lost_processes {
            0 => String::new(),
            count => format!(" The counters of {count} of its processes are missing, as after a panic."),
        };
        format!(
            "The tests reached {percent:.1}% of the operator's statements, {} of {}.{lost}",
            self.reached, self.statements
        )
    }

    /// The unreached functions of the packages and files that are named as controllers are, or else all that are not generated.
    pub(super) fn unreached_in_controllers(&self) -> Vec<&str> {
        // Every path begins with the module's, which may have the word too.
        let files = || blocks(&self.profile).into_keys().chain(self.unreached.iter().map(String::as_str));
        let shared = |one: &str, other: &str| {
            one.split_inclusive('/')
                .zip(other.split_inclusive('/'))
                .take_while(|(a, b)| a == b)
                .map(|(a, _)| a.len())
                .sum()
        };
        let module = files().min().zip(files().max()).map_or(0, |(first, last)| shared(first, last));
        let is_of_a_controller =
            |name: &str| regex!(r"^[^:]*(controller|reconcil)").is_match(&name[module..]);
        let has_controllers = files().any(is_of_a_controller);
        let written =
            self.unreached.iter().filter(|name| !regex!(r"zz_generated|\.pb\.go|/generated/").is_match(name));
        written
            .filter(|name| !has_controllers || is_of_a_controller(name))
            .map(|name| &name[module..])
            .collect()
    }
}

/// Each block of a profile, with its number of statements at its end, and how often it has run.
fn blocks(profile: &str) -> BTreeMap<&str, u64> {
    let mut counts = BTreeMap::new();
    for (block, count) in profile.lines().filter_map(|line| line.trim_end().rsplit_once(' ')) {
        if let Ok(count) = count.parse::<u64>() {
            *counts.entry(block).or_default() += count;
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_shard_has_reached_is_reached() {
        let shard = |counts: [u8; 3]| {
            let blocks = [("controller/a.go", "A"), ("controller/b.go", "B"), ("main.go", "main")]
                .into_iter()
                .zip(counts);
            let profile: String = blocks
                .clone()
                .map(|((file, _), count)| format!("x.io/my-controller/{file}:1.1,2.2 2 {count}\n"))
                .collect();
            let functions: String = blocks
                .map(|((file, name), count)| {
                    format!("x.io/my-controller/{file}:1:\t{name}\t\t{}.0%\n", 100 * count.min(1))
                })
                .collect();
            Coverage::new(format!("mode: atomic\n{profile}"), &functions, 0)
        };
        assert_eq!(
            shard([0, 0, 0]).unreached_in_controllers(),
            ["controller/a.go:1 A", "controller/b.go:1 B"]
        );
        let merged = shard([0, 0, 2]).merge(shard([1, 0, 3]));
        assert_eq!(merged.total(), "The tests reached 66.7% of the operator's statements, 4 of 6.");
        assert_eq!(merged.unreached_in_controllers(), ["controller/b.go:1 B"]);
        assert!(
            merged.profile.starts_with("mode: atomic\n") && merged.profile.ends_with("main.go:1.1,2.2 2 5\n")
        );
    }
}
