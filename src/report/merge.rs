//! Joins the reports of shards and of versions into one.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::{Coverage, Report, ShardOf};
use crate::output::RunResult;

struct Part {
    dir: PathBuf,
    shard: Option<ShardOf>,
    run: RunResult,
}

pub(crate) fn merge(reports: Vec<(PathBuf, Report)>) -> Result<Report> {
    let (mut columns, mut coverages) = (Vec::<Vec<Part>>::new(), Vec::new());
    for (dir, report) in reports {
        let has_lost_it = report.coverage.as_ref().is_some_and(|coverage| coverage.profile.is_empty());
        ensure!(!has_lost_it, "{} has lost its coverage.out; keep the whole artifacts folder", dir.display());
        coverages.extend(report.coverage);
        for run in report.runs {
            let part = Part { dir: dir.clone(), shard: report.shard.clone(), run };
            match columns.iter_mut().find(|parts| is_same_target(&parts[0].run, &part.run)) {
                Some(column) => column.push(part),
                None => columns.push(vec![part]),
            }
        }
    }
    let runs = columns.into_iter().map(join).collect::<Result<_>>()?;
    Ok(Report { coverage: coverages.into_iter().reduce(Coverage::merge), ..Report::new(None, runs) })
}

/// Whether two runs share a column. The requested version decides, as a shard may have reached no server.
fn is_same_target(a: &RunResult, b: &RunResult) -> bool {
    let differ = |a: &Option<String>, b: &Option<String>| a.is_some() && b.is_some() && a != b;
    a.provider == b.provider
        && a.requested_version == b.requested_version
        && (a.requested_version.is_some() || !differ(&a.server_version, &b.server_version))
}

fn join(mut parts: Vec<Part>) -> Result<RunResult> {
    parts.sort_by_key(|part| part.shard.as_ref().map(|of| of.shard.index));
    check_complete(&parts)?;
    let mut runs = parts.into_iter().map(|part| part.run);
    let mut joined = runs.next().unwrap_or_default();
    for run in runs {
        joined.server_version = joined.server_version.or(run.server_version);
        joined.seconds += run.seconds;
        joined.bundle = joined.bundle.or(run.bundle);
        joined.cases.extend(run.cases);
        joined.unused_rights =
            [joined.unused_rights, run.unused_rights].into_iter().flatten().reduce(|all, one| &all & &one);
        for (all, more) in
            [(&mut joined.warnings, run.warnings), (&mut joined.strict_failures, run.strict_failures)]
        {
            let new: Vec<_> = more.into_iter().filter(|text| !all.contains(text)).collect();
            all.extend(new);
        }
        run.error.into_iter().for_each(|error| joined.add_error(error));
    }
    if !joined.skipped_everything() {
        // That nothing ran in one shard says nothing about the whole.
        joined.warnings.retain(|text| !text.starts_with("NOTHING RAN"));
    }
    joined.fail_if_unchecked();
    Ok(joined)
}

fn check_complete(parts: &[Part]) -> Result<()> {
    let title = parts[0].run.title();
    for (one, next) in parts.iter().tuple_windows() {
        let both = format!("{} and {}", one.dir.display(), next.dir.display());
        let (Some(a), Some(b)) = (&one.shard, &next.shard) else {
            bail!("{both} both hold results for {title}, and are not two shards; name only one of them");
        };
        ensure!(
            (a.shard.total, &a.selection) == (b.shard.total, &b.selection),
            "{both} are shards of different runs on {title}; give every shard the same filters and the same N"
        );
        ensure!(a.shard != b.shard, "{both} both hold shard {} of {title}; name only one of them", a.shard);
    }
    let Some(first) = &parts[0].shard else { return Ok(()) };
    let is_here = |index: &u32| parts.iter().flat_map(|part| &part.shard).any(|of| of.shard.index == *index);
    let total = first.shard.total;
    let missing = (1..=total).filter(|index| !is_here(index)).take(20);
    let missing = missing.map(|index| format!("{index}/{total}")).join(", ");
    ensure!(missing.is_empty(), "{title} is missing shard {missing}; name the folder of every shard");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::{CaseResult, Outcome};

    fn report(version: &str, shard: Option<&str>, selection: &str) -> (PathBuf, Report) {
        let cases = vec![CaseResult::new(shard.unwrap_or("all"), Outcome::Passed, None)];
        let run = RunResult {
            provider: "bare".into(),
            requested_version: Some(version.into()),
            cases,
            ..RunResult::default()
        };
        let shard = shard.map(|shard| ShardOf { shard: shard.parse().unwrap(), selection: selection.into() });
        ("dir".into(), Report::new(shard, vec![run]))
    }

    #[test]
    fn shards_join_and_versions_stand_side_by_side() {
        let reports = vec![
            report("1.30", Some("2/2"), "x"),
            report("1.34", None, "x"),
            report("1.30", Some("1/2"), "x"),
        ];
        let runs = merge(reports).unwrap().runs;
        let names =
            |run: &RunResult| run.cases.iter().map(|case| case.name.clone()).collect::<Vec<_>>().join(" ");
        assert_eq!(runs.iter().map(names).collect::<Vec<_>>(), ["1/2 2/2", "all"]);
    }

    #[test]
    fn an_incomplete_or_mixed_set_is_refused() {
        for (other, cause) in [
            (report("1.34", Some("2/2"), "x"), "bare 1.30 is missing shard 2/2"),
            (report("1.30", Some("1/2"), "x"), "both hold shard 1/2"),
            (report("1.30", Some("2/3"), "x"), "different runs"),
            (report("1.30", Some("2/2"), "y"), "different runs"),
            (report("1.30", None, "x"), "are not two shards"),
        ] {
            let error = merge(vec![report("1.30", Some("1/2"), "x"), other]).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
