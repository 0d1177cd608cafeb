//! Files that users stored with a release must open whole. Those in tests/released are never edited.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{REPOSITORY, Sandbox, assert_has};

crate::trials![
    its_settings_and_case_settings_open,
    its_report_opens_whole,
    the_report_of_the_second_release_opens_whole,
    a_cluster_that_it_kept_is_used_and_removed
];

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    duct::cmd!("cp", "-R", format!("{REPOSITORY}/tests/released/6b91098/."), &sandbox.path).run().unwrap();
    sandbox
}

/// e2e.toml and kind-e2e.toml have every key of that release, and an unknown key is an error.
fn its_settings_and_case_settings_open() {
    let sandbox = project();
    sandbox.run_shipped("check").exits(0).says("warnings: 0");
    let described = sandbox.run_shipped("run --describe kuttl:: upgrade::keeps switch_on");
    // An upgrade runs on `bare` too.
    assert_eq!(
        described.exits(0).text,
        sandbox.read("described.md").replace("| a kubelet; the operator; its", "| the operator; its")
    );
}

fn its_report_opens_whole() {
    let sandbox = project();
    sandbox.run_shipped("report . --artifacts merged").exits(101);
    let released = sandbox.report(".");
    assert_has(
        &released.to_string(),
        &["failed_attempts", "timeline", "warnings", "rerun", "kept_namespace"],
    );
    let (mut merged, expected) = (sandbox.report("merged"), released);
    keep_only_keys_of(&expected, &mut merged);
    assert_eq!(merged, expected);
}

fn the_report_of_the_second_release_opens_whole() {
    let (sandbox, folder) = (Sandbox::new(), format!("{REPOSITORY}/tests/released/733f4ca"));
    sandbox.run_shipped(&format!("report '{folder}' --artifacts merged")).exits(0);
    assert_eq!(sandbox.report("merged")["runs"], sandbox.report(&folder)["runs"]);
}

/// A later release may add fields.
fn keep_only_keys_of(old: &Value, new: &mut Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            new.retain(|key, _| old.contains_key(key));
            new.iter_mut().for_each(|(key, field)| keep_only_keys_of(&old[key], field));
        }
        (Value::Array(old), Value::Array(new)) => {
            old.iter().zip(new).for_each(|(old, new)| keep_only_keys_of(old, new))
        }
        _ => {}
    }
}

fn a_cluster_that_it_kept_is_used_and_removed() {
    let (sandbox, run) = (Sandbox::new(), "run --provider bare --keep gates::old");
    let mut record: Value = serde_json::from_str(&project().read("record.json")).unwrap();
    record["project"] = json!(sandbox.path);
    let make_it_old = || fs::write(sandbox.clusters()[0].join("record.json"), record.to_string()).unwrap();
    sandbox.run(run).exits(0);
    make_it_old();
    sandbox.run("exec -- kubectl get namespace default").exits(0);
    sandbox.run(run).exits(0).says("Using the kept cluster");

    make_it_old();
    fs::write(sandbox.clusters()[0].join("not-cleaned-up"), "").unwrap();
    sandbox.run(run).exits(0).says("it holds what the last run's cases left");
    sandbox.run(run).exits(0).says("Using the kept cluster");

    let mut second: Value = serde_json::from_str(include_str!("../released/733f4ca/record.json")).unwrap();
    second["project"] = json!(sandbox.path);
    fs::write(sandbox.clusters()[0].join("record.json"), second.to_string()).unwrap();
    sandbox.run(run).exits(0).says("Using the kept cluster");

    make_it_old();
    let folder = sandbox.clusters().remove(0);
    sandbox.run("down").exits(0);
    assert_eq!((folder.exists(), crate::sandbox::processes_in(&folder)), (false, 0));
}
