//! Signals at random moments. `SOAK_SEED` picks other moments.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::sandbox::{Sandbox, example_settings};

crate::trials![on_bare, on_an_existing_cluster, on_kind];

const SIGNALS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL];
const CASES: &str =
    "context::apply context::a_crd context::simulated reach::undeclared reach::sees good_set_up with_a_child";

fn on_bare() {
    let sandbox = Sandbox::new();
    sandbox.write_operator("sleep 600 & wait");
    soak(&sandbox, &sandbox.command(&format!("run --provider bare {CASES}")), "--provider bare", 30, || ());
}

/// Here the cluster stays, so its namespaces show whether they were removed.
fn on_an_existing_cluster() {
    let sandbox = Sandbox::new();
    let (owner, target) =
        (Sandbox::lend_to(sandbox.write_operator("")), "--kubeconfig kubeconfig --allow-disruption");
    let before = owner.inventory();
    soak(&sandbox, &sandbox.command(&format!("run {target} {CASES}")), target, 9, || {
        assert_eq!(owner.inventory(), before)
    });
}

fn on_kind() {
    let sandbox = Sandbox::new();
    let run = sandbox.write("e2e.toml", &example_settings()).shipped("run off_by_default");
    soak(&sandbox, &run, "--provider bare", 6, || {
        let engine = sandbox.cache.join("engine/data");
        let stored = ["containers", "volumes"].map(|folder| {
            engine.exists().then(|| engine.join(folder).read_dir().unwrap()).into_iter().flatten().flatten()
        });
        let left: Vec<_> =
            stored.into_iter().flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
        assert!(left.is_empty(), "the private engine holds {left:?}");
        // The user's Docker has the nodes only if the run has not used the private engine.
        if !engine.exists() {
            let listed = duct::cmd!("docker", "ps", "--all", "--quiet", "--filter=name=^e2e-").read();
            assert_eq!(listed.unwrap(), "");
        }
    });
}

fn soak(sandbox: &Sandbox, run: &duct::Expression, next_target: &str, runs: u32, check_cluster: impl Fn()) {
    let seed = std::env::var("SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let (mark, artifacts) = (sandbox.path.to_str().unwrap(), sandbox.path.join("target/e2e"));
    let run = run.env("SOAK_MARK", mark);
    let started = Instant::now();
    sandbox.finish(&run).exits(0);
    let (mut whole, mut slowest) = (started.elapsed(), Duration::ZERO);
    let mut has_seen_the_mark = false;

    for (index, signal) in (0..runs).zip(SIGNALS.into_iter().cycle()) {
        let (child, delay) = loop {
            // A random moment in each equal part of a run, so that every phase gets its share.
            let delay = whole.mul_f64(0.95 * (f64::from(index) + random.f64()) / f64::from(runs));
            let _ = fs::remove_dir_all(&artifacts);
            let (started, child) = (Instant::now(), run.stderr_to_stdout().stdout_capture().start().unwrap());
            let Some(output) = child.wait_timeout(delay).unwrap() else { break (child, delay) };
            // It ended first, as when the timed run had something to build.
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
            whole = started.elapsed();
        };
        has_seen_the_mark |= marked_processes(mark).len() > 1;
        kill(Pid::from_raw(child.pids()[0].cast_signed()), signal).unwrap();
        let (sent, output) = (Instant::now(), child.wait().unwrap());
        let text = String::from_utf8_lossy(&output.stdout);
        let during = text
            .lines()
            .take_while(|line| !line.starts_with("Interrupted"))
            .filter(|line| !line.is_empty())
            .last();
        println!(
            "{signal} at {delay:.1?}: {} after {:.1?}, last line {:?}",
            output.status,
            sent.elapsed(),
            during.unwrap_or_default()
        );
        slowest = slowest.max(sent.elapsed());

        if signal == Signal::SIGKILL {
            let next = sandbox.shipped(&format!("run {next_target} attachment_v1beta1 --config none.toml"));
            sandbox.write("none.toml", "").finish(&next.env("SOAK_MARK", mark)).exits(0);
        } else if output.status.signal().is_some() {
            assert!(!artifacts.exists(), "it died of the signal after validation:\n{text}");
        } else {
            assert!(
                matches!(output.status.code(), Some(code) if code == 0 || code == 128 + signal as i32),
                "{text}"
            );
            sandbox.run("report target/e2e").does_not_say("error: ");
            assert!(sandbox.read("target/e2e/junit.xml").trim_end().ends_with("</testsuites>"), "{text}");
            assert!(sandbox.read("target/e2e/report.html").trim_end().ends_with("</html>"), "{text}");
        }
        assert_eq!(marked_processes(mark), Vec::<String>::new(), "{text}");
        assert_eq!(sandbox.clusters(), Vec::<std::path::PathBuf>::new(), "credentials are left:\n{text}");
        let stored = sandbox.read_all("target");
        assert!(!stored.contains("PRIVATE KEY") && !stored.contains("client-key-data"));
        check_cluster();
    }
    assert!(has_seen_the_mark, "no child of a run was ever found, so none could have been found left");
    println!("seed {seed}: {runs} runs of {whole:.1?} left nothing, and the slowest exit took {slowest:.1?}");
}

/// The command lines of all that descends from a marked run.
fn marked_processes(mark: &str) -> Vec<String> {
    let read = |path: std::path::PathBuf| {
        String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).replace('\0', " ")
    };
    let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    all.filter(|process| read(process.join("environ")).contains(&format!("SOAK_MARK={mark}")))
        .map(|process| read(process.join("cmdline")))
        .collect()
}
