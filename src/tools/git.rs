//! Takes a commit of the user's repository into the cache. It only reads that repository.

use std::{
    collections::HashMap,
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{Cmd, Env, cache};
use crate::output::progress;

pub(crate) struct Checkout {
    commit: String,
    /// The project's folder in the working tree, and in the checkout.
    project: PathBuf,
    pub dir: PathBuf,
}

fn git(dir: &Path) -> Cmd {
    // In a hook, these would lead every command to the user's own index.
    let ambient = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];
    let env = Env::default().remove(&ambient).set("GIT_LITERAL_PATHSPECS", "1");
    Cmd::new("git").args(["-c", "core.hooksPath=/dev/null"]).dir(dir).env(&env)
}

async fn ask(dir: &Path, words: &[&str]) -> Result<String> {
    Ok(git(dir).args(words).run().await?.trim_end_matches(['\n', '\0']).to_owned())
}

impl Checkout {
    pub async fn of(project: &Path, reference: &str) -> Result<Self> {
        let top = ask(project, &["rev-parse", "--show-toplevel"]).await;
        let top = PathBuf::from(top.context("the project must be in a git repository")?);
        let wanted = format!("{reference}^{{commit}}");
        let Ok(commit) = ask(project, &["rev-parse", "--verify", "--end-of-options", &wanted]).await else {
            bail!(
                "this clone has no commit {reference:?}; check its spelling, or fetch it with `{}`",
                fetch_command(project, reference).await?
            );
        };
        let name = format!("commit-{}-{}", &commit[..12], cache::fingerprint([top.display().to_string()]));
        let fill = |draft: PathBuf| {
            let (top, commit) = (&top, &commit);
            progress::step(
                format!("Checking out {reference}"),
                async move { copy(top, commit, &draft).await },
            )
        };
        let dir = cache::entry(&name, fill).await?.join(ask(project, &["rev-parse", "--show-prefix"]).await?);
        ensure!(dir.is_dir(), "that commit does not have the project's folder");
        Ok(Self { commit, project: project.to_owned(), dir })
    }

    /// Gives the checkout the named files that its commit lacks, and returns a fingerprint of all that it then has.
    /// A file that was moved since comes from its old place. Only one that `may_borrow` comes from the working tree,
    /// and none that git ignores, since a build has made that from the new source.
    pub async fn complete(&self, named: &[(PathBuf, bool)]) -> Result<String> {
        let (project, commit) = (&self.project, &*self.commit);
        let moves =
            ["diff-tree", "-r", "-z", "-M", "--relative", "--diff-filter=R", "--name-status", commit, "HEAD"];
        let moves = ask(project, &moves).await?;
        let old_places: HashMap<_, _> = moves.split('\0').tuples().map(|(_, old, new)| (new, old)).collect();
        let (mut contents, mut copies) = (vec![commit.as_bytes().to_vec()], Vec::new());
        for (path, may_borrow) in named.iter().filter(|(path, _)| project.join(path).exists()) {
            let is_inside =
                path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            let path = path.to_string_lossy();
            if !is_inside
                || path.is_empty()
                || !ask(project, &["ls-tree", commit, "--", &path]).await?.is_empty()
            {
                continue;
            }
            let files =
                ask(project, &["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", &path])
                    .await?;
            for file in files.split('\0').filter(|file| project.join(file).is_file()) {
                let source = match old_places.get(file) {
                    Some(old) => self.dir.join(old),
                    None if *may_borrow => {
                        progress::note(format_args!(
                            "The previous build lacks {file}, so it gets that of the working tree."
                        ));
                        project.join(file)
                    }
                    None => continue,
                };
                let copy = self.dir.join(file);
                fs::create_dir_all(copy.parent().unwrap_or(&self.dir))?;
                fs::copy(&source, &copy).with_context(|| format!("cannot copy {}", source.display()))?;
                contents.extend([file.into(), fs::read(copy)?]);
                copies.push(file.to_owned());
            }
        }
        // A file that an earlier run has brought may be gone from the working tree since.
        let list = self.dir.join(".kind-e2e-copies");
        for file in fs::read_to_string(&list).unwrap_or_default().split_terminator('\0') {
            if !copies.iter().any(|copy| copy == file) {
                let _ = fs::remove_file(self.dir.join(file));
            }
        }
        fs::write(list, copies.join("\0"))?;
        Ok(cache::fingerprint(contents))
    }
}

/// Makes `folder` a shallow clone at `commit`, as a CI job has one, with the submodules that `repository` has.
async fn copy(repository: &Path, commit: &str, folder: &Path) -> Result<()> {
    ask(folder, &["init", "--quiet", "--template="]).await?;
    let fetch = ["-c", "protocol.version=2", "fetch", "--quiet", "--no-tags", "--depth=1"];
    git(folder).args(fetch).arg(repository).arg(commit).run().await?;
    ask(folder, &["checkout", "--quiet", "--detach", commit]).await?;
    for entry in ask(folder, &["ls-tree", "-r", "-z", commit]).await?.split('\0') {
        if let Some((commit, path)) =
            entry.strip_prefix("160000 commit ").and_then(|rest| rest.split_once('\t'))
            && repository.join(path).join(".git").exists()
        {
            let (own, place) = (repository.join(path), folder.join(path));
            Box::pin(copy(&own, commit, &place)).await.with_context(|| format!("in the submodule {path}"))?;
        }
    }
    Ok(())
}

async fn fetch_command(project: &Path, reference: &str) -> Result<String> {
    let is_shallow = ask(project, &["rev-parse", "--is-shallow-repository"]).await? == "true";
    let remotes = ask(project, &["remote"]).await?;
    let name = reference.split(['~', '^']).next().unwrap_or_default();
    let of_a_remote = name.split_once('/').filter(|(remote, _)| remotes.lines().any(|it| it == *remote));
    // A shortened id, or an ancestor, can only be had with the history.
    let is_hex = name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let needs_history = name != reference || (is_hex && name.len() < 40);
    let mut words = vec!["git".to_owned(), "fetch".to_owned()];
    words.extend(is_shallow.then(|| if needs_history { "--unshallow" } else { "--depth=1" }.to_owned()));
    words.push(
        of_a_remote.map(|(remote, _)| remote).or(remotes.lines().next()).unwrap_or("origin").to_owned(),
    );
    words.extend(match of_a_remote {
        Some((_, branch)) => Some(format!("{branch}:refs/remotes/{name}")),
        None if needs_history => None,
        None if is_hex => Some(name.to_owned()),
        None => Some(format!("{name}:{name}")),
    });
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}
