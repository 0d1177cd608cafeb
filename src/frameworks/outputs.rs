//! What each test has printed: the end of it, and the cause of a crash, which Go prints long before the end.

use std::collections::BTreeMap;

use crate::output::{Tail, last_lines, secrets::scrub, shorten};

const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// How a line begins that says why a Go test has failed. Stacks or further logs follow it.
const CAUSES: [&str; 6] =
    ["panic: ", "fatal error: ", "WARNING: DATA RACE", "*** Test killed", "SIGQUIT: ", "Error Trace:"];
const LINES_OF_A_CAUSE: usize = 8;

#[derive(Default)]
pub(super) struct Outputs(BTreeMap<String, Output>);

struct Output {
    first: Vec<String>,
    cause: Vec<String>,
    tail: Tail,
}

impl Outputs {
    pub fn add(&mut self, test: &str, text: &str) {
        let new = || Output { first: Vec::new(), cause: Vec::new(), tail: Tail::new(MAX_OUTPUT_BYTES) };
        let output = self.0.entry(test.to_owned()).or_insert_with(new);
        for line in text.lines() {
            let has_begun =
                !output.cause.is_empty() || CAUSES.iter().any(|start| line.trim_start().starts_with(start));
            for (lines, is_wanted) in [(&mut output.first, true), (&mut output.cause, has_begun)] {
                if is_wanted && lines.len() < LINES_OF_A_CAUSE {
                    lines.push(shorten(line, 1000));
                }
            }
            output.tail.push(line);
        }
    }

    /// The end of a test's output, after the cause if that is no longer in it.
    pub fn of(&self, test: &str) -> String {
        let Some(output) = self.0.get(test) else { return String::new() };
        preceded_by(&output.cause, output.tail.text())
    }

    /// A few lines for a failure's reason: the cause or else the first lines, and the last lines.
    pub fn excerpt(&self, test: &str) -> String {
        let Some(output) = self.0.get(test) else { return String::new() };
        let start = if output.cause.is_empty() { &output.first } else { &output.cause };
        let text = scrub(&output.tail.text());
        if text.lines().count() <= LINES_OF_A_CAUSE + 10 {
            return text.trim_end().to_owned();
        }
        scrub(&preceded_by(start, last_lines(&text, 10)))
    }
}

fn preceded_by(lines: &[String], text: String) -> String {
    let start = lines.join("\n");
    if text.contains(&start) { text } else { format!("{start}\n{text}") }
}

/// The end of a text that may be of any size.
pub(super) fn bounded(text: &str) -> String {
    let mut outputs = Outputs::default();
    outputs.add("", text);
    outputs.of("")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_kept_however_much_comes_before_and_after_it() {
        let mut outputs = Outputs::default();
        outputs.add(
            "a",
            &("step\n".repeat(50) + "panic: test timed out\n" + &"goroutine\n".repeat(9000) + "FAIL"),
        );
        for text in [outputs.of("a"), outputs.excerpt("a")] {
            assert!(
                text.starts_with("panic: test timed out\n") && text.trim_end().ends_with("FAIL"),
                "{text}"
            );
        }
    }
}
