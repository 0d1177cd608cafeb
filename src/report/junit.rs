//! Renders junit.xml.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};

use crate::output::{CaseResult, Outcome, RunResult};

/// Renders the runs as JUnit XML, with one `testsuite` for each cluster.
pub(super) fn render(runs: &[RunResult]) -> Result<String> {
    let mut report = Report::new("kind-e2e");
    report.set_time(duration(runs.iter().map(|run| run.seconds).sum()));
    for run in runs {
        let mut suite = TestSuite::new(run.title());
        suite.set_time(duration(run.seconds)).add_property(("provider", run.provider.as_str()));
        suite.add_properties(run.server_version.as_deref().map(|version| ("server_version", version)));
        let mut add_own_case = |name: &str, kind, reason: &str| {
            let mut case = TestCase::new(name, explained(TestCaseStatus::non_success(kind), reason));
            case.set_classname(run.title());
            suite.add_test_case(case);
        };
        if let Some(error) = &run.error {
            add_own_case("set-up and teardown", NonSuccessKind::Error, error);
        }
        if !run.strict_failures.is_empty() {
            add_own_case("--strict", NonSuccessKind::Failure, &run.strict_failures.join("\n"));
        }
        let warnings = run.own_warnings();
        if !warnings.is_empty() {
            suite.set_system_err(as_lines(warnings.iter().map(|(text, _)| text)));
        }
        suite.add_test_cases(run.cases.iter().map(|case| test_case(run, case)));
        report.add_test_suite(suite);
    }
    // The JUnit schema allows `skipped` on each suite but not on the root, so the first occurrence goes.
    let xml = report.to_string()?.replacen(&format!(r#" skipped="{}""#, report.skipped), "", 1);
    Ok(super::printable(&xml))
}

fn test_case(run: &RunResult, result: &CaseResult) -> TestCase {
    let mut status = match result.outcome {
        Outcome::Passed | Outcome::Flaky | Outcome::GateConfirmed => TestCaseStatus::success(),
        Outcome::Failed | Outcome::GateStale => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Outcome::Skipped => TestCaseStatus::skipped(),
    };
    status.add_reruns(result.failed_attempts.iter().map(|attempt| {
        let mut rerun = TestRerun::new(NonSuccessKind::Failure);
        rerun.set_message(attempt.reason.lines().next().unwrap_or_default()).set_stack_trace(&attempt.reason);
        rerun.set_type("failure").set_system_out(&attempt.output);
        rerun
    }));
    let mut case =
        TestCase::new(&result.name, explained(status, result.reason.as_deref().unwrap_or_default()));
    // CI systems tell cases apart by class and name, so the class carries the version.
    case.set_classname(run.title()).set_time(duration(result.seconds));
    if !result.output.is_empty() {
        case.set_system_out(&result.output);
    }
    if !result.warnings.is_empty() {
        case.set_system_err(as_lines(&result.warnings));
    }
    case
}

fn as_lines<'a>(warnings: impl IntoIterator<Item = &'a String>) -> String {
    warnings.into_iter().map(|text| format!("warning: {text}\n")).collect()
}

fn explained(mut status: TestCaseStatus, reason: &str) -> TestCaseStatus {
    status.set_message(reason.lines().next().unwrap_or_default()).set_description(reason);
    status
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_text() {
        let reason = "\u{1b}[31mred\u{1b}[0m \0 ]]> <script>";
        let mut case = CaseResult::new("a::b", Outcome::Failed, Some(reason.to_owned()));
        case.output = reason.to_owned();
        let xml = render(&[RunResult { cases: vec![case], ..RunResult::default() }]).unwrap();
        assert!(xml.contains(r#"failures="1""#) && xml.contains("red  ]]&gt; &lt;script&gt;"), "{xml}");
        assert!(!xml.contains(['\0', '\u{1b}']) && !xml.contains("<script>"), "{xml}");
    }
}
