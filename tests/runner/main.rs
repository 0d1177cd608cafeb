//! The runner's own tests. They start it as a user would, on real API servers.
//!
//! This binary is also the runner under test: with `RUN_FIXTURES` set, it is the `kind-e2e` command
//! with suites that pass, fail, panic and hang on purpose.

mod cases;
mod fixtures;
mod flakes;
mod input;
mod lifecycle;
mod matrix;
mod on_kind;
mod sandbox;
mod shipped;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

/// Makes trials of plain functions that panic to fail.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("runner::");
            vec![$(libtest_mimic::Trial::test(format!("{module}::{}", stringify!($test)), || { $test(); Ok(()) })),*]
        }
    };
}
use trials;

fn main() -> ExitCode {
    if std::env::var_os("RUN_FIXTURES").is_some() {
        return kind_e2e::command(fixtures::all());
    }
    let mut arguments = Arguments::from_args();
    // A small machine carries two bare control planes at a time, or one kind cluster.
    let has_kind = arguments.ignored || arguments.include_ignored;
    arguments.test_threads.get_or_insert(if has_kind { 1 } else { 2 });
    let nightly = on_kind::trials().into_iter().map(|trial| trial.with_ignored_flag(true));
    let quick = [
        input::trials(),
        cases::trials(),
        matrix::trials(),
        lifecycle::trials(),
        flakes::trials(),
        shipped::trials(),
    ];
    let trials: Vec<Trial> = quick.into_iter().flatten().chain(nightly).collect();
    libtest_mimic::run(&arguments, trials).exit_code()
}
