//! The least that a client can do for the small case: three writes, and three metadata watches that all cases share.
//!
//! It reads no file, discovers nothing, records nothing and leaves everything behind.

use std::{collections::HashSet, fmt::Debug, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::{Namespace, ServiceAccount},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, PartialObjectMeta, Patch},
    config::Kubeconfig,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;

use tokio::sync::watch;

use crate::{
    control_plane::connect,
    workload::{self, NAME},
};

/// The namespaces in which a watch has seen an object.
struct Seen(watch::Receiver<HashSet<String>>);

pub async fn run(cases: usize, parallel: usize) -> Result<()> {
    let client = connect(Kubeconfig::read_from("kubeconfig")?).await?;
    let accounts =
        Seen::by::<ServiceAccount>(&client, watcher::Config::default().fields("metadata.name=default"));
    let [first_sets, second_sets] = ["release=one", "release=two"]
        .map(|label| Seen::by::<ReplicaSet>(&client, watcher::Config::default().labels(label)));
    let deployment: Deployment = serde_json::from_value(workload::deployment())?;
    let update = Patch::Merge(workload::update());

    let case = async |_: usize| {
        let metadata = ObjectMeta { generate_name: Some("floor-".to_owned()), ..ObjectMeta::default() };
        let namespace = Namespace { metadata, ..Namespace::default() };
        let namespace = Api::all(client.clone()).create(&Default::default(), &namespace).await?.name_any();
        accounts.wait_for(&namespace).await?;

        let deployments = Api::namespaced(client.clone(), &namespace);
        deployments.create(&Default::default(), &deployment).await?;
        first_sets.wait_for(&namespace).await?;
        deployments.patch(NAME, &Default::default(), &update).await?;
        second_sets.wait_for(&namespace).await
    };
    futures::stream::iter(0..cases).map(Ok).try_for_each_concurrent(parallel, case).await
}

impl Seen {
    fn by<K>(client: &Client, selection: watcher::Config) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (sender, receiver) = watch::channel(HashSet::new());
        let objects = watcher(Api::<PartialObjectMeta<K>>::all(client.clone()), selection).applied_objects();
        tokio::spawn(objects.try_for_each(move |object| {
            sender.send_modify(|namespaces| namespaces.extend(object.namespace()));
            std::future::ready(Ok(()))
        }));
        Self(receiver)
    }

    async fn wait_for(&self, namespace: &str) -> Result<()> {
        let mut namespaces = self.0.clone();
        let seen = namespaces.wait_for(|namespaces| namespaces.contains(namespace));
        let seen = tokio::time::timeout(Duration::from_secs(30), seen).await;
        seen.with_context(|| format!("nothing came in {namespace}"))?.map(drop).context("the watch failed")
    }
}
