//! Two builds on `bare`: `--previous`, the `upgrade` suite and `--only-new`. The commit of a kettle has no fault.

use serde_json::json;

use crate::{
    kettle::{self, git},
    sandbox::{Sandbox, assert_has},
};

crate::trials![
    a_harmless_change_is_shown_and_the_repository_is_left_alone,
    a_missing_commit_is_refused_with_the_command_that_fetches_it;
    nightly: each_way_to_disturb_a_running_resource_is_found,
    a_crd_that_breaks_stored_resources_is_found_field_by_field,
    a_regression_behind_a_field_is_found,
    only_new_findings_fail,
];

const KEEPS: &str = "keeps_the_resource_ready_and_its_pods";
const QUICK: &str = "[suite.upgrade]\nobserve = '1s'\n";

fn project(samples: &[(&str, &str)], tables: &str) -> Sandbox {
    let sandbox = kettle::project(samples, tables);
    kettle::commit_without_faults(&sandbox);
    sandbox
}

fn edit(sandbox: &Sandbox, file: &str, from: &str, to: &str) {
    let text = sandbox.read(file);
    assert!(text.contains(from), "{from:?} is not in {file}");
    sandbox.write(file, &text.replacen(from, to, 1));
}

fn a_harmless_change_is_shown_and_the_repository_is_left_alone() {
    let sandbox = project(&[("pot", "adds-sugar")], QUICK);
    let outside = Sandbox::new();
    let log = outside.path.join("builds");
    edit(
        &sandbox,
        "e2e.toml",
        "local.command",
        &format!("local.build = ['sh', '-c', 'pwd >>\"$0\"', {log:?}]\nlocal.command"),
    );
    edit(&sandbox, "deploy/operator.yaml", "verbs: [get]", "verbs: [get, list]");
    edit(&sandbox, "deploy/crds.yaml", "tea: {", "milk: {type: string}\n                tea: {");
    git(&sandbox, "add deploy/crds.yaml");
    let state =
        || (std::fs::read(sandbox.path.join(".git/index")).unwrap(), sandbox.read("deploy/operator.yaml"));
    let before = state();

    sandbox
        .run_shipped("run --keep --previous main upgrade::")
        .exits(0)
        .says("2 passed; 0 failed; 0 ignored");
    let changes = [
        "+ ConfigMap pot at data.sugar: `two`",
        "+ the right to list secrets in all namespaces",
        "+ Kettle v1: spec.milk is added",
    ];
    assert_has(&sandbox.read("target/e2e/summary.md"), &changes);
    assert_has(&sandbox.read("target/e2e/report.html"), &changes[1..]);
    sandbox.run_shipped("run --previous HEAD upgrade::crds").exits(0);
    assert_eq!(
        outside.read("builds").lines().filter(|dir| !dir.starts_with(sandbox.path.to_str().unwrap())).count(),
        1
    );
    assert!(state() == before && !sandbox.path.join("fixed").exists());
}

fn a_missing_commit_is_refused_with_the_command_that_fetches_it() {
    let (origin, clone) = (project(&[("pot", "")], ""), Sandbox::new());
    git(&origin, "branch release");
    git(&origin, "mv kettle.py operator.py");
    git(&origin, "mv deploy manifests");
    git(&origin, "commit --quiet --message second");
    git(&clone, &format!("clone --quiet --depth=1 'file://{}' .", origin.path.display()));
    clone.write(
        "e2e.toml",
        &origin.read("e2e.toml").replace("kettle.py", "operator.py").replace("'deploy'", "'manifests'"),
    );
    for commit in ["origin/release", "HEAD~1"] {
        let refused = clone.run_shipped(&format!("run --previous {commit} upgrade::"));
        git(&clone, refused.exits(2).after("fetch it with `git ").trim_end_matches('`'));
        // The files that have moved since are found in their old places.
        clone.run_shipped(&format!("check --previous {commit}")).exits(0).does_not_say("of the working tree");
    }
    // A manifest that the commit lacks is borrowed only while the working tree has it.
    edit(&clone, "e2e.toml", "'manifests'", "'manifests', 'extra'");
    clone
        .write("extra/a.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")
        .write("extra/b.yaml", "[");
    clone.run_shipped("check --previous HEAD").exits(2);
    clone.write("extra/b.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}");
    clone.run_shipped("check --previous HEAD").exits(0).says("lacks extra/b.yaml");
    let copies =
        || glob::glob(&format!("{}/store/commit-*/extra/b.yaml", clone.cache.display())).unwrap().count();
    let before = copies();
    std::fs::remove_file(clone.path.join("extra/b.yaml")).unwrap();
    clone.run_shipped("check --previous HEAD").exits(0);
    assert_eq!(copies(), before - 1);
    clone.run_shipped("run --only-new").exits(2).says("add --previous REF");
    assert!(clone.clusters().is_empty());
}

fn each_way_to_disturb_a_running_resource_is_found() {
    let rows = [
        (
            "pot",
            "stamps",
            format!("{KEEPS}: "),
            "Deployment pot at spec.template.metadata.annotations.started",
        ),
        ("order", "turns-its-arguments", format!("{KEEPS}: "), "Only an order differs"),
        ("selector", "new-selector", "refused_write: ".to_owned(), "field is immutable"),
        (
            "sugar",
            "sugars-new-ones",
            "upgrade_like_fresh: ".to_owned(),
            "ConfigMap sugar at data.sugar: expected `two`",
        ),
        ("loop", "loops-on-old-ones", "loop: ".to_owned(), "ConfigMap loop has changed"),
        ("old", "skips-old-ones", "takes_over: ".to_owned(), "only for a resource of its own"),
        ("idle", "idle", "takes_over: ".to_owned(), "the new build does nothing"),
    ];
    let sandbox = project(&rows.each_ref().map(|row| (row.0, row.1)), QUICK);
    let ran = sandbox.run_shipped(&format!("run --keep --previous main {KEEPS}"));
    for (sample, _, check, words) in &rows {
        ran.exits(101).case(
            &format!("upgrade::{sample}::{KEEPS}").replace("pot::", ""),
            "failed",
            &[check, words],
        );
    }
    let accept = format!("{QUICK}accept = [{{ check = '{KEEPS}', sample = 'pot', why = 'announced' }}]\n");
    edit(&sandbox, "e2e.toml", QUICK, &accept);
    sandbox
        .run_shipped("run --keep --previous main upgrade::keeps")
        .exits(0)
        .says("accepted: the upgrade restarts pods");
    // A commit has no finding against itself.
    sandbox
        .write("fixed", "")
        .run_shipped("run --previous main upgrade::order upgrade::sugar")
        .exits(0)
        .says("2 passed");
}

fn a_crd_that_breaks_stored_resources_is_found_field_by_field() {
    let accept = "accept = [{ check = 'crds_stay_compatible', field = 'spec.podLabels', why = 'unused' }]";
    let sandbox = project(&[("pot", "")], &format!("{QUICK}{accept}"));
    edit(&sandbox, "deploy/crds.yaml", "tea: {", "tea: {maxLength: 9, ");
    edit(&sandbox, "deploy/crds.yaml", "podLabels:", "labels:");
    let (run, name) = ("run --keep --previous main upgrade::", "upgrade::crds_stay_compatible");
    let ran = sandbox.run_shipped(&format!("{run}crds"));
    ran.exits(101).case(name, "failed", &["Kettle v1: spec.tea changes its maxLength from none to 9"]);
    assert!(!ran.reason(name).contains("podLabels"), "{}", ran.text);

    git(&sandbox, "checkout deploy");
    edit(&sandbox, "deploy/crds.yaml", "name: v1\n", "name: v2\n");
    let ran = sandbox.run_shipped(run);
    ran.exits(101).case(name, "failed", &["Kettle v1: apiVersion is removed"]);
    ran.case(&format!("upgrade::{KEEPS}"), "failed", &["status.storedVersions[0]"]);
}

fn a_regression_behind_a_field_is_found() {
    let sandbox = project(
        &[("pot", "warms-sage")],
        &format!("{QUICK}[suite.explore]\nvalues = {{ 'spec.tea' = ['sage'] }}"),
    );
    edit(&sandbox, "deploy/crds.yaml", "tea: {", "milk: {type: string}\n                tea: {");
    let ran = sandbox.run_shipped("run --previous main upgrade::");
    ran.exits(101).says("1 failed").case(
        "upgrade::field::spec.tea",
        "failed",
        &["no pod should restart", "env[name=WARM]"],
    );
    ran.case("upgrade::field::spec.podLabels", "passed", &[]);
    ran.case("upgrade::field::spec.milk", "skipped", &["the previous build does not have the field"]);
}

fn only_new_findings_fail() {
    let sandbox = kettle::project(&[("pot", "heartbeat drops-labels")], "[suite.explore]");
    kettle::commit_without_faults(&sandbox);
    git(&sandbox, "commit --quiet --all --message faulty");
    let run = "run --previous main --only-new goes_quiet rbac_is_enough explore::field::spec.podLabels";
    sandbox.run_shipped(run).exits(0).says("3 passed").says("not new: spec.podLabels changes nothing");
    assert_has(
        &sandbox.read("target/e2e/summary.md"),
        &["## kind-e2e: passed", "that the previous build has too"],
    );

    // The program is the same, so this regression shows only if the previous build has its own roles and CRD.
    edit(&sandbox, "deploy/operator.yaml", "[configmaps, ", "[");
    let ran = sandbox.run_shipped("run --previous main --only-new goes_quiet rbac_is_enough");
    ran.exits(101).case("lifecycle::pot::rbac_is_enough", "failed", &["it cannot get configmaps"]);
    git(&sandbox, "checkout deploy");
    edit(
        &sandbox,
        "deploy/crds.yaml",
        "tea: {",
        "resources: {type: object, properties: {limits: {type: object, additionalProperties: {type: string}}, requests: {type: object, additionalProperties: {type: string}}}}\n                tea: {",
    );
    let ran = sandbox.run_shipped("run --previous main --only-new explore::field::spec.resources");
    ran.exits(101).case("explore::field::spec.resources", "failed", &["no_effect: "]);
    assert_eq!(ran.report["runs"][0]["cases"][0]["findings"][0]["old"], json!(null));
}
