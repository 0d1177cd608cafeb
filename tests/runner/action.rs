//! The shell steps of action.yml, run as GitHub's runner would. Its caches, upload and download are other actions.

use std::{fs, os::unix::fs::symlink};

use serde_json::Value;

use crate::{
    kettle::{self, git},
    ran::Ran,
    sandbox::{REPOSITORY, Sandbox, assert_has},
};

crate::trials![a_pull_request_is_compared_with_its_base_and_inputs_stay_text];

/// Returns how the first failing step has ended, or else the last, and the job's summary.
fn run_action(job: &Sandbox, given: &[(&str, &str)]) -> (Ran, String) {
    let action: Value = serde_saphyr::from_str(include_str!("../../action.yml")).unwrap();
    let filled = |text: &Value| {
        let name = text
            .as_str()
            .unwrap_or("${{ inputs.working-directory }}")
            .strip_prefix("${{ inputs.")
            .unwrap()
            .trim_end_matches(" }}");
        let default = action["inputs"][name]["default"].as_str().unwrap();
        given.iter().find(|input| input.0 == name).map_or(default, |input| input.1).to_owned()
    };
    job.write("temp/summary", "");
    let mut ended: Option<Ran> = None;
    for step in action["runs"]["steps"].as_array().unwrap().iter().filter(|step| step["run"].is_string()) {
        let (script, has_failed) =
            (step["run"].as_str().unwrap(), ended.as_ref().is_some_and(|ran| ran.code != 0));
        assert!(!script.contains("${{"), "an expression would become code in {script}");
        if has_failed && step["if"] != "always()" {
            continue;
        }
        let line = shlex::try_join(["--noprofile", "--norc", "-eo", "pipefail", "-c", script]).unwrap();
        let mut command =
            job.start("env".into(), &format!("-C '{}' bash {line}", filled(&step["working-directory"])));
        for (name, file) in [
            ("RUNNER_TEMP", ""),
            ("GITHUB_OUTPUT", "output"),
            ("GITHUB_PATH", "path"),
            ("GITHUB_STEP_SUMMARY", "summary"),
        ] {
            command = command.env(name, job.path.join("temp").join(file));
        }
        let inputs = step["env"].as_object().into_iter().flatten();
        let ran =
            job.finish(&inputs.fold(command.env("GITHUB_ACTION_PATH", REPOSITORY), |it, (name, value)| {
                it.env(name, filled(value))
            }));
        ended = ended.filter(|_| has_failed).or(Some(ran));
    }
    (ended.unwrap(), job.read("temp/summary"))
}

fn a_pull_request_is_compared_with_its_base_and_inputs_stay_text() {
    let (origin, job) = (kettle::project(&[("pot", "")], ""), Sandbox::new());
    kettle::commit_without_faults(&origin);
    let base = git(&origin, "rev-parse HEAD");
    origin.write(
        "deploy/crds.yaml",
        &origin.read("deploy/crds.yaml").replacen("tea: {", "tea: {default: green, ", 1),
    );
    git(&origin, "add --force e2e.toml deploy");
    git(&origin, "commit --quiet --message change");
    git(&job, &format!("clone --quiet --depth=1 'file://{}' operator", origin.path.display()));
    // The command is where the cache would have put it.
    fs::create_dir_all(job.path.join("temp/kind-e2e/bin")).unwrap();
    symlink(env!("CARGO_BIN_EXE_kind-e2e"), job.path.join("temp/kind-e2e/bin/kind-e2e")).unwrap();

    let inputs = |args| [("working-directory", "operator"), ("previous", base.trim()), ("args", args)];
    let (ran, summary) = run_action(&job, &inputs("--provider bare\nupgrade::crds"));
    ran.exits(101);
    assert_has(
        &summary,
        &["## kind-e2e: failed\n\n- bare v1.34.3: 1 failed", "spec.tea changes its default"],
    );
    assert_has(&job.read("temp/output"), &["sources=", "pins="]);

    fs::rename(job.path.join("temp/kind-e2e/artifacts"), job.path.join("temp/uploaded")).unwrap();
    let (ran, summary) = run_action(&job, &inputs("'$(touch hacked); *'"));
    ran.exits(2).says(r#"the filter "$(touch hacked); *" matches no case"#);
    assert!(summary.contains("It has written no report") && !job.path.join("operator/hacked").exists());

    fs::create_dir(job.path.join("temp/kind-e2e/parts")).unwrap();
    fs::rename(job.path.join("temp/uploaded"), job.path.join("temp/kind-e2e/parts/part-1")).unwrap();
    let (ran, summary) = run_action(&job, &[("merge", "part-*"), ("previous", "")]);
    ran.exits(101);
    assert_has(&summary, &["spec.tea changes its default"]);
}
