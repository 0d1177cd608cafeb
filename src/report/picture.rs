//! Lays a case's timeline out as a picture: a row for each object, and time from left to right.

use serde::Serialize;

use crate::output::{CaseResult, Outcome, Source, TimelineEntry, shorten};

const MAX_OBJECTS: usize = 30;
const STEPS: &str = "steps";
const OPERATOR: &str = "operator";
const OTHERS: &str = "other objects";

/// Every position is a percentage of the picture's width.
#[derive(Serialize)]
pub(super) struct Picture {
    rows: Vec<Row>,
    /// Each tick of the time axis, as its position and its seconds.
    ticks: Vec<(f64, f64)>,
    failure: Option<f64>,
}

#[derive(Serialize)]
struct Row {
    title: String,
    marks: Vec<Mark>,
}

#[derive(Serialize)]
struct Mark {
    at: f64,
    class: &'static str,
    text: String,
}

impl Picture {
    /// A case that passed with no warning gets none, so that the report of a large run stays small.
    pub fn of(case: &CaseResult) -> Option<Self> {
        if case.outcome == Outcome::Passed && case.warnings.is_empty() {
            return None;
        }
        let failure =
            case.timeline.iter().find(|entry| entry.source == Source::Failure).map(|entry| entry.seconds);
        // What follows the failure is clean-up, and would squeeze the part that matters.
        let end = failure.or(case.timeline.last().map(|entry| entry.seconds))?.max(0.01);
        let position = |seconds: f64| (seconds / end * 1000.0).round() / 10.0;
        let mut rows = vec![Row { title: STEPS.to_owned(), marks: Vec::new() }];
        for entry in case.timeline.iter().filter(|entry| entry.seconds <= end) {
            let Some((title, class)) = row_and_class(entry) else { continue };
            let has_room =
                title == OPERATOR || rows.len() <= MAX_OBJECTS || rows.iter().any(|row| row.title == title);
            let title = if has_room { title } else { OTHERS };
            let index = rows.iter().position(|row| row.title == title).unwrap_or_else(|| {
                rows.push(Row { title: title.to_owned(), marks: Vec::new() });
                rows.len() - 1
            });
            let text = format!("{:.2} s: {}", entry.seconds, shorten(&entry.text, 200));
            rows[index].marks.push(Mark { at: position(entry.seconds), class, text });
        }
        rows.sort_by_key(|row| (row.title != STEPS, row.title != OPERATOR, row.title == OTHERS));
        let unit = 10f64.powf((end / 8.0).log10().floor());
        let step =
            [1.0, 2.0, 5.0, 10.0].map(|factor| factor * unit).into_iter().find(|step| end / step <= 8.0)?;
        let moments = (0..=8).map(|count| (f64::from(count) * step * 1000.0).round() / 1000.0);
        let ticks =
            moments.filter(|seconds| *seconds <= end * 0.93).map(|seconds| (position(seconds), seconds));
        Some(Self { rows, ticks: ticks.collect(), failure: failure.map(position) })
    }
}

/// A change reads `Pod web: …`, and an event `Warning Pod web: …`.
fn row_and_class(entry: &TimelineEntry) -> Option<(&str, &'static str)> {
    Some(match entry.source {
        Source::Step => (STEPS, "of-step"),
        Source::Operator => (OPERATOR, "of-operator"),
        Source::Change => match entry.text.split_once(": ")? {
            (object, "deleted") => (object, "of-deletion"),
            (object, _) => (object, "of-change"),
        },
        Source::Event => match entry.text.split_once(": ")?.0.split_once(' ')? {
            ("Warning", object) => (object, "of-warning"),
            (_, object) => (object, "of-event"),
        },
        Source::Failure => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_objects_changes_and_events_share_a_row_up_to_the_failure() {
        let entries = [
            (1.0, Source::Change, "Pod web: created"),
            (2.0, Source::Operator, "reconciling"),
            (3.0, Source::Event, "Warning Pod web: Failed: no image"),
            (4.0, Source::Failure, "timed out"),
            (9.0, Source::Change, "Pod late: deleted"),
        ];
        let timeline = entries
            .map(|(seconds, source, text)| TimelineEntry { seconds, source, text: text.into() })
            .into();
        let picture =
            Picture::of(&CaseResult { timeline, ..CaseResult::new("a", Outcome::Failed, None) }).unwrap();
        let places = |row: &Row| row.marks.iter().map(|mark| mark.at).collect::<Vec<_>>();
        let rows: Vec<_> = picture.rows.iter().map(|row| (row.title.as_str(), places(row))).collect();
        assert_eq!(rows, [("steps", vec![]), ("operator", vec![50.0]), ("Pod web", vec![25.0, 75.0])]);
        assert_eq!(picture.failure, Some(100.0));
    }
}
