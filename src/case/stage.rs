use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::OnceCell;

use crate::{
    cluster::Cluster,
    config::{Project, Settings},
    observe::Observer,
    operator::Operator,
};

/// What all cases on one cluster share.
pub(crate) struct Stage {
    pub cluster: Cluster,
    /// Present if a case that will run needs it.
    pub operator: Option<Operator>,
    pub project: Arc<Project>,
    pub case_timeout: Duration,
    pub wait_timeout: Duration,
    pub may_disrupt: bool,
    pub echo: bool,
    operator_namespaces: Vec<String>,
    observer: OnceCell<Observer>,
}

impl Stage {
    pub fn new(cluster: Cluster, settings: &Settings, with_operator: bool) -> Self {
        let operator = settings.operator.as_ref().filter(|_| with_operator);
        Self {
            operator: operator.map(|operator| Operator::new(operator, &cluster, settings.project.dir())),
            project: settings.project.clone(),
            case_timeout: settings.case_timeout,
            wait_timeout: settings.wait_timeout,
            may_disrupt: settings.may_disrupt(cluster.provider),
            echo: settings.selection.nocapture,
            operator_namespaces: operator.iter().map(|operator| operator.namespace.clone()).collect(),
            observer: OnceCell::new(),
            cluster,
        }
    }

    /// Started on first use, which is after the operator has brought its CRDs.
    pub async fn observer(&self) -> Result<&Observer> {
        let start = || Observer::start(&self.cluster.server, self.may_disrupt, &self.operator_namespaces);
        self.observer.get_or_try_init(start).await
    }
}
