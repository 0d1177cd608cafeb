//! Says how much of a run was judged, and why the rest was not.

use std::collections::BTreeMap;

use crate::output::{CaseResult, Outcome, RunResult, shorten};

const MOST_REASONS: usize = 20;

/// The total, and then a line for each reason, the commonest first. A case that has passed although one of its
/// checks could not be judged is counted with that check's reason too.
pub(super) fn lines(run: &RunResult) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for case in &run.cases {
        let unjudged: Vec<_> = if case.outcome == Outcome::Skipped {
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
    let is_judged = |case: &&CaseResult| {
        case.outcome != Outcome::Skipped && (case.rerun.is_some() || !case.outcome.fails_the_run())
    };
    let judged = run.cases.iter().filter(is_judged).count();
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
        ];
        let expected = [
            "1 of 4 judged on bare",
            "2 not judged: no value. In c: spec.c",
            "1 judged without loop: it waits. In a: it has dialled",
            "1 not judged: needs a kubelet",
        ];
        assert_eq!(lines(&RunResult { provider: "bare".into(), cases, ..RunResult::default() }), expected);
    }
}
