//! The shell lines with which a reproducer takes the steps of a scenario.

use itertools::Itertools;
use serde_json::{Value, json};

use super::scripts::{KUBECTL, NOTE, kind, read, target, word};
use crate::{
    manifest::ObjectKey,
    trial::{
        Deletion, Edit, Neighbour, Sample, Step, references::is_reference, scenario::OTHER_NAMESPACE,
        snapshot::NAMESPACE,
    },
};

/// The name of the step's file and its script, for a step that applies no spec.
pub(super) fn of(step: &Step, sample: &Sample, supplies: &[Value]) -> (&'static str, Option<String>) {
    let delete =
        |options: &str| format!("{KUBECTL} delete {} --wait=false{options}", target(&sample.resource));
    let list = |which| json!({"apiVersion": "v1", "kind": "List", "items": sample.neighbour(which)});
    let (name, script) = match step {
        Step::Delete(Deletion::Background) => ("delete", delete("")),
        Step::Delete(Deletion::Foreground) => ("delete", delete(" --cascade=foreground")),
        Step::Delete(Deletion::Namespace) => {
            ("delete", r#"kubectl delete namespace "$NAMESPACE" --wait=false"#.to_owned())
        }
        Step::DeleteOwned(key) => ("delete", on_object("delete", key)),
        Step::DeleteReferences => {
            let keys = supplies.iter().filter(|object| is_reference(object, None)).map(ObjectKey::of);
            ("delete", keys.map(|key| on_object("delete", &key)).join(" && "))
        }
        Step::Edit(edits) => {
            let edit = |Edit { object, pointer, value }: &Edit| {
                format!("{} {}", on_object("patch", object), set(pointer, value))
            };
            ("change", edits.iter().map(edit).join(" && "))
        }
        Step::AddNeighbour(which @ Neighbour::SameNamespace) => ("create", create(&list(*which))),
        Step::AddNeighbour(which @ Neighbour::SameName) => {
            let name = format!("{NAMESPACE}{OTHER_NAMESPACE}");
            // With the case's namespace as its owner, the second one goes when the case ends.
            let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": NAMESPACE, "uid": "UID"});
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "ownerReferences": [owner]}});
            let lines = [
                r#"uid=$(kubectl get namespace "$NAMESPACE" -o jsonpath='{.metadata.uid}')"#.to_owned(),
                format!(
                    r#"printf '%s' {} | sed "s/UID/$uid/" | kubectl create -f -"#,
                    word(&namespace.to_string())
                ),
                format!(
                    "printf '%s' {} | kubectl -n {} create -f -",
                    word(&list(*which).to_string()),
                    word(&name)
                ),
            ];
            ("create", lines.join(" && "))
        }
        Step::CreateReference(_) => return ("create", None),
        Step::ChangeReference(_) => return ("change", None),
        _ => return ("wait", None),
    };
    (name, Some(script))
}

pub(super) fn create(resource: &Value) -> String {
    format!("printf '%s' {} | {KUBECTL} create -f -", word(&resource.to_string()))
}

pub(super) fn change(resource: &Value, spec: &Value) -> String {
    format!("{KUBECTL} patch {} {}", target(resource), set("/spec", spec))
}

pub(super) fn or_refused(write: &str) -> String {
    format!(
        "said=$({{ {write}; }} 2>&1) || echo \"$said\" | grep -E 'invalid|Invalid|denied the request|NotFound'"
    )
}

/// Deletes the resource in the foreground while a ConfigMap holds that up, as a slow pod would. It notes whether an
/// object of the resource comes back meanwhile.
pub(super) fn delete_while_held(resource: &Value, key: &ObjectKey) -> String {
    let owner = json!({
        "apiVersion": resource["apiVersion"], "kind": resource["kind"], "name": resource["metadata"]["name"],
        "uid": "@UID@", "blockOwnerDeletion": true,
    });
    let metadata =
        json!({"name": "slow-to-go", "finalizers": ["example.com/slow"], "ownerReferences": [owner]});
    let holder = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    [
        format!("uid=$({KUBECTL} get {} -o jsonpath='{{.metadata.uid}}') || exit", target(resource)),
        format!(
            r#"printf '%s' {} | sed "s/@UID@/$uid/" | {KUBECTL} create -f - || exit"#,
            word(&holder.to_string())
        ),
        format!("{KUBECTL} delete {} --wait=false --cascade=foreground && sleep 3 || exit", target(resource)),
        format!("{} --wait=false", on_object("delete", key)),
        format!("sleep 5 && {} && echo $value >{NOTE} || exit", read(key, ".metadata.name")),
        format!("{KUBECTL} patch configmap slow-to-go {}", set("/metadata/finalizers", &json!([]))),
    ]
    .join("\n")
}

/// A command of kubectl for one object, whose name may be a generated one.
fn on_object(verb: &str, key: &ObjectKey) -> String {
    format!("{} && set -- $value && {KUBECTL} {verb} {} \"$1\"", read(key, ".metadata.name"), kind(key))
}

fn set(pointer: &str, value: &Value) -> String {
    format!("--type=json -p {}", word(&json!([{"op": "add", "path": pointer, "value": value}]).to_string()))
}
