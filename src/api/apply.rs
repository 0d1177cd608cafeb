//! Applies and creates objects, and deletes exactly those that were created.

use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    client::Body,
    core::{Request, Status},
};
use serde_json::{Value, json};

use super::{Server, Timeout, Wait, retry_while_webhook_is_down, within};
use crate::{
    manifest::{Mismatch, describe},
    output::secrets,
};

/// An object that did not exist before it was applied.
pub(crate) struct Created {
    api: Api<DynamicObject>,
    pub kind: String,
    name: String,
    pub uid: Option<String>,
}

impl Server {
    /// The API that serves `object`, in its own namespace or else in `namespace`.
    pub async fn api_of_object(
        &self,
        object: &Value,
        namespace: &str,
        limit: Duration,
    ) -> Result<Api<DynamicObject>> {
        let text = |key| object[key].as_str().with_context(|| format!("the object has no `{key}`"));
        let namespace =
            object["metadata"]["namespace"].as_str().filter(|own| !own.is_empty()).unwrap_or(namespace);
        self.api_of(text("apiVersion")?, text("kind")?, namespace, limit).await
    }

    /// Creates or updates an object, with strict field validation where the server supports it.
    ///
    /// A webhook that cannot be reached is retried for `limit`.
    pub async fn apply(
        &self,
        api: &Api<DynamicObject>,
        object: &Value,
        limit: Duration,
    ) -> Result<(DynamicObject, Option<Created>)> {
        secrets::learn(object);
        let (stored, is_new) = retry_while_webhook_is_down(limit, || self.store(api, object))
            .await
            .with_context(|| format!("cannot apply {}", describe(object)))?;
        let created = is_new.then(|| Created::new(api.clone(), &stored));
        Ok((stored, created))
    }

    /// Creates an object that must not exist yet. A webhook that cannot be reached is retried for `limit`.
    pub async fn create(
        &self,
        api: &Api<DynamicObject>,
        object: &Value,
        limit: Duration,
    ) -> Result<(DynamicObject, Option<Created>)> {
        secrets::learn(object);
        let post = || async { Ok(self.client.request(create_request(api, object, true)?).await?) };
        let stored = retry_while_webhook_is_down(limit, post).await;
        let stored = stored.with_context(|| format!("cannot create {}", describe(object)))?;
        let created = Created::new(api.clone(), &stored);
        Ok((stored, Some(created)))
    }

    async fn store(&self, api: &Api<DynamicObject>, object: &Value) -> Result<(DynamicObject, bool)> {
        let requests = Request::new(api.resource_url());
        let create = create_request(api, object, true)?;
        let Some(name) = object["metadata"]["name"].as_str() else {
            return Ok((self.client.request(create).await?, true));
        };

        // This bypasses `Api::patch`, which hides the status code that tells a creation from an update.
        let params = PatchParams::apply("kind-e2e").force().validation_strict();
        let reply =
            self.client.send(requests.patch(name, &params, &Patch::Apply(object))?.map(Body::from)).await?;
        let (code, body) = (reply.status(), reply.into_body().collect_bytes().await?);
        if code.is_success() {
            return Ok((serde_json::from_slice(&body)?, code == StatusCode::CREATED));
        }
        let text = String::from_utf8_lossy(&body);
        // Servers before 1.16 lack server-side apply. Some look the object up first, so 415 is not certain.
        let lacks_apply = code == StatusCode::UNSUPPORTED_MEDIA_TYPE || self.version.number().minor < 16;
        // Server-side apply refuses a port or a variable that is listed twice, which the server itself
        // allows.
        let has_twins = text.contains("duplicate entries for key");
        // It also refuses a field that is null, as `spec:` with only a comment below it is. kubectl drops those.
        let is_for_a_null = code == StatusCode::UNPROCESSABLE_ENTITY && text.contains("null");
        // A CRD may give a field one type and keep values of any other, which only server-side apply minds.
        let is_for_a_type = text.contains("valueUnstructured");
        if !lacks_apply && !has_twins && !is_for_a_null && !is_for_a_type {
            let plain = |_| Status::failure(&text, "").with_code(code.as_u16());
            return Err(kube::Error::Api(serde_json::from_slice(&body).unwrap_or_else(plain).boxed()).into());
        }
        match self.client.request(create).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                Ok((api.patch(name, &PatchParams::default(), &Patch::Merge(object)).await?, false))
            }
            created => Ok((created?, true)),
        }
    }
}

/// Builds a POST. `is_strict` adds `fieldValidation=Strict`, which kube's `PostParams` cannot set.
pub(crate) fn create_request(
    api: &Api<DynamicObject>,
    object: &Value,
    is_strict: bool,
) -> Result<http::Request<Vec<u8>>> {
    let mut request =
        Request::new(api.resource_url()).create(&PostParams::default(), serde_json::to_vec(object)?)?;
    if is_strict {
        *request.uri_mut() = format!("{}?fieldValidation=Strict", api.resource_url()).parse()?;
    }
    Ok(request)
}

impl Created {
    pub fn new(api: Api<DynamicObject>, object: &DynamicObject) -> Self {
        let kind = object.types.as_ref().map(|types| types.kind.clone()).unwrap_or_default();
        Self { api, kind, name: object.name_any(), uid: object.uid() }
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        self.api.namespace() == Some(namespace)
    }

    /// Sends the DELETE and does not wait. A UID precondition protects a newer object of the same name.
    pub async fn delete(&self) -> Result<()> {
        self.delete_with(DeleteParams::background()).await
    }

    /// Like `delete`, with no grace period and no finalizers.
    pub async fn purge(&self) -> Result<()> {
        self.delete_with(DeleteParams::background().grace_period(0)).await?;
        let patch = Patch::Merge(json!({"metadata": {"uid": self.uid, "finalizers": null}}));
        // Most objects are gone by now. If one stays, the wait for it says why.
        let _ = self.api.patch(&self.name, &PatchParams::default(), &patch).await;
        Ok(())
    }

    async fn delete_with(&self, params: DeleteParams) -> Result<()> {
        let preconditions = Preconditions { uid: self.uid.clone(), resource_version: None };
        match self.api.delete(&self.name, &params.preconditions(preconditions)).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            deleted => {
                deleted.map(drop).with_context(|| format!("cannot delete {} {}", self.kind, self.name))
            }
        }
    }

    pub async fn gone(&self, timeout: &Timeout) -> Result<()> {
        let wait = Wait::new(self.api.clone(), &self.kind, &self.name, timeout.clone());
        let gone =
            wait.until_absent(|object| Mismatch::unless(object.uid() != self.uid, "it is still there")).await;
        // The wait's list fails once the object's CRD is deleted, but then the object is gone too.
        let look = within(Duration::from_secs(5), async { Ok(self.api.get_opt(&self.name).await?) });
        if gone.is_err() && matches!(look.await, Ok(None)) { Ok(()) } else { gone }
    }
}
