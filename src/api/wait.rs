//! Waits that watch objects until they meet a condition or a deadline passes.

use std::{panic::Location, pin::pin, time::Duration};

use anyhow::{Context, Result, anyhow};
use humantime::format_duration;
use kube::{Api, api::ListParams, runtime::wait::Condition};

use super::{
    conditions::{Check, NOT_MET, each},
    object::Watchable,
    summary::last_seen,
    watch::Watch,
};
use crate::{
    deadline::{self, Expired},
    manifest::Mismatch,
    output::CaseLog,
};

/// The time limit of a wait, and the case log that the wait reports to.
#[derive(Clone)]
pub(crate) struct Timeout {
    pub limit: Duration,
    pub log: CaseLog,
}

impl Timeout {
    pub fn unlogged(limit: Duration) -> Self {
        Self { limit, log: CaseLog::new(None) }
    }
}

/// A wait for one object. Get it from [`Context::wait`](crate::Context::wait).
#[must_use = "a wait does nothing until a method such as `until` is awaited"]
pub struct Wait<K>(WaitAll<K>);

impl<K: Watchable> Wait<K> {
    pub(crate) fn new(api: Api<K>, kind: &str, name: &str, timeout: Timeout) -> Self {
        let watch = Watch::new(api, ListParams::default().fields(&format!("metadata.name={name}")));
        Self(WaitAll {
            watch,
            subject: format!("{kind} {name}"),
            if_empty: "it does not exist",
            timeout,
            caller: None,
        })
    }

    pub(crate) fn begun_at(self, caller: &'static Location<'static>) -> Self {
        Self(self.0.begun_at(caller))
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

    /// Waits for one of kube's conditions. Returns `None` if a missing object meets it, as with `is_deleted`.
    ///
    /// A timeout shows the last state, but cannot name the wrong field as [`until`](Self::until) does.
    ///
    /// ```
    /// use kind_e2e::{Context, k8s_openapi::api::batch::v1::Job, kube::runtime::wait::conditions};
    ///
    /// async fn backs_up(cx: Context) -> anyhow::Result<()> {
    ///     cx.wait::<Job>("backup").until_kube(conditions::is_job_completed()).await?;
    ///     Ok(())
    /// }
    /// ```
    pub async fn until_kube(self, condition: impl Condition<K>) -> Result<Option<K>> {
        let if_empty = self.0.if_empty;
        let check = |objects: &[K]| {
            let missing = if objects.is_empty() { if_empty } else { NOT_MET };
            Mismatch::unless(condition.matches_object(objects.first()), missing)
        };
        Ok(self.0.settle("", check).await?.pop())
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

    /// Waits until no object has this name, or until the object with this name meets the condition `or`.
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
    timeout: Timeout,
    /// Where a case's code has begun this wait.
    caller: Option<&'static Location<'static>>,
}

impl<K: Watchable> WaitAll<K> {
    pub(crate) fn new(api: Api<K>, kind: &str, labels: &str, timeout: Timeout) -> Self {
        let watch = Watch::new(api, ListParams::default().labels(labels));
        let subject =
            if labels.is_empty() { format!("every {kind}") } else { format!("every {kind} with {labels}") };
        Self { watch, subject, if_empty: "0 matched", timeout, caller: None }
    }

    pub(crate) fn begun_at(self, caller: &'static Location<'static>) -> Self {
        Self { caller: Some(caller), ..self }
    }

    /// Returns a function that tells the case's log that an error came from this wait.
    fn noting(&self) -> impl Fn(&anyhow::Error) + use<K> {
        let (log, caller) = (self.timeout.log.clone(), self.caller);
        move |error| caller.into_iter().for_each(|caller| log.note_error(error, caller))
    }

    /// Replaces the default deadline, which is `wait_timeout` in e2e.toml. `--timeout-scale` multiplies it.
    pub fn within(mut self, limit: Duration) -> Self {
        self.timeout.limit = limit;
        self
    }

    /// Starts watching now, so that a later `until` sees even a state that has passed by then.
    pub async fn open(mut self) -> Result<Self> {
        let listed = deadline::timeout(self.timeout.limit, self.watch.list_once()).await;
        listed
            .unwrap_or_else(|_| Err(self.silence()))
            .with_context(|| format!("cannot watch {}", self.subject))
            .inspect_err(self.noting())?;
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
            each(&condition)(changed)
        };
        let note = self.noting();
        let value = self.supervise(check, work).await?;
        Mismatch::unless(versions > 0, nothing).map_err(Into::into).inspect_err(note)?;
        Ok(value)
    }

    async fn hold(self, check: impl Fn(&[K]) -> Check, time: Duration) -> Result<()> {
        self.timeout.log.write(format_args!("check {} for {}", self.subject, format_duration(time)));
        let pass_time = async {
            tokio::time::sleep(time).await;
            Ok(())
        };
        self.supervise(|_, all| check(all), pass_time).await
    }

    async fn settle(mut self, goal: &str, check: impl Fn(&[K]) -> Check) -> Result<Vec<K>> {
        let (waiting, note) = (format!("waiting for {}{goal}", self.subject), self.noting());
        self.timeout.log.write(&waiting);
        let log = &self.timeout.log;
        let mut missing = Unfinished { log, waiting: &waiting, caller: self.caller, mismatch: None };
        let watch = &mut self.watch;
        watch.look_again_within(self.timeout.limit);
        let settled = deadline::timeout(self.timeout.limit, async {
            watch.list_once().await?;
            while let Err(mismatch) = check(&watch.objects) {
                missing.mismatch = Some(mismatch);
                watch.next().await?;
            }
            anyhow::Ok(())
        });
        let error = match (settled.await, missing.mismatch.take()) {
            (Ok(ended), _) => {
                return ended.map(|()| self.watch.objects).context(waiting.clone()).inspect_err(note);
            }
            (Err(_), None) => self.silence(),
            (Err(_), Some(mismatch)) => {
                let seen = format!("{mismatch}{}", last_seen(&self.watch.objects));
                // With a failing watch the state may be stale, so this must not count as a `Mismatch`.
                match &self.watch.trouble {
                    Some(trouble) => anyhow!("{seen}\nthe watch was failing: {trouble}"),
                    None => Mismatch::new(seen).into(),
                }
            }
        };
        Err(error
            .context(Expired(format!("timed out after {} {waiting}", deadline::shown(self.timeout.limit)))))
        .inspect_err(note)
    }

    /// Runs `work`, and calls `check(changed, all)` on the initial list and after every change.
    async fn supervise<T>(
        self,
        mut check: impl FnMut(&[K], &[K]) -> Check,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let caller = self.caller;
        let Self { mut watch, subject, timeout, .. } = self.open().await?;
        let watching = || {
            let text = format!("while watching {subject}");
            caller.inspect(|caller| timeout.log.note_error(&text, caller));
            text
        };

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
        let caught_up = deadline::timeout(timeout.limit, rest).await;
        let trouble = || {
            format!(
                "the watch failed, so some changes may not have been seen: {}",
                watch.trouble.as_deref().unwrap_or("the server stopped answering")
            )
        };
        caught_up.ok().with_context(trouble).flatten().with_context(watching)?;
        Ok(value)
    }

    fn silence(&self) -> anyhow::Error {
        Expired(self.watch.trouble.as_deref().unwrap_or("the server did not answer").to_owned()).into()
    }
}

/// Logs the unmet condition when a wait is cancelled, for example by its case's deadline.
struct Unfinished<'a> {
    log: &'a CaseLog,
    waiting: &'a str,
    caller: Option<&'static Location<'static>>,
    mismatch: Option<Mismatch>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(mismatch) = &self.mismatch {
            let place = self.caller.map(|caller| format!(" (at {caller})")).unwrap_or_default();
            self.log.write(format_args!("stopped {}: {mismatch}{place}", self.waiting));
        }
    }
}
