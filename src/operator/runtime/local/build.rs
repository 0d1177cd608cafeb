//! Runs `build` of `[operator.local]`: once in a run for the working tree, and once for good for a commit.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use crate::{
    config::LocalProcess,
    output::progress,
    tools::{Cmd, Env, cache},
};

pub(super) async fn once(local: &LocalProcess, project: &Path) -> Result<()> {
    let build = || async {
        match &local.checkout {
            Some(checkout) => {
                in_checkout(local, checkout).await.context("cannot build the previous operator")
            }
            None => run(local, project, "Building the operator").await,
        }
    };
    local.built.get_or_try_init(build).await.map(drop)
}

async fn in_checkout(local: &LocalProcess, checkout: &Path) -> Result<()> {
    let build = local.build.iter().flat_map(|build| &build.0);
    let _building =
        cache::lock(&format!("build-{}", cache::fingerprint([checkout.display().to_string()]))).await?;
    // A later build with other flags writes the same program, so only the last one is noted.
    let (stamp, recipe) =
        (checkout.join(".kind-e2e-built"), cache::fingerprint(build.chain([&local.checkout_id])));
    if fs::read_to_string(&stamp).ok() != Some(recipe.clone()) {
        let _ = fs::remove_file(&stamp);
        run(local, checkout, "Building the previous operator").await?;
        fs::write(stamp, recipe)?;
    }
    Ok(())
}

async fn run(local: &LocalProcess, dir: &Path, label: &str) -> Result<()> {
    let Some(build) = &local.build else { return Ok(()) };
    let command = local
        .counters
        .iter()
        .fold(Cmd::of_user(&build.0, dir), |it, counters| it.var("GOFLAGS", &counters.go_flags));
    progress::step(label, command.env(&apart(Env::default(), local)).run()).await.map(drop)
}

/// In a target folder that both builds share, the previous program would replace the current one.
pub(super) fn apart(env: Env, local: &LocalProcess) -> Env {
    match &local.checkout {
        None => env,
        // Cargo's own settings may name a shared folder too. Only `cargo run` finds the program in any other.
        Some(checkout) if local.command.0[0] == "cargo" => {
            env.set("CARGO_TARGET_DIR", checkout.join("target"))
        }
        Some(_) => env.remove(&["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_shares_no_target_folder_with_the_working_tree() {
        let folder = |command: &str, checkout: Option<&str>| {
            let mut local: LocalProcess = toml::from_str(&format!("command = [{command}]")).unwrap();
            local.checkout = checkout.map(Into::into);
            apart(Env::default().set("CARGO_TARGET_DIR", "/shared"), &local).get("CARGO_TARGET_DIR")
        };
        assert_eq!(folder("'cargo', 'run'", None).unwrap(), "/shared");
        assert_eq!(folder("'cargo', 'run'", Some("/old")).unwrap(), "/old/target");
        assert_eq!(folder("'target/debug/op'", Some("/old")), None);
    }
}
