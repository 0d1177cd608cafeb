//! The container in which the operator itself runs, among those of its manifests.

use serde_json::Value;

use super::workload::is_workload;
use crate::config::Image;

#[derive(Clone, Copy)]
pub(crate) struct Manager<'a> {
    pub workload: &'a Value,
    pub container: &'a Value,
}

impl<'a> Manager<'a> {
    /// The container that runs `image`, or else the one whose name says so, or else the first.
    pub fn among(objects: &'a [Value], image: Option<&Image>) -> Option<Self> {
        let workloads = objects.iter().filter(|object| is_workload(object));
        let all = workloads.flat_map(|workload| {
            items(&workload["spec"]["template"]["spec"]["containers"])
                .map(move |container| Self { workload, container })
        });
        all.min_by_key(|Self { workload, container }| {
            let says_so = |name: &Value| {
                name.as_str().is_some_and(|name| {
                    ["manager", "operator", "controller"].iter().any(|word| name.ends_with(word))
                })
            };
            let runs_it = image.is_some_and(|image| image.is(&container["image"]));
            (
                !runs_it,
                !says_so(&container["name"]),
                !says_so(&workload["metadata"]["name"]),
                workload["kind"] != "Deployment",
            )
        })
    }

    pub fn pod(self) -> &'a Value {
        &self.workload["spec"]["template"]["spec"]
    }

    pub fn namespace(self, default: &'a str) -> &'a str {
        self.workload["metadata"]["namespace"].as_str().unwrap_or(default)
    }

    pub fn service_account(self) -> &'a str {
        self.pod()["serviceAccountName"]
            .as_str()
            .or(self.pod()["serviceAccount"].as_str())
            .unwrap_or("default")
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
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
