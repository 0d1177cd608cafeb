//! A client of etcd's JSON API, through the API server's proxy to a Service.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kind_e2e::{Context, Mismatch, conditions::Check, json};
use serde_json::Value;
use tokio::{task::JoinSet, time::timeout};

const EVERY: Duration = Duration::from_millis(200);
const REQUEST_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Writer {
    cx: Context,
    base: Arc<str>,
}

pub struct History {
    /// The writes that etcd acknowledged, by number.
    acknowledged: Vec<u32>,
    longest_stall: Duration,
}

impl Writer {
    pub fn new(cx: &Context, service_and_port: &str) -> Self {
        Self::through(cx, &format!("services/{service_and_port}"))
    }

    pub fn of_member(cx: &Context, pod_and_port: &str) -> Self {
        Self::through(cx, &format!("pods/{pod_and_port}"))
    }

    fn through(cx: &Context, target: &str) -> Self {
        Self {
            cx: cx.clone(),
            base: format!("/api/v1/namespaces/{}/{target}/proxy/v3/kv", cx.namespace()).into(),
        }
    }

    /// Starts a write every 200 ms until `work` ends, whether or not earlier ones have answered.
    pub async fn write_during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(History, T)> {
        let (mut ticks, mut writes, mut sent) = (tokio::time::interval(EVERY), JoinSet::new(), 0);
        let mut moments = vec![Instant::now()];
        let mut work = std::pin::pin!(work);
        let value = loop {
            tokio::select! {
                done = &mut work => break done?,
                _ = ticks.tick() => {
                    sent += 1;
                    writes.spawn(self.clone().put(sent));
                }
            }
        };
        moments.push(Instant::now());
        let (acknowledged, times): (Vec<_>, Vec<_>) = writes.join_all().await.into_iter().flatten().unzip();
        moments.extend(times);
        moments.sort();
        let longest_stall = moments.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default();
        self.cx.log(format_args!(
            "{} of {sent} writes acknowledged; longest stall {longest_stall:.1?}",
            acknowledged.len()
        ));
        ensure!(!acknowledged.is_empty(), "none of {sent} writes was acknowledged");
        Ok((History { acknowledged, longest_stall }, value))
    }

    pub async fn reads_back(&self, history: &History) -> Result<()> {
        let everything = json!({"key": encode("key/"), "range_end": encode("key0")});
        let read = || async { Ok(self.call("range", &everything).await.map_err(Mismatch::new)?) };
        let reply = self.cx.eventually(Duration::from_secs(10), read).await?;
        let pairs = reply["kvs"].as_array().into_iter().flatten();
        let stored: HashMap<_, _> = pairs.map(|pair| (&pair["key"], &pair["value"])).collect();
        let is_stored =
            |number: &&u32| stored.get(&entry(**number)["key"]) == Some(&&entry(**number)["value"]);
        let lost: Vec<_> = history.acknowledged.iter().filter(|number| !is_stored(number)).collect();
        Ok(Mismatch::unless(lost.is_empty(), format!("acknowledged writes were lost: {lost:?}"))?)
    }

    async fn put(self, number: u32) -> Option<(u32, Instant)> {
        let reply = self.call("put", &entry(number)).await.ok()?;
        reply["header"]["revision"].is_string().then(|| (number, Instant::now()))
    }

    async fn call(&self, method: &str, body: &Value) -> Result<Value> {
        let request =
            http::Request::post(format!("{}/{method}", self.base)).body(serde_json::to_vec(body)?)?;
        Ok(timeout(self.cx.scaled(REQUEST_LIMIT), self.cx.client().request(request)).await??)
    }
}

impl History {
    pub fn never_stalled_for(&self, limit: Duration) -> Check {
        Mismatch::unless(
            self.longest_stall <= limit,
            format!("writes stalled for {:.1?}; the limit is {limit:?}", self.longest_stall),
        )
    }
}

fn entry(number: u32) -> Value {
    json!({"key": encode(&format!("key/{number}")), "value": encode(&format!("value {number}"))})
}

fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}
