//! How the trials of one sample are run on one cluster, and what checks may know of that.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Readiness, Sample, Step, Trace, baseline::Baseline};
use crate::{
    api::Kind,
    case::Context,
    manifest::{ObjectKey, nearest},
    operator::Build,
};

#[derive(Clone)]
pub(crate) struct Setup {
    pub sample: Arc<Sample>,
    pub facts: Facts,
    pub(super) kind: Kind,
    /// The kinds among which the operator's objects are looked for, where no proxy tells.
    pub(super) kinds: Arc<[Kind]>,
    pub(super) waits: Waits,
    /// No other trial may run beside one of these, as when they have cluster-wide objects of the same name.
    pub(super) runs_alone: bool,
    /// The trial's process of the operator sees more than the trial's namespace.
    pub(super) sees_all_namespaces: bool,
    /// The build with which a trial begins.
    pub(super) build: Build,
    /// More keys for the Secrets and ConfigMaps that are made up.
    pub(super) keys: BTreeSet<String>,
    /// The symptoms that some case has confirmed. Another case that sees one need not do so again.
    pub(super) confirmed: Arc<Mutex<BTreeSet<String>>>,
    /// The traces from which the baseline was learnt.
    pub(super) known: Vec<Trace>,
}

/// It is stored with the traces that a check has judged.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Facts {
    pub spec: Value,
    pub ready: Option<Readiness>,
    pub ignore: Vec<String>,
    /// The names of the sample's Secrets and ConfigMaps.
    #[serde(default)]
    pub references: Vec<String>,
    pub pods: Pods,
    /// Only some pods count, as `selector` says.
    #[serde(default)]
    pub has_selector: bool,
    /// Each trial has a process of the operator for itself, behind a proxy.
    pub has_proxy: bool,
    pub operator_is_admin: bool,
    /// This round repeats one that has found something, with longer waits.
    pub is_confirming: bool,
    /// What undisturbed trials have shown. Without it, a case has one trial, in its own namespace, with full waits.
    pub baseline: Option<Baseline>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Pods {
    Real,
    Simulated,
    /// They stay pending, as on `bare` without `simulate_pods`.
    Absent,
}

#[derive(Clone, Copy)]
pub(super) struct Waits {
    /// With all pods ready, nothing must happen for this long.
    pub quiet: Duration,
    /// While something is not ready or has failed, nothing must happen for this long.
    pub stall: Duration,
    /// A deletion gets this long after the last change of a pod.
    pub deletion: Duration,
    /// The deadline of a step.
    pub limit: Duration,
}

impl Setup {
    /// The setup for trials with the operator that serves all namespaces.
    pub async fn new(cx: &Context, sample: Arc<Sample>) -> Result<Self> {
        let (cluster, limit, mut runs_alone) = (&cx.cluster, cx.cluster.timeout.limit, false);
        for object in &sample.companions {
            // A kind that is not served yet may be defined by an earlier object of the sample.
            let api = cluster.server.api_of_object(object, cx.namespace(), Duration::ZERO).await;
            runs_alone |= api.is_ok_and(|api| api.namespace().is_none());
        }
        let kind = Self::kind_in(cx, &sample).await?;
        let passed_over = "Event Endpoints CustomResourceDefinition Node PersistentVolume APIService FlowSchema \
            PriorityLevelConfiguration IPAddress ServiceCIDR CSINode VolumeAttachment CertificateSigningRequest";
        let mut kinds = cluster.server.stored_kinds().await?;
        for wanted in sample.ignore.iter().filter_map(|entry| entry.split('/').next()) {
            let known = || kinds.iter().map(|kind| &*kind.resource.kind);
            let is_known = known().any(|kind| kind == wanted)
                || sample.companions.iter().any(|crd| crd["spec"]["names"]["kind"] == wanted);
            ensure!(
                is_known,
                "`ignore` names the kind {wanted}, which the server does not have; did you mean {}?",
                nearest(wanted, known(), 1).concat()
            );
        }
        kinds.retain(|other| {
            other.resource.group != "extensions"
                && passed_over.split(' ').all(|name| name != other.resource.kind)
        });
        let local = cx.scope.environment.operator.as_ref().and_then(|operator| operator.local.as_ref());
        let facts = Facts {
            spec: sample.resource["spec"].clone(),
            ready: sample.ready.clone(),
            ignore: sample.ignore.clone(),
            references: sample.references(),
            pods: if cluster.can.runs_pods {
                Pods::Real
            } else if cluster.simulates_pods() {
                Pods::Simulated
            } else {
                Pods::Absent
            },
            has_selector: sample.selector.is_some(),
            has_proxy: false,
            operator_is_admin: local
                .and_then(|local| local.account())
                .is_some_and(|account| account.is_admin()),
            is_confirming: false,
            baseline: None,
        };
        let stall = limit.min(cx.scaled(Duration::from_secs(10))).max(sample.quiet);
        let waits = Waits { quiet: sample.quiet, stall, deletion: cx.scaled(limit), limit };
        Ok(Self {
            runs_alone: runs_alone || !kind.is_namespaced,
            sample,
            facts,
            kind,
            kinds: kinds.into(),
            waits,
            sees_all_namespaces: false,
            build: Build::Current,
            keys: BTreeSet::new(),
            confirmed: Arc::default(),
            known: Vec::new(),
        })
    }

    /// The resource's kind. If the sample brings its CRD, the server does not know it yet.
    async fn kind_in(cx: &Context, sample: &Sample) -> Result<Kind> {
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|key| sample.resource[key].as_str().unwrap_or_default());
        let key = ObjectKey::of(&sample.resource);
        let defines_it =
            |crd: &&Value| crd["spec"]["group"] == *key.group && crd["spec"]["names"]["kind"] == kind;
        match sample.companions.iter().find(defines_it) {
            Some(crd) => Ok(Kind::defined_by(crd, api_version)),
            None => cx.cluster.server.kind(api_version, kind, cx.cluster.timeout.limit).await,
        }
    }

    /// Runs a scenario once, for all cases that ask for it.
    pub async fn share(&mut self, cx: &Context, steps: &[Step]) -> Result<()> {
        let trace = super::baseline::run(cx, self, steps).await?;
        self.known.push(trace);
        cx.resume_operator().await
    }

    /// The same trials with longer waits and slower pods, to tell a fault from an operator that is only slow.
    pub(super) fn for_confirming(&self) -> Self {
        let Waits { quiet, stall, deletion, limit } = self.waits;
        let quiet = (quiet + Duration::from_millis(1500)).max(Duration::from_secs(5));
        Self {
            waits: Waits { quiet, stall: (stall * 2).max(quiet), deletion: deletion * 2, limit },
            facts: Facts { is_confirming: true, ..self.facts.clone() },
            // With a shared operator, another trial's crash would be taken for this one's.
            runs_alone: self.runs_alone || !self.facts.has_proxy,
            known: Vec::new(),
            ..self.clone()
        }
    }
}

impl Facts {
    pub fn ignores(&self, key: &ObjectKey) -> bool {
        self.ignore.iter().any(|entry| *entry == key.kind || *entry == format!("{}/{}", key.kind, key.name))
    }

    /// When this resource is ready: as `ready` says, or else by a condition `Ready` or `Available` that it has.
    pub fn readiness_of(&self, resource: &Value) -> Option<Readiness> {
        let has = |kind: &&str| {
            resource["status"]["conditions"]
                .as_array()
                .is_some_and(|all| all.iter().any(|one| one["type"] == *kind))
        };
        self.ready.clone().or(["Ready", "Available"]
            .into_iter()
            .find(has)
            .map(|kind| Readiness::Condition(kind.to_owned())))
    }
}
