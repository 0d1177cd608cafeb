//! Ten times the cases.

use anyhow::Result;

use crate::{
    control_plane::ControlPlane,
    figures::{Figures, Samples},
    rounds::Rounds,
    runners::{Job, Mode, Runner},
    workload,
};

const SIZES: [usize; 2] = [100, 1000];

pub async fn compare(rounds: Rounds, figures: &mut Figures) -> Result<()> {
    let plane = ControlPlane::start().await?;
    for cases in SIZES {
        workload::write(&plane.project, &cases.to_string(), cases, &workload::small_case())?;
    }
    let measure = async |cases: &usize| {
        let folder = cases.to_string();
        let job = Job { parallel: 32, ..Job::new(&folder, *cases, Mode::Tuned) };
        let timed = Runner::KindE2e.pass(&plane.project, job).await?;
        plane.ensure_reactions(0).await?;
        let seconds = timed.seconds - timed.seconds_until("Testing on ")?;
        Ok(vec![
            (format!("{cases} cases, seconds"), seconds),
            (format!("{cases} cases, peak MB"), timed.peak_mb),
        ])
    };
    let samples = rounds.interleave("From the first case to the exit", &SIZES, measure).await?;
    figures.set_ratio("time_1000_vs_100", &samples, &["1000 cases, seconds"], "100 cases, seconds");
    figures.set("peak_mb_1000", samples["1000 cases, peak MB"].clone(), Samples::new());
    Ok(())
}
