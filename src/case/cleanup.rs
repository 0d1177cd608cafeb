//! Undoing what a case did, in reverse order.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow};
use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::DeleteParams;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::CasePolicy;
use crate::{
    api::{self, Created, NamespaceDeleter, Timeout},
    cluster::ClusterHandle,
    deadline,
};

pub(super) const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const RECOVERY_LIMIT: Duration = Duration::from_mins(6);

/// What a case's clean-up has to undo. Each list is oldest first, and is undone from its end.
pub(crate) struct CleanupStack {
    /// Its timeout is that of each clean-up wait.
    home: ClusterHandle,
    policy: CasePolicy,
    /// The namespace was made for the case, so it goes with it.
    pub(super) owns_namespace: bool,

    /// Writes in flight. Clean-up waits for them, so that it misses no object.
    pub(super) writes: TaskTracker,
    deferred: Mutex<Vec<BoxFuture<'static, Result<()>>>>,
    /// A deferred step restores a node or the operator, which takes longer than other steps may.
    has_recovery: AtomicBool,
    objects: Mutex<Vec<Created>>,
    /// Objects that have been deleted, and have not been seen to go yet.
    terminating: Mutex<Vec<Created>>,
}

impl CleanupStack {
    pub(super) fn new(mut home: ClusterHandle, policy: CasePolicy, owns_namespace: bool) -> Self {
        // `wait_timeout` may be too short for Kubernetes to delete a namespace.
        let limit = home.timeout.limit.max(Duration::from_secs(30)).max(policy.clean_up_limit);
        home.timeout = Timeout::unlogged(limit);
        Self {
            home,
            policy,
            owns_namespace,
            writes: TaskTracker::new(),
            deferred: Mutex::default(),
            has_recovery: AtomicBool::default(),
            objects: Mutex::default(),
            terminating: Mutex::default(),
        }
    }

    pub fn defer(&self, step: impl Future<Output = Result<()>> + Send + 'static) {
        self.deferred.lock().unwrap().push(step.boxed());
    }

    /// Gives deferred steps the time to restore a node or the operator, which later cases need.
    pub(super) fn allow_for_recovery(&self) {
        self.has_recovery.store(true, Ordering::Relaxed);
    }

    pub(super) fn add_object(&self, object: Created) {
        self.objects.lock().unwrap().push(object);
    }

    pub fn has_created(&self, uid: &str) -> bool {
        self.objects.lock().unwrap().iter().any(|object| object.uid.as_deref() == Some(uid))
    }

    /// Runs the deferred steps, newest first. It goes on after an error, and returns them all.
    pub async fn run_deferred(&self) -> Vec<Error> {
        self.writes.close();
        let _ = deadline::timeout(Duration::from_secs(5), self.writes.wait()).await;
        let usual = self.home.timeout.limit;
        let limit =
            if self.has_recovery.load(Ordering::Relaxed) { usual.max(RECOVERY_LIMIT) } else { usual * 2 };
        let (next, mut errors) = (|| self.deferred.lock().unwrap().pop(), Vec::new());
        while let Some(step) = next() {
            errors.extend(match deadline::timeout(limit, AssertUnwindSafe(step).catch_unwind()).await {
                Ok(Ok(result)) => result.err(),
                Ok(Err(_)) => Some(anyhow!("a deferred clean-up panicked")),
                Err(_) => Some(anyhow!("a deferred clean-up did not end within {}", deadline::shown(limit))),
            });
        }
        errors
    }

    pub fn has_cluster_wide_objects(&self) -> bool {
        self.objects.lock().unwrap().iter().any(|object| !object.is_in(&self.home.namespace))
    }

    /// Deletes the case's objects, and then its namespace. It waits until the pods are gone.
    pub(super) async fn delete_objects(&self) -> Vec<Error> {
        let mut errors = self.delete_created_objects().await;
        if self.owns_namespace && !self.policy.leaves_objects {
            errors.extend(api::within(REQUEST_LIMIT, self.delete_namespace()).await.err());
            errors.extend(self.delete_pods().await.err());
        }
        errors
    }

    /// Deletes the objects that the case has created, newest first.
    pub async fn delete_created_objects(&self) -> Vec<Error> {
        let (deadline, mut errors) = (deadline::after(self.home.timeout.limit), Vec::new());
        if self.policy.leaves_objects {
            return errors;
        }
        let objects = std::mem::take(&mut *self.objects.lock().unwrap());
        for object in objects.into_iter().rev() {
            match api::within(REQUEST_LIMIT, object.delete()).await {
                Err(error) => errors.push(error),
                // A volume or a claim does not go while an older object still uses it.
                Ok(())
                    if object.kind.starts_with("PersistentVolume") || self.policy.deletes_objects_at_once =>
                {
                    self.terminating.lock().unwrap().push(object);
                }
                Ok(()) => errors.extend(object.gone(&until(deadline)).await.err()),
            }
        }
        errors
    }

    /// Waits for the deletions to end. Returns the namespace's error apart from those of the other objects.
    pub(super) async fn wait_until_all_is_gone(
        &self,
        deleter: Option<&NamespaceDeleter>,
    ) -> (Option<Error>, Vec<Error>) {
        let (deadline, name) = (deadline::after(self.home.timeout.limit), &self.home.namespace);
        let mut objects = std::mem::take(&mut *self.terminating.lock().unwrap());
        let (mut of_namespace, mut of_objects) = (None, Vec::new());
        if self.owns_namespace && !self.policy.leaves_objects {
            let is_gone = if let Some(deleter) = deleter { deleter.complete(name).await } else { false };
            if !is_gone {
                of_namespace = self.home.wait::<Namespace>(name).gone().await.err();
            }
            objects.retain(|object| of_namespace.is_some() || !object.is_in(name));
        }
        for object in objects {
            of_objects.extend(object.gone(&until(deadline)).await.err());
        }
        (of_namespace, of_objects)
    }

    async fn delete_namespace(&self) -> Result<()> {
        match self.home.api::<Namespace>().delete(&self.home.namespace, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            deleted => deleted.map(drop).context("cannot delete the namespace"),
        }
    }

    /// The pods go before the rest of the namespace, because the case holds its locks until they are gone.
    async fn delete_pods(&self) -> Result<()> {
        let (api, all) = (self.home.api::<Pod>(), Default::default());
        let delete = async {
            let listed = api.list(&all).await?;
            if !listed.items.is_empty() {
                api.delete_collection(&DeleteParams::default(), &all).await?;
            }
            Ok(listed.items.len())
        };
        if api::within(REQUEST_LIMIT, delete).await.context("cannot delete the pods")? > 0 {
            self.home.wait_all::<Pod>("").gone().await?;
        }
        Ok(())
    }
}

fn until(deadline: Instant) -> Timeout {
    Timeout::unlogged(Duration::from_secs(deadline::left_until(deadline).as_secs().max(1)))
}
