//! The `host_network` suite. A "switch" is the field of the user's resource that turns on hostNetwork.

mod connectivity;
mod pods;
mod revision;
mod sample;
pub(crate) mod settings;
mod starting;
mod switching;

use std::sync::Arc;

use anyhow::Result;
use kind_e2e::{Case, Context, Suite};

use self::{sample::Sample, settings::Settings};

const BUG: &str = "kubernetes#78420: a pod recreated at an old revision keeps fields of the new one";
const BUG_VERSIONS: &str = "<1.13.11 || >=1.14.0, <1.14.7 || >=1.15.0, <1.15.4";

/// Checks that an operator puts pods on the host network, and takes them off it, correctly.
///
/// It works for any operator. `[suite.host_network]` in e2e.toml describes its resource.
pub fn host_network() -> Suite {
    Suite::new("host_network")
        .case(
            Case::new("partitioned_pod_keeps_its_revision", revision::partitioned_pod_keeps_its_revision)
                .about("a StatefulSet pod that is recreated behind the partition gets none of the new revision's fields").broken_on(BUG_VERSIONS, BUG),
        )
        .cases_from(|table, project| {
            let settings = table.map(|table| Settings::check(table, project)).transpose()?;
            Ok(Cases(settings.map(Arc::new)).all())
        })
}

/// Makes the cases that need the operator.
struct Cases(Option<Arc<Settings>>);

impl Cases {
    fn all(&self) -> Vec<Case> {
        let independent = self
            .case("components_are_independent", switching::components_are_independent)
            .about("a component's switch moves that component alone");
        let has_only_one = self.0.as_ref().is_some_and(|settings| settings.components.len() == 1);
        let off = self
            .case("off_by_default", starting::off_by_default)
            .about("with no switch set, every pod has an address of its own");
        let steady = [
            self.case("on_from_the_start", starting::on_from_the_start).about("with the switches on, pods have hostNetwork, ClusterFirstWithHostNet, their node's address and a host port"),
            self.case("port_conflict_stays_pending", starting::port_conflict_stays_pending).about("with more replicas than nodes, the extra pod waits for its ports and the rest serve").cluster_wide(),
            self.case("resolves_cluster_dns", connectivity::resolves_cluster_dns).about("each pod on the host network resolves its component's Service, from inside").needs_version(">=1.23"),
            self.case("reachable_across_nodes", connectivity::reachable_across_nodes).about("from the pod network of another node, each pod answers at its node address and through its Service").needs_workers(2),
        ];
        let switching = [
            self.case("switch_on_then_off", switching::switch_on_then_off).about("after each switch, pods agree with their template and revision, and none ever has hostNetwork with ClusterFirst"),
            if has_only_one { independent.skip("needs two components") } else { independent },
            self.case("survives_operator_restart", switching::survives_operator_restart).about("a switch completes although the operator is killed half way").alone(),
        ];
        let on_host = steady.into_iter().chain(switching.map(|case| case.broken_on(BUG_VERSIONS, BUG)));
        [off].into_iter().chain(on_host.map(|case| self.locking_ports(case))).collect()
    }

    fn case<F>(&self, name: &str, body: fn(Context, Sample) -> F) -> Case
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let case = match self.0.clone() {
            Some(settings) => {
                let workers = settings.most_replicas();
                Case::new(name, move |cx| body(cx.clone(), Sample::new(cx, settings.clone())))
                    .needs_workers(workers)
            }
            None => Case::new(name, |_| async { anyhow::bail!("no settings") })
                .skip("needs [suite.host_network] in e2e.toml"),
        };
        case.needs_operator().needs_kubelet()
    }

    fn locking_ports(&self, case: Case) -> Case {
        let components = self.0.iter().flat_map(|settings| &settings.components);
        components.fold(case, |case, component| case.lock(&format!("host-port/{}", component.port)))
    }
}
