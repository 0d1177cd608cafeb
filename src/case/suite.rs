use anyhow::Result;
use serde::de::DeserializeOwned;

use super::{Body, Case, Conduct, Context, definition::boxed};
use crate::config::Project;

type CaseSource = Box<dyn FnOnce(&str, &Project) -> Result<Vec<Case>>>;

/// A named group of cases.
#[must_use]
pub struct Suite {
    pub(crate) name: String,
    pub(crate) cases: Vec<Case>,
    pub(crate) sources: Vec<CaseSource>,
    pub(crate) set_up: Option<Body>,
    pub(crate) teardown: Option<Body>,
    /// Of its set-up and teardown.
    pub(crate) conduct: Conduct,
    pub(crate) set_up_timeout: Option<std::time::Duration>,
}

impl Suite {
    /// A suite with no cases yet. Names consist of letters, digits, `_`, `-` and `.`.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            cases: Vec::new(),
            sources: Vec::new(),
            set_up: None,
            teardown: None,
            conduct: Conduct::default(),
            set_up_timeout: None,
        }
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
        self.sources.push(Box::new(|name, project| build(project.suite_table(name)?, project)));
        self
    }

    /// Runs once on each cluster where a case of this suite will run, before any case.
    ///
    /// Its context has a namespace of its own. What it applies stays until after the teardown.
    pub fn set_up<F>(mut self, body: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.set_up = Some(boxed(body));
        self
    }

    /// Runs after all cases with the set-up's context, also if the set-up failed.
    pub fn teardown<F>(mut self, body: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.teardown = Some(boxed(body));
        self
    }
}
