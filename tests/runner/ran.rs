//! How a run ended, and checks of it.

use serde_json::Value;

pub struct Ran {
    pub code: i32,
    /// Standard output and standard error together.
    pub text: String,
    pub report: Value,
}

impl Ran {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(&self, part: &str) -> &Self {
        assert!(self.text.contains(part), "{part:?} is not in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn does_not_say(&self, part: &str) -> &Self {
        assert!(!self.text.contains(part), "{part:?} is in:\n{}", self.text);
        self
    }

    /// Checks a case of the first run: its outcome, and that its reason or output has each of `parts`.
    #[track_caller]
    pub fn case(&self, name: &str, outcome: &str, parts: &[&str]) -> &Self {
        let case = find_case(&self.report["runs"][0], name);
        let text =
            [&case["reason"], &case["output"]].map(|text| text.as_str().unwrap_or_default()).join("\n");
        assert_eq!(case["outcome"], outcome, "{name}: {text}\n{}", self.text);
        for part in parts {
            assert!(text.contains(part), "{name}: {part:?} is not in:\n{text}");
        }
        self
    }

    /// The reason of a case of the first run.
    pub fn reason(&self, name: &str) -> &str {
        find_case(&self.report["runs"][0], name)["reason"].as_str().unwrap_or_default()
    }

    /// The cases that one of the runs skipped with `part` in their reason.
    pub fn skipped(&self, run: usize, part: &str) -> Vec<&str> {
        let cases = self.report["runs"][run]["cases"].as_array().unwrap().iter();
        let skipped = cases
            .filter(|case| case["outcome"] == "skipped" && case["reason"].as_str().unwrap().contains(part));
        skipped.map(|case| case["name"].as_str().unwrap()).collect()
    }

    /// The entries from one source in the timeline of a case of the first run.
    pub fn timeline(&self, name: &str, source: &str) -> Vec<&str> {
        let moments = find_case(&self.report["runs"][0], name)["timeline"].as_array().unwrap().iter();
        moments
            .filter(|moment| moment["source"] == source)
            .map(|moment| moment["text"].as_str().unwrap())
            .collect()
    }

    /// The rest of the line that has `start`.
    #[track_caller]
    pub fn after(&self, start: &str) -> &str {
        self.says(start).text.split_once(start).unwrap().1.lines().next().unwrap().trim()
    }

    /// A case's outcome in each run.
    pub fn row(&self, name: &str) -> Vec<&str> {
        let runs = self.report["runs"].as_array().unwrap();
        runs.iter().map(|run| find_case(run, name)["outcome"].as_str().unwrap_or("absent")).collect()
    }
}

fn find_case<'a>(run: &'a Value, name: &str) -> &'a Value {
    run["cases"].as_array().into_iter().flatten().find(|case| case["name"] == name).unwrap_or(&Value::Null)
}
