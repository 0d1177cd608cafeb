//! `--clusters`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::sandbox::Sandbox;

crate::trials![cases_are_spread_over_copies, versions_at_once_report_as_in_turn];

fn cases_are_spread_over_copies() {
    let sandbox = Sandbox::new();
    let ran = sandbox.write("e2e.toml", "clusters = 2").run("run --provider bare spread::");
    ran.exits(0).says("[cluster 2] Starting a bare").says("on 2 clusters").says("ok. 4 passed");
    let [run] = &ran.report["runs"].as_array().unwrap()[..] else { panic!("{}", ran.report) };
    let cluster = |case: &Value| {
        case["output"].as_str().unwrap().split_once("on the cluster ").unwrap().1[..36].to_owned()
    };
    assert_eq!(run["cases"].as_array().unwrap().iter().map(cluster).collect::<BTreeSet<_>>().len(), 2);
    assert!(sandbox.clusters().is_empty());

    sandbox.run("run --provider bare spread:: --clusters 2 --keep").exits(2).says("drop --clusters");
    sandbox.run("run --provider bare spread:: --clusters 0").exits(2).says("from 1 to 16");
    sandbox.run("run --provider bare spread:: --keep").exits(0).does_not_say("clusters");
}

fn versions_at_once_report_as_in_turn() {
    let name = "host_network::partitioned_pod_keeps_its_revision";
    let ran = Sandbox::new()
        .run_shipped(&format!("run --provider bare --k8s 1.15.0,1.99,1.15.4,1.34 --clusters 3 {name}"));
    assert_eq!(ran.exits(3).row(name), ["skipped", "failed", "passed", "passed"]);
    let warnings = |run: &Value| run["warnings"].as_array().map_or(0, Vec::len);
    assert_eq!(ran.report["runs"].as_array().unwrap().iter().map(warnings).collect::<Vec<_>>(), [1, 0, 0, 0]);
    ran.says("error: [bare 1.99] ");

    let starts = ["Testing on", "running 1", "test host", "test result"];
    let lines = ran.text.lines().filter_map(|line| starts.into_iter().find(|start| line.starts_with(start)));
    assert_eq!(lines.collect::<Vec<_>>(), starts.repeat(3), "{}", ran.text);
    let versions = ran.text.lines().filter_map(|line| line.strip_prefix("Testing on bare v"));
    assert_eq!(versions.collect::<Vec<_>>(), ["1.15.0", "1.15.4", "1.34.3"]);
}
