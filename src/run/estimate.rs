//! Says how far a long suite has got, and how long the rest will take.

use std::time::{Duration, Instant};

const EVERY: Duration = Duration::from_secs(20);

pub(super) struct Estimate {
    total: u32,
    done: u32,
    started: Option<Instant>,
    last_said: Option<Instant>,
}

impl Estimate {
    pub fn of(total: usize) -> Self {
        Self { total: total.try_into().unwrap_or(u32::MAX), done: 0, started: None, last_said: None }
    }

    pub fn begin_case(&mut self, now: Instant) {
        self.started.get_or_insert(now);
    }

    /// Returns a line to print, if one is due.
    pub fn end_case(&mut self, now: Instant) -> Option<String> {
        self.done += 1;
        let started = self.started?;
        if self.done >= self.total || now < self.last_said.unwrap_or(started) + EVERY {
            return None;
        }
        self.last_said = Some(now);
        let left = (now - started) * (self.total - self.done) / self.done;
        let left = humantime::format_duration(Duration::from_secs(left.as_secs().div_ceil(10) * 10));
        Some(format!("{} of {} cases are done; about {left} left", self.done, self.total))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_pace_so_far() {
        let (mut estimate, start) = (Estimate::of(8), Instant::now());
        estimate.begin_case(start);
        let said = [5, 30, 35].map(|seconds| estimate.end_case(start + Duration::from_secs(seconds)));
        assert_eq!(said, [None, Some("2 of 8 cases are done; about 1m 30s left".to_owned()), None]);
    }
}
