//! What tests leave on a kept cluster. The next run removes it, or its tests could pass on what an earlier build made.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams, ObjectMeta},
};
use serde_json::json;

use super::Cluster;
use crate::{
    api::{Inventory, Kind, REQUESTS_AT_ONCE, Server, within},
    manifest::{describe, is_built_in},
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

    /// Adds what the packages have deployed since this census, but not what the operator has made meanwhile.
    /// With `has_command`, the objects of kubectl and Helm count as deployed.
    pub async fn add_deployed(&mut self, cluster: &Cluster, has_command: bool) -> Result<()> {
        let (installed, now) = (installed(cluster), Self::take(&cluster.server).await?);
        self.objects.extend(now.objects.into_iter().filter(|object| {
            let is_by = |tool| creator(object).is_some_and(|name| name.starts_with(tool));
            // A server before 1.18 does not say who has made an object.
            let is_of_a_command =
                has_command && (is_by("kubectl") || is_by("helm") || creator(object).is_none());
            let is_kept = is_of_a_command || is_of_kubernetes(object) || kind_of(object) == "Lease";
            is_packaged(object, &installed)
                || helm_release_of(object).is_some()
                || (is_kept && object.owner_references().is_empty())
        }));
        self.unknown.extend(now.unknown);
        Ok(())
    }

    /// Records the objects that are new since this census. They stay until the next run, so a user can look at them.
    pub async fn record_leftovers(&self, cluster: &Cluster) -> Result<()> {
        let ids = |object: &DynamicObject| [object.uid(), helm_release_of(object)].into_iter().flatten();
        let mut staying: HashSet<_> = self.objects.iter().flat_map(ids).collect();
        let (mut new, installed) = (Self::take(&cluster.server).await?.objects, installed(cluster));
        // A custom resource in the manifests shows this build's work. The next run deploys it anew.
        let owners: HashSet<_> =
            new.iter().flat_map(|object| object.owner_references()).map(|owner| &owner.uid).collect();
        for resource in
            new.iter().filter(|object| is_packaged(object, &installed) && !is_built_in(&json!(object.types)))
        {
            let has_status = resource.managed_fields().iter().any(|entry| entry.subresource.is_some());
            resource.uid().filter(|uid| has_status || owners.contains(uid)).map(|uid| staying.remove(&uid));
        }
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
        let purge = within(Duration::from_mins(2), async {
            let spared = containers_in_use(&inventory, &cluster.server).await?;
            inventory.purge(&cluster.server, |entry| spared.contains(&describe(entry))).await
        });
        progress::step("Removing the objects that the last run's tests left", purge).await?;
    }
    Ok(())
}

/// The namespaces and CRDs that hold an object which no run has left. Deleting one would take that object along.
async fn containers_in_use(leftovers: &Inventory, server: &Server) -> Result<HashSet<String>> {
    let (recorded, kinds) = (leftovers.uids(), server.stored_kinds().await?);
    let is_the_users = |object: &&DynamicObject| {
        object.uid().is_some_and(|uid| !recorded.contains(&uid))
            && object.owner_references().is_empty()
            && !is_of_kubernetes(object)
    };
    let containers = |object: &DynamicObject| {
        let types = object.types.clone().unwrap_or_default();
        let mut kinds = kinds.iter().map(|kind| &kind.resource);
        let kind = kinds.find(|kind| kind.api_version == types.api_version && kind.kind == types.kind);
        let crd = kind.map(|kind| format!("CustomResourceDefinition {}.{}", kind.plural, kind.group));
        object.namespace().map(|name| format!("Namespace {name}")).into_iter().chain(crd)
    };
    Ok(Census::take(server).await?.objects.iter().filter(is_the_users).flat_map(containers).collect())
}

/// The UIDs of the objects that the runner has applied from manifests.
fn installed(cluster: &Cluster) -> HashSet<String> {
    Inventory::of_all_packages(&cluster.state.dir).iter().flat_map(Inventory::uids).collect()
}

fn is_packaged(object: &DynamicObject, installed: &HashSet<String>) -> bool {
    object.uid().is_some_and(|uid| installed.contains(&uid))
        || (object.annotations().contains_key("meta.helm.sh/release-name")
            && object.owner_references().is_empty())
}

fn creator(object: &DynamicObject) -> Option<&str> {
    object.managed_fields().iter().min_by_key(|entry| &entry.time)?.manager.as_deref()
}

/// A new ServiceAccount has no field, so no manager is recorded for it.
fn is_of_kubernetes(object: &DynamicObject) -> bool {
    creator(object).is_some_and(|name| name.starts_with("kube-") || name == "kubelet")
        || (kind_of(object) == "ServiceAccount" && object.name_any() == "default")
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
    let labels = object.labels();
    let name = labels.get("name").filter(|_| labels.get("owner").is_some_and(|owner| owner == "helm"))?;
    Some(format!("{}/{name}", object.namespace()?))
}
