//! 100 small cases, through each runner at its best.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::{
    control_plane::ControlPlane,
    figures::{Figures, Samples},
    rounds::{Readings, Rounds},
    runners::{Job, Mode, Runner},
    timed::Timed,
    workload,
};

const CASES: usize = 100;
const AT_A_TIME: [usize; 3] = [8, 32, 100];
const FLOOR: &str = "floor";

/// One way to run the cases.
#[derive(Clone, Copy)]
struct Setting {
    /// `None` is the plain client.
    runner: Option<Runner>,
    mode: Mode,
    parallel: usize,
}

pub async fn until_all_is_gone(peers: &[Runner], rounds: Rounds, figures: &mut Figures) -> Result<()> {
    let plane = start().await?;
    ensure_that_all_check(&plane, peers).await?;
    let settings = |runner: Runner| match runner {
        // kuttl holds a thread while a namespace goes, so with few threads it does better to leave them all.
        Runner::Kuttl => {
            let own_clean_up = Setting { runner: Some(runner), mode: Mode::Tuned, parallel: CASES };
            [Setting::each(Some(runner), Mode::VerdictsOnly), vec![own_clean_up]].concat()
        }
        _ => Setting::each(Some(runner), Mode::Tuned),
    };
    let measure = async |setting: &Setting| {
        let started = Instant::now();
        setting.run(&plane).await?;
        plane.clear().await?;
        Ok(vec![(setting.name().to_owned(), started.elapsed().as_secs_f64())])
    };
    let ours = [Runner::KindE2e, Runner::KindE2eExisting];
    let contenders = ours.iter().chain(peers).copied().map(settings).collect();
    let samples = at_their_best("Seconds until every namespace is gone", contenders, rounds, measure).await?;
    let peers: Vec<_> = peers.iter().map(|peer| peer.name()).collect();
    figures.set_ratio("suite_vs_best_peer", &samples, &peers, ours[0].name());
    figures.set_ratio("suite_vs_best_peer_existing", &samples, &peers, ours[1].name());
    Ok(())
}

pub async fn until_the_verdicts(peers: &[Runner], rounds: Rounds, figures: &mut Figures) -> Result<()> {
    ensure_that_all_check(&start().await?, peers).await?;
    let measure = async |setting: &Setting| {
        // A new cluster is quicker than deleting 100 namespaces.
        let plane = start().await?;
        let (timed, name) = (setting.run(&plane).await?, setting.name());
        plane.ensure_reactions(CASES).await?;
        Ok(vec![
            (name.to_owned(), timed.seconds),
            (format!("{name}, processor time"), timed.processor_seconds),
        ])
    };
    let ours = Runner::KindE2eUnconfined;
    let runners = [None, Some(ours)].into_iter().chain(peers.iter().copied().map(Some));
    let contenders = runners.map(|runner| Setting::each(runner, Mode::VerdictsOnly)).collect();
    let samples = at_their_best("Seconds with clean-up off", contenders, rounds, measure).await?;
    let peers: Vec<_> = peers.iter().map(|peer| peer.name()).collect();
    figures.set_ratio("verdicts_vs_fastest_peer", &samples, &peers, ours.name());
    figures.set_ratio("verdicts_vs_floor", &samples, &[ours.name()], FLOOR);
    Ok(())
}

/// Tries each contender's settings once, and then runs the rounds with the fastest of each.
async fn at_their_best(
    title: &str,
    contenders: Vec<Vec<Setting>>,
    rounds: Rounds,
    mut measure: impl AsyncFnMut(&Setting) -> Result<Readings>,
) -> Result<Samples> {
    println!("{title}, with each setting");
    let (mut trials, mut best) = (Samples::new(), Vec::new());
    for settings in contenders {
        let mut timed = Vec::new();
        for setting in settings {
            let seconds = measure(&setting).await?[0].1;
            let clean_up = if setting.mode == Mode::VerdictsOnly { "off" } else { "on" };
            let name =
                format!("{}, trial of {} at a time, clean-up {clean_up}", setting.name(), setting.parallel);
            println!("    {name:64} {seconds:.2}");
            trials.insert(name, vec![seconds]);
            timed.push((seconds, setting));
        }
        best.extend(timed.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, setting)| setting));
    }
    trials.extend(rounds.interleave(title, &best, measure).await?);
    Ok(trials)
}

impl Setting {
    fn each(runner: Option<Runner>, mode: Mode) -> Vec<Self> {
        AT_A_TIME.map(|parallel| Self { runner, mode, parallel }).to_vec()
    }

    fn name(&self) -> &'static str {
        self.runner.map_or(FLOOR, Runner::name)
    }

    async fn run(&self, plane: &ControlPlane) -> Result<Timed> {
        let Some(runner) = self.runner else {
            let arguments = ["--floor", &CASES.to_string(), &self.parallel.to_string()];
            return Timed::run(plane.project.command(std::env::current_exe()?, &arguments)).await;
        };
        runner
            .pass(&plane.project, Job { parallel: self.parallel, ..Job::new("cases", CASES, self.mode) })
            .await
    }
}

async fn start() -> Result<ControlPlane> {
    let plane = ControlPlane::start().await?;
    workload::write(&plane.project, "cases", CASES, &workload::small_case()).map(|()| plane)
}

/// Each runner must fail a case in which the controller's reaction never comes.
async fn ensure_that_all_check(plane: &ControlPlane, peers: &[Runner]) -> Result<()> {
    workload::write(&plane.project, "failing", 1, &workload::failing_case())?;
    for runner in [Runner::KindE2eExisting].iter().chain(peers) {
        let job = Job { assert_seconds: 2, ..Job::new("failing", 1, Mode::VerdictsOnly) };
        let timed = Timed::attempt(runner.command(&plane.project, job)?).await?;
        ensure!(
            !timed.has_passed && timed.text().contains("ReplicaSet"),
            "{} did not miss a ReplicaSet that is not there:\n{}",
            runner.name(),
            timed.ending()
        );
    }
    plane.clear().await
}
