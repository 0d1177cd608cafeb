//! The API server's audit log. It shows a denied request even if the operator says nothing of it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::tools::blocking;

pub(super) const FLAGS: [&str; 4] = [
    "--audit-policy-file=audit-policy.json",
    "--audit-log-path=audit.log",
    "--audit-log-maxsize=50",
    "--audit-log-maxbackup=1",
];

/// A request that RBAC has denied.
pub(crate) struct Denial {
    pub namespace: String,
    /// What was asked, as in `delete services in the API group ""`.
    pub request: String,
}

/// Only ServiceAccounts are logged. The runner and the controllers are admins, so their requests cost nothing.
pub(super) fn write_policy(dir: &Path) -> Result<()> {
    let rule = json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"], "omitStages": ["RequestReceived"]});
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]});
    Ok(fs::write(dir.join("audit-policy.json"), policy.to_string())?)
}

pub(in crate::cluster) fn denials(dir: &Path, user: &str, since: Timestamp) -> Vec<Denial> {
    let denial = |line: String| {
        let event: Value = serde_json::from_str(&line).ok()?;
        let text = |path: &str| event.pointer(path).and_then(Value::as_str).unwrap_or_default();
        // Admission answers with 403 too, as for a namespace that is terminating.
        let is_by_rbac = event["annotations"]["authorization.k8s.io/decision"] == "forbid";
        let escalates = text("/responseStatus/message").contains("attempting to grant");
        let is_recent = text("/requestReceivedTimestamp").parse::<Timestamp>().ok()? >= since;
        let resource = [text("/objectRef/resource"), text("/objectRef/subresource")].join("/");
        let request = match resource.trim_end_matches('/') {
            "" => format!("{} {}", text("/verb"), text("/requestURI")),
            resource if escalates => format!("{} {resource} with rights that it lacks itself", text("/verb")),
            resource => {
                format!("{} {resource} in the API group {:?}", text("/verb"), text("/objectRef/apiGroup"))
            }
        };
        let namespace = text("/objectRef/namespace").to_owned();
        ((is_by_rbac || escalates) && is_recent && text("/user/username") == user)
            .then_some(Denial { namespace, request })
    };
    blocking(|| {
        let lines = File::open(dir.join("audit.log")).into_iter().flat_map(|log| BufReader::new(log).lines());
        lines.map_while(Result::ok).filter(|line| line.contains(r#""code":403"#)).filter_map(denial).collect()
    })
}
