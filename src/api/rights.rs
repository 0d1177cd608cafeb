//! What RBAC grants a ServiceAccount.

use std::{collections::BTreeSet, fmt, time::Duration};

use anyhow::Result;
use itertools::iproduct;
use serde_json::Value;

use super::{Query, Server};
use crate::tools::{items, text};

/// One verb on one resource. In a granted right, each part may be `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Right {
    group: String,
    /// Such as `pods` or `pods/exec`.
    resource: String,
    verb: String,
}

impl Right {
    pub fn new(verb: &str, group: &str, resource: &str, subresource: &str) -> Self {
        let resource = format!("{resource}/{subresource}").trim_end_matches('/').to_owned();
        Self { group: group.to_owned(), resource, verb: verb.to_owned() }
    }

    pub fn allows(&self, request: &Self) -> bool {
        let fits = |granted: &str, asked: &str| {
            granted == asked || granted.strip_prefix('*').is_some_and(|end| asked.ends_with(end))
        };
        fits(&self.group, &request.group)
            && fits(&self.resource, &request.resource)
            && fits(&self.verb, &request.verb)
    }

    /// Whether using it takes a request of its own. Admission looks the others up during another request.
    pub fn shows_in_requests(&self) -> bool {
        !self.resource.ends_with("/finalizers")
            && !matches!(&*self.verb, "bind" | "escalate" | "use" | "impersonate" | "approve" | "sign")
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}{}{}",
            self.verb,
            self.resource,
            if self.group.is_empty() { "" } else { " in " },
            self.group
        )
    }
}

impl Server {
    /// The rights of the roles that are bound to a ServiceAccount by name, each with where it holds.
    pub async fn rights_of(&self, namespace: &str, account: &str) -> Result<BTreeSet<(Right, String)>> {
        let mut objects = Vec::new();
        for kind in ["ClusterRole", "Role", "ClusterRoleBinding", "RoleBinding"] {
            let kind = self.kind("rbac.authorization.k8s.io/v1", kind, Duration::ZERO).await?;
            objects.extend(Query::new(kind, None).list(self).await?);
        }
        Ok(granted(&objects, namespace, account))
    }
}

fn granted(objects: &[Value], namespace: &str, account: &str) -> BTreeSet<(Right, String)> {
    let mut rights = BTreeSet::new();
    for binding in objects {
        let home = &binding["metadata"]["namespace"];
        let is_it = |subject: &Value| {
            subject["kind"] == "ServiceAccount"
                && subject["name"] == account
                && subject.get("namespace").unwrap_or(home) == namespace
        };
        let is_its_role = |role: &&Value| {
            (&role["kind"], &role["metadata"]["name"])
                == (&binding["roleRef"]["kind"], &binding["roleRef"]["name"])
                && (role["kind"] == "ClusterRole" || role["metadata"]["namespace"] == *home)
        };
        let place =
            home.as_str().map_or("in all namespaces".to_owned(), |name| format!("in the namespace {name}"));
        let role = items(&binding["subjects"]).any(is_it).then(|| objects.iter().find(is_its_role)).flatten();
        for rule in role.into_iter().flat_map(|role| items(&role["rules"])) {
            let [verbs, groups, resources, names] = ["verbs", "apiGroups", "resources", "resourceNames"]
                .map(|key| Vec::from_iter(items(&rule[key]).map(text)));
            let place = if names.is_empty() {
                place.clone()
            } else {
                format!("named {} {place}", names.join(" or "))
            };
            let right = |(verb, group, resource)| (Right::new(verb, group, resource, ""), place.clone());
            rights.extend(iproduct!(verbs, groups, resources).map(right));
        }
    }
    rights
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_roles_of_the_account_count() {
        let rules = json!([{"apiGroups": ["apps"], "resources": ["*/scale"], "verbs": ["get", "*"]}]);
        let binding = |name: &str, namespace: &str| {
            let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": "ops"}]);
            json!({"metadata": {"namespace": namespace}, "roleRef": {"kind": "ClusterRole", "name": "a"}, "subjects": subjects})
        };
        let role = json!({"kind": "ClusterRole", "metadata": {"name": "a"}, "rules": rules});
        let rights = granted(&[role, binding("op", "one"), binding("other", "two")], "ops", "op");
        let shown: Vec<_> = rights.iter().map(|(right, place)| format!("{right} {place}")).collect();
        assert_eq!(
            shown,
            ["* */scale in apps in the namespace one", "get */scale in apps in the namespace one"]
        );
        let allowed = |subresource| {
            Vec::from_iter(
                rights
                    .iter()
                    .map(|(right, _)| right.allows(&Right::new("patch", "apps", "deployments", subresource))),
            )
        };
        assert_eq!([allowed("scale"), allowed("")], [[true, false], [false, false]]);
    }
}
