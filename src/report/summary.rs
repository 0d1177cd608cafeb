//! summary.md, which a reviewer reads: the totals and what is new first, and the long lists folded.

use itertools::Itertools;

use super::{Report, grid, judged, printable};
use crate::output::{CaseResult, Checked, Finding, RunResult, shorten};

pub(super) const START: &str = "## kind-e2e: ";
/// GitHub drops a summary of over 1 MiB. Each section is cut at this size, and there are fewer than 16.
const SECTION_BYTES: usize = 60 << 10;

pub(super) fn markdown(report: &Report) -> String {
    let runs = &report.runs[..];
    let verdict = if runs.iter().any(RunResult::is_red) { "failed" } else { "passed" };
    let findings = |wanted: fn(&Finding) -> bool| {
        let groups = runs.iter().flat_map(|run| Finding::grouped(&run.cases));
        groups
            .filter(move |group| wanted(group[0]))
            .unique_by(|group| &group[0].cause)
            .map(|group| finding(&group))
    };
    let has_old = findings(|it| it.old).next().is_some();
    let coverage = report.coverage.iter();
    let rights = runs.iter().filter_map(|run| run.unused_rights.clone()).reduce(|all, one| &all & &one);
    let sections = [
        format!("{START}{verdict}\n\n{}", list(runs.iter().map(totals))),
        headed("Errors and warnings", list(grid::notes(runs))),
        headed(
            if has_old { "New findings" } else { "Findings" },
            fitting(findings(|it| it.result() == Checked::Failed)),
        ),
        headed("Other failures", list(runs.iter().flat_map(failures))),
        headed(
            "What else the new build changes",
            block("diff", runs.iter().flat_map(RunResult::changes).unique()),
        ),
        folded("Findings that the previous build has too", fitting(findings(|it| it.old))),
        folded(
            "Accepted findings and advice",
            fitting(findings(|it| it.result() != Checked::Failed && !it.old)),
        ),
        headed("Coverage", coverage.clone().map(|it| it.total() + "\n").collect()),
        folded(
            "Functions of the controllers that nothing reached",
            block("text", coverage.flat_map(|it| it.unreached_in_controllers())),
        ),
        folded(
            "Rights that the operator has and never used",
            block("text", rights.iter().flatten().map(String::as_str)),
        ),
        folded("All cases", table(runs)),
        headed("What was judged", list(runs.iter().flat_map(judged::lines))),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).join("\n")
}

fn totals(run: &RunResult) -> String {
    let outcomes = run.cases.iter().map(|case| (!case.outcome.fails_the_run(), case.outcome.to_string()));
    let counts =
        outcomes.sorted().dedup_with_count().map(|(count, (_, outcome))| format!("{count} {outcome}"));
    format!(
        "{}: {}",
        run.title(),
        Some(counts.collect_vec().join(", ")).filter(|it| !it.is_empty()).unwrap_or("no cases".to_owned())
    )
}

fn finding(group: &[&Finding]) -> String {
    let seen_with = group.iter().map(|it| format!("{} ({})", it.subject(), it.check)).unique().join(", ");
    let why = group[0].accepted.iter().filter(|_| !group[0].old).map(|why| format!("Accepted: {why}"));
    let lines = group[0].summary.lines().take(8).map(|line| shorten(line, 600));
    let reproducer = group[0].reproducer.iter().map(|path| format!("Reproducer: {path}"));
    let lines = lines
        .chain(why)
        .chain(reproducer)
        .chain([shorten(&format!("Seen with: {seen_with}"), 600)])
        .collect_vec();
    format!("**{}**\n\n{}\n", escaped(group[0].cause.trim()), block("text", lines.iter().map(String::as_str)))
}

/// Why each case has failed that has no finding to say so.
fn failures(run: &RunResult) -> impl Iterator<Item = String> {
    let is_unexplained = |case: &&CaseResult| {
        case.rerun.is_some() && case.findings.iter().all(|it| it.result() != Checked::Failed)
    };
    run.cases.iter().filter(is_unexplained).map(|case| {
        format!(
            "FAILED {} on {}: {}",
            case.name,
            run.title(),
            shorten(case.reason.as_deref().unwrap_or_default(), 500)
        )
    })
}

fn table(runs: &[RunResult]) -> String {
    let line = |row: &Vec<String>| format!("| {} |\n", row.iter().map(|cell| escaped(cell)).join(" | "));
    let mut lines: Vec<_> = grid::rows(runs).iter().map(line).collect();
    lines.insert(1, "|---".repeat(runs.len() + 1) + "|\n");
    fitting(lines.into_iter())
}

fn headed(title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("### {title}\n\n{body}") }
}

fn folded(title: &str, body: String) -> String {
    if body.is_empty() {
        body
    } else {
        format!("<details><summary>{title}</summary>\n\n{body}\n</details>\n")
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    fitting(items.map(|item| format!("- {}\n", escaped(&shorten(&item, 2000)))))
}

/// A fenced block, which no line in it can end.
fn block<'a>(language: &str, lines: impl Iterator<Item = &'a str>) -> String {
    let body = fitting(lines.map(|line| printable(&line.replace('\n', " ")).replace("```", "` ` `") + "\n"));
    if body.is_empty() { body } else { format!("```{language}\n{body}```\n") }
}

/// As many whole items as fit into a section, and how many are left out.
fn fitting(mut items: impl Iterator<Item = String>) -> String {
    let mut text = String::new();
    while let Some(item) = items.next() {
        if text.len() + item.len() > SECTION_BYTES {
            return format!("{text}\n{} more are in report.json.\n", 1 + items.count());
        }
        text += &item;
    }
    text
}

/// Escapes Markdown. Underscores stay: they mean nothing inside words, and case names are full of them.
fn escaped(text: &str) -> String {
    let escape = |c: char| if "\\`*[]<>|&~".contains(c) { format!("\\{c}") } else { c.to_string() };
    printable(&text.replace(['\n', '\r'], " ")).chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::Outcome;

    fn summary(cases: Vec<CaseResult>, error: Option<&str>) -> String {
        let run = RunResult {
            provider: "bare".into(),
            cases,
            error: error.map(str::to_owned),
            ..RunResult::default()
        };
        markdown(&Report::new(None, vec![run]))
    }

    fn failed(name: &str, old: bool, summary: &str) -> CaseResult {
        let accepted = old.then(String::new);
        let finding =
            Finding { cause: name.into(), summary: summary.into(), old, accepted, ..Finding::default() };
        let outcome = if old { Outcome::Passed } else { Outcome::Failed };
        CaseResult {
            findings: vec![finding],
            changes: vec![format!("+ {name}")],
            ..CaseResult::new(name, outcome, None)
        }
    }

    #[test]
    fn the_totals_and_what_is_new_come_first_and_text_stays_text() {
        let skipped = CaseResult::new("c", Outcome::Skipped, Some("needs a kubelet".into()));
        let text = summary(
            vec![failed("a", true, ""), failed("<b>", false, "x\n```\n<i>"), skipped],
            Some("no <such> | version\nmore"),
        );
        let start = r"## kind-e2e: failed

- bare: 1 failed, 1 passed, 1 skipped

### Errors and warnings

- ERROR on bare: no \<such\> \| version

### New findings

**\<b\>**

```text
x
` ` `
<i>
";
        assert!(text.starts_with(start), "{text}");
        assert!(text.contains("```diff\n+ a\n+ <b>\n```") && text.contains("| \\<b\\> | failed |"), "{text}");
        assert!(text.ends_with("- 1 not judged: needs a kubelet\n"), "{text}");
    }

    #[test]
    fn it_fits_into_a_job_summary() {
        let case = |index: usize| failed(&format!("{index:0200}"), index.is_multiple_of(2), &"x".repeat(500));
        let text = summary((0..1500).map(case).collect(), None);
        assert!(
            text.len() < 1 << 20
                && text.contains("more are in report.json")
                && text.ends_with("judged on bare\n")
        );
    }
}
