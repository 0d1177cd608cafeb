//! Retries of requests that an overloaded or unavailable server turns away, and a record of them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use http::{Request, Response, StatusCode};
use kube::client::{Body, retry::RetryPolicy};
use tower::{Service, ServiceExt, retry::Retry, service_fn};

tokio::task_local! {
    static CURRENT: Retried;
}

/// The requests whose last answer led to a retry. A deadline that ends the retries would hide that answer.
#[derive(Clone, Default)]
pub(crate) struct Retried(Arc<Mutex<BTreeMap<String, StatusCode>>>);

impl Retried {
    /// Records the requests that `work` makes on its own task.
    pub fn watch<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, Box::pin(work))
    }

    /// Lines to append to the reason of a failure.
    pub fn remarks(&self) -> String {
        let requests = self.0.lock().unwrap();
        requests
            .iter()
            .take(3)
            .map(|(request, code)| format!("\nThe server kept answering {code} to {request}"))
            .collect()
    }

    fn note(&self, request: String, code: StatusCode) {
        let mut requests = self.0.lock().unwrap();
        if matches!(code.as_u16(), 429 | 503 | 504) {
            requests.insert(request, code);
        } else {
            requests.remove(&request);
        }
    }
}

pub(super) fn with_retries<S, B>(
    inner: S,
) -> Retry<
    RetryPolicy,
    impl Service<Request<Body>, Response = Response<B>, Error = S::Error, Future: Send> + Clone + Send,
>
where
    S: Service<Request<Body>, Response = Response<B>, Future: Send> + Clone + Send,
{
    let recording = service_fn(move |request: Request<Body>| {
        let (title, reply) =
            (format!("{} {}", request.method(), request.uri().path()), inner.clone().oneshot(request));
        async move {
            reply.await.inspect(|reply| _ = CURRENT.try_with(|retried| retried.note(title, reply.status())))
        }
    });
    Retry::new(RetryPolicy::server_retry(), recording)
}
