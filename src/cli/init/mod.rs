//! `kind-e2e init`: a first e2e.toml, from what the project's manifests render to. It compiles nothing, unless it is to try.

mod deployment;
mod dockerfile;
mod draft;
mod files;
mod local;
mod samples;
mod tests;
mod trying;

use std::{fs, io::Write};

use anyhow::{Context, Result, ensure};

use self::{deployment::Deployments, draft::Draft, files::Files};
use crate::{
    run::{self, Exit},
    tools::Cmd,
};

const FILE: &str = "e2e.toml";
/// So many ways to deploy the operator are looked at, while each has something wrong.
const ATTEMPTS: usize = 3;

pub(super) fn init(tries: bool) -> Exit {
    write(tries).unwrap_or_else(|error| Exit::BadInput.because(&error))
}

fn write(tries: bool) -> Result<Exit> {
    let taken = || format!("cannot create {FILE}; if there is one, edit it or move it away");
    let earlier = fs::symlink_metadata(FILE).is_ok().then(|| fs::read_to_string(FILE).unwrap_or_default());
    ensure!(earlier.is_none() || tries, taken());
    let files = Files::scan();
    let (mut deployments, mut drafts) = (Deployments::among(&files), Vec::<Draft>::new());
    let mut next = |drafts: &mut Vec<Draft>| {
        let found = run::on_a_runtime(async { Ok(deployments.next(&files).await) })?;
        if drafts.len() == ATTEMPTS || (found.is_none() && !drafts.is_empty()) {
            return anyhow::Ok(false);
        }
        drafts.push(Draft::new(&files, found, deployments.gaps.clone())?);
        Ok(true)
    };
    while drafts.last().is_none_or(|draft| draft.obstacle.is_some()) && next(&mut drafts)? {}
    let mut chosen = drafts.iter().position(|draft| draft.obstacle.is_none()).unwrap_or(0);
    // A file that is just as `init` has written it holds nothing of the user's.
    ensure!(earlier.is_none() || earlier == Some(drafts[chosen].render()?), taken());

    for index in (chosen..).take_while(|_| tries) {
        if index == drafts.len() && !next(&mut drafts)? {
            break;
        }
        if let Some(interrupted) = trying::run(&mut drafts[index])? {
            return Ok(interrupted);
        }
        if drafts[index].obstacle.is_none() {
            chosen = index;
            break;
        }
    }
    let mut draft = drafts.remove(chosen);
    draft.gaps.splice(..0, draft.obstacle.take());
    ensure!(fs::read_to_string(FILE).ok() == earlier, taken());
    fs::write(FILE, draft.render()?).with_context(|| format!("cannot write {FILE}"))?;
    let _ = write!(std::io::stdout(), "{}", draft.summary(&keep_out_of_git(&draft)?, tries));
    Ok(Exit::Success)
}

/// Adds what runs write to .gitignore, unless git ignores it already. Returns the new lines.
fn keep_out_of_git(draft: &Draft) -> Result<Vec<String>> {
    let git = |words: &[&str]| run::on_a_runtime(Cmd::new("git").args(words).run()).is_ok();
    let outputs = ["target/e2e/"].into_iter().chain(draft.local.as_ref().and_then(|local| local.output()));
    let lines: Vec<_> = outputs
        .filter(|path| git(&["rev-parse"]) && !git(&["check-ignore", "--quiet", path]))
        .map(|path| format!("/{path}"))
        .collect();
    if !lines.is_empty() {
        let start = if fs::read(".gitignore").is_ok_and(|old| !old.is_empty() && !old.ends_with(b"\n")) {
            "\n"
        } else {
            ""
        };
        writeln!(
            fs::File::options().create(true).append(true).open(".gitignore")?,
            "{start}{}",
            lines.join("\n")
        )?;
    }
    Ok(lines)
}
