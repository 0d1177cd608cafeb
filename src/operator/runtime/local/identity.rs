//! The kubeconfig of the operator's process.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Api;
use serde_json::{Value, json};

use crate::{
    api::Server,
    cluster::{Account, Cluster},
    deadline,
};

/// `service_account` has a namespace and a name. Without one, the operator is an admin.
pub(super) async fn write_kubeconfig(
    cluster: &Cluster,
    service_account: Option<(&str, &str)>,
    path: &Path,
) -> Result<Account> {
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(cluster.kubeconfig())?)?;
    let (token, account) = match service_account {
        None => cluster.audited_admin()?,
        Some((namespace, name)) => {
            // Kubernetes makes the account `default`, and an old server's tokens, a moment after their namespace.
            let ask = || token(&cluster.server, namespace, name);
            let token = deadline::retry(Duration::from_secs(10), Duration::from_millis(100), |_| true, ask);
            let token = token.await.with_context(|| {
                format!("cannot run the operator as its ServiceAccount {namespace}/{name}; deploy that too, or set service_account = false in [operator.local]")
            })?;
            kubeconfig["contexts"][0]["context"]["namespace"] = json!(namespace);
            (token, Account::new(format!("system:serviceaccount:{namespace}:{name}")))
        }
    };
    kubeconfig["users"][0]["user"] = json!({"token": token});
    fs::write(path, kubeconfig.to_string())?;
    Ok(account)
}

async fn token(server: &Server, namespace: &str, account: &str) -> Result<String> {
    let accounts = Api::<ServiceAccount>::namespaced(server.client.clone(), namespace);
    if server.version.number().minor >= 20 {
        let request = json!({"spec": {"expirationSeconds": deadline::NO_DEADLINE.as_secs()}});
        let reply: Value =
            accounts.create_subresource("token", account, &Default::default(), &request).await?;
        return Ok(reply["status"]["token"].as_str().context("the server gave no token")?.to_owned());
    }
    let name = accounts.get(account).await?.secrets.into_iter().flatten().find_map(|secret| secret.name);
    let secrets = Api::<Secret>::namespaced(server.client.clone(), namespace);
    let secret = secrets.get(&name.context("it has no token")?).await?;
    Ok(String::from_utf8(secret.data.unwrap_or_default().remove("token").context("it has no token")?.0)?)
}
