//! The check that the operator's own RBAC rules are enough.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context as _, Result};

use super::{checks::delete, instance::Instance};
use crate::{
    case::{Context, Skip},
    manifest::Mismatch,
    output::shorten,
};

pub(super) async fn rbac_is_enough(instance: Instance) -> Result<()> {
    let cx = &instance.cx;
    let operator = cx.scope.environment.operator.as_ref().context("the operator is not deployed")?;
    if !cx.cluster.can.runs_pods && operator.local_user().is_none() {
        let why = "the operator runs as an admin, because `service_account` is false or its manifests have no workload";
        return Err(Skip(why.to_owned()).into());
    }
    let life = async {
        instance.settle().await?;
        delete(&instance).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(())
    };
    // Neither the audit log nor the operator's can be watched.
    let denied = async {
        while denials(cx).is_empty() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let lived = tokio::select! {
        lived = life => lived,
        () = denied => Ok(()),
    };
    let denials = Vec::from_iter(denials(cx).into_iter().take(10));
    Mismatch::unless(denials.is_empty(), denials.join("\n"))
        .context("the operator's ServiceAccount was denied; add rules to its Role")?;
    lived
}

/// What the operator was denied, but for other cases: from the audit log if there is one, or else from its own log.
fn denials(cx: &Context) -> BTreeSet<String> {
    let environment = &cx.scope.environment;
    let user = environment.operator.as_ref().and_then(|operator| operator.local_user());
    let audited = user.into_iter().flat_map(|(user, since)| cx.cluster.denials(user, *since));
    let own = audited
        .filter(|denial| denial.namespace == cx.namespace() || !environment.is_of_a_case(&denial.namespace));
    let audited: BTreeSet<_> = own.map(|denial| format!("it cannot {}", denial.request)).collect();
    if !audited.is_empty() {
        return audited;
    }
    let said = |line: &str| {
        let denial = line.split_once("system:serviceaccount:")?.1.split_once(' ')?.1;
        let is_denial = line.contains("forbidden")
            && (denial.starts_with("cannot ") || denial.contains("attempting to grant"));
        is_denial.then(|| format!("it {}", shorten(&denial.replace('\\', ""), 200)))
    };
    cx.scope.operator_log().iter().filter_map(|line| said(&line.text)).collect()
}
