//! Runs a framework's commands against the cluster, and gives each selected test a verdict.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufRead, BufReader},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::ListSemantic;
use serde_json::Value;

use super::{Framework, Invocation, outputs::Outputs, own_files::Writing};
use crate::{
    api::{Informer, Query},
    case::{Context, Status, Verdict, Verdicts},
    config::Tests,
    deadline::NO_DEADLINE,
    output::secrets,
    tools::{Ending, Env, blocking},
};

/// A command that has ended.
#[derive(Clone, Copy)]
pub(super) struct Ended<'a> {
    pub tests: &'a BTreeSet<String>,
    pub scratch: &'a Path,
    pub started: SystemTime,
    /// How it has failed, if it has.
    pub failure: Option<&'a Ending>,
    /// The last that it has printed.
    pub tail: &'a str,
    /// The few lines of that which a reason shows.
    pub excerpt: &'a str,
}

impl Ended<'_> {
    /// The lines of standard output and standard error.
    pub fn lines(&self) -> impl Iterator<Item = String> + use<> {
        let output = File::open(self.scratch.join("output")).into_iter().map(BufReader::new);
        output
            .flat_map(|output| output.split(b'\n'))
            .map_while(Result::ok)
            .map(|line| String::from_utf8_lossy(&line).into_owned())
    }
}

/// The span between two times in a framework's results, each in RFC 3339 or in seconds since 1970.
pub(super) fn span(start: &Value, end: &Value) -> Option<Range<Instant>> {
    let instant = |time: &Value| {
        let time = match time.as_f64() {
            Some(seconds) => {
                SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)?
            }
            None => time.as_str()?.parse::<Timestamp>().ok().filter(|time| time.as_second() > 0)?.into(),
        };
        Instant::now().checked_sub(time.elapsed().unwrap_or_default())
    };
    Some(instant(start)?..instant(end)?)
}

/// `timeout` is for one test, so a command gets it once for each of its tests.
pub(super) async fn run(
    cx: &Context,
    framework: &dyn Framework,
    tests: &Tests,
    cases: &[String],
    timeout: Option<Duration>,
) -> Result<Verdicts> {
    let _secrets = watch_secrets(cx).await?;
    let prefix = format!("{}::", tests.name);
    let selected: BTreeSet<_> =
        cases.iter().filter_map(|case| Some(case.strip_prefix(&prefix)?.to_owned())).collect();
    let scratch = tempfile::tempdir()?;
    // The entry's own PATH replaces the run's, and the cluster's programs still come first.
    let mut env = cluster_env(cx, scratch.path()).await?;
    if let (Some(theirs), Some(ours)) = (tests.env.get("PATH"), env.get("PATH")) {
        env = env.set("PATH", format!("{}:{theirs}", ours.split(':').next().unwrap_or_default()));
    }
    let mut verdicts = Verdicts::new();
    for Invocation { command, tests: expected, writes } in framework.commands(&selected, scratch.path())? {
        let writing = Writing::begin(&writes).await;
        let limit = timeout.map_or(NO_DEADLINE, |each| {
            each.saturating_mul(expected.len().max(1).try_into().unwrap_or(u32::MAX))
        });
        let command = command.env(&env).timeout(limit).with_all_descendants();
        cx.log(format_args!("run `{command}`"));
        let path = scratch.path().join("output");
        let (output, started) = (File::create(&path)?, SystemTime::now());
        let mut log = Log { cx, framework, file: File::open(path)?, read: 0, tail: Outputs::default() };
        let (failure, group) = tokio::select! {
            ended = command.finish(output.try_clone()?, output.try_clone()?) => ended?,
            never = log.follow() => never,
        };
        drop(group);
        log.catch_up(true);
        let ended = Ended {
            tests: &expected,
            scratch: scratch.path(),
            started,
            failure: failure.as_ref(),
            tail: &log.tail.of(""),
            excerpt: &log.tail.excerpt(""),
        };
        let concluded = if expected.is_empty() {
            let reason = format!("`{command}` has no listed test, and has failed\n{}", ended.excerpt);
            let failed = selected.iter().filter(|_| failure.is_some());
            failed.map(|name| (name.clone(), Verdict::new(Status::Broken, &reason))).collect()
        } else {
            conclude(blocking(|| framework.results(ended)), ended)
        };
        for (name, verdict) in concluded {
            add(&mut verdicts, format!("{prefix}{name}"), verdict);
        }
        writing.map_or(Ok(()), Writing::finish)?;
    }
    Ok(verdicts)
}

/// A command may make Secrets in any namespace, also in those of an existing cluster that the run does not record.
async fn watch_secrets(cx: &Context) -> Result<Option<Informer>> {
    if cx.may_change_all_in(None) {
        return Ok(None);
    }
    let server = &cx.cluster.server;
    let kind = server.kind("v1", "Secret", Duration::ZERO).await?;
    let watch = async |namespace| {
        let learn = |secret, _| secrets::learn(&secret);
        Query::new(kind.clone(), namespace).informer(server, ListSemantic::Any, learn).await
    };
    let everywhere = watch(None).await;
    if everywhere.has_listed {
        return Ok(Some(everywhere));
    }
    Ok(Some(watch(Some(server.client.default_namespace())).await))
}

async fn cluster_env(cx: &Context, scratch: &Path) -> Result<Env> {
    // Suites often change the current context or its namespace, so they get a copy.
    let kubeconfig = scratch.join("kubeconfig");
    fs::copy(cx.kubeconfig(), &kubeconfig)?;
    let env = cx.cluster.env_with_kubectl().await.set("KUBECONFIG", kubeconfig);
    Ok(match cx.cluster.nodes.as_ref().and_then(|_| which::which_in("kind", env.get("PATH"), "/").ok()) {
        Some(kind) => env.set("KIND", kind).set("KIND_CLUSTER", &cx.cluster.state.name),
        None => env,
    })
}

fn add(verdicts: &mut Verdicts, name: String, verdict: Verdict) {
    verdicts.entry(name).and_modify(|earlier| earlier.merge(verdict.clone())).or_insert(verdict);
}

/// Gives each expected test one verdict. Neither a missing result nor a bad exit code may pass.
fn conclude(results: Result<Vec<(String, Verdict)>>, ended: Ended<'_>) -> Verdicts {
    let unread = results.as_ref().err().map(|error| format!(": {error:#}")).unwrap_or_default();
    let mut verdicts = Verdicts::new();
    let (expected, others): (Vec<_>, Vec<_>) =
        results.into_iter().flatten().partition(|(name, _)| ended.tests.contains(name));
    for (name, verdict) in expected {
        add(&mut verdicts, name, verdict);
    }
    let how = ended.failure.map_or("has ended".to_owned(), ToString::to_string);
    let broken = |what: &str| Verdict {
        output: ended.tail.to_owned(),
        ..Verdict::new(Status::Broken, format!("the command {how}, {what}\n{}", ended.excerpt))
    };
    for name in ended.tests {
        verdicts
            .entry(name.clone())
            .or_insert_with(|| broken(&format!("and this test has no result{unread}")));
    }
    // What could not be listed has no case of its own to fail.
    if let Some((name, failure)) = others.iter().find(|(_, verdict)| verdict.status >= Status::Broken) {
        let reason =
            format!("the same command has run {name}, which is no case and has failed: {}", failure.reason);
        for verdict in verdicts.values_mut().filter(|verdict| verdict.status < Status::Broken) {
            verdict
                .merge(Verdict { output: failure.output.clone(), ..Verdict::new(Status::Broken, &reason) });
        }
    }
    if ended.failure.is_some() && verdicts.values().all(|verdict| verdict.status < Status::Broken) {
        verdicts.values_mut().for_each(|verdict| *verdict = broken("although no test has failed"));
    }
    verdicts
}

/// Copies a command's output to the case's log as it is printed.
struct Log<'a> {
    cx: &'a Context,
    framework: &'a dyn Framework,
    file: File,
    read: u64,
    tail: Outputs,
}

impl Log<'_> {
    async fn follow<T>(&mut self) -> T {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            self.catch_up(false);
        }
    }

    /// Of a flood, only the end is copied.
    fn catch_up(&mut self, is_last: bool) {
        let length = self.file.metadata().map_or(0, |file| file.len());
        let start = self.read.max(length.saturating_sub(1 << 20));
        let mut bytes = vec![0; length.saturating_sub(start).try_into().unwrap_or(0)];
        let _ = blocking(|| self.file.read_exact_at(&mut bytes, start));
        if !is_last {
            bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        }
        // A line that has lost its start is dropped, because it could begin inside a Secret value.
        for line in String::from_utf8_lossy(&bytes)
            .lines()
            .skip((start > self.read).into())
            .filter_map(|line| self.framework.shown(line))
        {
            self.cx.log(&line);
            self.tail.add("", &line);
        }
        self.read = start + bytes.len() as u64;
    }
}
