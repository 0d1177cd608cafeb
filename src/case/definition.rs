//! `Case`: one test, with the gates and options that its author declares.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{FutureExt, future::BoxFuture};

use super::{CasePolicy, Context, SharedBody, gates::Gates};
use crate::{
    config::CaseSettings,
    output::{CaseResult, Outcome, Warning, secrets::scrub},
    version::VersionRange,
};

pub(crate) type Body = Arc<dyn Fn(Context) -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub(super) fn boxed<F>(body: impl Fn(Context) -> F + Send + Sync + 'static) -> Body
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    Arc::new(move |cx| body(cx).boxed())
}

/// One test: an async function, and the gates that say where it can run.
///
/// A `needs_*` gate says that the case cannot run. `broken_on` says that it would run and fail.
#[must_use]
pub struct Case {
    pub(crate) name: String,
    pub(crate) about: String,
    pub(crate) body: Body,
    /// Runs in place of `body`, for all the cases that share it.
    pub(crate) shared: Option<SharedBody>,
    /// Names the cases that build on each other, as Ginkgo's `Ordered` specs do. Filters, shards and retries keep them together.
    pub(crate) sequence: Option<String>,
    pub(crate) gates: Gates,
    pub(crate) locks: BTreeSet<String>,
    pub(crate) alone: bool,
    pub(crate) slow: bool,
    pub(crate) policy: CasePolicy,
    /// Warnings about the case's definition, which are printed before the run starts.
    pub(crate) warnings: Vec<Warning>,
    /// The namespace to run in, in place of a new one. It is made, and then removed, only if it is missing.
    pub(crate) namespace: Option<String>,
    /// Why the case cannot run. Unlike `mistakes`, this stops the run only if the case is selected.
    pub(crate) refusal: Option<anyhow::Error>,
    pub(crate) timeout: Option<Duration>,
    /// Errors in the definition. They are reported when the run is planned, so that no builder method fails.
    pub(crate) mistakes: Vec<anyhow::Error>,
}

impl Case {
    /// A case that passes if `body` returns `Ok`. Its full name is `suite::name`.
    pub fn new<F>(name: &str, body: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self {
            name: name.to_owned(),
            about: String::new(),
            body: boxed(body),
            shared: None,
            sequence: None,
            gates: Gates::default(),
            locks: BTreeSet::new(),
            alone: false,
            slow: false,
            policy: CasePolicy::default(),
            warnings: Vec::new(),
            namespace: None,
            refusal: None,
            timeout: None,
            mistakes: Vec::new(),
        }
    }

    /// One case for each row of a table. A row has the case's name, and the input that `body` gets.
    ///
    /// ```
    /// use kind_e2e::{Case, Context, Suite, json, k8s_openapi::api::apps::v1::Deployment};
    ///
    /// async fn scales_to(cx: Context, replicas: u32) -> anyhow::Result<()> {
    ///     cx.patch::<Deployment>("web", json!({"spec": {"replicas": replicas}})).await?;
    ///     Ok(())
    /// }
    ///
    /// let cases = Case::table([("scales_down", 0), ("scales_up", 3)], scales_to);
    /// let suite = Suite::new("web").cases(cases.map(Case::needs_operator));
    /// ```
    pub fn table<T, F>(
        rows: impl IntoIterator<Item = (impl AsRef<str>, T)>,
        body: impl Fn(Context, T) -> F + Send + Sync + 'static,
    ) -> impl Iterator<Item = Self>
    where
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let body = Arc::new(body);
        let case = |(name, input): (_, T)| {
            let body = body.clone();
            Self::new(AsRef::as_ref(&name), move |cx| body(cx, input.clone()))
        };
        let mut cases: Vec<_> = rows.into_iter().map(case).collect();
        if cases.is_empty() {
            let mistakes = vec![anyhow::anyhow!("a table of cases has no row, so it would check nothing")];
            cases.push(Self { mistakes, ..Self::new("table", |_| async { anyhow::bail!("it has no row") }) });
        }
        cases.into_iter()
    }

    /// Says what the case checks, for `--describe`. It completes the words "checks that".
    pub fn about(mut self, claim: &str) -> Self {
        claim.clone_into(&mut self.about);
        self
    }

    /// Skips unless the server's version is in `range`, such as `">=1.25"` or `"1.9 || >=1.12, <1.14.7"`.
    ///
    /// A comma means "and", and `||` means "or". A version without a patch stands for all its patches.
    pub fn needs_version(mut self, range: &str) -> Self {
        let range = self.parse(range);
        self.gates.versions.extend(range);
        self
    }

    /// Skips on the versions in `range`, where the upstream `bug` would fail the case.
    ///
    /// `--audit-gates` tests this claim. Mark the check that the bug breaks with [`symptom`](crate::symptom).
    pub fn broken_on(mut self, range: &str, bug: &str) -> Self {
        let range = self.parse(range);
        self.gates.bugs.extend(range.map(|range| (range, bug.to_owned())));
        self
    }

    /// Skips unless the server serves this kind, as in `needs_api("batch/v1", "CronJob")`.
    ///
    /// It is checked before the operator is deployed. For the operator's CRDs use `needs_operator`.
    pub fn needs_api(mut self, api_version: &str, kind: &str) -> Self {
        self.gates.apis.push((api_version.to_owned(), kind.to_owned()));
        self
    }

    /// Skips where pods do not really run, as on the provider `bare`.
    pub fn needs_kubelet(self) -> Self {
        self.needs_workers(1)
    }

    /// Skips unless this many real nodes are ready and take ordinary pods.
    pub fn needs_workers(mut self, count: usize) -> Self {
        self.gates.workers = self.gates.workers.max(count);
        self
    }

    /// Has the operator of e2e.toml deployed first. Skips if there is none.
    ///
    /// The case fails if the operator crashes or is restarted while it runs.
    pub fn needs_operator(mut self) -> Self {
        self.gates.operator = true;
        self
    }

    /// Lets the case call [`Context::deploy_previous_operator`]. It then runs alone, and skips
    /// without `[operator.previous]` in e2e.toml.
    pub fn needs_previous_operator(self) -> Self {
        self.uses_previous_build().needs_kubelet().alone()
    }

    /// Has the previous build ready, also as a local process.
    pub(crate) fn uses_previous_build(mut self) -> Self {
        self.gates.previous_operator = true;
        self.needs_operator().cluster_wide()
    }

    /// Declares that the case deletes the operator's pods or crashes it on purpose. It then runs alone.
    ///
    /// [`Context::kill_operator`] needs no such mark.
    pub fn restarts_operator(mut self) -> Self {
        self.policy.restarts_operator = true;
        self.needs_operator().alone()
    }

    /// Lets pods fail to get their image. Otherwise 30 seconds of that end the case, with the cause.
    pub fn allows_pull_errors(mut self) -> Self {
        self.policy.allows_pull_errors = true;
        self
    }

    /// Skips everywhere, because of something that only the suite can tell, as in
    /// `skip("e2e.toml names no bucket")`.
    pub fn skip(mut self, reason: &str) -> Self {
        self.gates.skips.push(reason.to_owned());
        self
    }

    /// Declares that the case changes state outside its namespace.
    ///
    /// On an existing cluster it then skips, unless the user passes `--allow-disruption`.
    pub fn cluster_wide(mut self) -> Self {
        self.gates.cluster_wide = true;
        self
    }

    /// Lets the case break nodes through [`Context::node`]. It then runs alone, and only on kind.
    ///
    /// It needs two workers, so that the broken one is never the control plane.
    pub fn disrupts_nodes(mut self) -> Self {
        self.gates.node_faults = true;
        self.needs_workers(2).alone()
    }

    /// Keeps cases with the same lock from running together. The lock is held until the case's pods are gone.
    pub fn lock(mut self, name: &str) -> Self {
        self.locks.insert(name.to_owned());
        self
    }

    /// Runs with no other case beside it.
    pub fn alone(mut self) -> Self {
        self.alone = true;
        self
    }

    /// Runs only with `--include-ignored` or `--ignored`.
    pub fn slow(mut self) -> Self {
        self.slow = true;
        self
    }

    /// Replaces the run's deadline for this case. Queueing and clean-up do not count against it.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Lets the case start processes of the operator, with simulated pods. No case of the shared process runs beside it.
    pub(crate) fn starts_operators(mut self) -> Self {
        (self.gates.own_operator, self.gates.proxy, self.policy.simulates_pods) = (true, true, true);
        self.needs_operator()
    }

    /// Adds the gates and locks from a file.
    pub(crate) fn with_settings(self, file: &CaseSettings) -> Result<Self> {
        let case = file.needs_version.iter().fold(self, |case, range| case.needs_version(range));
        let case = file.needs_api.iter().fold(case, |case, api| case.needs_api(&api.api_version, &api.kind));
        let case = file.broken_on.iter().fold(case, |case, bug| case.broken_on(&bug.versions, &bug.bug));
        let case = file.locks.iter().fold(case, |case, lock| case.lock(lock));
        let case = if file.restarts_operator { case.restarts_operator() } else { case };
        let mut case = case.needs_workers(file.needs_workers);
        case.alone |= file.alone;
        case.slow |= file.slow;
        case.gates.cluster_wide |= file.cluster_wide;
        case.policy.simulates_pods |= file.simulate_pods;
        if !file.about.is_empty() {
            case = case.about(&file.about);
        }
        case.mistakes.pop().map_or(Ok(case), Err)
    }

    /// Whether one process runs both cases.
    pub(crate) fn runs_with(&self, other: &Self) -> bool {
        self.shared.as_ref().zip(other.shared.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// A result that has the warnings about this case's definition.
    pub(crate) fn result(&self, outcome: Outcome, reason: Option<String>) -> CaseResult {
        let warnings = self.warnings.iter().map(|warning| scrub(&warning.text)).collect();
        CaseResult {
            warnings,
            needs_operator: self.gates.operator,
            ..CaseResult::new(&self.name, outcome, reason)
        }
    }

    fn parse(&mut self, range: &str) -> Option<VersionRange> {
        range.parse().map_err(|mistake| self.mistakes.push(mistake)).ok()
    }
}
