//! Gates, which decide whether a case runs on a given cluster or is skipped.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::{
    cluster::Cluster,
    config::{OperatorSettings, Settings},
    version::{ServerVersion, VersionRange},
};

#[derive(Default)]
pub(crate) struct Gates {
    pub versions: Vec<VersionRange>,
    pub bugs: Vec<(VersionRange, String)>,
    pub apis: Vec<(String, String)>,
    pub workers: usize,
    pub operator: bool,
    /// On `bare`, the case starts processes of the operator itself, each for one namespace.
    pub own_operator: bool,
    /// It cannot do without those processes and their proxy.
    pub proxy: bool,
    pub previous_operator: bool,
    pub cluster_wide: bool,
    pub node_faults: bool,
    pub skips: Vec<String>,
}

/// What gates need to know of a cluster. The version, APIs and workers are those that the server reports.
pub(crate) struct ClusterFacts {
    version: ServerVersion,
    served: BTreeSet<(String, String)>,
    /// The number of ready workers. It is `None` if the cluster has no kubelet, or no case needs a worker.
    workers: Option<usize>,
    operator_versions: Option<VersionRange>,
    no_operator: Option<&'static str>,
    no_previous: Option<&'static str>,
    runs_pods: bool,
    may_disrupt: bool,
    is_attached: bool,
    controls_nodes: bool,
    audit: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum GateDecision {
    Run,
    /// `--audit-gates` runs the case, and expects it to show the symptom of this bug.
    Audit(String),
    Skip {
        reason: String,
        unaudited: bool,
        /// A gate on the server's version is among the reasons.
        by_version: bool,
    },
}

impl ClusterFacts {
    pub async fn gather(cluster: &Cluster, settings: &Settings, gates: &[&Gates]) -> Result<Self> {
        let (server, can) = (&cluster.server, cluster.can);
        let mut served = BTreeSet::new();
        for api in gates.iter().flat_map(|gates| &gates.apis).collect::<BTreeSet<_>>() {
            if server.serves(&api.0, &api.1).await? {
                served.insert(api.clone());
            }
        }
        // A user of an existing cluster may have no right to list nodes.
        let counts_workers = can.runs_pods && gates.iter().any(|gates| gates.workers > 0);
        Ok(Self {
            version: server.version.clone(),
            served,
            workers: if counts_workers { Some(server.workers().await?.len()) } else { None },
            operator_versions: settings.operator.as_ref().and_then(|operator| operator.versions.clone()),
            no_operator: match &settings.operator {
                None => Some("needs an operator, and e2e.toml has no [operator]"),
                Some(operator) if !can.runs_pods && operator.local.is_none() => {
                    Some("needs an operator, which on `bare` takes [operator.local] in e2e.toml")
                }
                Some(_) => None,
            },
            no_previous: match settings.operator.as_ref().and_then(|operator| operator.previous.as_ref()) {
                None => Some("needs --previous REF, or [operator.previous] in e2e.toml"),
                Some(previous) if !can.runs_pods && previous.local.is_none() => Some(
                    "needs the previous build as a program, which takes --previous REF or [operator.previous.local]",
                ),
                Some(_) => None,
            },
            runs_pods: can.runs_pods,
            may_disrupt: can.is_ours || settings.allow_disruption,
            is_attached: settings.args.attach,
            controls_nodes: can.controls_nodes,
            audit: settings.audit_gates,
        })
    }
}

impl Gates {
    /// Whether the case uses the one process of the operator that serves all namespaces.
    pub fn shares_operator(&self) -> bool {
        self.operator && !self.own_operator
    }

    /// Whether the case can test this operator on a cluster with kubelets, or on one without.
    pub fn can_test(&self, operator: &OperatorSettings, runs_pods: bool) -> bool {
        let fits = if runs_pods { !self.proxy } else { self.workers == 0 && operator.local.is_some() };
        self.operator
            && self.skips.is_empty()
            && fits
            && (!self.previous_operator
                || operator.previous.as_ref().is_some_and(|it| runs_pods || it.local.is_some()))
    }

    pub fn decide(&self, facts: &ClusterFacts) -> GateDecision {
        let mut unmet = self.unmet_needs(facts);
        let covering = self.bugs.iter().filter(|(range, _)| range.contains(facts.version.number()));
        let bugs: Vec<_> = covering.map(|(range, bug)| format!("broken on {range}: {bug}")).collect();
        if unmet.is_empty() && bugs.is_empty() {
            return GateDecision::Run;
        }
        if unmet.is_empty() && facts.audit {
            return GateDecision::Audit(bugs.join("; "));
        }
        let unaudited = facts.audit && !bugs.is_empty();
        let by_version = !bugs.is_empty() || !self.unmet_versions(facts).is_empty();
        unmet.extend(bugs);
        unmet.push(format!("the server is {}", facts.version));
        unmet.extend(unaudited.then(|| "not audited".to_owned()));
        GateDecision::Skip { reason: unmet.join("; "), unaudited, by_version }
    }

    /// Describes each gate in a few words of Markdown, for `--describe`.
    pub fn describe(&self) -> Vec<String> {
        let mut gates = self.skips.clone();
        gates.extend(self.versions.iter().map(|range| format!("Kubernetes `{range}`")));
        gates.extend(self.apis.iter().map(|(api_version, kind)| format!("{kind} in `{api_version}`")));
        gates.extend(match self.workers {
            0 => None,
            1 => Some("a kubelet".to_owned()),
            workers => Some(format!("{workers} workers")),
        });
        let flags = [
            (self.operator, "the operator"),
            (self.proxy, "the provider `bare`"),
            (self.previous_operator, "its previous build"),
            (self.cluster_wide, "cluster-wide"),
            (self.node_faults, "breaks a kind node"),
        ];
        gates.extend(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, gate)| gate.to_owned()));
        gates.extend(self.bugs.iter().map(|(range, bug)| format!("broken on `{range}` ({bug})")));
        gates
    }

    fn unmet_versions(&self, facts: &ClusterFacts) -> Vec<String> {
        let own = self.versions.iter().map(|range| ("", range));
        let of_operator =
            facts.operator_versions.iter().filter(|_| self.operator).map(|range| ("the operator ", range));
        let outside = own.chain(of_operator).filter(|(_, range)| !range.contains(facts.version.number()));
        outside.map(|(who, range)| format!("{who}needs Kubernetes {range}")).collect()
    }

    fn unmet_needs(&self, facts: &ClusterFacts) -> Vec<String> {
        let mut unmet = self.skips.clone();
        unmet.extend(self.unmet_versions(facts));
        let unserved = self.apis.iter().filter(|api| !facts.served.contains(api));
        unmet.extend(unserved.map(|(api_version, kind)| format!("needs the API {kind} in {api_version}")));
        match facts.workers {
            None if self.workers > 0 => unmet.push("needs a kubelet, and `bare` has none".to_owned()),
            Some(ready) if ready < self.workers => {
                unmet.push(format!("needs {} workers, and the cluster has {ready}", self.workers));
            }
            _ => {}
        }
        unmet.extend(facts.no_operator.filter(|_| self.operator).map(str::to_owned));
        let mut lacks = |need: &str| unmet.push(need.to_owned());
        if self.proxy && facts.runs_pods {
            lacks("starts processes of the operator on this machine, which takes --provider bare");
        }
        facts.no_previous.filter(|_| self.previous_operator).into_iter().for_each(&mut lacks);
        if facts.is_attached && (self.own_operator || self.previous_operator) {
            lacks("starts the operator itself, which --attach leaves to you; a finding's reproducer may not");
        }
        if self.node_faults && !facts.controls_nodes {
            lacks("breaks nodes, which only the provider `kind` can do");
        }
        if self.cluster_wide && !facts.may_disrupt {
            lacks("changes cluster-wide state, which on an existing cluster takes --allow-disruption");
        }
        unmet
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::case::Case;

    fn facts(version: &str, audit: bool) -> ClusterFacts {
        let version = ServerVersion::from_reply(&json!({"gitVersion": version})).unwrap();
        ClusterFacts {
            version,
            served: BTreeSet::new(),
            workers: Some(1),
            operator_versions: None,
            no_operator: None,
            no_previous: None,
            runs_pods: true,
            may_disrupt: true,
            is_attached: false,
            controls_nodes: true,
            audit,
        }
    }

    fn broken() -> Case {
        Case::new("case", |_| async { Ok(()) }).broken_on("<1.15.4", "a bug")
    }

    #[test]
    fn a_skip_gives_every_reason_and_the_version_seen() {
        let case = broken().needs_version(">=1.20").needs_api("a/v1", "A").needs_workers(3);
        let reason = "needs Kubernetes >=1.20; needs the API A in a/v1; needs 3 workers, and the cluster has 1; \
            broken on <1.15.4: a bug; the server is v1.15.0-gke.1";
        let skip = |reason: &str, unaudited| GateDecision::Skip {
            reason: reason.to_owned(),
            unaudited,
            by_version: true,
        };
        assert_eq!(case.gates.decide(&facts("v1.15.0-gke.1", false)), skip(reason, false));
        assert_eq!(
            case.gates.decide(&facts("v1.15.0-gke.1", true)),
            skip(&format!("{reason}; not audited"), true)
        );
    }

    #[test]
    fn an_audit_runs_only_what_the_gate_would_skip_as_an_audit() {
        assert_eq!(
            broken().gates.decide(&facts("v1.15.3", true)),
            GateDecision::Audit("broken on <1.15.4: a bug".into())
        );
        assert_eq!(broken().gates.decide(&facts("v1.15.4", true)), GateDecision::Run);
    }
}
