//! `--coverage`: a Go operator's counters, its unused rights, and the orderly stop that other languages' tools need.

use crate::{
    kettle,
    sandbox::{REPOSITORY, Sandbox, assert_has},
};

crate::trials![
    each_process_ends_in_order_and_unused_rights_are_listed;
    nightly: the_counters_of_all_processes_and_shards_are_merged,
    the_counters_of_pods_are_fetched_from_kind,
];

fn each_process_ends_in_order_and_unused_rights_are_listed() {
    let sandbox = kettle::project(&[("pot", "")], "");
    // The shell ends at once, as `go run` does, and the program that it has started takes a moment.
    let flush = "import os, signal, time\nopen('started', 'a').write('x')\n\
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), open('flushed', 'a').write('x'), os._exit(0)))\n";
    sandbox.write("kettle.py", &(flush.to_owned() + &sandbox.read("kettle.py")));
    sandbox.write(
        "e2e.toml",
        &sandbox
            .read("e2e.toml")
            .replace("local.command = [", "local.command = ['sh', '-c', '\"$@\" & wait', 'sh', "),
    );
    sandbox.run_shipped("run --coverage restart_changes_nothing").exits(0);
    assert_eq!([sandbox.read("started"), sandbox.read("flushed")], ["xx", "xx"]);
    let summary = sandbox.read("target/e2e/summary.md");
    assert_has(&summary, &["has and never used", "\nget secrets\n", "\n* services\n"]);
    assert!(
        !summary.contains("* configmaps") && !sandbox.path.join("target/e2e/coverage.out").exists(),
        "{summary}"
    );
}

fn go_example() -> Sandbox {
    let sandbox = Sandbox::new();
    duct::cmd!("cp", "-R", format!("{REPOSITORY}/examples/go-operator/."), &sandbox.path).run().unwrap();
    let settings = sandbox.read("e2e.toml").replace("../../", &format!("{REPOSITORY}/"));
    sandbox.write("e2e.toml", &settings);
    sandbox
}

/// The percentage that `go tool cover` gives a function.
fn reached(sandbox: &Sandbox, artifacts: &str, function: &str) -> f32 {
    let ran =
        sandbox.finish(&sandbox.start("go".into(), &format!("tool cover -func={artifacts}/coverage.out")));
    let line =
        ran.exits(0).text.lines().find(|line| line.split_whitespace().any(|word| word == function)).unwrap();
    line.split_whitespace().last().unwrap().trim_end_matches('%').parse().unwrap()
}

fn the_counters_of_all_processes_and_shards_are_merged() {
    let sandbox = go_example();
    let local = "[operator.local]\nbuild = ['go', 'build', '-buildvcs=false', '-o', 'bin/manager', './cmd']\ncommand = ['bin/manager']\n\
        webhooks = true\n[suite.explore]\nsample = 'config/samples/notes_v1alpha1_note.yaml'\n";
    sandbox.write("e2e.toml", &format!("{}{local}", sandbox.read("e2e.toml")));
    sandbox.write("one/coverage.out", "mine");
    for (shard, folder) in [(1, "one"), (2, "two")] {
        let run = format!(
            "run --provider bare --keep --coverage explore::crash::create explore::drift::fields --shard {shard}/2 --artifacts {folder}"
        );
        sandbox.run_shipped(&run).exits(0).says("The tests reached");
        // The processes that were killed at a write have left their counters too.
        assert_eq!(sandbox.report(folder)["coverage"]["lost_processes"], 0);
    }
    assert_eq!(sandbox.read("one/coverage.out.1.bak"), "mine");
    sandbox.run_shipped("report one two --artifacts all").exits(0);
    let [one, two, all] = ["one", "two", "all"].map(|folder| reached(&sandbox, folder, "Reconcile"));
    assert!(one > 0.0 && two > 0.0 && all >= one.max(two), "{one} {two} {all}");
    assert_has(
        &sandbox.read("all/summary.md"),
        &[&format!("The tests reached {:.1}%", reached(&sandbox, "all", "total:"))],
    );
}

fn the_counters_of_pods_are_fetched_from_kind() {
    let sandbox = go_example();
    sandbox.run_shipped("run --coverage kuttl::").exits(0).says("The tests reached");
    assert!(reached(&sandbox, "target/e2e", "Reconcile") > 50.0);
}
