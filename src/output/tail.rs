//! Keeps the last lines of a log, and shortens text for messages.

use std::{collections::VecDeque, time::Instant};

use super::secrets::scrub;

/// The approximate memory that a line needs besides its text, so that empty lines count towards the limit.
const LINE_OVERHEAD: usize = 48;

/// Marks the end of a text that was shortened.
pub(super) const CUT: &str = " [cut]";

#[derive(Clone)]
pub(crate) struct Line {
    pub at: Instant,
    pub text: String,
}

/// A buffer of timestamped lines that drops the oldest to stay within a size.
#[derive(Default)]
pub(crate) struct Tail {
    lines: VecDeque<Line>,
    room: usize,
    max_line: usize,
    dropped: usize,
    last_dropped: Option<Instant>,
}

impl Tail {
    pub fn new(max_bytes: usize) -> Self {
        Self { room: max_bytes, max_line: max_bytes / 4, ..Self::default() }
    }

    pub fn push(&mut self, text: &str) {
        let text = shorten(text, self.max_line);
        while self.room < text.len() + LINE_OVERHEAD {
            let Some(oldest) = self.lines.pop_front() else { return };
            self.room += oldest.text.len() + LINE_OVERHEAD;
            self.dropped += 1;
            self.last_dropped = Some(oldest.at);
        }
        self.room -= text.len() + LINE_OVERHEAD;
        self.lines.push_back(Line { at: Instant::now(), text });
    }

    /// The lines from `start` on. If some of them were dropped, the first line says so.
    pub fn since(&self, start: Instant) -> Vec<Line> {
        let mark = |at| Line { at, text: format!("[{} earlier lines cut]", self.dropped) };
        let kept = self.lines.iter().filter(|line| line.at >= start).cloned();
        self.last_dropped.filter(|at| *at >= start).map(mark).into_iter().chain(kept).collect()
    }

    /// All lines, after one that says how many were dropped, if any were.
    pub fn text(&self) -> String {
        let mark = (self.dropped > 0).then(|| format!("[{} earlier lines cut]\n", self.dropped));
        mark.into_iter().chain(self.lines.iter().map(|line| format!("{}\n", line.text))).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter()
    }
}

/// Cuts a text to `max_bytes` and marks the cut. It redacts first, as half a Secret value would not match.
pub(crate) fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let text = scrub(text);
    format!("{}{CUT}", &text[..text.floor_char_boundary(max_bytes)])
}

/// The end of a text, with a mark where it was cut.
pub(crate) fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    match lines.len().saturating_sub(count) {
        0 => lines.join("\n"),
        cut => format!("[{cut} earlier lines cut]\n{}", lines[cut..].join("\n")),
    }
}
