//! Waits: a watch, a condition and a deadline.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, anyhow};
use humantime::format_duration;
use kube::{Api, ResourceExt, api::ListParams};

use super::{conditions::Check, object::Watchable, summary::last_seen, watch::Watch};
use crate::{
    deadline::{self, Expired, timeout},
    event::CaseLog,
    manifest::Mismatch,
};

/// How long to wait, and where to say so.
#[derive(Clone)]
pub(crate) struct Patience {
    pub limit: Duration,
    pub log: CaseLog,
}

impl Patience {
    pub fn unlogged(limit: Duration) -> Self {
        Self { limit, log: CaseLog::new(None) }
    }
}

/// A wait for one object. Get it from [`Context::wait`](crate::Context::wait).
#[must_use = "a wait does nothing until a method such as `until` is awaited"]
pub struct Wait<K>(WaitAll<K>);

impl<K: Watchable> Wait<K> {
    pub(crate) fn new(api: Api<K>, kind: &str, name: &str, patience: Patience) -> Self {
        let watch = Watch::new(api, ListParams::default().fields(&format!("metadata.name={name}")));
        Self(WaitAll { watch, subject: format!("{kind} {name}"), if_empty: "it does not exist", patience })
    }

    /// Replaces the default deadline, which is `wait_timeout` in e2e.toml. `--timeout-scale` multiplies it.
    pub fn within(self, limit: Duration) -> Self {
        Self(self.0.within(limit))
    }

    /// Starts watching now, so that a later `until` sees even a state that has passed by then.
    pub async fn open(self) -> Result<Self> {
        self.0.open().await.map(Self)
    }

    /// Waits until the object exists and meets the condition, and returns it.
    pub async fn until(self, condition: impl Fn(&K) -> Check) -> Result<K> {
        Ok(self.0.until(|objects| condition(&objects[0])).await?.remove(0))
    }

    /// Checks that the object exists and meets the condition now, and in every version for `time`.
    pub async fn stays(self, condition: impl Fn(&K) -> Check, time: Duration) -> Result<()> {
        self.0.stays(|objects| condition(&objects[0]), time).await
    }

    /// Waits until no object has this name.
    pub async fn gone(self) -> Result<()> {
        self.0.gone().await
    }

    /// Checks that no object has this name now, or at any moment for `time`.
    pub async fn stays_gone(self, time: Duration) -> Result<()> {
        self.0.stays_gone(time).await
    }

    /// Waits until no object has this name, or the one that has it meets the condition.
    pub(crate) async fn until_absent(self, or: impl Fn(&K) -> Check) -> Result<()> {
        self.0.settle(" to go", |objects| objects.iter().try_for_each(&or)).await.map(drop)
    }
}

/// A wait for the objects with some labels. Get it from [`Context::wait_all`](crate::Context::wait_all).
///
/// Except in `gone` and `stays_gone`, matching no object is never a success.
#[must_use = "a wait does nothing until a method such as `until` is awaited"]
pub struct WaitAll<K> {
    watch: Watch<K>,
    subject: String,
    if_empty: &'static str,
    patience: Patience,
}

impl<K: Watchable> WaitAll<K> {
    pub(crate) fn new(api: Api<K>, kind: &str, labels: &str, patience: Patience) -> Self {
        let watch = Watch::new(api, ListParams::default().labels(labels));
        let subject =
            if labels.is_empty() { format!("every {kind}") } else { format!("every {kind} with {labels}") };
        Self { watch, subject, if_empty: "0 matched", patience }
    }

    /// Replaces the default deadline, which is `wait_timeout` in e2e.toml. `--timeout-scale` multiplies it.
    pub fn within(mut self, limit: Duration) -> Self {
        self.patience.limit = limit;
        self
    }

    /// Starts watching now, so that a later `until` sees even a state that has passed by then.
    pub async fn open(mut self) -> Result<Self> {
        let listed = timeout(self.patience.limit, self.watch.list_once()).await;
        listed
            .unwrap_or_else(|_| Err(self.silence()))
            .with_context(|| format!("cannot watch {}", self.subject))?;
        Ok(self)
    }

    /// Waits until the objects, in name order, meet the condition, and returns them.
    pub async fn until(self, condition: impl Fn(&[K]) -> Check) -> Result<Vec<K>> {
        let if_empty = self.if_empty;
        self.settle("", |objects| {
            Mismatch::unless(!objects.is_empty(), if_empty).and_then(|()| condition(objects))
        })
        .await
    }

    /// Waits until nothing matches.
    pub async fn gone(self) -> Result<()> {
        self.settle(" to go", |objects| Mismatch::unless(objects.is_empty(), "it is still there"))
            .await
            .map(drop)
    }

    /// Checks that the objects meet the condition now, and after every change for `time`.
    pub async fn stays(self, condition: impl Fn(&[K]) -> Check, time: Duration) -> Result<()> {
        let if_empty = self.if_empty;
        self.hold(|all| Mismatch::unless(!all.is_empty(), if_empty).and_then(|()| condition(all)), time).await
    }

    /// Checks that nothing matches now, or at any moment for `time`.
    pub async fn stays_gone(self, time: Duration) -> Result<()> {
        self.hold(|all| Mismatch::unless(all.is_empty(), "expected nothing, and it is there"), time).await
    }

    /// Starts watching, then runs `work`, and checks every version of every object until it ends.
    pub async fn each_during<T>(
        self,
        condition: impl Fn(&K) -> Check,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut versions, nothing) = (0, format!("{} while watching {}", self.if_empty, self.subject));
        let check = |changed: &[K], _: &[K]| {
            versions += changed.len();
            changed
                .iter()
                .try_for_each(|object| condition(object).map_err(|mismatch| mismatch.of(object.name_any())))
        };
        let value = self.supervise(check, work).await?;
        Mismatch::unless(versions > 0, nothing)?;
        Ok(value)
    }

    async fn hold(self, check: impl Fn(&[K]) -> Check, time: Duration) -> Result<()> {
        self.patience.log.write(format_args!("check {} for {}", self.subject, format_duration(time)));
        let pass_time = async {
            tokio::time::sleep(time).await;
            Ok(())
        };
        self.supervise(|_, all| check(all), pass_time).await
    }

    async fn settle(mut self, goal: &str, check: impl Fn(&[K]) -> Check) -> Result<Vec<K>> {
        let waiting = format!("waiting for {}{goal}", self.subject);
        self.patience.log.write(&waiting);
        let mut missing = Unfinished { log: self.patience.log.clone(), waiting: &waiting, mismatch: None };
        let watch = &mut self.watch;
        watch.look_again_within(self.patience.limit);
        let settled = timeout(self.patience.limit, async {
            watch.list_once().await?;
            while let Err(mismatch) = check(&watch.objects) {
                missing.mismatch = Some(mismatch);
                watch.next().await?;
            }
            anyhow::Ok(())
        });
        let error = match (settled.await, missing.mismatch.take()) {
            (Ok(ended), _) => return ended.map(|()| self.watch.objects).context(waiting.clone()),
            (Err(_), None) => self.silence(),
            (Err(_), Some(mismatch)) => {
                let seen = format!("{mismatch}{}", last_seen(&self.watch.objects));
                // Without a working watch the state may be stale, so it is no evidence of behaviour.
                match &self.watch.trouble {
                    Some(trouble) => anyhow!("{seen}\nthe watch was failing: {trouble}"),
                    None => Mismatch::new(seen).into(),
                }
            }
        };
        Err(error
            .context(Expired(format!("timed out after {} {waiting}", deadline::shown(self.patience.limit)))))
    }

    /// Runs `work` while `check` sees what changed and all the objects, from the first list on.
    async fn supervise<T>(
        self,
        mut check: impl FnMut(&[K], &[K]) -> Check,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Self { mut watch, subject, patience, .. } = self.open().await?;
        let watching = || format!("while watching {subject}");

        let mut inspect = |changed: &[K], all: &[K]| {
            check(changed, all)
                .map_err(|mismatch| anyhow!(Mismatch::new(format!("{mismatch}{}", last_seen(changed)))))
        };
        inspect(&watch.objects, &watch.objects).with_context(watching)?;
        let mut work = pin!(work);
        let value = loop {
            tokio::select! {
                biased;
                changed = watch.next_without_gap() => {
                    changed.and_then(|changed| inspect(&[changed], &watch.objects)).with_context(watching)?;
                }
                done = &mut work => break done?,
            }
        };
        let rest = watch.catch_up(|changed, all| inspect(std::slice::from_ref(changed), all));
        let caught_up = timeout(patience.limit, rest).await.context("the server stopped answering");
        caught_up.flatten().with_context(watching)?;
        if let Some(trouble) = &watch.trouble {
            return Err(anyhow!("the watch failed, so some changes may not have been seen: {trouble}")
                .context(watching()));
        }

        Ok(value)
    }

    fn silence(&self) -> anyhow::Error {
        Expired(self.watch.trouble.as_deref().unwrap_or("the server did not answer").to_owned()).into()
    }
}

/// Logs what was missing when a wait is cut short, as by its case's deadline.
struct Unfinished<'a> {
    log: CaseLog,
    waiting: &'a str,
    mismatch: Option<Mismatch>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(mismatch) = &self.mismatch {
            self.log.write(format_args!("stopped {}: {mismatch}", self.waiting));
        }
    }
}
