//! Keeps the tail of the log of each container in a case's namespace.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use kube::Client;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{api::ContainerRun, deadline};

const MAX_LOG_BYTES: usize = 256 << 10;
const MAX_LOGS: usize = 64;

pub(super) struct PodLogs {
    client: Client,
    followed: Mutex<Followed>,
}

#[derive(Default)]
struct Followed {
    ids: HashSet<String>,
    /// The logs that are kept, oldest first.
    logs: Vec<Log>,
}

struct Log {
    run: ContainerRun,
    end: Arc<Mutex<End>>,
    task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct End {
    bytes: VecDeque<u8>,
    dropped: usize,
}

impl PodLogs {
    pub fn new(client: Client) -> Self {
        Self { client, followed: Mutex::default() }
    }

    pub fn follow_new_containers(&self, pod: &Value) {
        let Followed { ids, logs } = &mut *self.followed.lock().unwrap();
        for run in ContainerRun::all_of(pod).into_iter().filter(|run| ids.insert(run.id.clone())) {
            if logs.len() == MAX_LOGS {
                logs.remove(logs.iter().position(|log| log.task.is_finished()).unwrap_or(0));
            }
            let end = Arc::<Mutex<End>>::default();
            let (client, followed, shared) = (self.client.clone(), run.clone(), end.clone());
            let follow = async move {
                followed.follow(client, false, |bytes| shared.lock().unwrap().add(bytes)).await
            };
            logs.push(Log { run, end, task: AbortOnDropHandle::new(tokio::spawn(follow)) });
        }
    }

    /// A file name and the log text for each run of each container.
    pub async fn texts(&self) -> Vec<(String, String)> {
        // The last lines, which matter most, may still be on their way.
        let started = Instant::now();
        let is_due = |log: &Log| {
            let limit = Duration::from_millis(if log.run.has_ended { 3000 } else { 500 });
            !log.task.is_finished() && started.elapsed() < deadline::scaled(limit)
        };
        while self.followed.lock().unwrap().logs.iter().any(is_due) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }

        let _ = deadline::timeout(Duration::from_secs(5), self.catch_up_with_floods()).await;

        let Followed { ids, logs } = &*self.followed.lock().unwrap();
        let mut texts: Vec<(String, String)> = Vec::new();
        for log in logs {
            // A StatefulSet's new pod has the name of its old one, so a repeated file name gets a number.
            let prefix = format!("{}.", log.run.title);
            let name = match texts.iter().filter(|(name, _)| name.starts_with(&prefix)).count() {
                0 => format!("{prefix}log"),
                earlier => format!("{prefix}pod-{}.log", earlier + 1),
            };
            texts.push((name, log.end.lock().unwrap().text()));
        }
        if let lost @ 1.. = ids.len() - logs.len() {
            texts.push(("CUT.txt".to_owned(), format!("[the logs of {lost} earlier containers were cut]\n")));
        }
        texts
    }

    /// Rereads the last lines of logs that overflowed. Their streams may lag, or lose lines to log rotation.
    async fn catch_up_with_floods(&self) {
        let floods: Vec<_> = {
            let logs = &self.followed.lock().unwrap().logs;
            let is_latest = |index: usize| {
                logs[index + 1..].iter().all(|later| !later.run.is_same_container(&logs[index].run))
            };
            let floods = logs
                .iter()
                .enumerate()
                .filter(|(index, log)| log.end.lock().unwrap().dropped > 0 && is_latest(*index));
            floods.map(|(_, log)| (log.run.clone(), log.end.clone(), log.task.abort_handle())).collect()
        };
        for (run, end, stream) in floods {
            stream.abort();
            let mut fresh = End::default();
            run.read_end(self.client.clone(), |bytes| fresh.add(bytes)).await;
            end.lock()
                .unwrap()
                .add(format!("\n[lines may be cut or repeated here]\n{}", fresh.text()).as_bytes());
        }
    }
}

impl End {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        let excess = self.bytes.len().saturating_sub(MAX_LOG_BYTES);
        self.bytes.drain(..excess);
        self.dropped += excess;
    }

    fn text(&mut self) -> String {
        let text = String::from_utf8_lossy(self.bytes.make_contiguous());
        if self.dropped == 0 {
            return text.into_owned();
        }
        // The partial first line is dropped: it could start inside a Secret value and escape redaction.
        let whole_lines = text.split_once('\n').map(|(_, rest)| rest).filter(|rest| !rest.is_empty());
        format!("[{} earlier bytes cut]\n{}", self.dropped, whole_lines.unwrap_or(&text))
    }
}
