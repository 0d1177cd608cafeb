//! The case that compares what the two builds deploy: their CRDs, and the operator's rights.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    api::Query,
    case::{Case, Context},
    schema::compare_crds,
    tools::text,
    trial::{Accepts, CaseKind, Judge, Sample, Setup, Subject, Target, not_judged},
};

pub(super) fn case(sample: Arc<Sample>, subject: Subject, accepts: Arc<Accepts>) -> Case {
    let check = subject.checks[0];
    let body = move |cx| run(cx, sample.clone(), subject.clone(), accepts.clone());
    Case::new(check.name, body).about(check.about).timeout(super::TIMEOUT).uses_previous_build().alone()
}

/// Both are read from the server, so it does not matter how they were deployed.
async fn run(cx: Context, sample: Arc<Sample>, subject: Subject, accepts: Arc<Accepts>) -> Result<()> {
    // The checks of this case run no trial, so any kind that both builds have will do for a resource.
    let resource = json!({"apiVersion": "v1", "kind": "ConfigMap"});
    let setup =
        Setup::new(&cx, Arc::new(Sample { resource, name: sample.name.clone(), ..Sample::default() }))
            .await?;
    let mut judge = Judge::new(&cx, setup, CaseKind::Crds, &subject);
    cx.deploy_previous_operator().await?;
    let (old_crds, old_rights) = (crds(&cx).await?, cx.operator_rights().await?);
    cx.restore_operator().await?;
    let (new_crds, new_rights) = (crds(&cx).await?, cx.operator_rights().await?);
    cx.note_changes(new_rights.difference(&old_rights).map(|right| format!("+ the right to {right}")));
    cx.note_changes(old_rights.difference(&new_rights).map(|right| format!("- the right to {right}")));

    let name = |crd: &Value| text(&crd["metadata"]["name"]).to_owned();
    let added = new_crds.iter().map(name).filter(|new| !old_crds.iter().map(name).contains(new));
    cx.note_changes(added.map(|name| format!("+ CustomResourceDefinition {name}")));
    if old_crds.is_empty() {
        return not_judged("the previous build deploys no CRD", "only the operator's rights were compared");
    }
    for old in old_crds {
        let new = new_crds.iter().find(|new| name(new) == name(&old)).cloned().unwrap_or_default();
        let (breaking, harmless): (Vec<_>, Vec<_>) =
            compare_crds(&old, &new).into_iter().partition(|it| it.breaks);
        let sign = |what: &str| if what == "is added" { '+' } else { '-' };
        cx.note_changes(
            harmless
                .iter()
                .map(|it| format!("{} {} {it}", sign(&it.what), text(&old["spec"]["names"]["kind"]))),
        );
        for field in breaking.into_iter().map(|it| it.field).chain(["spec".to_owned()]).unique() {
            judge.trials.aim_at(Target::Crd { crds: Box::new([old.clone(), new.clone()]), field }).await?;
            judge.check().await?;
        }
    }
    judge.conclude(&accepts, "spec").await
}

async fn crds(cx: &Context) -> Result<Vec<Value>> {
    let server = &cx.cluster.server;
    let version = if server.version.is_in("<1.16")? {
        "apiextensions.k8s.io/v1beta1"
    } else {
        "apiextensions.k8s.io/v1"
    };
    let all = Query::new(server.kind(version, "CustomResourceDefinition", Duration::ZERO).await?, None)
        .list(server)
        .await?;
    let essentials = |crd: Value| json!({"metadata": {"name": crd["metadata"]["name"]}, "spec": crd["spec"]});
    Ok(all.into_iter().filter(|crd| crd["metadata"]["deletionTimestamp"].is_null()).map(essentials).collect())
}
