//! Any other command. It is one case, which also shows the results of a JUnit file.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use quick_xml::{Reader, events::Event};

use super::{
    Framework, Invocation, command_of,
    invoke::Ended,
    outputs::bounded,
    own_files::{OwnFile, modified},
};
use crate::{
    case::{Status, Verdict},
    config::Tests,
    manifest::read_text,
    output::progress,
    tools::Ending,
};

const NAME: &str = "run";

pub(super) struct Command(pub Tests);

struct TestCase {
    name: String,
    status: Status,
    message: String,
}

impl Command {
    fn junit_verdict(&self, path: &Path, ended: Ended<'_>) -> Result<Verdict> {
        // A file's time can lag the clock by a few milliseconds.
        let is_new = modified(path).is_some_and(|time| time + Duration::from_millis(20) >= ended.started);
        ensure!(is_new, "the command has not written {}", path.display());
        let cases = test_cases(&read_text(path)?)
            .with_context(|| format!("cannot read {} as JUnit XML", path.display()))?;
        let status = cases.iter().map(|case| case.status).max();
        let status = status.with_context(|| format!("{} holds no test", path.display()))?;
        let with = |status: Status| cases.iter().filter(move |case| case.status == status);
        let mut labels =
            vec![(Status::Passed, "passed"), (Status::Skipped, "skipped"), (Status::Failed, "failed")];
        labels.extend(with(Status::Flaky).next().map(|_| (Status::Flaky, "flaky")));
        let counts =
            labels.iter().map(|(status, label)| format!("{} {label}", with(*status).count())).join(", ");
        progress::note(format_args!("{}::{NAME}: {counts}", self.0.name));
        let lines = |(status, label): (Status, &str)| {
            let line = |case: &TestCase| match case.message.as_str() {
                "" => format!("{label} {}\n", case.name),
                message => format!("{label} {}: {message}\n", case.name),
            };
            bounded(&with(status).map(line).collect::<String>())
        };
        let reason = format!("{counts}\n{}", lines((Status::Failed, "failed")));
        let output = labels.into_iter().map(lines).collect();
        Ok(Verdict { output, ..Verdict::new(status, reason.trim_end()) })
    }
}

impl Framework for Command {
    fn names(&self) -> BTreeSet<String> {
        [NAME.to_owned()].into()
    }

    fn commands(&self, selected: &BTreeSet<String>, _: &Path) -> Result<Vec<Invocation>> {
        let writes = self.0.junit.iter().map(|file| OwnFile::Report(self.0.dir.join(file))).collect();
        let command = command_of(&self.0, &self.0.command.0);
        Ok(vec![Invocation { command, tests: selected.clone(), writes }])
    }

    fn results(&self, ended: Ended<'_>) -> Result<Vec<(String, Verdict)>> {
        let mut verdict =
            match self.0.junit.as_ref().map(|file| self.junit_verdict(&self.0.dir.join(file), ended)) {
                Some(read) => read.unwrap_or_else(|error| Verdict::new(Status::Broken, format!("{error:#}"))),
                None => Verdict::new(Status::Passed, ""),
            };
        if let Some(failure) = ended.failure {
            let status = if matches!(failure, Ending::Failed(_)) { Status::Failed } else { Status::Broken };
            let more =
                if verdict.status >= Status::Broken { verdict.reason } else { ended.excerpt.to_owned() };
            (verdict.status, verdict.reason) = (status, format!("the command {failure}\n{more}"));
        }
        let now = std::time::Instant::now();
        let span = now.checked_sub(ended.started.elapsed().unwrap_or_default()).map(|start| start..now);
        let output = ended.tail.to_owned() + &verdict.output;
        Ok(vec![(NAME.to_owned(), Verdict { output, span, ..verdict })])
    }
}

/// Every `testcase`, at any depth, since writers of JUnit agree on little else.
fn test_cases(xml: &str) -> Result<Vec<TestCase>> {
    let (mut reader, mut cases, mut depth) = (Reader::from_str(xml), Vec::<TestCase>::new(), 0);
    loop {
        let event = reader.read_event()?;
        depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
        let element = match event {
            Event::Start(element) | Event::Empty(element) => element,
            Event::Eof => break,
            _ => continue,
        };
        let attribute = |name: &str| {
            let value = element.try_get_attribute(name).ok()??.normalized_value(Default::default()).ok()?;
            Some(value.into_owned()).filter(|value| !value.is_empty())
        };
        let status = match element.local_name().as_ref() {
            b"testcase" => {
                let name = [attribute("classname"), attribute("name")].into_iter().flatten().join(" ");
                cases.push(TestCase { name, status: Status::Passed, message: String::new() });
                continue;
            }
            b"failure" | b"error" => Status::Failed,
            b"flakyFailure" | b"flakyError" => Status::Flaky,
            b"skipped" => Status::Skipped,
            _ => continue,
        };
        if let Some(case) = cases.last_mut().filter(|case| case.status != Status::Failed) {
            (case.status, case.message) = (status, attribute("message").unwrap_or_default());
        }
    }
    ensure!(depth == 0, "it ends too early");
    Ok(cases)
}
