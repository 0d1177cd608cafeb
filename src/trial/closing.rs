//! Removes what a trial has left, so that none of it reaches the next.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use serde_json::Value;

use super::{
    scenario::{NEIGHBOUR, OTHER_NAMESPACE},
    snapshot::owners,
    tracker::Tracker,
};
use crate::{
    api::{Created, Timeout},
    case::Context,
    manifest::ObjectKey,
    operator::Process,
};

/// What it takes to close a trial, also one that was interrupted.
pub(super) struct Opened {
    /// It is taken when the trial is closed.
    cx: Mutex<Option<Context>>,
    /// The trial has a namespace apart from its case's.
    has_own_scope: bool,
    tracker: Arc<Mutex<Tracker>>,
    pub process: OnceLock<Arc<Process>>,
    /// The resource's finalizers may never be removed, as when they wait for an application.
    pub may_be_stuck: AtomicBool,
    /// While it is held, no trial that must run alone starts.
    pub turn: Mutex<Option<Box<dyn Send>>>,
}

impl Opened {
    pub fn new(cx: &Context, has_own_scope: bool, tracker: &Arc<Mutex<Tracker>>) -> Self {
        let (process, may_be_stuck, turn) = Default::default();
        Self {
            cx: Mutex::new(Some(cx.clone())),
            has_own_scope,
            tracker: tracker.clone(),
            process,
            may_be_stuck,
            turn,
        }
    }

    /// The resource, and the objects that have been made for it.
    fn objects(&self, namespace: &str) -> (Value, Vec<Value>) {
        let tracker = self.tracker.lock().unwrap();
        let Some(process) = self.process.get() else {
            return (tracker.resource().clone(), tracker.made().cloned().collect());
        };
        let traffic = process.traffic();
        // Of what the operator has only written, such as a node, nothing outside the trial's namespace is its own.
        let near = tracker.made().filter(|object| {
            let key = ObjectKey::of(object);
            let is_here = key
                .namespace
                .strip_prefix(namespace)
                .is_some_and(|rest| ["", OTHER_NAMESPACE].contains(&rest));
            is_here || (key.namespace.is_empty() && key.name == NEIGHBOUR)
        });
        let far = traffic
            .written
            .values()
            .filter(|it| it.is_created && !it.is_early && it.object["metadata"]["namespace"] != namespace);
        let made = near.chain(far.map(|it| &it.object)).cloned().collect();
        (tracker.resource().clone(), made)
    }
}

pub(super) async fn close(opened: Arc<Opened>) -> Result<()> {
    let Some(cx) = opened.cx.lock().unwrap().clone() else { return Ok(()) };
    opened.process.get().inspect(|process| process.stop());
    let removed = remove_objects(&opened, &cx).await;
    let mut errors = Vec::from_iter(removed.err());
    if opened.has_own_scope {
        errors.extend(cx.scope.close(true).await);
        errors.extend(cx.scope.finish_closing().await);
    } else if opened.turn.lock().unwrap().is_some() && cx.scope.cleanup.has_cluster_wide_objects() {
        errors.extend(cx.scope.cleanup.delete_created_objects().await);
    }
    (*opened.cx.lock().unwrap(), *opened.turn.lock().unwrap()) = (None, None);
    errors.into_iter().next().map_or(Ok(()), Err)
}

/// Deletes what would not go with the namespace, and removes the finalizers that nobody else will.
async fn remove_objects(opened: &Opened, cx: &Context) -> Result<()> {
    let ((resource, made), is_ours) = (opened.objects(cx.namespace()), cx.cluster.can.is_ours);
    let is_stuck = opened.process.get().is_some() || (is_ours && opened.may_be_stuck.load(Ordering::Relaxed));
    let stays = |object: &Value| !cx.scope.owns(object["metadata"]["namespace"].as_str());
    let has_finalizers = |object: &Value| {
        object["metadata"]["finalizers"]
            .as_array()
            .is_some_and(|all| all.iter().any(|one| one != "kubernetes.io/pvc-protection"))
    };
    // On an existing cluster, what else is new in a namespace may be anybody's.
    let is_owned = |object: &Value| owners(object).any(|owner| owner["uid"] == resource["metadata"]["uid"]);
    let made: Vec<_> = made
        .iter()
        .filter(|object| {
            (is_stuck && has_finalizers(object)) || (stays(object) && (is_ours || is_owned(object)))
        })
        .collect();
    let resource = Some(&resource)
        .filter(|it| !it.is_null() && (!made.is_empty() || stays(it) || (is_stuck && has_finalizers(it))));
    let timeout = Timeout::unlogged(cx.cluster.timeout.limit.max(Duration::from_secs(30)));
    // The resource goes first, or the operator would make its objects again.
    for batch in [Vec::from_iter(resource), made] {
        let mut going = Vec::new();
        for object in batch {
            let Ok(api) = cx.cluster.server.api_of_object(object, "", Duration::ZERO).await else { continue };
            let created = Created::new(api, &serde_json::from_value(object.clone())?);
            if is_stuck && has_finalizers(object) {
                cx.log(format_args!("remove the finalizers of {}", ObjectKey::of(object)));
                created.purge().await?;
            }
            created.delete().await?;
            going.extend((stays(object) || !is_stuck).then_some(created));
        }
        futures::future::try_join_all(going.iter().map(|object| object.gone(&timeout))).await?;
    }
    Ok(())
}
