//! `--coverage`: has Go build the operator with counters, and turns those of all its processes into coverage.out.

use std::sync::{Arc, atomic::Ordering};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{
    config::{Counters, Settings},
    output::{Warning, progress},
    report::{Coverage, Report},
    tools::{Cmd, cache},
};

pub(super) struct Counting {
    counters: Counters,
    dir: TempDir,
}

impl Counting {
    pub async fn begin(settings: &mut Settings) -> Result<Option<Self>> {
        let Some(operator) = settings.operator.as_mut().filter(|_| settings.args.coverage) else {
            return Ok(None);
        };
        // An operator in another language needs no Go.
        let own = Cmd::new("go").args(["env", "GOFLAGS"]).run().await.unwrap_or_default();
        let (go_flags, dir) = (
            format!("{} -cover -covermode=atomic", own.trim()),
            tempfile::tempdir_in(cache::folder("scratch")?)?,
        );
        let counters = Counters {
            go_flags: go_flags.trim().to_owned(),
            dir: dir.path().to_owned(),
            processes: Arc::default(),
        };
        operator.count_with(&counters);
        Ok(Some(Self { counters, dir }))
    }

    pub async fn finish(self, settings: &Settings, report: &mut Report) -> Result<()> {
        let files = self.dir.path().read_dir()?.flatten();
        let written =
            files.filter(|file| file.file_name().to_string_lossy().starts_with("covcounters.")).count();
        let has_run = report
            .runs
            .iter()
            .flat_map(|run| &run.cases)
            .any(|case| case.needs_operator && case.seconds > 0.0);
        if written == 0 {
            if settings.project.dir().join("go.mod").exists() && has_run {
                let warning = Warning::serious(
                    "--coverage has got no counters; the operator's build must take GOFLAGS from its environment, and the operator must exit by itself on SIGTERM",
                );
                warning.print();
                report.runs[0].add_warning(&warning, settings.strict);
            }
            return report.write(&settings.artifacts);
        }
        let covdata = |mode: &str| {
            Cmd::new("go")
                .args(["tool", "covdata", mode])
                .flag("i", self.dir.path())
                .dir(settings.project.dir())
        };
        let file = tempfile::NamedTempFile::new_in(cache::folder("scratch")?)?;
        covdata("textfmt")
            .flag("o", file.path())
            .run()
            .await
            .context("--coverage needs Go to read the counters")?;
        let (profile, functions) = (std::fs::read_to_string(file.path())?, covdata("func").run().await?);
        let lost = self.counters.processes.load(Ordering::Relaxed).saturating_sub(written);
        let coverage = report.coverage.insert(Coverage::new(profile, &functions, lost));
        progress::note(coverage.total());
        report.write(&settings.artifacts)
    }
}
