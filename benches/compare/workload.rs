//! The cases. Each folder serves every runner: chainsaw's file names kuttl's, which kind-e2e runs too.

use anyhow::Result;
use serde_json::{Value, json};

use crate::project::Project;

pub const NAME: &str = "app";

/// What a case applies, and what it then asserts.
pub struct Step {
    pub apply: Value,
    pub assert: Value,
}

/// With no replicas, it needs no kubelet.
pub fn deployment() -> Value {
    let template = json!({
        "metadata": {"labels": {"app": NAME, "release": "one"}},
        "spec": {"containers": [{"name": "main", "image": "never-started.invalid/app:1"}]},
    });
    with_spec(&json!({"replicas": 0, "selector": {"matchLabels": {"app": NAME}}, "template": template}))
}

pub fn update() -> Value {
    labelled("two")
}

/// Each assertion needs a ReplicaSet, which only the Deployment's controller makes.
pub fn small_case() -> [Step; 2] {
    let reaction = |release: &str| json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"labels": {"release": release}}});
    [Step { apply: deployment(), assert: reaction("one") }, Step { apply: update(), assert: reaction("two") }]
}

/// The small case with an update that brings another reaction.
pub fn failing_case() -> [Step; 2] {
    let [first, second] = small_case();
    [first, Step { apply: labelled("three"), ..second }]
}

pub fn write(project: &Project, folder: &str, count: usize, steps: &[Step]) -> Result<()> {
    for name in (0..count).map(|number| format!("case-{number:04}")) {
        let write = |file: &str, object: &Value| {
            project.write(&format!("{folder}/{name}/{file}"), serde_saphyr::to_string(object)?)
        };
        let mut operations = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let [apply, assert] = ["apply", "assert"].map(|verb| format!("{index:02}-{verb}.yaml"));
            write(&apply, &step.apply)?;
            write(&assert, &step.assert)?;
            operations.push(json!({"try": [{"apply": {"file": apply}}, {"assert": {"file": assert}}]}));
        }
        let test = json!({
            "apiVersion": "chainsaw.kyverno.io/v1alpha1", "kind": "Test",
            "metadata": {"name": name}, "spec": {"steps": operations},
        });
        write("chainsaw-test.yaml", &test)?;
    }
    Ok(())
}

fn labelled(release: &str) -> Value {
    with_spec(&json!({"template": {"metadata": {"labels": {"release": release}}}}))
}

fn with_spec(spec: &Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": NAME}, "spec": spec})
}
