//! The memory that a cluster's Secrets cost, since every value must be known in order to be hidden.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::json;

use crate::{
    control_plane::ControlPlane,
    figures::{Figures, Samples},
    rounds::Rounds,
    timed::Timed,
};

const SECRETS: u64 = 5000;
const PEAK: &str = "peak MB";

pub async fn measure(rounds: Rounds, figures: &mut Figures) -> Result<()> {
    let plane = ControlPlane::start().await?;
    let api = Api::<Secret>::namespaced(plane.client.clone(), "default");
    let create = async |seed: u64| {
        let secret =
            json!({"metadata": {"name": format!("s{seed}")}, "stringData": {"tls.key": value(seed)}});
        anyhow::Ok(api.create(&Default::default(), &serde_json::from_value(secret)?).await.map(drop)?)
    };
    futures::stream::iter(0..SECRETS).map(Ok).try_for_each_concurrent(8, create).await?;

    // The case prints a line of the last Secret and fails, which shows that the values have been learnt.
    let line = value(SECRETS - 1)[..64].to_owned();
    let step = json!({"apiVersion": "kuttl.dev/v1beta1", "kind": "TestStep", "commands": [{"script": "sleep 2; cat line; exit 1"}]});
    plane.project.write("cases/a/0-print.yaml", step)?;
    plane.project.write("cases/a/line", format!("found {line}"))?;
    let run = async |(): &()| {
        let arguments = ["run", "kuttl::", "--kuttl=cases", "--kubeconfig=kubeconfig", "--allow-disruption"];
        let timed = Timed::attempt(plane.project.kind_e2e(&arguments)).await?;
        ensure!(timed.text().contains("found ***") && !timed.text().contains(&line), "{}", timed.ending());
        Ok(vec![(PEAK.to_owned(), timed.peak_mb)])
    };
    let samples = rounds.interleave("Beside 5,000 Secrets of 3 KB", &[()], run).await?;
    figures.set("peak_mb_secrets", samples[PEAK].clone(), Samples::new());
    Ok(())
}

/// 3 KB in lines of 64 characters, like a key file. That costs more than one long line does.
fn value(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (1..=47 * 65).map(|count| if count % 65 == 0 { '\n' } else { random.alphanumeric() }).collect()
}
