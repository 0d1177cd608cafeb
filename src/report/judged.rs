//! Says how much of a run was judged, and why the rest was not.

use std::collections::BTreeMap;

use crate::output::{CaseResult, Outcome, RunResult, shorten};

const MOST_REASONS: usize = 20;

/// The total, and then a line for each reason, the commonest first. A case that has passed although one of its
/// checks could not be judged is counted with that check's reason too.
pub(super) fn lines(run: &RunResult) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for case in &run.cases {
        let unjudged: Vec<_> = if !is_judged(case) {
            case.reason.iter().map(|why| ("not judged".to_owned(), why)).collect()
        } else {
            case.not_judged.iter().map(|(check, why)| (format!("judged without {check}"), why)).collect()
        };
        for (what, why) in unjudged {
            let why = why.split("; the server is").next().unwrap_or(why);
            let (reason, detail) = why.split_once(": ").unwrap_or((why, ""));
            by_reason.entry((what, reason)).or_default().push((&case.name, detail));
        }
    }
    let mut reasons = Vec::from_iter(by_reason);
    reasons.sort_by_key(|(_, cases)| std::cmp::Reverse(cases.len()));
    let judged = run.cases.iter().filter(|case| is_judged(case)).count();
    let mut lines = vec![format!("{judged} of {} judged on {}", run.cases.len(), run.title())];
    for ((what, reason), cases) in reasons.iter().take(MOST_REASONS) {
        let example = match cases[0] {
            (_, "") => String::new(),
            (name, detail) => format!(". In {name}: {}", shorten(&detail.replace('\n', " "), 500)),
        };
        lines.push(format!("{} {what}: {reason}{example}", cases.len()));
    }
    if reasons.len() > MOST_REASONS {
        lines.push(format!("and {} more reasons", reasons.len() - MOST_REASONS));
    }
    lines
}

/// A case also fails if it could not start or was interrupted, and that is no verdict.
fn is_judged(case: &CaseResult) -> bool {
    let is_cut_short = |why: &str| why.starts_with("not run") || why.contains("interrupted by signal");
    match case.outcome {
        Outcome::Skipped => false,
        Outcome::Failed => case.rerun.is_some() && !case.reason.as_deref().is_some_and(is_cut_short),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_are_counted_by_the_start_of_their_reasons() {
        let skipped = |name, why: &str| CaseResult::new(name, Outcome::Skipped, Some(why.to_owned()));
        let not_judged = [("loop".to_owned(), "it waits: it has dialled".to_owned())].into();
        let cases = vec![
            CaseResult { not_judged, ..CaseResult::new("a", Outcome::Passed, None) },
            skipped("b", "needs a kubelet; the server is v1.34.3"),
            skipped("c", "no value: spec.c"),
            skipped("d", "no value: spec.d"),
            CaseResult {
                rerun: Some("again".to_owned()),
                ..CaseResult::new("e", Outcome::Failed, Some("interrupted by signal 2".to_owned()))
            },
        ];
        let expected = [
            "1 of 5 judged on bare",
            "2 not judged: no value. In c: spec.c",
            "1 judged without loop: it waits. In a: it has dialled",
            "1 not judged: interrupted by signal 2",
            "1 not judged: needs a kubelet",
        ];
        assert_eq!(lines(&RunResult { provider: "bare".into(), cases, ..RunResult::default() }), expected);
    }
}
