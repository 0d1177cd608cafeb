use std::{
    collections::VecDeque,
    fmt::Display,
    sync::{Arc, Mutex},
    time::Instant,
};

const MAX_BYTES: usize = 256 * 1024;

/// The captured output of one case. Past a limit, the oldest lines go.
#[derive(Clone)]
pub(crate) struct CaseLog {
    started: Instant,
    /// With `--nocapture`, the name that marks this case's lines on the console.
    echo_as: Option<Arc<str>>,
    kept: Arc<Mutex<Kept>>,
}

#[derive(Default)]
struct Kept {
    lines: VecDeque<String>,
    bytes: usize,
    dropped: usize,
}

impl CaseLog {
    pub fn new(echo_as: Option<&str>) -> Self {
        Self { started: Instant::now(), echo_as: echo_as.map(Arc::from), kept: Arc::default() }
    }

    pub fn write(&self, message: impl Display) {
        let mut line = format!("{:>6.1}s {message}\n", self.started.elapsed().as_secs_f64());
        if let Some(name) = &self.echo_as {
            eprint!("{name} {line}");
        }
        if line.len() > MAX_BYTES / 2 {
            line.truncate(line.floor_char_boundary(MAX_BYTES / 2));
            line.push_str(" [cut]\n");
        }
        let mut kept = self.kept.lock().unwrap();
        kept.bytes += line.len();
        kept.lines.push_back(line);
        while kept.bytes > MAX_BYTES {
            kept.bytes -= kept.lines.pop_front().map_or(0, |line| line.len());
            kept.dropped += 1;
        }
    }

    pub fn text(&self) -> String {
        let kept = self.kept.lock().unwrap();
        let cut = (kept.dropped > 0).then(|| format!("[{} earlier lines cut]\n", kept.dropped));
        cut.iter().chain(&kept.lines).map(String::as_str).collect()
    }
}

/// The end of a text, with a mark where it was cut.
pub(crate) fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    match lines.len().saturating_sub(count) {
        0 => lines.join("\n"),
        cut => format!("[{cut} earlier lines cut]\n{}", lines[cut..].join("\n")),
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
