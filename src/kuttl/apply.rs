//! Writing and deleting as kuttl does: a merge patch on what exists, so a file may hold only what changes.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use itertools::Itertools;
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::kinds::Reference;
use crate::{
    api::{self, Created, Query, Timeout},
    case::{Context, Severity},
    manifest::{describe, matches_in_order},
};

/// Merge-patches the object, or creates it if it does not exist. Returns it as stored.
pub(super) async fn create_or_patch(cx: &Context, object: &Value, limit: Duration) -> Result<DynamicObject> {
    cx.log(format_args!("apply {}", describe(object)));
    let (own_cx, mut own_object) = (cx.clone(), object.clone());
    // kuttl patches whatever version is there, even if the file names an older one.
    if let Some(Value::Object(metadata)) = own_object.get_mut("metadata") {
        metadata.remove("resourceVersion");
    }
    let apply = async move {
        let (cx, object) = (&own_cx, &own_object);
        let api = cx.cluster.server.api_of_object(object, cx.namespace(), limit).await?;
        cx.writer().check_reach(&api)?;
        let may_be_foreign = !cx.may_change_all_in(api.namespace());
        if let Some(name) = object["metadata"]["name"].as_str().filter(|_| may_be_foreign)
            && let Ok(stored) = api.get(name).await.map(|stored| json!(stored))
            && matches_in_order(object, &stored).is_err()
        {
            cx.writer().check_ownership(&stored)?;
        }
        let api = &api;
        let write =
            |is_strict| api::retry_while_webhook_is_down(limit, move || write(cx, api, object, is_strict));
        let (stored, is_new) = match write(true).await {
            // kuttl lets the server drop a field that it does not know.
            Err(ref error)
                if let Some(why) = api::refusal(error)
                    && why.contains("strict decoding error") =>
            {
                cx.fail_or_warn(cx.policy().unknown_field, anyhow!("{}: {why}", describe(object)))?;
                write(false).await?
            }
            written => written?,
        };
        let created = is_new.then(|| Created::new(api.clone(), &stored));
        Ok((stored, created))
    };
    // This timeout outlasts the retries inside `apply`, so that their last error is the one reported.
    cx.writer()
        .track(api::within(2 * limit + Duration::from_secs(5), apply))
        .await
        .with_context(|| format!("cannot apply {}", describe(object)))
}

/// Returns the stored object, and whether it is new.
async fn write(
    cx: &Context,
    api: &Api<DynamicObject>,
    object: &Value,
    is_strict: bool,
) -> Result<(DynamicObject, bool)> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        if let Some(name) = object["metadata"]["name"].as_str() {
            let params =
                if is_strict { PatchParams::default().validation_strict() } else { PatchParams::default() };
            match api.patch(name, &params, &Patch::Merge(object)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                patched => return Ok((patched?, false)),
            }
        }
        let create = api::create_request(api, object, is_strict)?;
        match cx.client().request(create).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() && attempts < 5 => {}
            created => return Ok((created?, true)),
        }
    }
}

/// Deletes all the targets, and then waits until they are gone.
pub(super) async fn delete(cx: &Context, targets: &[Reference], limit: Duration) -> Result<()> {
    let mut deleted = Vec::new();
    for Reference { api_version, kind, namespace, name, labels, .. } in targets {
        let query = query_of(cx, [api_version, kind, namespace, name], labels, Duration::ZERO).await?;
        let api = query.kind.api(&cx.cluster.server, query.namespace.as_deref());
        cx.writer().check_reach(&api)?;
        for object in api::within(limit, async { Ok(query.list(&cx.cluster.server).await?) }).await? {
            let is_ours = cx.may_change_all_in(query.namespace.as_deref())
                || cx.has_created(object["metadata"]["uid"].as_str().unwrap_or_default());
            if name.is_empty() && labels.is_empty() && !is_ours {
                let why = "since the entry of `delete` names nothing and the case did not create it; --allow-disruption deletes it";
                cx.fail_or_warn(Severity::Warn, anyhow!("{} is not deleted, {why}", describe(&object)))?;
                continue;
            }
            cx.writer().check_ownership(&object)?;
            cx.log(format_args!("delete {}", describe(&object)));
            let object = Created::new(api.clone(), &serde_json::from_value(object)?);
            api::within(limit, object.delete()).await?;
            deleted.push(object);
        }
    }
    let timeout = Timeout { limit, ..cx.cluster.timeout.clone() };
    futures::future::try_join_all(deleted.iter().map(|object| object.gone(&timeout))).await.map(drop)
}

/// Builds the query for a kuttl object reference. The labels are used only if the name is empty.
pub(super) async fn query_of(
    cx: &Context,
    [api_version, kind, namespace, name]: [&str; 4],
    labels: &BTreeMap<String, String>,
    limit: Duration,
) -> Result<Query> {
    let kind = cx.cluster.server.kind(api_version, kind, limit).await?;
    let namespace = kind.is_namespaced.then(|| if namespace.is_empty() { cx.namespace() } else { namespace });
    let labels = labels.iter().map(|(key, value)| format!("{key}={value}")).join(",");
    Ok(Query {
        labels: (name.is_empty() && !labels.is_empty()).then_some(labels),
        name: (!name.is_empty()).then(|| name.to_owned()),
        ..Query::new(kind, namespace)
    })
}
