use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::OnceCell;

use crate::{
    cluster::Cluster,
    config::{Project, Provider, Settings},
    observe::Observer,
    operator::{Operator, Site},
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
    /// The cluster is removed at the end of the run, whatever happens.
    pub is_disposable: bool,
    operator_namespaces: Vec<String>,
    observer: OnceCell<Observer>,
}

impl Stage {
    pub fn new(cluster: Cluster, settings: &Settings, with_operator: bool) -> Self {
        let operator = settings.operator.as_ref().filter(|_| with_operator);
        let may_disrupt = settings.may_disrupt(cluster.provider);
        let site = Site { cluster: &cluster, project: settings.project.dir(), may_replace: may_disrupt };
        Self {
            operator: operator.map(|operator| Operator::new(operator, site)),
            project: settings.project.clone(),
            case_timeout: settings.case_timeout(),
            wait_timeout: settings.wait_timeout,
            may_disrupt,
            echo: settings.selection.nocapture,
            is_disposable: cluster.provider != Provider::Existing && !settings.keep && !settings.keep_failed,
            operator_namespaces: operator.iter().map(|operator| operator.current.namespace.clone()).collect(),
            observer: OnceCell::new(),
            cluster,
        }
    }

    pub fn site(&self) -> Site<'_> {
        Site { cluster: &self.cluster, project: self.project.dir(), may_replace: self.may_disrupt }
    }

    /// Started on first use, which is after the operator has brought its CRDs.
    pub async fn observer(&self) -> Result<&Observer> {
        let start = || Observer::start(&self.cluster.server, self.may_disrupt, &self.operator_namespaces);
        self.observer.get_or_try_init(start).await
    }
}
