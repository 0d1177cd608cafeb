//! A small etcd operator, for kind-e2e to test.

mod cluster;
mod fault;
mod reconcile;
mod resources;
mod rollout;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::Service,
};
use kube::{
    Api, Client,
    runtime::{
        Controller,
        controller::{Action, Error},
        watcher,
    },
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{cluster::EtcdCluster, fault::Fault, reconcile::Reconciler};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let client = Client::try_default().await?;
    let reconciler = Arc::new(Reconciler { client: client.clone(), fault: Fault::from_env()? });
    let ours = watcher::Config::default().labels(resources::MANAGED);

    let services = match reconciler.fault {
        Some(Fault::ServicesNotWatched) => watcher::Config::default().labels("planted"),
        _ => ours.clone(),
    };
    let controller = Controller::new(Api::<EtcdCluster>::all(client.clone()), watcher::Config::default())
        .owns(Api::<Service>::all(client.clone()), services)
        .owns(Api::<StatefulSet>::all(client.clone()), ours.clone())
        .owns(Api::<Deployment>::all(client), ours)
        .run(
            |cluster, reconciler: Arc<Reconciler>| async move { reconciler.reconcile(&cluster).await },
            |_, _, _| Action::requeue(Duration::from_secs(1)),
            reconciler,
        )
        .for_each(|result| async move {
            match result {
                Ok(_) | Err(Error::ObjectNotFound(_)) => {}
                Err(Error::ReconcilerFailed(kube::Error::Api(status), cluster)) => {
                    eprintln!("{cluster}: {}", status.message)
                }
                Err(error) => eprintln!("{error}"),
            }
        });
    eprintln!("watching EtcdClusters");
    // All state is in the cluster, so there is nothing to finish first.
    tokio::select! {
        () = controller => anyhow::bail!("the controller stopped"),
        _ = terminate.recv() => Ok(()),
    }
}
