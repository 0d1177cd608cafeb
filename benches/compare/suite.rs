//! 100 small cases, through each runner.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::{
    control_plane::ControlPlane,
    figures::Figures,
    rounds::Rounds,
    runners::{Job, Mode, Runner},
    timed::Timed,
    workload,
};

const CASES: usize = 100;
const OURS: &str = "kind-e2e";
const FLOOR: &str = "floor";

pub async fn until_all_is_gone(peers: &[Runner], rounds: Rounds, figures: &mut Figures) -> Result<()> {
    let plane = prepare(peers).await?;
    let ours = [Runner::KindE2e, Runner::KindE2eConfined].map(|runner| (runner, Mode::Defaults));
    let defaults: Vec<_> = peers.iter().map(|peer| (*peer, Mode::Defaults)).collect();
    // kuttl cannot but wait for each namespace, so it is fastest when it leaves them all to `clear`.
    let fastest = |peer: Runner| if peer == Runner::Kuttl { Mode::VerdictsOnly } else { Mode::Tuned };
    let tuned: Vec<_> = peers.iter().map(|peer| (*peer, fastest(*peer))).collect();
    let name = |(runner, mode): &(Runner, Mode)| {
        format!("{}{}", runner.name(), if *mode == Mode::Defaults { "" } else { " tuned" })
    };

    let measure = async |contender: &(Runner, Mode)| {
        let (started, (runner, mode)) = (Instant::now(), *contender);
        runner.pass(&plane.project, Job::new("cases", CASES, mode)).await?;
        plane.clear().await?;
        Ok(vec![(name(contender), started.elapsed().as_secs_f64())])
    };
    let contenders = [&ours[..], &defaults, &tuned].concat();
    let samples = rounds.interleave("Seconds until every namespace is gone", &contenders, measure).await?;
    for (key, peers) in [("suite_vs_peer_defaults", defaults), ("suite_vs_peer_tuned", tuned)] {
        let names: Vec<_> = peers.iter().map(name).collect();
        figures.set_ratio(key, &samples, &names.iter().map(String::as_str).collect::<Vec<_>>(), OURS);
    }
    Ok(())
}

pub async fn until_the_verdicts(peers: &[Runner], rounds: Rounds, figures: &mut Figures) -> Result<()> {
    let plane = prepare(peers).await?;
    let measure = async |runner: &Option<Runner>| {
        let timed = match runner {
            Some(runner) => runner.pass(&plane.project, Job::new("cases", CASES, Mode::VerdictsOnly)).await?,
            None => {
                Timed::run(plane.project.command(std::env::current_exe()?, &[&format!("--floor={CASES}")]))
                    .await?
            }
        };
        plane.ensure_reactions(CASES).await?;
        plane.clear().await?;
        let name = runner.map_or(FLOOR, Runner::name);
        Ok(vec![
            (name.to_owned(), timed.seconds),
            (format!("{name}, processor time"), timed.processor_seconds),
        ])
    };
    let runners = [Runner::KindE2e, Runner::KindE2eConfined].into_iter().chain(peers.iter().copied());
    let contenders: Vec<_> = [None].into_iter().chain(runners.map(Some)).collect();
    let samples = rounds.interleave("Seconds with clean-up off", &contenders, measure).await?;
    let names: Vec<_> = peers.iter().map(|peer| peer.name()).collect();
    figures.set_ratio("verdicts_vs_fastest_peer", &samples, &names, OURS);
    figures.set_ratio("verdicts_vs_floor", &samples, &[OURS], FLOOR);
    Ok(())
}

/// A cluster and the cases, once each runner has shown that it checks the controller's reaction.
async fn prepare(peers: &[Runner]) -> Result<ControlPlane> {
    let plane = ControlPlane::start().await?;
    workload::write(&plane.project, "cases", CASES, &workload::small_case())?;
    workload::write(&plane.project, "failing", 1, &workload::failing_case())?;
    for runner in [Runner::KindE2e].iter().chain(peers) {
        let job = Job { assert_seconds: 2, ..Job::new("failing", 1, Mode::VerdictsOnly) };
        let timed = Timed::attempt(runner.command(&plane.project, job)?).await?;
        ensure!(
            !timed.has_passed && timed.text().contains("ReplicaSet"),
            "{} did not miss a ReplicaSet that is not there:\n{}",
            runner.name(),
            timed.ending()
        );
    }
    plane.clear().await.map(|()| plane)
}
