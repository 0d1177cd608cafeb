//! Each check on the traces in tests/traces, which real runs have stored: one of its planted fault, and one of a
//! sound operator.

use std::{fs, path::Path};

use super::ALL;
use crate::trial::{Check, Outcome, Trials};

async fn finds_something(check: &Check, outcome: &str) -> bool {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/traces/{}.{outcome}.json", check.name));
    let text = fs::read_to_string(&path)
        .unwrap_or_else(|_| panic!("{} is missing; see CONTRIBUTING.md", path.display()));
    let mut trials: Trials = serde_json::from_str(&text).unwrap();
    match (check.run)(&mut trials).await.unwrap_or_else(|error| panic!("{}: {error:#}", check.name)) {
        Outcome::Found(found) => found.advice.is_none(),
        Outcome::Passed => false,
    }
}

#[tokio::test]
async fn each_check_finds_its_planted_fault() {
    for check in ALL {
        assert!(finds_something(check, "found").await, "{} is blind", check.name);
    }
}

#[tokio::test]
async fn each_check_passes_a_sound_operator() {
    for check in ALL {
        assert!(!finds_something(check, "passed").await, "{} has a false finding", check.name);
    }
}
