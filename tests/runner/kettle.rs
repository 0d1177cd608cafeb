//! The operator in `projects/kettle`, which shows the faults that its resource's annotation lists.

use serde_json::json;

use crate::sandbox::Sandbox;

/// `samples` are each a file's name and its faults. One whose name begins with `canteen` is cluster-wide, and
/// `samovar` has more fields and a Secret.
pub fn project(samples: &[(&str, &str)], tables: &str) -> Sandbox {
    let sandbox = Sandbox::with_project("kettle");
    for (name, faults) in samples {
        write_sample(&sandbox, name, faults);
    }
    let files: Vec<_> = samples.iter().map(|(name, _)| format!("{name}.yaml")).collect();
    // A version manager's shim may take seconds to start, and a trial starts the operator anew.
    let python = duct::cmd!("python3", "-c", "import sys; print(sys.executable)").read().unwrap();
    let settings = format!(
        "provider = 'bare'\nsuites = ['lifecycle']\nsimulate_pods = true\nwait_timeout = '15s'\n\
        [operator]\nnamespace = 'kitchen'\nmanifests = ['deploy']\nlocal.command = [{python:?}, '-u', 'kettle.py']\n\
        [suite.lifecycle]\nsamples = {files:?}\nquiet = '2s'\n{tables}"
    );
    sandbox.write("e2e.toml", &settings);
    sandbox
}

/// A project in which `explore` takes its sample from the table of `lifecycle`.
pub fn explored(name: &str, faults: &str) -> Sandbox {
    let values = if name == "samovar" { "" } else { "values = { 'spec.tea' = ['sage'] }" };
    project(&[(name, faults)], &format!("[suite.explore]\n{values}"))
}

pub fn git(sandbox: &Sandbox, line: &str) -> String {
    let line = format!("-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false {line}");
    sandbox.finish(&sandbox.start("git".into(), &line)).exits(0).text.clone()
}

/// Makes the project a repository whose one commit is the operator with none of the samples' faults. The working tree has them.
pub fn commit_without_faults(sandbox: &Sandbox) {
    sandbox.write("fixed", "").write(".gitignore", "target\ne2e.toml\n");
    git(sandbox, "init --quiet --initial-branch=main");
    git(sandbox, "add .");
    git(sandbox, "commit --quiet --message first");
    std::fs::remove_file(sandbox.path.join("fixed")).unwrap();
}

pub fn write_sample(sandbox: &Sandbox, name: &str, faults: &str) {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": "Zq81xW4vTn7"}});
    let (kind, spec, companion) = match name {
        "samovar" => ("Samovar", json!({"secretName": "login"}), format!("{secret}\n---\n")),
        _ => (
            if name.starts_with("canteen") { "Canteen" } else { "Kettle" },
            json!({"tea": "mint"}),
            String::new(),
        ),
    };
    let metadata = json!({"name": name, "annotations": {"faults": faults}});
    let resource =
        json!({"apiVersion": "kitchen.example.com/v1", "kind": kind, "metadata": metadata, "spec": spec});
    sandbox.write(&format!("{name}.yaml"), &format!("{companion}{resource}"));
}

/// Checks that the reproducer of a check's finding fails with these words, then fixes the operator, and checks that it passes.
pub fn reproduces(sandbox: &Sandbox, check: &str, words: &str) {
    let report = sandbox.report("target/e2e");
    let mut findings = report["runs"][0]["cases"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|case| case["findings"].as_array())
        .flatten();
    let folder = findings.find(|finding| finding["check"] == check).unwrap()["reproducer"].as_str().unwrap();
    sandbox.write("kuttl-test.yaml", "{apiVersion: kuttl.dev/v1beta1, kind: TestSuite, timeout: 20}");
    let line = format!("run --keep --artifacts again --kuttl target/e2e/{folder} kuttl::");
    sandbox.run_shipped(&line).exits(101).says("1 failed").says(words);
    sandbox.write("fixed", "").run_shipped(&line).exits(0).says("1 passed");
    std::fs::remove_file(sandbox.path.join("kuttl-test.yaml")).unwrap();
}
