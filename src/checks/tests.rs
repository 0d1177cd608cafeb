//! Each check on the traces in tests/traces, which real runs have stored: one of its planted fault, and one of a
//! sound operator.

use std::{fs, path::Path};

use itertools::Itertools;

use super::ALL;
use crate::trial::{CaseKind, Check, Outcome, Trials};

fn stored(check: &Check, outcome: &str) -> Trials {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/traces/{}.{outcome}.json", check.name));
    let text = fs::read_to_string(&path)
        .unwrap_or_else(|_| panic!("{} is missing; see CONTRIBUTING.md", path.display()));
    serde_json::from_str(&text).unwrap()
}

async fn finds_something(check: &Check, mut trials: Trials) -> bool {
    match (check.run)(&mut trials).await.unwrap_or_else(|error| panic!("{}: {error:#}", check.name)) {
        Outcome::Found(found) => found.advice.is_none(),
        Outcome::Passed => false,
    }
}

#[tokio::test]
async fn each_check_finds_its_planted_fault() {
    for check in ALL {
        assert!(finds_something(check, stored(check, "found")).await, "{} is blind", check.name);
    }
}

#[tokio::test]
async fn each_check_passes_a_sound_operator() {
    for check in ALL {
        assert!(!finds_something(check, stored(check, "passed")).await, "{} has a false finding", check.name);
    }
}

#[tokio::test]
async fn after_an_unfinished_creation_a_restart_may_add_an_object_but_change_none() {
    let check = ALL.iter().find(|check| check.name == "restart_changes_nothing").unwrap();
    for (waits, had_objects, is_found) in [(true, true, true), (true, false, false), (false, false, true)] {
        let mut trials = stored(check, "found");
        for trace in &mut trials.traces {
            let before = &mut trace.observations[0];
            before.unfinished_wait = waits.then(|| "it keeps asking for a pod".to_owned());
            if !had_objects {
                before.snapshot = Default::default();
            }
            trace.observations.iter_mut().for_each(|seen| seen.pods.clear());
        }
        assert_eq!(finds_something(check, trials).await, is_found, "{waits} {had_objects}");
    }
}

#[tokio::test]
async fn a_complaint_of_the_missing_application_excuses_no_ignored_change() {
    let check = ALL.iter().find(|check| check.name == "not_undone").unwrap();
    for (said, is_found) in [
        ("Warning event ReconcileFailed: checks failed desired:1, ready:1, started:0", true),
        ("Warning event Ignored: this setting cannot be changed", false),
    ] {
        let mut trials = stored(check, "found");
        for seen in trials.traces.iter_mut().flat_map(|trace| trace.observations.iter_mut().skip(2)) {
            seen.missing_application = Some("it has dialled an address where nothing runs".to_owned());
            seen.complaints.insert(said.to_owned());
        }
        assert_eq!(finds_something(check, trials).await, is_found, "{said}");
    }
}

#[test]
fn the_table_of_checks_is_current() {
    let suite = |kind: &CaseKind| match kind {
        CaseKind::Lifecycle => "[lifecycle](lifecycle.md)",
        CaseKind::Upgrade | CaseKind::Crds => "[upgrade](pull-requests.md)",
        _ => "[explore](explore.md)",
    };
    let row = |check: &Check| {
        let suites = check.decides.iter().chain(check.also_in).map(suite).unique().join(", ");
        format!("| `{}` | {} | {suites} |\n", check.name, check.about)
    };
    let start = "# Checks\n\nA [finding](findings.md) names its check, and `accept` takes that name. `make docs` writes this page from the code.\n\n";
    let text = format!("{start}| check | passes if | in |\n|---|---|---|\n{}", ALL.iter().map(row).join(""));
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/checks.md");
    if std::env::var_os("WRITE_CHECKS").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == text, "docs/checks.md is out of date; run `make docs`");
}
