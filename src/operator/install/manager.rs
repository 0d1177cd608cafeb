//! The container in which the operator itself runs, among those of its manifests.

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::workload::is_workload;
use crate::{
    config::Image,
    tools::{items, namespace_of, text},
};

const CONTROLLER_RUNTIME_WEBHOOK_PORT: u16 = 9443;

#[derive(Clone, Copy)]
pub(crate) struct Manager<'a> {
    pub workload: &'a Value,
    pub container: &'a Value,
}

impl<'a> Manager<'a> {
    /// The container that runs `image`, or else the one whose name says so, or else the first.
    pub fn among(objects: &'a [Value], image: Option<&Image>) -> Option<Self> {
        let workloads = objects.iter().filter(|object| is_workload(object));
        let all_names: Vec<_> =
            workloads.clone().map(|workload| text(&workload["metadata"]["name"])).collect();
        let all = workloads.flat_map(|workload| {
            items(&workload["spec"]["template"]["spec"]["containers"])
                .map(move |container| Self { workload, container })
        });
        all.min_by_key(|Self { workload, container }| {
            let says_so =
                |name| ["manager", "operator", "controller"].iter().any(|word| text(name).ends_with(word));
            let runs_it = image.is_some_and(|image| image.is(&container["image"]));
            (
                !runs_it,
                !says_so(&container["name"]),
                !says_so(&workload["metadata"]["name"]),
                workload["kind"] != "Deployment",
                // A helper, such as `NAME-cert-controller`, is named after the operator.
                all_names
                    .iter()
                    .any(|name| text(&workload["metadata"]["name"]).starts_with(&format!("{name}-"))),
            )
        })
    }

    pub fn pod(self) -> &'a Value {
        &self.workload["spec"]["template"]["spec"]
    }

    pub fn namespace(self, default: &'a str) -> &'a str {
        namespace_of(self.workload, default)
    }

    pub fn service_account(self) -> &'a str {
        let pod = self.pod();
        pod["serviceAccountName"].as_str().or(pod["serviceAccount"].as_str()).unwrap_or("default")
    }

    /// Each of the container's mounts, with its volume.
    pub fn mounts(self) -> impl Iterator<Item = (&'a Value, &'a Value)> {
        items(&self.container["volumeMounts"]).filter_map(move |mount| {
            Some((mount, items(&self.pod()["volumes"]).find(|volume| volume["name"] == mount["name"])?))
        })
    }

    /// The container's port to which a Service sends its `port`. `None` if the Service is for other pods.
    pub fn port_behind(self, service: &Value, port: u64) -> Option<u16> {
        let labels = &self.workload["spec"]["template"]["metadata"]["labels"];
        let selector = service["spec"]["selector"].as_object()?;
        let entry = items(&service["spec"]["ports"]).find(|entry| entry["port"] == port)?;
        let target = match &entry["targetPort"] {
            Value::Null => &entry["port"],
            name @ Value::String(_) => {
                &items(&self.container["ports"]).find(|port| port["name"] == *name)?["containerPort"]
            }
            number => number,
        };
        target.as_u64()?.try_into().ok().filter(|_| selector.iter().all(|(key, value)| labels[key] == *value))
    }

    /// Fails if the container's own settings say that it serves its webhooks on another port.
    pub fn ensure_serves_webhooks_on(self, port: u16) -> Result<()> {
        let words = items(&self.container["command"]).chain(items(&self.container["args"]));
        let variables =
            items(&self.container["env"]).flat_map(|variable| [&variable["name"], &variable["value"]]);
        let settings = words.chain(variables).filter_map(Value::as_str).join(" ").to_lowercase();
        let words: Vec<_> = settings.split([' ', '=']).collect();
        let port_in = |word: &str| word.rsplit(':').next()?.parse::<u16>().ok();
        let names_the_port = |name: &str| {
            name.contains("webhook")
                && ["port", "addr", "address"].iter().any(|end| name.ends_with(end))
                && !["service", "svc", "metrics", "health", "probe"].iter().any(|other| name.contains(other))
        };
        let pairs = words.windows(2).filter(|pair| names_the_port(pair[0]));
        let told: Vec<_> = pairs.filter_map(|pair| port_in(pair[1])).collect();
        ensure!(told.is_empty() || told.contains(&port), "the container is told to serve them on {told:?}");
        let declared: Vec<_> =
            items(&self.container["ports"]).filter_map(|port| port["containerPort"].as_u64()).collect();
        ensure!(
            declared.is_empty()
                || declared.contains(&port.into())
                || port == CONTROLLER_RUNTIME_WEBHOOK_PORT
                || words.iter().any(|word| port_in(word) == Some(port)),
            "the container has only the ports {declared:?}; if it does listen there, add that to its `ports`"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_webhooks_port_must_agree_with_the_containers_settings() {
        let fitting = |container: Value| {
            let manager = Manager { workload: &Value::Null, container: &container };
            [8080, 8443, 9443].map(|port| manager.ensure_serves_webhooks_on(port).is_ok())
        };
        let ports = json!([{"containerPort": 8080}]);
        assert_eq!(fitting(json!({})), [true, true, true]);
        assert_eq!(fitting(json!({"ports": ports})), [true, false, true]);
        assert_eq!(
            fitting(json!({"ports": ports, "args": ["--webhook-port", "8443"]})),
            [false, true, false]
        );
        assert_eq!(
            fitting(json!({"env": [{"name": "WEBHOOK_ADDR", "value": ":8443"}]})),
            [false, true, false]
        );
    }
}
