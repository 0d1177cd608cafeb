//! Putting one package into a cluster: its manifests, then its chart, then its command.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{
    certificates::{self, StandIn},
    declared::Declared,
    helm::Chart,
    installed, manifests, wiring,
    workload::is_workload,
};
use crate::{
    api::{Inventory, Query},
    cluster::{Cluster, HelmRelease},
    config::{CommandLine, Helm, OperatorSettings, Overridable, Package, check_images_are_used},
    manifest,
    output::Warning,
    tools::{Cmd, PINS, Program, blocking, cache, text},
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
pub(in crate::operator) struct Deployed {
    pub applied: Vec<Value>,
    /// On a cluster with no kubelet, what is not applied as it was written: workloads, and what calls a Service.
    pub held_back: Vec<Value>,
    /// The objects of this package and of those before it.
    pub declared: Declared,
}

/// Installs a package. `builds` are its image ids; a new id restarts the pods. `earlier` has the packages before it.
pub(super) async fn install(
    package: &Package,
    builds: &[String],
    earlier: &Declared,
    destination: Destination<'_>,
) -> Result<Deployed> {
    let (cluster, chart) = (destination.cluster, Chart::of(package).await?);
    // What has been swept away may have been the operator's own, so it starts again to make that anew.
    let builds = &[builds, &[cluster.state.record().sweeps.to_string()]].concat();
    let (mut objects, mut templates, mut declared) =
        (plain_objects(package).await?, Vec::new(), earlier.clone());
    if let Some(chart) = &chart {
        let (crds, rendered) = chart.crds_and_templates(&cluster.server).await?;
        objects.extend(crds);
        templates = rendered.unwrap_or_default();
    }
    declared.add(&templates, &package.namespace);
    let mut has_cert_manager =
        cluster.can.runs_pods && cluster.server.serves(certificates::API_VERSION, "Certificate").await?;
    let mut held_back = Vec::new();
    let mut adapt = |mut objects: Vec<Value>| {
        declared.add(&objects, &package.namespace);
        leave_out(package, &mut objects);
        has_cert_manager |= cluster.can.runs_pods && objects.iter().any(is_cert_managers_crd);
        if !has_cert_manager {
            let stand_in =
                StandIn { declared: &declared, namespace: &package.namespace, dir: &cluster.state.dir };
            blocking(|| stand_in.issue(&mut objects))?;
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
    let mut objects = adapt(objects)?;
    manifests::sort(&mut objects);
    installed::apply(package, &objects, destination).await?;
    if let Some(chart) = &chart {
        ensure!(
            destination.may_replace || !chart.is_installed(destination).await?,
            "its Helm release exists already; remove it, or pass --allow-disruption to upgrade it"
        );
        if !cluster.can.is_ours && !chart.is_installed(destination).await? {
            cluster.state.update(|record| _ = record.helm_releases.insert(package.key.clone()))?;
        }
        note_release(package, cluster, false)?;
        let install = Box::pin(chart.install(destination, adapt));
        objects.extend(chart.recording_leftovers(destination, &templates, install).await?);
        note_release(package, cluster, true)?;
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
    Ok(Deployed { applied: objects, held_back, declared })
}

fn leave_out(package: &Package, objects: &mut Vec<Value>) {
    objects.retain(|object| package.leave_out.iter().all(|kind| object["kind"] != **kind));
    objects.iter_mut().for_each(manifests::tidy);
}

fn is_cert_managers_crd(object: &Value) -> bool {
    object["metadata"]["name"] == "certificates.cert-manager.io"
}

/// Records a release on our own cluster, so that a later run can remove it if it is in the way.
fn note_release(package: &Package, cluster: &Cluster, is_deployed: bool) -> Result<()> {
    let Some((namespace, name)) = package.helm_release().filter(|_| cluster.can.is_ours) else {
        return Ok(());
    };
    let release = HelmRelease { namespace: namespace.to_owned(), name: name.to_owned(), is_deployed };
    cluster.state.update(|record| {
        record.charts.entry(package.key.clone()).or_insert(release).is_deployed |= is_deployed
    })
}

/// Removes what this run has installed. What a `command` deployed stays, because it is not tracked.
pub(in crate::operator) async fn remove(package: &Package, destination: Destination<'_>) -> Result<()> {
    let Cluster { server, state, .. } = destination.cluster;
    let is_our_release = state.record().helm_releases.contains(&package.key);
    let mut uninstalled = Ok(());
    if let Some(chart) = Chart::of(package).await?.filter(|_| is_our_release) {
        let (_, templates) = chart.crds_and_templates(server).await.unwrap_or_default();
        uninstalled = chart.uninstall(destination, &templates.unwrap_or_default()).await;
    }
    uninstalled.and(Inventory::of_package(&state.dir, &package.key).remove_unless(server, |_| false).await)
}

/// Validates the packages by rendering as much of them as is possible without a cluster. With `is_self_contained`,
/// the cluster has nothing else, so every reference must lead to one of their objects.
pub(crate) async fn check(settings: &OperatorSettings, mut is_self_contained: bool) -> Result<()> {
    let (mut declared, keys) = (Declared::default(), tempfile::tempdir()?);
    let previous = settings.previous.iter().map(|previous| &previous.package);
    for package in settings.dependencies.iter().chain([&settings.current]).chain(previous) {
        let checked = async {
            let rendered = check_package(package).await?;
            is_self_contained &= rendered.is_some() && package.command.is_none();
            let mut objects = rendered.unwrap_or_default();
            declared.add(&objects, &package.namespace);
            leave_out(package, &mut objects);
            if is_self_contained && package.key == settings.current.key && !settings.leaves_webhooks_out() {
                StandIn { declared: &declared, namespace: &package.namespace, dir: keys.path() }
                    .issue(&mut objects)?;
                wiring::check(&objects, &declared)?;
            }
            anyhow::Ok(())
        };
        checked.await.with_context(|| package.key.clone())?;
    }
    Ok(())
}

/// Returns the package's objects, or `None` if only a run can render them.
async fn check_package(package: &Package) -> Result<Option<Vec<Value>>> {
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
            return Ok(None);
        }
        rendered => rendered?,
    };
    objects.iter_mut().for_each(|object| manifests::adapt(object, package, false, ""));
    if package.command.is_none() {
        check_images_are_used(&package.images, &objects)?;
    }
    Ok(Some(objects))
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
    render(&package).await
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
    Cmd::of_user(&command.0, package.checkout.as_deref().unwrap_or(destination.project))
        .env(&env)
        .run()
        .await
        .map(drop)
}

/// Finds the workloads that a `command` made in the package's namespace, and patches those with its images.
async fn adopt_workloads(
    package: &Package,
    known: &[Value],
    builds: &[String],
    destination: Destination<'_>,
) -> Result<Vec<Value>> {
    let Cluster { server, state, can, .. } = destination.cluster;
    let mut adopted = Vec::new();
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
            if images.any(runs)
                || (package.images.is_empty() && (!package.env.is_empty() || state.record().sweeps > 0))
            {
                manifests::adapt(&mut workload, package, can.controls_nodes, &cache::fingerprint(builds));
                let patch = Patch::Merge(json!({"spec": {"template": workload["spec"]["template"]}}));
                api.patch(text(&workload["metadata"]["name"]), &PatchParams::default(), &patch).await?;
            }
            adopted.push(workload);
        }
    }
    Ok(adopted)
}
