//! One small case on a kept kind cluster that has the example operator.

use anyhow::{Result, ensure};

use crate::{
    figures::Figures,
    project::{Project, REPOSITORY},
    rounds::Rounds,
    timed::Timed,
    workload::{self, NAME},
};

#[derive(Clone, Copy)]
enum Way {
    KindE2e,
    Kubectl,
}

pub async fn compare(rounds: Rounds, figures: &mut Figures) -> Result<()> {
    let project = Project::new()?;
    workload::write(&project, "cases", 1, &workload::small_case())?;
    project.write("e2e.toml", example_operator()?)?;
    // The first run deploys the operator, and the first kubectl fills its cache.
    Timed::run(project.on_one_node(&["--keep"])).await?;
    project.exec(&kubectl_steps()).await?;

    let measure = async |way: &Way| match way {
        Way::KindE2e => {
            let timed = Timed::run(project.on_one_node(&["--keep"])).await?;
            timed.seconds_until("Using the kept cluster")?;
            ensure!(timed.text().contains("Deploying the operator"), "it ran with no operator");
            timed.seconds_until("test result: ok. 1 passed")?;
            Ok(vec![("kind-e2e".to_owned(), timed.seconds)])
        }
        Way::Kubectl => {
            let timed = project.exec(&kubectl_steps()).await?;
            Ok(vec![("kubectl".to_owned(), timed.seconds - timed.seconds_until("steps begin")?)])
        }
    };
    let samples = rounds
        .interleave("Seconds until exit on a kept cluster", &[Way::KindE2e, Way::Kubectl], measure)
        .await?;
    figures.set_ratio("warm_exit_vs_kubectl", &samples, &["kind-e2e"], "kubectl");
    Ok(())
}

/// `[operator]` of the repository's e2e.toml, made to work from any folder.
fn example_operator() -> Result<toml::Table> {
    let text = std::fs::read_to_string(format!("{REPOSITORY}/e2e.toml"))?;
    let absolute = text.replace("\"examples/", &format!("\"{REPOSITORY}/examples/"));
    let mut settings: toml::Table =
        absolute.replace("\"Cargo.", &format!("\"{REPOSITORY}/Cargo.")).parse()?;
    settings.remove("suite");
    // The previous build is a commit, and the project is no clone of the repository.
    settings["operator"].as_table_mut().map(|operator| operator.remove("previous"));
    Ok(settings)
}

/// What is not there yet is asked for again at once, which is quicker than `kubectl wait --for=create`.
/// The namespace has a new name each time, or a turn left in the controller's queue would remove it early.
fn kubectl_steps() -> String {
    format!(
        r#"namespace=by-hand-$$
        k() {{ kubectl --namespace $namespace "$@"; }}
        soon() {{ for _ in $(seq 300); do [ -z "$(k get --ignore-not-found --output name "$@")" ] || return 0; done; false; }}
        echo steps begin
        k create namespace $namespace
        soon serviceaccount default
        k create --filename cases/case-0000/00-apply.yaml
        soon replicasets --selector release=one
        k patch deployment {NAME} --type merge --patch-file cases/case-0000/01-apply.yaml
        soon replicasets --selector release=two
        k delete --wait=false deployment/{NAME} namespace/$namespace
        k wait --for=delete namespace/$namespace"#
    )
}
