//! A new cluster of one node, until a pod has resolved a Service's name.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    figures::Figures,
    project::{Project, REPOSITORY},
    rounds::Rounds,
    timed::Timed,
    workload,
};

#[derive(Clone, Copy)]
enum Way {
    KindE2e,
    /// kind alone, with this name and this configuration file.
    PlainKind(&'static str, &'static str),
}

/// The cluster is removed however this ends. kubectl runs in the node, as the engine may publish no port.
const PLAIN_KIND: &str = r#"name=bench-$$ KUBECONFIG=$PWD/plain.kubeconfig
export KIND_EXPERIMENTAL_PROVIDER=docker
trap 'kind delete cluster --name "$name"' EXIT
trap 'exit 143' TERM
k() { docker exec --interactive "$name-control-plane" kubectl --kubeconfig /etc/kubernetes/admin.conf --namespace kube-system "$@"; }
echo kind begins
kind create cluster --name "$name" --image "$(cat image)" --config "$CONFIG"
for _ in $(seq 300); do k create --filename - <pod.json && break; sleep 0.5; done
k wait pod/look-up --timeout 5m --for 'jsonpath={.status.containerStatuses[0].state.terminated.exitCode}=0'
echo name resolved"#;

pub async fn compare(rounds: Rounds, figures: &mut Figures) -> Result<()> {
    // A kept cluster keeps a private engine running, as Docker would be. With its node stopped, it costs nothing.
    let (holder, project) = (Project::new()?, Project::new()?);
    for project in [&holder, &project] {
        workload::write(project, "cases", 1, &workload::small_case())?;
    }
    Timed::run(holder.on_one_node(&["--keep"])).await?;
    let note_and_stop = r#"node=$KIND_CLUSTER_NAME-control-plane
        docker inspect --format '{{.Config.Image}}' "$node" >image
        mkdir programs; ln -s "$(readlink -f "$(command -v kind)")" programs/kind
        cp "$(dirname "$KUBECONFIG")/kind.json" ours.json
        printenv PATH >PATH; printenv DOCKER_HOST >DOCKER_HOST || true
        docker kill "$node""#;
    holder.exec(note_and_stop).await?;
    let noted = |name: &str| anyhow::Ok(std::fs::read_to_string(holder.path(name))?.trim().to_owned());
    write_plain_files(&holder, &noted("image")?)?;

    let measure = async |way: &Way| match way {
        Way::KindE2e => {
            let timed = Timed::run(project.on_one_node(&[])).await?;
            Ok(vec![
                ("kind-e2e".to_owned(), timed.seconds_until("cluster DNS: done")?),
                ("kind-e2e, until kind has ended".to_owned(), timed.seconds_until("cluster DNS ...")?),
            ])
        }
        Way::PlainKind(name, config) => {
            let mut command = holder.command("sh", &["-ec", PLAIN_KIND]);
            command.env("PATH", format!("{}:{}", holder.path("programs").display(), noted("PATH")?));
            command.env("DOCKER_HOST", noted("DOCKER_HOST")?).env("CONFIG", config);
            let timed = Timed::run(command).await?;
            let begun = timed.seconds_until("kind begins")?;
            Ok(vec![
                ((*name).to_owned(), timed.seconds_until("name resolved")? - begun),
                (format!("{name}, until it has ended"), timed.seconds_until("Set kubectl context")? - begun),
            ])
        }
    };
    let same = "kind with our configuration";
    let ways = [Way::KindE2e, Way::PlainKind("kind", "plain.json"), Way::PlainKind(same, "ours.json")];
    let samples = rounds.interleave("Seconds until a name resolves", &ways, measure).await?;
    figures.set_ratio("cold_vs_kind", &samples, &["kind-e2e"], "kind");
    figures.set_ratio("cold_vs_kind_same_config", &samples, &["kind-e2e"], same);
    Ok(())
}

/// The least configuration that boots the image, and a pod like the runner's own check.
fn write_plain_files(project: &Project, image: &str) -> Result<()> {
    let mut config = json!({"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4"});
    let probe_image: Value = if image.starts_with("kind-e2e.local/") {
        config["kubeadmConfigPatches"] =
            json!(["kind: ClusterConfiguration\netcd: {local: {imageTag: 3.5.16-0}}"]);
        json!("kind-e2e.local/probe:1")
    } else {
        let pins: toml::Table =
            std::fs::read_to_string(format!("{REPOSITORY}/scripts/pins.toml"))?.parse()?;
        json!(pins.get("probe_image").context("scripts/pins.toml has no probe_image")?)
    };
    project.write("plain.json", config)?;

    let look_up = "until timeout 1 nslookup kube-dns.kube-system.svc.cluster.local; do sleep 0.2; done";
    let spec = json!({
        "containers": [{"name": "main", "image": probe_image, "command": ["sh", "-c", look_up]}],
        "restartPolicy": "OnFailure",
        "tolerations": [{"operator": "Exists"}],
    });
    project.write(
        "pod.json",
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "look-up"}, "spec": spec}),
    )
}
