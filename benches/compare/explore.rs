//! All of `explore` on the example operator.

use anyhow::{Result, ensure};

use crate::{
    figures::{Figures, Samples},
    project::{Project, REPOSITORY},
    rounds::Rounds,
    timed::Timed,
};

const SECONDS: &str = "seconds";

pub async fn measure(rounds: Rounds, figures: &mut Figures) -> Result<()> {
    let (project, example) = (Project::new()?, format!("{REPOSITORY}/examples/etcd-operator"));
    let mut build = project.command("cargo", &["build", "--locked", "--release", "--bin", "etcd-operator"]);
    build.current_dir(REPOSITORY);
    Timed::run(build).await?;
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_kind-e2e")).with_file_name("etcd-operator");
    let settings = format!(
        "[operator]\nnamespace = 'etcd-operator'\nmanifests = [{:?}]\nlocal.command = [{program:?}]\n[suite.explore]\nsample = {:?}",
        format!("{example}/deploy"),
        format!("{example}/sample.yaml"),
    );
    project.write("e2e.toml", settings)?;
    let run = async |(): &()| {
        let timed = Timed::run(project.kind_e2e(&["run", "--provider=bare", "explore::"])).await?;
        ensure!(timed.text().contains("0 failed; 0 ignored"), "{}", timed.ending());
        Ok(vec![(SECONDS.to_owned(), timed.seconds)])
    };
    let samples = rounds.interleave("All of explore on the example operator", &[()], run).await?;
    figures.set("explore_seconds", samples[SECONDS].clone(), Samples::new());
    Ok(())
}
