//! The runner's own tests. They start it as a user would, on real API servers.
//!
//! This binary is also the runner under test: with `RUN_FIXTURES` set, it is the `kind-e2e` command
//! with suites that pass, fail, panic and hang on purpose.

mod action;
mod adoption;
mod cases;
mod chainsaw;
mod clients;
mod coverage;
mod crowd;
mod deploying;
mod engines;
mod existing;
mod explore;
mod explore_faults;
mod explore_on_kind;
mod failures;
mod faults_on_kind;
mod fixtures;
mod flakes;
mod framework_commands;
mod frameworks;
mod getting_started;
mod helm;
mod init;
mod input;
mod kept_clusters;
mod kettle;
mod kuttl;
mod layers;
mod lifecycle;
mod lifecycle_suite;
mod local_process;
mod machines;
mod matrix;
mod namespaces;
mod nothing_checked;
mod on_kind;
mod operator;
mod others_clusters;
mod outages;
mod own_things;
mod planted_faults;
mod ran;
mod readiness;
mod released;
mod rust_api;
mod sandbox;
mod several_clusters;
mod shipped;
mod slow_boot;
mod slow_machines;
mod soak;
mod trial_engine;
mod unchecked;
mod upgrade;
mod viewers;
mod yaml_like_kubectl;

use std::{
    process::ExitCode,
    sync::{Mutex, OnceLock, RwLock},
    time::Instant,
};

use libtest_mimic::{Arguments, Trial};

/// Makes trials of plain functions that panic to fail. Those after `nightly:` take too long for `make test`.
macro_rules! trials {
    ($($test:ident),* $(,)? $(; nightly: $($slow:ident),+ $(,)?)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("runner::");
            let trial = |name: &str, test: fn()| crate::timed(format!("{module}::{name}"), test);
            vec![
                $(trial(stringify!($test), $test),)*
                $($(trial(stringify!($slow), $slow).with_ignored_flag(true),)+)?
            ]
        }
    };
}
use trials;

/// The seconds that each test has taken.
static TIMES: Mutex<Vec<(u64, String)>> = Mutex::new(Vec::new());

/// Set if the nightly tests run. Each then has the machine to itself, since it may need kind or both cores.
static MACHINE: OnceLock<RwLock<()>> = OnceLock::new();

/// Whether a test mostly waits, on `bare`, so that it can share the machine with others like it.
fn is_light(name: &str) -> bool {
    let files = "planted_faults upgrade trial_engine explore explore_faults lifecycle_suite chainsaw";
    files.split(' ').any(|file| name.split("::").next() == Some(file))
}

fn timed(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name.clone(), move || {
        let is_light = is_light(&name);
        let _turn = MACHINE.get().map(|it| (is_light.then(|| it.read()), (!is_light).then(|| it.write())));
        let started = Instant::now();
        test();
        TIMES.lock().unwrap().push((started.elapsed().as_secs(), name));
        Ok(())
    })
}

fn main() -> ExitCode {
    if std::env::var_os("RUN_FIXTURES").is_some() {
        return kind_e2e::command(fixtures::all());
    }
    let mut arguments = Arguments::from_args();
    if arguments.ignored || arguments.include_ignored {
        MACHINE.get_or_init(RwLock::default);
    }
    // A small machine carries four bare control planes at a time.
    arguments.test_threads.get_or_insert(4);
    let nightly = [
        viewers::trials(),
        crowd::trials(),
        on_kind::trials(),
        faults_on_kind::trials(),
        engines::trials(),
        slow_boot::trials(),
        chainsaw::trials(),
        adoption::trials(),
        getting_started::trials(),
        explore_faults::trials(),
        planted_faults::trials(),
        explore_on_kind::trials(),
        soak::trials(),
        yaml_like_kubectl::trials(),
    ]
    .into_iter()
    .flatten()
    .map(|trial| trial.with_ignored_flag(true));
    let quick = [
        lifecycle_suite::trials(),
        explore::trials(),
        upgrade::trials(),
        action::trials(),
        coverage::trials(),
        trial_engine::trials(),
        frameworks::trials(),
        framework_commands::trials(),
        kept_clusters::trials(),
        clients::trials(),
        nothing_checked::trials(),
        local_process::trials(),
        init::trials(),
        layers::trials(),
        input::trials(),
        released::trials(),
        rust_api::trials(),
        cases::trials(),
        matrix::trials(),
        namespaces::trials(),
        several_clusters::trials(),
        lifecycle::trials(),
        kuttl::trials(),
        unchecked::trials(),
        own_things::trials(),
        others_clusters::trials(),
        readiness::trials(),
        deploying::trials(),
        helm::trials(),
        machines::trials(),
        slow_machines::trials(),
        existing::trials(),
        failures::trials(),
        operator::trials(),
        outages::trials(),
        flakes::trials(),
        shipped::trials(),
    ];
    let mut trials: Vec<Trial> = quick.into_iter().flatten().chain(nightly).collect();
    if MACHINE.get().is_some() {
        trials.sort_by_key(|trial| !is_light(trial.name()));
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    let mut times = TIMES.lock().unwrap();
    times.sort_by(|a, b| b.cmp(a));
    times.iter().for_each(|(seconds, name)| println!("{seconds:4} s  {name}"));
    conclusion.exit_code()
}
