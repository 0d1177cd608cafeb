//! Putting one package into a cluster: its manifests, then its chart, then its command.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{certificates, helm::Chart, installed::Installed, manifests, workload::is_workload};
use crate::{
    api::Query,
    cluster::Cluster,
    config::{CommandLine, Helm, Overridable, Package, check_images_are_used},
    manifest,
    output::Warning,
    tools::{Cmd, PINS, Program, blocking, cache},
};

/// The cluster that packages are installed into, and the project that they come from.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub cluster: &'a Cluster,
    pub project: &'a Path,
    /// If false, an object or a Helm release that exists already is an error.
    pub may_replace: bool,
}

/// The objects of a package that has been installed.
pub(super) struct Deployed {
    pub applied: Vec<Value>,
    /// On a cluster with no kubelet, what is not applied as it was written: workloads, and what calls a Service.
    pub held_back: Vec<Value>,
}

/// Installs a package. `builds` are its image ids; a new id restarts the pods.
pub(super) async fn install(
    package: &Package,
    builds: &[String],
    destination: Destination<'_>,
) -> Result<Deployed> {
    let (cluster, chart) = (destination.cluster, Chart::of(package).await?);
    let mut has_cert_manager =
        cluster.can.runs_pods && cluster.server.serves(certificates::API_VERSION, "Certificate").await?;
    let mut held_back = Vec::new();
    let mut adapt = |mut objects: Vec<Value>| {
        objects.retain(|object| package.leave_out.iter().all(|kind| object["kind"] != **kind));
        objects.iter_mut().for_each(manifests::tidy);
        has_cert_manager |= cluster.can.runs_pods
            && objects.iter().any(|object| object["metadata"]["name"] == "certificates.cert-manager.io");
        if !has_cert_manager {
            blocking(|| certificates::issue(&mut objects, &cluster.state.dir))?;
        }
        if !cluster.can.runs_pods {
            held_back.extend(manifests::hold_back(&mut objects, cluster.simulates_pods()));
        }
        let revision = cache::fingerprint(builds.iter().chain([&json!(objects).to_string()]));
        objects
            .iter_mut()
            .for_each(|object| manifests::adapt(object, package, cluster.can.controls_nodes, &revision));
        anyhow::Ok(objects)
    };

    let (mut objects, mut spares_crds) = (plain_objects(package).await?, false);
    if let Some(chart) = &chart {
        // A chart may refuse to render without a cluster, and still install.
        match chart.crds(&cluster.server).await {
            Ok(crds) => objects.extend(crds),
            Err(error) => {
                Warning::minor(format!("the chart's CRDs are not refreshed: {error:#}")).raise();
                spares_crds = true;
            }
        }
    }
    let mut objects = adapt(objects)?;
    manifests::sort(&mut objects);
    Installed::new(cluster, package).apply(&objects, destination.may_replace, spares_crds).await?;

    if let Some(chart) = &chart {
        if !destination.may_replace {
            ensure!(
                !chart.is_installed(destination).await?,
                "its Helm release exists already; remove it, or pass --allow-disruption to upgrade it"
            );
        }
        if !cluster.can.is_ours && !chart.is_installed(destination).await? {
            cluster.state.update(|record| _ = record.helm_releases.insert(package.key.clone()))?;
        }
        let install = Box::pin(chart.install(destination, adapt));
        objects.extend(if cluster.can.is_ours {
            install.await?
        } else {
            chart.recording_leftovers(destination, install).await?
        });
    }
    if let Some(command) = &package.command {
        run_command(package, command, destination).await?;
        objects.extend(adopt_workloads(package, &objects, builds, destination).await?);
    }
    if cluster.can.runs_pods {
        ensure!(
            package.command.is_none() || package.key != "operator" || objects.iter().any(is_workload),
            "the command has made no workload in the namespace {}; set operator.namespace to the one that it uses",
            package.namespace
        );
        check_images_are_used(&package.images, &objects)?;
    }
    Ok(Deployed { applied: objects, held_back })
}

/// Removes what this run has installed. What a `command` deployed stays, because it is not tracked.
pub(super) async fn remove(package: &Package, destination: Destination<'_>) -> Result<()> {
    let is_our_release = destination.cluster.state.record().helm_releases.contains(&package.key);
    let mut uninstalled = Ok(());
    if let Some(chart) = Chart::of(package).await?.filter(|_| is_our_release) {
        if chart.is_installed(destination).await? {
            uninstalled = chart.recording_leftovers(destination, chart.uninstall(destination)).await;
        }
        uninstalled = uninstalled
            .and(chart.leftovers(destination).remove_unless(&destination.cluster.server, |_| false).await);
    }
    uninstalled.and(Installed::new(destination.cluster, package).remove_all().await)
}

/// Validates a package by rendering as much of it as is possible without a cluster.
pub(crate) async fn check(package: &Package) -> Result<()> {
    let mut objects = match render(package).await {
        // This is how Helm reports a template's own `fail` or `required`.
        Err(error)
            if format!("{error:#}").contains("execution error at")
                && Chart::of(package).await?.is_some_and(|chart| chart.may_ask_the_cluster()) =>
        {
            Warning::minor(format!(
                "the chart refuses to render with no cluster, so only a run checks it: {error:#}"
            ))
            .raise();
            return Ok(());
        }
        rendered => rendered?,
    };
    objects.iter_mut().for_each(|object| manifests::adapt(object, package, false, ""));
    if package.command.is_none() { check_images_are_used(&package.images, &objects) } else { Ok(()) }
}

/// A package's objects, as far as they are known without a cluster.
pub(crate) async fn render(package: &Package) -> Result<Vec<Value>> {
    let mut objects = plain_objects(package).await?;
    if let Some(chart) = Chart::of(package).await? {
        objects.extend(chart.render(&PINS.default_release(), &[], true).await?);
    }
    Ok(objects)
}

async fn plain_objects(package: &Package) -> Result<Vec<Value>> {
    let mut objects = package.objects.clone();
    if let Some(folder) = &package.kustomize {
        objects.extend(render_kustomization(folder).await?);
    }
    Ok(objects)
}

/// Renders a local chart with its default values, and with its CRDs.
pub(crate) async fn render_chart(folder: &Path, namespace: &str) -> Result<Vec<Value>> {
    let helm = Helm { chart: Overridable(folder.display().to_string()), ..Helm::default() };
    let package = Package {
        key: "operator".to_owned(),
        namespace: namespace.to_owned(),
        helm: Some(helm),
        ..Package::default()
    };
    Chart::of(&package).await?.context("it is no chart")?.render(&PINS.default_release(), &[], true).await
}

pub(crate) async fn render_kustomization(folder: &Path) -> Result<Vec<Value>> {
    let kubectl = Program::kubectl_for(&PINS.default_release()).locate().await?;
    let rendered = Cmd::new(kubectl).arg("kustomize").arg(folder).run().await?;
    manifest::objects(&rendered).with_context(|| format!("in what {} renders", folder.display()))
}

async fn run_command(package: &Package, command: &CommandLine, destination: Destination<'_>) -> Result<()> {
    ensure!(
        destination.may_replace,
        "what a `command` deploys cannot be removed afterwards; pass --allow-disruption to run it here"
    );
    let mut env = destination.cluster.env_with_kubectl().await.set("NAMESPACE", &package.namespace);
    if let Some(image) = package.images.first() {
        env = env.set("IMAGE", &image.name.0);
    }
    let _building = super::build::lock(destination.project).await?;
    Cmd::of_user(&command.0, destination.project).env(&env).run().await.map(drop)
}

/// Finds the workloads that a `command` made in the package's namespace, and patches those with its images.
async fn adopt_workloads(
    package: &Package,
    known: &[Value],
    builds: &[String],
    destination: Destination<'_>,
) -> Result<Vec<Value>> {
    let (server, mut adopted) = (&destination.cluster.server, Vec::new());
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let kind = server.kind("apps/v1", kind, Duration::ZERO).await?;
        let api = kind.api(server, Some(&package.namespace));
        for mut workload in Query::new(kind, Some(&package.namespace)).list(server).await? {
            let is_known =
                known.iter().any(|object| manifest::describe(object) == manifest::describe(&workload));
            if is_known || workload["metadata"]["ownerReferences"].is_array() {
                continue;
            }
            let mut images = package.images.iter().chain(&package.replaced_images).cloned();
            let runs = |image| check_images_are_used(&[image], std::slice::from_ref(&workload)).is_ok();
            if images.any(runs) || (package.images.is_empty() && !package.env.is_empty()) {
                manifests::adapt(
                    &mut workload,
                    package,
                    destination.cluster.can.controls_nodes,
                    &cache::fingerprint(builds),
                );
                let patch = Patch::Merge(json!({"spec": {"template": workload["spec"]["template"]}}));
                api.patch(
                    workload["metadata"]["name"].as_str().unwrap_or_default(),
                    &PatchParams::default(),
                    &patch,
                )
                .await?;
            }
            adopted.push(workload);
        }
    }
    Ok(adopted)
}
