//! What a kubelet would give the operator's container: a Pod of its own, its variables and its arguments.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use regex::{Captures, regex};
use serde_json::{Value, json};

use super::volumes::entries_of;
use crate::{
    api::{Created, Kind, Query, Server},
    deadline,
    operator::{Manager, READY_WITHIN},
    tools::{items, random_token, text},
};

/// No scheduler has this name, so the Pod stays pending, and nothing takes it for one that runs.
const SCHEDULER: &str = "kind-e2e-local-process";
/// These describe the image. The process needs this machine's, to find its tools.
const OF_THE_IMAGE: [&str; 3] = ["PATH", "HOME", "LD_LIBRARY_PATH"];

/// Applies the operator's workload, and returns it with the Pod that Kubernetes makes of it.
pub(super) async fn create(
    server: &Server,
    manager: Manager<'_>,
    namespace: &str,
) -> Result<(Created, Value)> {
    let mut workload = manager.workload.clone();
    // It tells this Pod from that of the build before, which may not be gone yet.
    let mark = random_token()?;
    let mut changes = json!({"template": {"metadata": {"annotations": {SCHEDULER: mark}}, "spec": {"schedulerName": SCHEDULER, "nodeName": null}}});
    if workload["kind"] == "Deployment" {
        (changes["replicas"], changes["strategy"]) =
            (json!(1), json!({"type": "Recreate", "rollingUpdate": null}));
    }
    json_patch::merge(&mut workload["spec"], &changes);
    let api = server.api_of_object(&workload, namespace, Duration::ZERO).await?;
    let stored = server.apply(&api, &workload, READY_WITHIN).await?.0;
    let find = || async {
        let pods = Query::new(Kind::pod(), Some(namespace)).list(server).await?;
        let is_it = |pod: &Value| {
            pod["metadata"]["annotations"][SCHEDULER] == mark
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        pods.into_iter().rfind(is_it).context("there is none")
    };
    let pod = deadline::retry(Duration::from_secs(5), Duration::from_millis(50), |_| true, find).await;
    // A DaemonSet gets no pod without nodes.
    let mut pod = pod.unwrap_or_else(|_| {
        let mut template = workload["spec"]["template"].clone();
        json_patch::merge(
            &mut template,
            &json!({"metadata": {"name": workload["metadata"]["name"], "namespace": namespace}}),
        );
        template
    });
    let addresses =
        json!({"podIP": "127.0.0.1", "podIPs": "127.0.0.1", "hostIP": "127.0.0.1", "hostIPs": "127.0.0.1"});
    json_patch::merge(&mut pod, &json!({"spec": {"nodeName": "localhost"}, "status": addresses}));
    Ok((Created::new(api, &stored), pod))
}

/// The value of an entry of the downward API.
pub(super) fn downward(entry: &Value, pod: &Value, container: &Value) -> Option<String> {
    if let Some(resource) = entry["resourceFieldRef"]["resource"].as_str() {
        let (section, name) = resource.split_once('.')?;
        let divisor = amount(&entry["resourceFieldRef"]["divisor"]).filter(|it| *it > 0.0).unwrap_or(1.0);
        // A missing limit is the node's size, which is taken to be two cores and 8 GiB.
        let of_the_node = if section == "requests" {
            0.0
        } else if name == "cpu" {
            2.0
        } else {
            8.0 * 1024f64.powi(3)
        };
        return Some(
            (amount(&container["resources"][section][name]).unwrap_or(of_the_node) / divisor)
                .ceil()
                .to_string(),
        );
    }
    let path = entry["fieldRef"]["fieldPath"].as_str()?;
    let (path, key) =
        path.split_once('[').map_or((path, None), |(path, key)| (path, Some(key.trim_matches(['\'', ']']))));
    let value = path.split('.').chain(key).fold(pod, |value, key| &value[key]);
    Some(match value.as_object() {
        Some(map) => map.iter().map(|(key, value)| format!("{key}={value}\n")).collect(),
        None => text(value).to_owned(),
    })
}

fn amount(quantity: &Value) -> Option<f64> {
    let written = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let number = written.trim_end_matches(char::is_alphabetic);
    let power =
        |unit: &str| "kMGTP".find(unit.replace('K', "k").as_str()).and_then(|at| i32::try_from(at + 1).ok());
    let factor = match &written[number.len()..] {
        "" => 1.0,
        "m" => 0.001,
        unit => unit
            .strip_suffix('i')
            .map_or(Some(1000f64.powi(power(&unit[..1])?)), |unit| Some(1024f64.powi(power(unit)?)))?,
    };
    Some(number.parse::<f64>().ok()? * factor)
}

pub(super) async fn variables(
    server: &Server,
    manager: Manager<'_>,
    pod: &Value,
) -> Result<BTreeMap<String, String>> {
    let (namespace, container) = (text(&pod["metadata"]["namespace"]), manager.container);
    let mut all = BTreeMap::from([("HOSTNAME".to_owned(), text(&pod["metadata"]["name"]).to_owned())]);
    let entries = async |source: &Value, keys: [&str; 2]| {
        let [secret, map] = keys.map(|key| source[key]["name"].as_str());
        let (entries, reference) =
            (entries_of(server, namespace, secret, map).await?, &source[keys[usize::from(secret.is_none())]]);
        let has_it = entries
            .as_ref()
            .is_some_and(|all| reference["key"].as_str().is_none_or(|key| all.contains_key(key)));
        ensure!(
            has_it || reference["optional"] == true,
            "the operator's pod would not start, because its variables need {source}, which is not in the namespace {namespace}; add it to the manifests"
        );
        let entries = entries.into_iter().flatten();
        anyhow::Ok(BTreeMap::from_iter(
            entries.map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes).into_owned())),
        ))
    };
    for source in items(&container["envFrom"]) {
        let prefixed = |(key, value)| (format!("{}{key}", text(&source["prefix"])), value);
        all.extend(entries(source, ["secretRef", "configMapRef"]).await?.into_iter().map(prefixed));
    }
    for variable in items(&container["env"]) {
        let (from, keys) = (&variable["valueFrom"], ["secretKeyRef", "configMapKeyRef"]);
        let value = match keys.iter().find_map(|key| from[key]["key"].as_str()) {
            Some(key) => entries(from, keys).await?.remove(key),
            None if from.is_null() => Some(expanded(text(&variable["value"]), &all)),
            None => downward(from, pod, container),
        };
        all.extend(value.map(|value| (text(&variable["name"]).to_owned(), value)));
    }
    all.retain(|name, _| !OF_THE_IMAGE.contains(&&**name));
    Ok(all)
}

/// The container's words after its program.
pub(super) fn arguments(manager: Manager<'_>, variables: &BTreeMap<String, String>) -> Vec<String> {
    let words = items(&manager.container["command"]).skip(1).chain(items(&manager.container["args"]));
    words.map(|word| expanded(text(word), variables)).collect()
}

/// Replaces each `$(NAME)` that is known, as a kubelet does.
fn expanded(word: &str, variables: &BTreeMap<String, String>) -> String {
    let value = |found: &Captures<'_>| match found.get(1) {
        Some(name) => variables.get(name.as_str()).cloned().unwrap_or(found[0].to_owned()),
        None => "$".to_owned(),
    };
    regex!(r"\$\$|\$\(([^)]*)\)").replace_all(word, value).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_those_of_a_kubelet() {
        let pod = json!({"metadata": {"name": "op-1", "labels": {"a.io/b": "c"}}});
        let container = json!({"resources": {"limits": {"memory": "1Gi", "cpu": "500m"}}});
        let field = |path| downward(&json!({"fieldRef": {"fieldPath": path}}), &pod, &container).unwrap();
        assert_eq!(
            ["metadata.name", "metadata.labels['a.io/b']", "metadata.labels"].map(field),
            ["op-1", "c", "a.io/b=\"c\"\n"]
        );
        let size = |(name, divisor)| {
            downward(&json!({"resourceFieldRef": {"resource": name, "divisor": divisor}}), &pod, &container)
                .unwrap()
        };
        assert_eq!(
            [("limits.memory", "1Mi"), ("limits.cpu", "0"), ("limits.cpu", "1m")].map(size),
            ["1024", "1", "500"]
        );
        assert_eq!(expanded("$(A) $$(A) $(B)", &[("A".into(), "1".into())].into()), "1 $(A) $(B)");
    }
}
