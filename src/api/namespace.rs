//! Checks for what could keep a deleted namespace in Terminating.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};

use super::{Kind, REQUESTS_AT_ONCE, Server};

impl Server {
    /// Whether the namespace or an object of any kind in it has a finalizer.
    ///
    /// An API group that does not answer is an error, because it would block the namespace's deletion too.
    pub async fn has_finalizers_in(&self, name: &str) -> Result<bool> {
        let namespace = Api::<Namespace>::all(self.client.clone()).get(name).await?;
        let in_its_spec = namespace.spec.iter().flat_map(|spec| &spec.finalizers).flatten();
        if in_its_spec.chain(namespace.finalizers()).any(|finalizer| finalizer != "kubernetes") {
            return Ok(true);
        }
        let has_some = |kind: Kind| async move {
            let objects = kind.api(self, Some(name)).list_metadata(&Default::default()).await?;
            anyhow::Ok(objects.iter().any(|object| !object.finalizers().is_empty()))
        };
        let kinds = stream::iter(self.deletable_kinds().await?);
        kinds.map(has_some).buffer_unordered(REQUESTS_AT_ONCE).try_any(std::future::ready).await
    }

    /// Whether the cluster has an admission webhook or policy. Any of them may refuse a deletion.
    pub async fn has_admission_rules(&self) -> Result<bool> {
        for kind in
            ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "ValidatingAdmissionPolicy"]
        {
            for version in ["admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1"] {
                if self.serves(version, kind).await? {
                    let api = self.api_of(version, kind, "", std::time::Duration::ZERO).await?;
                    if !api.list_metadata(&Default::default()).await?.items.is_empty() {
                        return Ok(true);
                    }
                    break;
                }
            }
        }
        Ok(false)
    }
}
