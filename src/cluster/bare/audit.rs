//! The API server's audit log. It shows a refused request even if the operator says nothing of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::Right,
    cluster::Cluster,
    tools::{blocking, text},
};

pub(super) const FLAGS: [&str; 4] = [
    "--audit-policy-file=audit-policy.json",
    "--audit-log-path=audit.log",
    "--audit-log-maxsize=50",
    "--audit-log-maxbackup=9",
];
/// With this many files, the server may have deleted the oldest.
const MOST_FILES: usize = 10;

/// The user of an operator that runs as an admin. It has a name of its own, so that its writes can be logged.
pub(super) const OPERATOR: &str = "kind-e2e-operator";

/// A user whose requests are logged.
#[derive(Clone)]
pub(crate) struct Account {
    user: String,
    /// A kept cluster's log also has the requests of earlier runs.
    since: Timestamp,
}

/// A request that RBAC has denied, or the last write to an object if the server has refused it.
pub(crate) struct Refusal {
    pub namespace: String,
    pub is_by_rbac: bool,
    pub message: String,
}

impl Account {
    pub fn new(user: String) -> Self {
        Self { user, since: Timestamp::now() }
    }

    fn has_made(&self, request: &Value) -> bool {
        request["user"]["username"] == *self.user
            && text(&request["requestReceivedTimestamp"]).parse().is_ok_and(|at: Timestamp| at >= self.since)
    }

    pub fn is_admin(&self) -> bool {
        !self.user.starts_with("system:serviceaccount:")
    }
}

/// The runner and the controllers are not logged, so their requests cost nothing.
pub(super) fn write_policy(dir: &Path) -> Result<()> {
    let rules = json!([
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
        {"level": "Metadata", "users": [OPERATOR], "verbs": ["create", "update", "patch", "delete"]},
        {"level": "Metadata", "users": [OPERATOR], "verbs": ["list"], "resources": [{"resources": ["pods"]}]},
    ]);
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
    Ok(fs::write(dir.join("audit-policy.json"), policy.to_string())?)
}

impl Cluster {
    /// The token and the account of the admin whose writes are logged, who is the last user in the file of tokens.
    pub fn audited_admin(&self) -> Result<(String, Account)> {
        let users = fs::read_to_string(self.state.dir.join("users.csv"))?;
        let mut fields = users.lines().last().unwrap_or_default().split(',').map(str::to_owned);
        Ok((fields.next().unwrap_or_default(), Account::new(fields.next().unwrap_or_default())))
    }

    /// The rights that an account's requests have needed. `None` if the log does not have all of them.
    pub fn used_rights(&self, account: &Account) -> Option<BTreeSet<Right>> {
        let files = self.state.dir.read_dir().ok()?.flatten().map(|entry| entry.path());
        let is_a_log = |name: &str| name.starts_with("audit") && name.ends_with(".log");
        let logs: Vec<_> = files
            .filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_a_log))
            .collect();
        if account.is_admin() || !(1..MOST_FILES).contains(&logs.len()) {
            return None;
        }
        let lines = logs
            .iter()
            .flat_map(File::open)
            .flat_map(|log| BufReader::new(log).lines().map_while(Result::ok));
        let events = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        let rights = |event: Value| {
            let [group, resource, part] =
                ["apiGroup", "resource", "subresource"].map(|key| text(&event["objectRef"][key]));
            // An apply that creates an object needs that right too.
            let verbs =
                [Some(text(&event["verb"])), (event["responseStatus"]["code"] == 201).then_some("create")];
            Vec::from_iter(verbs.into_iter().flatten().map(|verb| Right::new(verb, group, resource, part)))
        };
        Some(blocking(|| events.filter(|event| account.has_made(event)).flat_map(rights).collect()))
    }

    /// An account's denials in any namespace, and its refused writes in `namespace`. It is empty if the server
    /// keeps no audit log.
    pub fn refusals(&self, account: &Account, namespace: &str) -> Vec<Refusal> {
        let Ok(log) = File::open(self.state.dir.join("audit.log")) else { return Vec::new() };
        let lines = BufReader::new(log).lines().map_while(Result::ok);
        let lines = lines.filter(|line| line.contains(r#""code":403"#) || line.contains(namespace));
        let events = lines.filter_map(|line| serde_json::from_str(&line).ok());
        blocking(|| refusals_in(events, account, namespace))
    }

    /// The labels, as `key=value`, by which an account has listed pods more than once, and again `within` this time.
    pub fn polled_labels(&self, account: &Account, namespace: &str, within: Duration) -> Vec<String> {
        let Ok(log) = File::open(self.state.dir.join("audit.log")) else { return Vec::new() };
        let (lines, path) =
            (BufReader::new(log).lines().map_while(Result::ok), format!("/{namespace}/pods?"));
        let events =
            lines.filter(|line| line.contains(&path)).filter_map(|line| serde_json::from_str(&line).ok());
        blocking(|| polled_in(events, account, Timestamp::now() - within))
    }
}

fn polled_in(events: impl Iterator<Item = Value>, account: &Account, since: Timestamp) -> Vec<String> {
    let (mut asked, mut polled) = (BTreeSet::new(), BTreeSet::new());
    for event in events.filter(|event| account.has_made(event) && event["verb"] == "list") {
        let query = text(&event["requestURI"]).split_once('?').unwrap_or_default().1;
        let is_recent =
            text(&event["requestReceivedTimestamp"]).parse().is_ok_and(|at: Timestamp| at > since);
        for (_, selector) in
            form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == "labelSelector")
        {
            if !asked.insert(selector.to_string()) && is_recent {
                polled.extend(
                    selector
                        .split(',')
                        .filter(|term| term.contains('=') && !term.contains('!'))
                        .map(str::to_owned),
                );
            }
        }
    }
    polled.into_iter().collect()
}

fn refusals_in(events: impl Iterator<Item = Value>, account: &Account, namespace: &str) -> Vec<Refusal> {
    let mut refusals = BTreeMap::new();
    for event in events {
        let text = |path: &str| event.pointer(path).and_then(Value::as_str).unwrap_or_default().to_owned();
        if !account.has_made(&event) {
            continue;
        }
        let [verb, said] = ["/verb", "/responseStatus/message"].map(text);
        let [place, group, resource, part, name] =
            ["namespace", "apiGroup", "resource", "subresource", "name"]
                .map(|key| text(&format!("/objectRef/{key}")));
        let (object, escalates) =
            (format!("{place}/{group}/{resource}/{name}"), said.contains("attempting to grant"));
        // Admission answers with 403 too, as for a namespace that is terminating.
        if escalates || event["annotations"]["authorization.k8s.io/decision"] == "forbid" {
            let message = match format!("{resource}/{part}").trim_end_matches('/') {
                // Libraries probe such addresses to learn about the server, and any answer will do. If the operator
                // needs one, its log says so.
                "" => continue,
                resource if escalates => {
                    format!("it cannot {verb} {resource} with rights that it lacks itself")
                }
                resource => format!("it cannot {verb} {resource} in the API group {group:?}"),
            };
            let key = format!("{place} {message}");
            refusals.insert(key, Refusal { namespace: place, is_by_rbac: true, message });
        } else if place == namespace
            && resource != "events"
            && matches!(&*verb, "create" | "update" | "patch" | "delete")
        {
            match event["responseStatus"]["code"].as_u64().unwrap_or(0) {
                ..300 => _ = refusals.remove(&object),
                400 | 403 | 422 if !said.is_empty() && !text("/requestURI").contains("dryRun=") => {
                    refusals.insert(object, Refusal { namespace: place, is_by_rbac: false, message: said });
                }
                _ => {}
            }
        }
    }
    refusals.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(verb: &str, uri: &str, second: u8) -> Value {
        let at = format!("2100-01-01T00:00:0{second}Z");
        json!({"user": {"username": "op"}, "verb": verb, "requestURI": uri, "requestReceivedTimestamp": at})
    }

    #[test]
    fn a_label_is_polled_if_it_is_asked_for_again_and_lately() {
        let list = |(selector, second)| request("list", &format!("/pods?labelSelector={selector}"), second);
        let events = [
            ("early%3D1", 1),
            ("early%3D1", 2),
            ("role%3Dmaster%2Ca%21%3Db", 2),
            ("once%3D1", 6),
            ("role%3Dmaster%2Ca%21%3Db", 6),
        ];
        let since = "2100-01-01T00:00:05Z".parse().unwrap();
        assert_eq!(
            polled_in(events.map(list).into_iter(), &Account::new("op".into()), since),
            ["role=master"]
        );
    }

    #[test]
    fn a_denied_probe_of_the_server_is_no_missing_right() {
        let denied = |mut event: Value, resource: Value| {
            event["annotations"] = json!({"authorization.k8s.io/decision": "forbid"});
            event["objectRef"] = json!({"resource": resource});
            event
        };
        let events = [
            denied(request("head", "/livez/ping", 1), Value::Null),
            denied(request("list", "/", 1), "pods".into()),
        ];
        let found = refusals_in(events.into_iter(), &Account::new("op".into()), "a");
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| &*it.message)),
            [r#"it cannot list pods in the API group """#]
        );
    }
}
