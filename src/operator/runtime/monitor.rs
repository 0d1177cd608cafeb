//! Collects the operator's log lines, and records each time that it exits.

use std::{sync::Mutex, time::Instant};

use tokio::sync::watch;

use super::panic::begins_a_panic;
use crate::output::{Line, Tail, shorten};

const MAX_LOG_BYTES: usize = 1 << 20;
const MAX_LINE_BYTES: usize = 4096;

/// One exit of the operator: a crash, or the removal of its pod or process.
#[derive(Clone)]
pub(crate) struct OperatorExit {
    pub at: Instant,
    /// False if the pod was deleted or the runner killed the process.
    pub is_crash: bool,
    pub node: Option<String>,
    pub what: String,
    /// Set once a case has failed because of this exit, or has caused it on purpose.
    is_claimed: bool,
}

pub(crate) struct Monitor {
    log: Mutex<Tail>,
    exits: watch::Sender<Vec<OperatorExit>>,
}

impl Monitor {
    pub(in crate::operator) fn new() -> Self {
        Self { log: Mutex::new(Tail::new(MAX_LOG_BYTES)), exits: watch::Sender::default() }
    }

    pub fn log_since(&self, start: Instant) -> Vec<Line> {
        self.log.lock().unwrap().since(start)
    }

    /// The operator's last log lines up to just after `moment`, since logs can arrive later than the exit.
    pub fn last_lines_at(&self, moment: Instant) -> String {
        let log = self.log.lock().unwrap();
        let latest = moment + std::time::Duration::from_millis(500);
        let lines: Vec<_> =
            log.iter().filter(|line| line.at <= latest).map(|line| line.text.as_str()).collect();
        last_with_their_cause(&lines).iter().map(|line| format!("\n    {line}")).collect()
    }

    /// Marks the exits that match `ours` as accounted for by a case, and returns them.
    pub fn claim(&self, ours: impl Fn(&OperatorExit) -> bool) -> Vec<OperatorExit> {
        let mut claimed = Vec::new();
        self.exits.send_if_modified(|exits| {
            for exit in exits.iter_mut().filter(|exit| ours(exit)) {
                exit.is_claimed = true;
                claimed.push(exit.clone());
            }
            false
        });
        claimed
    }

    pub fn unclaimed(&self) -> Vec<OperatorExit> {
        self.exits.borrow().iter().filter(|exit| !exit.is_claimed).cloned().collect()
    }

    /// How the operator has first crashed after `start`, if it has.
    pub fn crash_since(&self, start: Instant) -> Option<String> {
        let exits = self.exits.borrow();
        exits.iter().find(|exit| exit.is_crash && exit.at >= start).map(|exit| exit.what.clone())
    }

    pub fn has_exits(&self) -> bool {
        !self.exits.borrow().is_empty()
    }

    pub async fn wait_for(&self, matters: impl Fn(&OperatorExit) -> bool) {
        let _ = self.exits.subscribe().wait_for(|exits| exits.iter().any(&matters)).await;
    }

    pub(super) fn report(&self, is_crash: bool, node: Option<&str>, what: String) {
        let node = node.map(str::to_owned);
        let exit = OperatorExit { at: Instant::now(), is_crash, node, what, is_claimed: false };
        self.exits.send_modify(|exits| exits.push(exit));
    }

    /// Adds a piece of one stream. `pending` holds that stream's unfinished line.
    pub(super) fn add_output(&self, pending: &mut Vec<u8>, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            // Twice the limit is kept, so that a Secret's value that spans the cut is still redacted.
            pending.extend(&piece[..piece.len().min(2 * MAX_LINE_BYTES - pending.len())]);
            if piece.ends_with(b"\n") {
                self.end_line(pending);
            }
        }
    }

    pub(super) fn end_line(&self, pending: &mut Vec<u8>) {
        if !pending.trim_ascii().is_empty() {
            let line = shorten(String::from_utf8_lossy(pending).trim_end(), MAX_LINE_BYTES);
            self.log.lock().unwrap().push(&line);
        }
        pending.clear();
    }
}

/// Picks ten lines to show. Go and Rust print a panic's cause before a long stack, so the cause is kept.
fn last_with_their_cause<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    match lines.iter().rposition(|line| begins_a_panic(line)) {
        Some(cause) if lines.len() - cause > 10 => {
            [&lines[cause..cause + 5], &["[lines cut]"], &lines[lines.len() - 4..]].concat()
        }
        _ => lines[lines.len().saturating_sub(10)..].to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_does_not_push_out_its_cause() {
        let lines = [&["starting", "panic: nil map"][..], &["frame"; 50], &["exit"]].concat();
        let shown = last_with_their_cause(&lines);
        assert_eq!((shown[0], shown[9], shown.len()), ("panic: nil map", "exit", 10));
    }
}
