mod connectivity;
mod pods;
mod revision;
mod sample;
mod settings;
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
                .broken_on(BUG_VERSIONS, BUG),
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
        vec![
            self.case("off_by_default", starting::off_by_default),
            self.on_host("on_from_the_start", starting::on_from_the_start),
            self.on_host("port_conflict_stays_pending", starting::port_conflict_stays_pending),
            self.on_host("resolves_cluster_dns", connectivity::resolves_cluster_dns).needs_version(">=1.23"),
            self.on_host("reachable_across_nodes", connectivity::reachable_across_nodes).needs_workers(2),
            self.switching("switch_on_then_off", switching::switch_on_then_off),
            self.switching("components_are_independent", switching::components_are_independent),
            self.switching("survives_operator_restart", switching::survives_operator_restart).alone(),
        ]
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

    fn on_host<F>(&self, name: &str, body: fn(Context, Sample) -> F) -> Case
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let components = self.0.iter().flat_map(|settings| &settings.components);
        components.fold(self.case(name, body), |case, component| {
            case.lock(&format!("host-port/{}", component.port))
        })
    }

    fn switching<F>(&self, name: &str, body: fn(Context, Sample) -> F) -> Case
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.on_host(name, body).broken_on(BUG_VERSIONS, BUG)
    }
}
