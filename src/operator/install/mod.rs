//! Gets the operator into a cluster: its images, manifests, chart, certificates and webhooks.

mod build;
mod certificates;
mod declared;
mod helm;
mod installed;
mod manager;
mod manifests;
mod package;
mod policies;
mod sources;
mod stale;
mod webhooks;
mod wiring;

use std::time::Duration;

use anyhow::Result;

pub(crate) use self::{
    build::Builder,
    certificates::is_of_cert_manager,
    manager::Manager,
    manifests::defined_kind,
    package::{Destination, check, render, render_chart, render_kustomization},
};
pub(super) use self::{
    declared::Declared,
    manifests::client_configs,
    package::{Deployed, remove},
    stale::{remove as remove_stale, remove_crds_in_the_way},
};
use super::{
    READY_WITHIN,
    runtime::{wait_until_ready, workload, workloads_of},
};
use crate::{
    api::within,
    config::{OperatorSettings, Package},
};

const DEPLOYED_WITHIN: Duration = Duration::from_mins(15);

/// Installs one of the packages of `settings`, and waits for its workloads and webhooks.
pub(super) async fn deploy(
    settings: &OperatorSettings,
    package: &Package,
    images: &[String],
    earlier: &Declared,
    destination: Destination<'_>,
) -> Result<Deployed> {
    let (cluster, can) = (destination.cluster, destination.cluster.can);
    let deployed = within(DEPLOYED_WITHIN, package::install(package, images, earlier, destination)).await?;
    let is_all_declared =
        can.is_ours && settings.dependencies.iter().chain([package]).all(|it| it.command.is_none());
    let has_webhooks = can.runs_pods || !settings.leaves_webhooks_out();
    if package.key == settings.current.key && is_all_declared && has_webhooks {
        wiring::check(
            if can.runs_pods { &deployed.applied } else { &deployed.held_back },
            &deployed.declared,
        )?;
    }
    if can.runs_pods {
        let workloads = workloads_of(package, &deployed);
        within(DEPLOYED_WITHIN, wait_until_ready(&workloads, &cluster.server, true, can.is_ours)).await?;
        let namespaces = workloads.iter().map(|workload| workload.namespace.as_str()).collect();
        webhooks::wait_until_answering(cluster, &namespaces, READY_WITHIN).await?;
    }
    policies::wait_until_enforced(cluster, &deployed.applied, &package.namespace, READY_WITHIN).await?;
    Ok(deployed)
}
