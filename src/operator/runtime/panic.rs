//! Finds a panic or an uncaught exception in the operator's log, even one that its framework has recovered from.

use regex::regex;

use crate::output::{Line, shorten};

/// What the JVM and the Java Operator SDK print before an exception that the operator's code has not caught.
const UNCAUGHT_IN_JAVA: [&str; 2] = ["Exception in thread \"", "rror during event processing"];

pub(crate) struct Panic {
    pub message: String,
    /// The function and the line, if the log names them.
    pub place: Option<String>,
}

impl Panic {
    pub fn first_in(log: &[Line]) -> Option<Self> {
        let lines: Vec<_> = log.iter().map(|line| line.text.as_str()).collect();
        Self::among(&lines).or_else(|| (0..lines.len()).find_map(|at| Self::exception_at(&lines, at)))
    }

    /// Python and Java also print a stack for an exception that the code expects, such as a conflict or a failed dial.
    fn exception_at(lines: &[&str], at: usize) -> Option<Self> {
        let text = || stack_in(&lines[at..], 200);
        let (message, place) = if lines[at].contains("Traceback (most recent call last):") {
            let said = lines[at.saturating_sub(1)..=at].concat();
            if ["WARN", "INFO", "DEBUG", "During handling", "direct cause"].iter().any(|it| said.contains(it))
            {
                return None;
            }
            // The file, the line and the function of the last frame, and the exception.
            let stack =
                regex!(r#"File \\?"[^"\n]*?([^/"\n\\]+)\\?", line (\d+), in (\S+)(?:\n    .*)*\n(\w.*)"#);
            let text = text();
            let found = stack.captures(&text)?;
            // Kubernetes' client gives the reason in the lines after the exception.
            if super::is_transient(&text[found.get(4)?.start()..].lines().take(4).collect::<String>()) {
                return None;
            }
            (found[4].to_owned(), format!("{} ({}:{})", &found[3], &found[1], &found[2]))
        } else {
            let text = UNCAUGHT_IN_JAVA.iter().any(|mark| lines[at].contains(mark)).then(text)?;
            // The exception and its first frame.
            let found = regex!(r"(?:Caused by: )?([\w.$]+(?:Exception|Error)\b.*)\n\s+at (\S+\(.*?\))")
                .captures_iter(&text)
                .take(4)
                .reduce(|outer, next| if next[0].starts_with("Caused by") { next } else { outer })?;
            (found[1].to_owned(), found[2].to_owned())
        };
        let is_expected = super::is_a_network_error(&message) || super::is_transient(&message);
        (!is_expected).then(|| Self { message: shorten(&message, 200), place: Some(place) })
    }

    fn among(lines: &[&str]) -> Option<Self> {
        let is_start = |line: &&str| begins_a_panic(line) || line.contains("Observed a panic");
        let lines = &lines[lines.iter().position(is_start)?..];
        if let Some((_, place)) = lines[0].split_once(" panicked at ") {
            let place = Some(place.trim_end_matches(':').to_owned());
            return Some(Self { message: shorten(lines.get(1).unwrap_or(&""), 200), place });
        }
        let text = stack_in(lines, 80);
        let message = ["panic: ", "\"panic\": \"", "\"panic\":\"", "panic=\"", "Observed a panic"]
            .iter()
            .find_map(|mark| text.split_once(mark));
        let message = message.map_or(lines[0], |(_, rest)| rest.split(['\n', '"']).next().unwrap_or(rest));
        let mut frames = regex!(r"(?m)^(\S+)\(.*\)\n\s+\S*?([^/\s]+\.go:\d+)").captures_iter(&text);
        // A function in Go's runtime or in the code that reports the panic is no clue to its cause.
        let no_clue = regex!(r"^(runtime|panic|k8s\.io/|sigs\.k8s\.io/controller-runtime)");
        let place = frames.find(|frame| !no_clue.is_match(&frame[1]));
        let place =
            place.map(|frame| format!("{} ({})", frame[1].rsplit('/').next().unwrap_or_default(), &frame[2]));
        Some(Self { message: shorten(message.trim_end_matches(" [recovered]"), 200), place })
    }
}

pub(super) fn begins_a_panic(line: &str) -> bool {
    line.starts_with("panic: ") || line.starts_with("fatal error: ") || line.contains(" panicked at ")
}

/// Joins the first lines, and unfolds those of a structured log, which has a whole stack in one line.
fn stack_in(lines: &[&str], count: usize) -> String {
    lines[..lines.len().min(count)].join("\n").replace("\\n", "\n").replace("\\t", "\t")
}

impl std::fmt::Display for Panic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.message)?;
        self.place.iter().try_for_each(|place| write!(f, ", at {place}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_and_the_operators_own_frame_are_found() {
        let stack = "goroutine 1 [running]:\npanic({0x1, 0x2})\n\t/go/src/runtime/panic.go:7 +0x1\nexample.com/op/pods.(*Set).size(...)\n\t/src/pods/set.go:12 +0x2";
        let recovered =
            format!("{{\"msg\":\"Observed a panic\",\"panic\":\"no size\",\"stacktrace\":{stack:?}}}");
        for log in [format!("started\npanic: no size [recovered]\n{stack}"), recovered] {
            let found = Panic::among(&log.lines().collect::<Vec<_>>()).unwrap();
            assert_eq!(found.to_string(), "no size, at pods.(*Set).size (set.go:12)");
        }
        let in_rust = Panic::among(&["thread 'main' panicked at src/set.rs:3:9:", "no size"]).unwrap();
        assert_eq!(in_rust.to_string(), "no size, at src/set.rs:3:9");
        assert!(Panic::among(&["do not panic: all is well"]).is_none());
    }

    #[test]
    fn an_uncaught_exception_counts_as_a_panic() {
        let found = |log: &str| {
            let lines = log.lines().map(|text| Line { at: std::time::Instant::now(), text: text.to_owned() });
            Panic::first_in(&lines.collect::<Vec<_>>()).map(|panic| panic.to_string())
        };
        let python = "[ERROR   ] Handler 'brew' failed with an exception. Will retry.\nTraceback (most recent call last):\n  \
            File \"/lib/kopf.py\", line 9, in call\n    fn()\n  File \"/src/op.py\", line 3, in brew\n    spec['size']\n    ~~~~^^^\nKeyError: 'size'";
        assert_eq!(found(python).unwrap(), "KeyError: 'size', at brew (op.py:3)");
        assert_eq!(found(&python.replace("KeyError: 'size'", "OSError: Network is unreachable")), None);
        assert_eq!(found(&python.replace("KeyError: 'size'", "ApiException: (409)\nReason: Conflict")), None);
        assert_eq!(found(&python.replace("ERROR", "WARNING")), None);
        let java = "ERROR Uncaught error during event processing\nio.sdk.OperatorException: wrapped\n\tat io.sdk.Controller.run(Controller.java:1)\n\
            Caused by: java.lang.NullPointerException: no size\n\tat com.tea.Brewer.reconcile(Brewer.java:7)";
        assert_eq!(
            found(java).unwrap(),
            "java.lang.NullPointerException: no size, at com.tea.Brewer.reconcile(Brewer.java:7)"
        );
    }
}
