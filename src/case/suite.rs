//! Suites, and the front ends that make them from files.

use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::{Body, Case, CasePolicy, Context, definition::boxed};
use crate::{
    config::{Project, Settings},
    output::Warning,
};

/// Turns tests of another format, such as kuttl, into suites. It returns none if the settings name no tests.
pub(crate) type FrontEnd = fn(&Settings) -> Result<Vec<Suite>>;

type CaseSource = Box<dyn FnOnce(&str, &Settings) -> Result<Vec<Case>>>;

/// A named group of cases.
#[must_use]
pub struct Suite {
    pub(crate) name: String,
    pub(crate) cases: Vec<Case>,
    pub(crate) sources: Vec<CaseSource>,
    pub(crate) hooks: SuiteHooks,
    /// Warnings about the suite's files that belong to no case.
    pub(crate) warnings: Vec<Warning>,

    pub(crate) may_be_empty: bool,
}

/// What runs once on each cluster, before and after a suite's cases.
#[derive(Default)]
pub(crate) struct SuiteHooks {
    pub set_up: Option<Body>,
    pub fixtures: Vec<Body>,
    pub teardown: Option<Body>,
    pub policy: CasePolicy,
    /// The namespace to run in, in place of a new one.
    pub namespace: Option<String>,
    /// The deadline of the set-up and of each fixture. With `None`, they get a case's default deadline.
    pub timeout: Option<Duration>,
    /// They run only for the cases whose own names begin with this.
    pub for_cases: &'static str,
}

impl SuiteHooks {
    pub fn is_empty(&self) -> bool {
        self.set_up.is_none() && self.fixtures.is_empty() && self.teardown.is_none()
    }
}

impl Suite {
    /// A suite with no cases yet. Names consist of letters, digits, `_`, `-` and `.`.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            cases: Vec::new(),
            sources: Vec::new(),
            hooks: SuiteHooks::default(),
            warnings: Vec::new(),
            may_be_empty: false,
        }
    }

    /// A suite that may stay without cases. Its name is known all the same, for messages about e2e.toml.
    pub(crate) fn optional(name: &str) -> Self {
        Self { may_be_empty: true, ..Self::new(name) }
    }

    /// Adds a case.
    pub fn case(mut self, case: Case) -> Self {
        self.cases.push(case);
        self
    }

    /// Adds several cases.
    pub fn cases(mut self, cases: impl IntoIterator<Item = Case>) -> Self {
        self.cases.extend(cases);
        self
    }

    /// Adds the cases that `build` makes from the table `[suite.NAME]` in e2e.toml, if it is there.
    ///
    /// This happens before anything is provisioned, and an error ends the run with exit code 2.
    /// Put `#[serde(deny_unknown_fields)]` on `T`, so that a misspelt key is an error too.
    pub fn cases_from<T: DeserializeOwned>(
        mut self,
        build: impl FnOnce(Option<T>, &Project) -> Result<Vec<Case>> + 'static,
    ) -> Self {
        self.sources
            .push(Box::new(|name, settings| build(settings.project.suite_table(name)?, &settings.project)));
        self
    }

    /// Runs once on each cluster where a case of this suite will run, before any case.
    ///
    /// Its context has a namespace of its own. What it applies stays until after the teardown.
    pub fn set_up<F>(mut self, body: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.hooks.set_up = Some(boxed(body));
        self
    }

    /// Makes a value once on each cluster, which the suite's cases get from [`Context::fixture`] by its type.
    ///
    /// Fixtures run after the [set-up](Self::set_up), with its context, in the order they were added.
    ///
    /// ```
    /// use kind_e2e::{Case, Context, Suite};
    ///
    /// struct Bucket {
    ///     url: String,
    /// }
    ///
    /// async fn start_storage(cx: Context) -> anyhow::Result<Bucket> {
    ///     cx.apply_file("tests/storage.yaml").await?;
    ///     Ok(Bucket { url: format!("http://storage.{}:9000", cx.namespace()) })
    /// }
    ///
    /// async fn backs_up(cx: Context) -> anyhow::Result<()> {
    ///     cx.log(&cx.fixture::<Bucket>()?.url);
    ///     Ok(())
    /// }
    ///
    /// let suite = Suite::new("backup").fixture(start_storage).case(Case::new("backs_up", backs_up));
    /// ```
    pub fn fixture<T, F>(mut self, make: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.hooks.fixtures.push(boxed(move |cx| {
            let (scope, value) = (cx.scope.clone(), make(cx));
            async move { scope.environment.fixtures.insert(&scope.suite, value.await?) }
        }));
        self
    }

    /// Runs after all cases with the set-up's context, also if the set-up failed.
    pub fn teardown<F>(mut self, body: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.hooks.teardown = Some(boxed(body));
        self
    }
}
