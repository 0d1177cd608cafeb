//! API discovery, one group version at a time, because old servers do not support aggregated discovery.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anyhow::{Context, Error, Result, anyhow};
use futures::{StreamExt, stream};
use itertools::Itertools;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::APIResource};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::{REQUESTS_AT_ONCE, Server, within};
use crate::manifest;

#[derive(Default)]
pub(super) struct Discovery(Mutex<HashMap<String, Vec<APIResource>>>);

/// A kind that the server serves.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Kind {
    pub resource: ApiResource,
    pub is_namespaced: bool,
}

impl Kind {
    pub fn pod() -> Self {
        Self { resource: ApiResource::erase::<Pod>(&()), is_namespaced: true }
    }

    /// The kind that a CRD defines, in one of its versions.
    pub fn defined_by(crd: &serde_json::Value, api_version: &str) -> Self {
        let [kind, name] =
            ["kind", "plural"].map(|key| crd["spec"]["names"][key].as_str().unwrap_or_default().to_owned());
        Self::new(
            api_version,
            &APIResource { kind, name, namespaced: crd["spec"]["scope"] != "Cluster", ..Default::default() },
        )
    }

    fn new(api_version: &str, found: &APIResource) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, &found.kind);
        Self {
            resource: ApiResource::from_gvk_with_plural(&kind, &found.name),
            is_namespaced: found.namespaced,
        }
    }

    /// Whether both have the same group and kind, whatever their versions.
    pub fn is(&self, other: &Self) -> bool {
        (&self.resource.group, &self.resource.kind) == (&other.resource.group, &other.resource.kind)
    }

    pub fn api(&self, server: &Server, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace.filter(|_| self.is_namespaced) {
            Some(namespace) => Api::namespaced_with(server.client.clone(), namespace, &self.resource),
            None => Api::all_with(server.client.clone(), &self.resource),
        }
    }
}

impl Server {
    /// The watchable namespaced kinds in the core group and the `wanted` groups. A failing group is skipped.
    pub async fn watchable_kinds(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<Kind>> {
        Ok(self.kinds(wanted, |api| api.namespaced && has_verb(api, "watch")).await?.0)
    }

    /// All kinds that the removal of a namespace has to delete.
    pub async fn deletable_kinds(&self) -> Result<Vec<Kind>> {
        let (kinds, failure) = self.kinds(|_| true, |api| api.namespaced && has_verb(api, "delete")).await?;
        failure.map_or(Ok(kinds), Err)
    }

    /// All kinds whose objects can be listed and deleted, cluster-wide ones too. A failing group is skipped.
    pub async fn stored_kinds(&self) -> Result<Vec<Kind>> {
        Ok(self.kinds(|_| true, |api| has_verb(api, "list") && has_verb(api, "delete")).await?.0)
    }

    /// The kinds that `fits` picks, and the error of a group whose discovery failed, if any.
    async fn kinds(
        &self,
        wanted: impl Fn(&str) -> bool,
        fits: fn(&APIResource) -> bool,
    ) -> Result<(Vec<Kind>, Option<Error>)> {
        // All versions are read, because a kind may be missing from the preferred one, which comes first.
        let mut versions = self.group_versions().await?;
        versions.retain(|version| version.split_once('/').is_some_and(|(group, _)| wanted(group)));
        versions.insert(0, "v1".to_owned());
        let discover = |version: String| async move {
            let found = within(Duration::from_secs(5), self.discover(&version)).await?;
            // A group that is listed and then not found may be an aggregated API that is down.
            let found = found.with_context(|| format!("{version} is not found"))?;
            anyhow::Ok(found.into_iter().filter(fits).map(|api| Kind::new(&version, &api)).collect_vec())
        };
        let listed: Vec<_> = stream::iter(versions).map(discover).buffered(REQUESTS_AT_ONCE).collect().await;
        let (kinds, mut failures): (Vec<_>, Vec<_>) = listed.into_iter().partition_result();
        let name = |kind: &Kind| (kind.resource.group.clone(), kind.resource.kind.clone());
        Ok((kinds.into_iter().flatten().unique_by(name).collect(), failures.pop()))
    }

    /// Every group version that the server lists, such as `apps/v1`.
    pub async fn group_versions(&self) -> Result<Vec<String>> {
        let groups = self.client.list_api_groups().await.context("cannot list the API groups")?.groups;
        Ok(groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version).collect())
    }

    pub async fn serves(&self, api_version: &str, kind: &str) -> Result<bool> {
        Ok(self.find(api_version, kind).await?.is_some())
    }

    pub async fn api_of(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        limit: Duration,
    ) -> Result<Api<DynamicObject>> {
        Ok(self.kind(api_version, kind, limit).await?.api(self, Some(namespace)))
    }

    /// Looks up a kind. It retries for `limit` while the kind is not served, because its CRD may be new.
    pub async fn kind(&self, api_version: &str, kind: &str, limit: Duration) -> Result<Kind> {
        let find = || async {
            let found = self.find(api_version, kind).await?;
            Ok(Kind::new(api_version, &found.ok_or_else(|| self.not_served(api_version, kind))?))
        };
        let is_not_served = |error: &Error| !error.is::<kube::Error>();
        crate::deadline::retry(limit, Duration::from_millis(100), is_not_served, find).await
    }

    fn not_served(&self, api_version: &str, kind: &str) -> Error {
        let known = self.discovery.0.lock().unwrap();
        let kinds = known.get(api_version).into_iter().flatten().map(|api| api.kind.as_str());
        let advice = match manifest::nearest(kind, kinds, 1)[..] {
            [nearest] => format!("did you mean {nearest}?"),
            _ => "check the apiVersion, and that its CRD is installed".to_owned(),
        };
        anyhow!("the server ({}) does not serve {kind} in {api_version}; {advice}", self.version)
    }

    async fn find(&self, api_version: &str, kind: &str) -> Result<Option<APIResource>> {
        // Go's clients also take a kind in lower case.
        let is_meant = |api: &&APIResource| api.kind == kind || api.kind.to_lowercase() == kind;
        let pick = |resources: &Vec<APIResource>| resources.iter().find(is_meant).cloned();
        let cached = self.discovery.0.lock().unwrap().get(api_version).and_then(pick);
        Ok(if cached.is_some() { cached } else { self.discover(api_version).await?.as_ref().and_then(pick) })
    }

    /// `None` if the server does not know the group version.
    async fn discover(&self, api_version: &str) -> Result<Option<Vec<APIResource>>> {
        let listed = if api_version.contains('/') {
            self.client.list_api_group_resources(api_version).await
        } else {
            self.client.list_core_api_resources(api_version).await
        };
        let mut resources = match listed {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                self.discovery.0.lock().unwrap().remove(api_version);
                return Ok(None);
            }
            listed => listed.with_context(|| format!("cannot discover {api_version}"))?.resources,
        };
        resources.retain(|api| !api.name.contains('/'));
        self.discovery.0.lock().unwrap().insert(api_version.to_owned(), resources.clone());
        Ok(Some(resources))
    }
}

fn has_verb(api: &APIResource, verb: &str) -> bool {
    api.verbs.iter().any(|other| other == verb)
}
