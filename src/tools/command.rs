//! The one place where child processes start.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt,
    fs::File,
    io::{Read, Seek},
    os::unix::{fs::FileExt, process::CommandExt},
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Error, Result};
use derive_more::Display;
use itertools::Itertools;

use super::{blocking, descendants::Mark, group::Group, proxy};
use crate::{
    deadline::{self, Expired},
    output::{last_lines, shorten},
};

/// Changes to the environment that a child inherits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Env(BTreeMap<String, Option<OsString>>);

impl Env {
    pub fn set(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.insert(name.to_owned(), Some(value.as_ref().to_owned()));
        self
    }

    /// The value that a child would see.
    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned().unwrap_or_else(|| std::env::var_os(name))?.into_string().ok()
    }

    pub fn remove(mut self, names: &[&str]) -> Self {
        self.0.extend(names.iter().map(|name| ((*name).to_owned(), None)));
        self
    }

    pub fn prepend_path(self, folder: &Path) -> Self {
        let rest = self.0.get("PATH").cloned().unwrap_or_else(|| std::env::var_os("PATH"));
        let mut path = folder.as_os_str().to_owned();
        path.extend(rest.iter().flat_map(|rest| [OsStr::new(":"), rest]));
        self.set("PATH", path)
    }
}

/// A command to run. It does not inherit the user's kubeconfig or in-cluster variables.
/// Its error holds its output and a command line that can be pasted into a shell.
#[derive(Clone)]
pub(crate) struct Cmd {
    words: Vec<OsString>,
    env: Env,
    dir: Option<PathBuf>,
    input: Option<Input>,
    timeout: Duration,
    follows_descendants: bool,
}
#[derive(Clone)]
enum Input {
    File(Arc<File>),
    Pipe(Box<Cmd>),
}

/// How a command failed.
#[derive(Display)]
pub(crate) enum Ending {
    #[display("failed ({_0})")]
    Failed(ExitStatus),
    #[display("did not end within {}", deadline::shown(*_0))]
    Overdue(Duration),
}

impl Ending {
    /// Makes an error with this message. A timeout becomes `Expired`, so that it gets the hint about scaling.
    pub fn error(&self, message: String) -> Error {
        match self {
            Self::Failed(_) => Error::msg(message),
            Self::Overdue(_) => Expired(message).into(),
        }
    }
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            words: vec![program.as_ref().to_owned()],
            env: Env::default(),
            dir: None,
            input: None,
            timeout: Duration::from_hours(1),
            follows_descendants: false,
        }
    }

    /// A user's command, run in `dir`. A program name with a slash is resolved against `dir` too.
    pub fn of_user(words: &[String], dir: &Path) -> Self {
        let program = if words[0].contains('/') { dir.join(&words[0]) } else { PathBuf::from(&words[0]) };
        // Cargo sets these for a running test. A nested build that saw them would start from scratch.
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let from_cargo = names.filter(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") || name == "OUT_DIR"
        });
        Self::new(program).args(&words[1..]).dir(dir).env(&Env(from_cargo.map(|name| (name, None)).collect()))
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Adds `--name=value`.
    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut flag = OsString::from(format!("--{name}="));
        flag.push(value);
        self.arg(flag)
    }

    pub fn env(mut self, env: &Env) -> Self {
        self.env.0.extend(env.0.clone());
        self
    }

    pub fn var(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env = self.env.set(name, value);
        self
    }

    pub fn dir(mut self, dir: &Path) -> Self {
        self.dir = Some(dir.to_owned());
        self
    }

    /// A file for standard input, which is otherwise empty.
    pub fn input_file(mut self, file: File) -> Self {
        self.input = Some(Input::File(Arc::new(file)));
        self
    }

    /// Pipes the output of `source` into standard input. The command fails if either of the two does.
    pub fn input_from(mut self, source: Self) -> Self {
        self.input = Some(Input::Pipe(Box::new(source)));
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Also ends the descendants that leave the command's process group. That is wrong for a build, which
    /// may start a daemon on purpose.
    pub fn with_all_descendants(mut self) -> Self {
        self.follows_descendants = true;
        self
    }

    /// Runs to the end and returns standard output. Dropping the future kills the child's process group.
    pub async fn run(self) -> Result<String> {
        // Output goes to files, because a pipe would stay open for as long as any grandchild lives.
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let Some(ending) = self.finish(stdout.try_clone()?, stderr.try_clone()?).await?.0 else {
            return start_of(stdout, u64::MAX);
        };
        let output = [end_of(&stdout, 30), end_of(&stderr, 30)].join("\n");
        Err(ending.error(format!("`{self}` {ending}\n{}", output.trim())))
    }

    /// Runs to the end, and returns the failure if any. Background children live until `Group` is dropped.
    pub async fn finish(&self, stdout: File, stderr: File) -> Result<(Option<Ending>, Group)> {
        let (group, handle) = self.spawn(stdout, stderr)?;
        let exit = tokio::task::spawn_blocking(move || handle.wait().map(|output| output.status));
        let ending = match deadline::timeout(self.timeout, exit).await {
            Ok(status) => Some(status??).filter(|status| !status.success()).map(Ending::Failed),
            Err(_) => {
                group.end();
                Some(Ending::Overdue(self.timeout))
            }
        };
        Ok((ending, group))
    }

    /// Starts the command in the background. Dropping the returned `Group` kills it.
    pub fn spawn(&self, stdout: File, stderr: File) -> Result<(Group, Arc<duct::Handle>)> {
        self.spawn_in(None, stdout, stderr)
    }

    /// Like `spawn`, in a network of the child's own if one is given.
    pub fn spawn_in(
        &self,
        network: Option<&super::OwnNetwork>,
        stdout: File,
        stderr: File,
    ) -> Result<(Group, Arc<duct::Handle>)> {
        let mark = self.follows_descendants.then(Mark::new);
        let marked = mark.iter().fold(self.clone(), |command, mark| command.var(mark.variable(), "1"));
        let mut group = blocking(|| Group::new(mark))?;
        let (id, isolate) = (group.id(), network.map(super::OwnNetwork::prepare));
        let join = move |command: &mut std::process::Command| {
            command.process_group(id);
            isolate.iter().for_each(|isolate| isolate(command));
        };
        let handle = Arc::new(marked.start(stdout, stderr, join)?);
        group.child = Some(handle.clone());
        Ok((group, handle))
    }

    /// Runs in the foreground, on the user's terminal.
    pub fn attach(self) -> Result<ExitStatus> {
        Ok(self.expression().run().with_context(|| self.start_failure())?.status)
    }

    /// Starts the child. `prepare` must give it a process group.
    pub(super) fn start(
        &self,
        stdout: File,
        stderr: File,
        prepare: impl Fn(&mut std::process::Command) + Send + Sync + 'static,
    ) -> Result<duct::Handle> {
        let expression = match &self.input {
            None => self.expression().stdin_null(),
            Some(Input::File(file)) => self.expression().stdin_file(file.try_clone()?),
            Some(Input::Pipe(source)) => source.expression().stdin_null().pipe(self.expression()),
        };
        let expression = expression.stdout_file(stdout).stderr_file(stderr);
        let prepared = expression.before_spawn(move |command| {
            prepare(command);
            Ok(())
        });
        blocking(|| prepared.start()).with_context(|| self.start_failure())
    }

    fn start_failure(&self) -> String {
        format!("cannot start `{self}`; is the program installed and executable?")
    }

    fn expression(&self) -> duct::Expression {
        let mut env: BTreeMap<_, _> = std::env::vars_os().collect();
        let no_proxy = proxy::no_proxy_for_children();
        let no_ambient_cluster = Env::default()
            .set("KUBECONFIG", "/dev/null")
            .remove(&["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBERNETES_MASTER"])
            .remove(&["HELM_KUBEAPISERVER", "HELM_KUBECONTEXT", "HELM_KUBETOKEN", "HELM_NAMESPACE"])
            .set("NO_PROXY", &no_proxy)
            .set("no_proxy", &no_proxy);
        for (name, value) in no_ambient_cluster.0.iter().chain(&self.env.0) {
            match value {
                Some(value) => env.insert(name.into(), value.clone()),
                None => env.remove(OsStr::new(name)),
            };
        }
        let expression = duct::cmd(&self.words[0], &self.words[1..]).full_env(env).unchecked();
        self.dir.as_ref().map_or(expression.clone(), |dir| expression.dir(dir))
    }
}

impl fmt::Display for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |word: &OsStr| {
            let word = word.to_string_lossy();
            shlex::try_quote(&word).map_or(word.to_string(), String::from)
        };
        if let Some(Input::Pipe(source)) = &self.input {
            write!(f, "{source} | ")?;
        }
        // Only the variables that pick the engine or the image are shown. Others may hold credentials.
        for name in ["DOCKER_HOST", "IMAGE"] {
            if let Some(Some(value)) = self.env.0.get(name) {
                write!(f, "{name}={} ", quote(value))?;
            }
        }
        f.write_str(&self.words.iter().map(|word| quote(word)).join(" "))
    }
}

/// The last lines of a file of any size.
pub(crate) fn end_of(file: &File, lines: usize) -> String {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let start = length.saturating_sub(1 << 20);
    let mut bytes = vec![0; usize::try_from(length - start).unwrap_or_default()];
    let _ = blocking(|| file.read_exact_at(&mut bytes, start));
    // A line that has lost its start is dropped, because it could begin inside a Secret value.
    let whole_lines =
        bytes.splitn(if start > 0 { 2 } else { 1 }, |byte| *byte == b'\n').nth((start > 0).into());
    let end = last_lines(&String::from_utf8_lossy(whole_lines.unwrap_or_default()), lines);
    let mark = (start > 0).then(|| format!("[{start} earlier bytes cut]"));
    mark.into_iter().chain(end.lines().map(|line| shorten(line, 4096))).join("\n")
}

/// The text of a file from its start, cut at `max_bytes`.
pub(crate) fn start_of(mut file: File, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    blocking(|| file.take(max_bytes).read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sh(script: &str) -> Cmd {
        Cmd::new("sh").args(["-c", script])
    }

    #[tokio::test]
    async fn an_error_has_the_output_and_a_line_to_paste() {
        let error = sh("echo out; echo err >&2; exit 4").run().await.unwrap_err().to_string();
        assert_eq!(error, "`sh -c 'echo out; echo err >&2; exit 4'` failed (exit status: 4)\nout\nerr");
    }

    #[tokio::test]
    async fn a_pipe_fails_if_its_source_does() {
        assert_eq!(Cmd::new("cat").input_from(sh("echo in")).run().await.unwrap(), "in\n");
        let error = Cmd::new("cat").input_from(sh("echo why >&2; exit 4")).run().await.unwrap_err();
        assert_eq!(error.to_string(), "`sh -c 'echo why >&2; exit 4' | cat` failed (exit status: 4)\nwhy");
    }

    #[tokio::test]
    async fn a_child_gets_no_input_and_no_cluster() {
        assert_eq!(sh("cat; echo $KUBECONFIG").run().await.unwrap(), "/dev/null\n");
    }

    #[tokio::test]
    async fn a_child_that_ignores_term_is_killed_with_its_children() {
        let dir = tempfile::tempdir().unwrap();
        let lock = File::create(dir.path().join("lock")).unwrap();
        let stubborn = sh("trap '' TERM; flock lock sleep 600 & wait").dir(dir.path());
        let running = tokio::spawn(stubborn.run());
        while lock.try_lock().is_ok() {
            lock.unlock().unwrap();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        running.abort();
        assert!(running.await.unwrap_err().is_cancelled());
        // The lock comes free only when the grandchild is dead.
        let free = Cmd::new("flock").args(["--wait", "30", "lock", "true"]).dir(dir.path());
        free.run().await.unwrap();
    }
}
