use std::{sync::Arc, time::Duration};

use crate::{
    cluster::Cluster,
    config::{Project, Settings},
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
            cluster,
        }
    }
}
