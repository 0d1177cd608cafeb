//! What tests leave on a kept cluster. The next run removes it, or its tests could pass on what an earlier build made.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams, ObjectMeta},
};

use super::Cluster;
use crate::{
    api::{Inventory, Kind, REQUESTS_AT_ONCE, Server, within},
    output::progress,
};

/// Kubernetes makes these by itself, and removes them too.
const PASSED_OVER: [&str; 3] = ["Event", "Node", "IPAddress"];

/// The objects of a cluster at one moment, with only their metadata.
pub(crate) struct Census {
    objects: Vec<DynamicObject>,
    /// The kinds that could not be listed.
    unknown: Vec<Kind>,
}

impl Census {
    pub async fn take(server: &Server) -> Result<Self> {
        let mut kinds = server.stored_kinds().await?;
        kinds.retain(|kind| !PASSED_OVER.contains(&&*kind.resource.kind));
        let list = |kind: Kind| async move {
            (within(Duration::from_secs(20), metadata_of(&kind, server)).await, kind)
        };
        let mut listed = stream::iter(kinds).map(list).buffer_unordered(REQUESTS_AT_ONCE);
        let mut census = Self { objects: Vec::new(), unknown: Vec::new() };
        while let Some((found, kind)) = listed.next().await {
            let typed = |metadata| DynamicObject { metadata, ..DynamicObject::new("", &kind.resource) };
            match found {
                Ok(found) => census.objects.extend(found.into_iter().map(typed)),
                Err(_) => census.unknown.push(kind),
            }
        }
        Ok(census)
    }

    /// Records the objects that are new since this census. They stay until the next run, so a user can look at them.
    pub async fn record_leftovers(&self, cluster: &Cluster) -> Result<()> {
        let ids = |object: &DynamicObject| [object.uid(), helm_release_of(object)].into_iter().flatten();
        let mut staying: HashSet<_> = self.objects.iter().flat_map(ids).collect();
        let mut new = Self::take(&cluster.server).await?.objects;
        new.retain(|object| {
            ids(object).all(|id| !staying.contains(&id))
                && self.unknown.iter().all(|kind| kind_of(object) != kind.resource.kind)
        });
        // What belongs to an object that stays, such as a new pod of the operator, stays with it.
        while let Some(at) = new.iter().position(|object| {
            object.owner_references().iter().any(|owner| owner.kind == "Node" || staying.contains(&owner.uid))
        }) {
            staying.extend(new.swap_remove(at).uid());
        }
        // A webhook whose server is gone would block the other deletions, and an owner would make its objects again.
        new.sort_by_key(|object| {
            let holds_others = matches!(kind_of(object), "Namespace" | "CustomResourceDefinition");
            (
                !kind_of(object).ends_with("WebhookConfiguration"),
                holds_others,
                !object.owner_references().is_empty(),
                object.creation_timestamp(),
            )
        });
        new.iter().try_for_each(|object| Inventory::of_leftovers(&cluster.state.dir).add(object))
    }
}

pub(super) async fn remove(cluster: &Cluster) -> Result<()> {
    let inventory = Inventory::of_leftovers(&cluster.state.dir);
    if inventory.exists() {
        cluster.state.update(|record| record.sweeps += 1)?;
        let purge = within(Duration::from_mins(2), inventory.purge(&cluster.server));
        progress::step("Removing the objects that the last run's tests left", purge).await?;
    }
    Ok(())
}

async fn metadata_of(kind: &Kind, server: &Server) -> Result<Vec<ObjectMeta>> {
    let (api, all) = (kind.api(server, None), ListParams::default());
    Ok(match server.version.number().minor {
        ..15 => api.list(&all).await?.into_iter().map(|object| object.metadata).collect(),
        15.. => api.list_metadata(&all).await?.into_iter().map(|object| object.metadata).collect(),
    })
}

fn kind_of(object: &DynamicObject) -> &str {
    object.types.as_ref().map_or("", |types| &types.kind)
}

/// Each upgrade of a release adds a Secret to its history, which must stay whole.
fn helm_release_of(object: &DynamicObject) -> Option<String> {
    let name = object
        .labels()
        .get("name")
        .filter(|_| object.labels().get("owner").is_some_and(|owner| owner == "helm"))?;
    Some(format!("{}/{name}", object.namespace()?))
}
