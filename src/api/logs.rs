//! Streams container logs as they are written, so that they are still available after the pod is deleted.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::LogParams};
use serde_json::Value;

/// One run of one container, from its start to its exit.
#[derive(Clone)]
pub(crate) struct ContainerRun {
    pub id: String,
    /// `POD.CONTAINER.N`, where N counts the restarts before it.
    pub title: String,
    pub has_ended: bool,
    namespace: String,
    pod: String,
    /// Picks the container, and its latest run or the one before.
    params: LogParams,
}

impl ContainerRun {
    /// The runs whose logs the kubelet still serves: each container's latest run and the one before.
    pub fn all_of(pod: &Value) -> Vec<Self> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
        let mut runs = Vec::new();
        for status in lists.into_iter().filter_map(|list| pod["status"][list].as_array()).flatten() {
            let (name, container) = (text(&pod["metadata"]["name"]), text(&status["name"]));
            let restarts = status["restartCount"].as_u64().unwrap_or(0);
            let is_waiting = status["state"]["waiting"].is_object();
            let mut add = |id: &Value, number: u64, previous: bool| {
                runs.extend(id.as_str().map(|id| Self {
                    id: id.to_owned(),
                    title: format!("{name}.{container}.{number}"),
                    has_ended: previous || !status["state"]["running"].is_object(),
                    namespace: text(&pod["metadata"]["namespace"]),
                    pod: name.clone(),
                    params: LogParams { container: Some(container.clone()), previous, ..Default::default() },
                }));
            };
            // While a container waits to restart, `restartCount` does not include that restart yet.
            let last = &status["lastState"]["terminated"]["containerID"];
            add(last, restarts.saturating_sub((!is_waiting).into()), true);
            if !is_waiting {
                add(&status["containerID"], restarts, false);
            }
        }
        runs
    }

    /// Whether both runs have the same pod name and container name.
    pub fn is_same_container(&self, other: &Self) -> bool {
        (&self.pod, &self.params.container) == (&other.pod, &other.params.container)
    }

    /// Streams the log to `sink` until the run ends. With `only_new`, it skips the existing lines.
    pub async fn follow(&self, client: Client, only_new: bool, mut sink: impl FnMut(&[u8])) {
        let mut params =
            LogParams { follow: !self.has_ended, tail_lines: only_new.then_some(0), ..self.params.clone() };
        let mut heard = Instant::now();
        // A broken stream is reopened, as the API server may restart. A 4xx means the container is gone.
        for attempt in 0..60 {
            let read = self.read(client.clone(), &params, |bytes| {
                heard = Instant::now();
                sink(bytes);
            });
            let Err(error) = read.await else { return };
            if attempt == 0 {
                sink(format!("\n[the log of {} broke off here: {error}]\n", self.title).as_bytes());
            }
            if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code < 500) {
                return;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            (params.tail_lines, params.since_seconds) = (None, heard.elapsed().as_secs().try_into().ok());
        }
    }

    /// Passes the log's last 20 lines to `sink`. Errors are ignored.
    pub async fn read_end(&self, client: Client, sink: impl FnMut(&[u8])) {
        let _ = self.read(client, &LogParams { tail_lines: Some(20), ..self.params.clone() }, sink).await;
    }

    async fn read(&self, client: Client, params: &LogParams, mut sink: impl FnMut(&[u8])) -> Result<()> {
        let api = Api::<Pod>::namespaced(client, &self.namespace);
        let mut stream = Box::pin(api.log_stream(&self.pod, params).await?);
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = stream.read(&mut buffer).await? {
            sink(&buffer[..length]);
        }
        Ok(())
    }
}
