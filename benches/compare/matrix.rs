//! Three versions, at once and one after another.

use anyhow::{Result, ensure};

use crate::{figures::Figures, project::Project, rounds::Rounds, timed::Timed};

const WAYS: [&str; 2] = ["--clusters=3", "--clusters=1"];

pub async fn compare(rounds: Rounds, figures: &mut Figures) -> Result<()> {
    let project = Project::new()?;
    let measure = async |way: &&str| {
        let arguments = ["run", "host_network::", "--provider=bare", "--k8s=1.30.3,1.31.4,1.34.3", way];
        let timed = Timed::run(project.kind_e2e(&arguments)).await?;
        ensure!(timed.text().matches("ok. 1 passed").count() == 3, "{}", timed.ending());
        Ok(vec![((*way).to_owned(), timed.seconds)])
    };
    // The first run fetches the programs, or reads them from the disk.
    measure(&WAYS[0]).await?;
    let samples = rounds.interleave("Seconds for three versions", &WAYS, measure).await?;
    figures.set_ratio("matrix_vs_serial", &samples, &WAYS[..1], WAYS[1]);
    Ok(())
}
