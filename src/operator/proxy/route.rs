//! The parts of an API request's address.

use std::fmt;

use form_urlencoded::{Parse, Serializer};
use http::Method;
use itertools::{Itertools, chain};

use crate::api::{Kind, Right};

#[derive(Clone)]
pub(super) struct Route {
    /// Such as `/apis/apps/v1`. For an address of no resource, it is the whole path.
    base: String,
    pub namespace: Option<String>,
    /// The resource, the name and the subresource, as far as they are given.
    rest: Vec<String>,
    query: String,
}

impl Route {
    pub fn new(path: &str, query: Option<&str>) -> Self {
        let parts: Vec<_> = path.trim_start_matches('/').split('/').collect();
        let length = match parts[0] {
            "api" => 2,
            "apis" => 3,
            _ => parts.len(),
        };
        let (base, rest) = parts.split_at(length.min(parts.len()));
        let (namespace, rest) = match rest {
            ["namespaces", name, rest @ ..] if !matches!(rest, [] | ["status" | "finalize"]) => {
                (Some(*name), rest)
            }
            rest => (None, rest),
        };
        Self {
            base: format!("/{}", base.join("/")),
            namespace: namespace.map(str::to_owned),
            rest: rest.iter().map(|part| (*part).to_owned()).collect(),
            query: query.unwrap_or_default().to_owned(),
        }
    }

    pub fn group(&self) -> &str {
        self.base.strip_prefix("/apis/").and_then(|rest| rest.split('/').next()).unwrap_or_default()
    }

    pub fn is_built_in(&self) -> bool {
        !self.group().contains('.') || self.group().ends_with(".k8s.io")
    }

    pub fn resource(&self) -> &str {
        self.rest.first().map_or("", String::as_str)
    }

    pub fn name(&self) -> Option<&str> {
        self.rest.get(1).map(String::as_str)
    }

    pub fn subresource(&self) -> Option<&str> {
        self.rest.get(2).map(String::as_str)
    }

    pub fn is_of(&self, kind: &Kind) -> bool {
        (self.group(), self.resource()) == (&kind.resource.group, &kind.resource.plural)
    }

    pub fn api_version(&self) -> &str {
        self.base.splitn(3, '/').nth(2).unwrap_or_default()
    }

    pub fn is_watch(&self) -> bool {
        self.pairs().any(|(key, value)| key == "watch" && matches!(&*value.to_lowercase(), "true" | "1"))
    }

    /// What RBAC must allow for a request to this address.
    pub fn right(&self, method: &Method) -> Right {
        let verb = match (method.as_str(), self.name()) {
            ("GET", _) if self.is_watch() => "watch",
            ("GET", None) => "list",
            ("DELETE", None) => "deletecollection",
            ("DELETE", _) => "delete",
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            _ => "get",
        };
        Right::new(verb, self.group(), self.resource(), self.subresource().unwrap_or_default())
    }

    /// Sets a parameter of the query.
    pub fn set(&mut self, name: &str, value: &str) {
        let others = self.pairs().filter(|(key, _)| key != name);
        self.query = Serializer::new(String::new()).extend_pairs(others).append_pair(name, value).finish();
    }

    fn pairs(&self) -> Parse<'_> {
        form_urlencoded::parse(self.query.as_bytes())
    }

    pub fn reaches_a_container(&self) -> bool {
        matches!(self.subresource(), Some("exec" | "attach" | "portforward" | "proxy" | "log"))
    }

    /// Whether a write to this address stores something other than an Event.
    pub fn changes_objects(&self) -> bool {
        let stores_nothing = self.resource().is_empty()
            || self.group().starts_with("authentication.")
            || self.group().starts_with("authorization.")
            || self.subresource() == Some("token")
            || self.pairs().any(|(key, _)| key == "dryRun");
        !(stores_nothing || (self.resource() == "events" && self.is_built_in()))
    }

    /// The path of the object itself, for a request to one of its subresources too.
    pub fn object_path(&self) -> String {
        Self { rest: self.rest.iter().take(2).cloned().collect(), ..self.clone() }.path()
    }

    pub fn path(&self) -> String {
        let namespace = self.namespace.iter().flat_map(|name| ["namespaces", name]);
        chain!([self.base.as_str()], namespace, self.rest.iter().map(String::as_str)).join("/")
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.path(), if self.query.is_empty() { "" } else { "?" }, self.query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_apart_and_put_together_again() {
        let rows = [
            ("/version", None, ""),
            ("/livez/ping", None, ""),
            ("/apis", None, ""),
            ("/apis/apps/v1", None, ""),
            ("/api/v1/pods", None, "pods"),
            ("/api/v1/namespaces/a", None, "namespaces"),
            ("/api/v1/namespaces/a/status", None, "namespaces"),
            ("/apis/apps/v1/namespaces/a/deployments/b/scale", Some("a"), "deployments"),
        ];
        for (path, namespace, resource) in rows {
            let route = Route::new(path, Some("watch=True"));
            assert_eq!((route.namespace.as_deref(), route.resource()), (namespace, resource));
            assert_eq!(route.changes_objects(), !resource.is_empty());
            assert!(route.is_watch() && route.to_string() == format!("{path}?watch=True"), "{route}");
        }
    }
}
