//! Shows the progress of long steps on standard error: a spinner on a terminal, plain lines elsewhere.

use std::{
    fmt::Display,
    io::Write,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::secrets::scrub;

static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

tokio::task_local! {
    /// Which of several clusters the lines of this task are about.
    static SUBJECT: String;
}

/// Marks the lines that `work` prints on its own task with `subject`, after the subject that they have already.
///
/// With `None`, it carries the present subject over to a task that is about to be spawned.
pub(crate) fn about<F: Future>(subject: Option<String>, work: F) -> impl Future<Output = F::Output> {
    let subjects: Vec<_> =
        SUBJECT.try_get().into_iter().chain(subject).filter(|text| !text.is_empty()).collect();
    SUBJECT.scope(subjects.join(", "), Box::pin(work))
}

fn marked(message: impl Display) -> String {
    match SUBJECT.try_get() {
        Ok(subject) if !subject.is_empty() => format!("[{subject}] {}", scrub(&message.to_string())),
        _ => scrub(&message.to_string()),
    }
}

/// Prints a line above any spinners, with Secret values hidden.
pub(crate) fn note(message: impl Display) {
    verbatim(marked(message));
}

/// Like `note`, after a label such as `error`. Programs look for the label, so it is never hidden.
pub(crate) fn labelled(label: &str, message: impl Display) {
    verbatim(format_args!("{label}: {}", marked(message)));
}

/// Like `note`, for a line whose parts have been scrubbed already.
pub(crate) fn verbatim(line: impl Display) {
    // A closed pipe must not end the run before its clean-up.
    let _ = SPINNERS.suspend(|| writeln!(std::io::stderr(), "{line}"));
}

/// Shows `label` while `work` runs, and then how long it took.
pub(crate) async fn step<T>(label: impl Display, work: impl Future<Output = Result<T>>) -> Result<T> {
    let label = label.to_string();
    let started = Instant::now();
    let spinner = SPINNERS.add(ProgressBar::new_spinner()).with_message(marked(&label));
    if SPINNERS.is_hidden() {
        note(format_args!("{label} ..."));
    } else {
        let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
        spinner.set_style(style.expect("the template is fixed"));
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    let result = work.await;
    spinner.finish_and_clear();
    let verdict = if result.is_ok() { "done" } else { "failed" };
    note(format_args!("{label}: {verdict} in {:.1}s", started.elapsed().as_secs_f64()));
    result
}
