//! Ten times the cases.

use anyhow::Result;

use crate::{
    control_plane::ControlPlane,
    figures::{Figures, Samples},
    rounds::Rounds,
    runners::{Job, Mode, Runner},
    workload,
};

pub async fn compare(rounds: Rounds, figures: &mut Figures) -> Result<()> {
    let measure = async |cases: &usize| {
        // A new cluster is quicker than deleting 1,000 namespaces.
        let plane = ControlPlane::start().await?;
        workload::write(&plane.project, "cases", *cases, &workload::small_case())?;
        let timed =
            Runner::KindE2e.pass(&plane.project, Job::new("cases", *cases, Mode::VerdictsOnly)).await?;
        plane.ensure_reactions(*cases).await?;
        let seconds = timed.seconds_until("test result: ok")? - timed.seconds_until("Testing on ")?;
        Ok(vec![
            (format!("{cases} cases, seconds"), seconds),
            (format!("{cases} cases, peak MB"), timed.peak_mb),
        ])
    };
    let samples = rounds.interleave("From the first case to the last verdict", &[100, 1000], measure).await?;
    figures.set_ratio("time_1000_vs_100", &samples, &["1000 cases, seconds"], "100 cases, seconds");
    figures.set("peak_mb_1000", samples["1000 cases, peak MB"].clone(), Samples::new());
    Ok(())
}
