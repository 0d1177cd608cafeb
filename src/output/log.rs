//! The captured log of a case.

use std::{
    collections::VecDeque,
    fmt::Display,
    sync::{Arc, Mutex},
    time::Instant,
};

use super::{Line, Tail, progress, secrets::Secrets};

const MAX_BYTES: usize = 256 * 1024;

/// The captured output of one case. Beyond `MAX_BYTES`, the oldest lines are dropped.
#[derive(Clone)]
pub(crate) struct CaseLog {
    pub started: Instant,
    /// With `--nocapture`, the name that marks this case's lines on the console.
    echo_as: Option<Arc<str>>,
    kept: Arc<Mutex<Tail>>,
    secrets: Secrets,
    /// The text of each recent error, with the file and line that it came from.
    errors: Arc<Mutex<VecDeque<(String, String)>>>,
}

impl CaseLog {
    pub fn new(echo_as: Option<&str>) -> Self {
        let kept = Arc::new(Mutex::new(Tail::new(MAX_BYTES)));
        Self {
            started: Instant::now(),
            echo_as: echo_as.map(Arc::from),
            kept,
            secrets: Secrets::current(),
            errors: Arc::default(),
        }
    }

    pub fn write(&self, message: impl Display) {
        // A case may log from its own thread, which does not have the run's Secret values attached yet.
        self.secrets.attach();
        let text = message.to_string();
        if let Some(name) = &self.echo_as {
            progress::note(format_args!("{name} {:>6.1}s {text}", self.started.elapsed().as_secs_f64()));
        }
        self.kept.lock().unwrap().push(&text);
    }

    /// Remembers where an error came from. The error itself is left as it is, since a case may inspect it.
    pub fn note_error(&self, error: impl Display, place: impl Display) {
        let mut errors = self.errors.lock().unwrap();
        errors.truncate(15);
        errors.push_front((error.to_string(), place.to_string()));
    }

    /// A line to append to a failure's reason, with the place of the latest error that the reason holds.
    pub fn place_of(&self, reason: &str) -> String {
        let errors = self.errors.lock().unwrap();
        let found = errors.iter().find(|(text, _)| reason.contains(text));
        found.map(|(_, place)| format!("\nat {place}")).unwrap_or_default()
    }

    pub fn lines(&self) -> Vec<Line> {
        self.kept.lock().unwrap().since(self.started)
    }

    pub fn text(&self) -> String {
        self.dated(&self.lines())
    }

    /// Formats lines from any source, each prefixed with the seconds since this case started.
    pub fn dated(&self, lines: &[Line]) -> String {
        lines.iter().map(|line| format!("{:>6.1}s {}\n", self.seconds_at(line.at), line.text)).collect()
    }

    pub fn seconds_at(&self, moment: Instant) -> f64 {
        (moment.duration_since(self.started).as_secs_f64() * 1000.0).round() / 1000.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_its_end_and_marks_the_cut() {
        let log = CaseLog::new(None);
        (0..50_000).for_each(|n| log.write(format_args!("line {n}")));
        log.write("é".repeat(MAX_BYTES));
        let text = log.text();
        assert!(text.len() < MAX_BYTES + 100);
        assert!(text.lines().next().unwrap().ends_with("earlier lines cut]"));
        assert!(text.contains("line 49999\n") && text.ends_with("é [cut]\n"));
    }
}
