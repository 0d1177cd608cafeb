//! The shell lines of a reproducer. Values come from users and operators, so each is quoted.

use serde_json::{Value, json};

use crate::{
    explore::{
        plan::{MARKERS, Subject},
        trial::{COUNT, Difference, NAMESPACE, ObjectId, State, VARIES},
    },
    output::secrets::{HIDDEN, scrub},
    suites::sample::Readiness,
};

const KUBECTL: &str = r#"kubectl -n "$NAMESPACE""#;
const NOTE: &str = r#""${TMPDIR:-/tmp}/$NAMESPACE.sum""#;
const USUAL_KINDS: &str = "configmaps,secrets,services,serviceaccounts,persistentvolumeclaims,statefulsets,deployments,daemonsets,cronjobs,poddisruptionbudgets,ingresses,networkpolicies,roles,rolebindings";

/// One word for the shell, with the case's namespace in place of the trial's.
fn word(text: &str) -> String {
    let quoted = |part: &str| format!("'{}'", part.replace('\'', r"'\''"));
    text.split(NAMESPACE).map(quoted).collect::<Vec<_>>().join(r#""$NAMESPACE""#)
}

/// The resource, as kubectl takes it.
fn target(subject: &Subject) -> String {
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|key| subject.resource[key].as_str().unwrap_or_default());
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    word(&format!("{kind}.{version}.{group}/{}", subject.name()))
}

pub(super) fn create(resource: &Value) -> String {
    format!("printf '%s' {} | {KUBECTL} create -f -", word(&resource.to_string()))
}

pub(super) fn change(subject: &Subject, spec: &Value) -> String {
    format!(
        "{KUBECTL} patch {} --type=json -p {}",
        target(subject),
        word(&json!([{"op": "add", "path": "/spec", "value": spec}]).to_string())
    )
}

pub(super) fn delete(subject: &Subject) -> String {
    format!("{KUBECTL} delete {} --timeout=30s", target(subject))
}

/// A fix may also be that the server refuses the value.
pub(super) fn or_refused(write: &str) -> String {
    format!("said=$({write} 2>&1) || echo \"$said\" | grep -E 'invalid|Invalid|denied the request|NotFound'")
}

fn read(object: &ObjectId, path: &str) -> String {
    let key = if object.is_generated { "generateName" } else { "name" };
    let query = format!(
        r#"jsonpath={{range .items[?(@.metadata.{key}=="{}")]{path}}}{{@}}{{"\n"}}{{end}}"#,
        object.name
    );
    format!("value=$({KUBECTL} get {} -o {})", word(&object.resource), word(&query))
}

pub(super) fn exists(object: &ObjectId) -> String {
    format!("{} && test -n \"$value\"", read(object, ".metadata.name"))
}

/// Succeeds if the object has the expected value. `is_as_at_first` says whether that is the one that `note` has seen.
pub(super) fn has_expected(difference: &Difference, is_as_at_first: bool) -> String {
    let (object, [wanted, unwanted]) = (&difference.object, difference.lines());
    let grep = |line: &str| {
        let hidden = scrub(line).replace(HIDDEN, VARIES);
        let piece = hidden.split(VARIES).max_by_key(|piece| piece.len()).unwrap_or_default();
        format!(
            "printf '%s\\n' \"$value\" | grep -qF{} -- {}",
            if piece == line { "x" } else { "" },
            word(piece)
        )
    };
    let test = match (wanted.first(), unwanted.first()) {
        _ if difference.expected.is_none() => "test -z \"$value\"".to_owned(),
        _ if needs_a_note(difference) => format!(
            "test \"$(echo \"$value\" | cksum)\" {} \"$(cat {NOTE})\"",
            if is_as_at_first { "=" } else { "!=" }
        ),
        (Some(count), _) if difference.path == COUNT => {
            format!("test $(echo $value | wc -w) = {}", word(count))
        }
        (Some(line), _) if !difference.is_of_existence() && !object.is_secret_at(&difference.path) => {
            grep(line)
        }
        (None, Some(line)) => format!("! {}", grep(line)),
        _ => "test -n \"$value\"".to_owned(),
    };
    format!("{} && {test}", read(object, &difference.path))
}

/// A reproducer cannot hold a Secret's value, so it compares that with the first one.
pub(super) fn needs_a_note(difference: &Difference) -> bool {
    difference.object.is_secret_at(&difference.path)
        && difference.expected.is_some()
        && difference.seen.is_some()
}

pub(super) fn note(difference: &Difference) -> String {
    format!(
        "{} && test -n \"$value\" && echo \"$value\" | cksum >{NOTE}",
        read(&difference.object, &difference.path)
    )
}

pub(super) fn is_healthy(subject: &Subject, trouble: &str) -> String {
    let (kind, name) =
        (trouble.split(' ').next().unwrap_or_default(), trouble.split(' ').nth(1).unwrap_or_default());
    let wait = |condition: String| {
        format!("{KUBECTL} wait {} --timeout=1s --for={}", target(subject), word(&condition))
    };
    match &subject.ready {
        _ if matches!(kind, "StatefulSet" | "Deployment" | "DaemonSet") => {
            format!(
                "{KUBECTL} wait pods --all --for=condition=Ready --timeout=1s && counts=$({KUBECTL} get {} -o jsonpath='{{.spec.replicas}}={{.status.readyReplicas}}') && test \"${{counts%=*}}\" = \"${{counts#*=}}\"",
                word(&format!("{kind}/{name}"))
            )
        }
        Some(Readiness::Condition(kind)) => wait(format!("condition={kind}")),
        Some(Readiness::Status(fields)) => {
            let one = |(key, value): (&String, &Value)| {
                wait(format!(
                    "jsonpath={{.status.{key}}}={}",
                    value.as_str().map_or(value.to_string(), str::to_owned)
                ))
            };
            fields.iter().map(one).collect::<Vec<_>>().join(" && ")
        }
        None => format!("{KUBECTL} wait pods --all --for=condition=Ready --timeout=1s"),
    }
}

/// Succeeds if an object, given by its kind and name, is not written for ten seconds.
pub(super) fn is_at_rest(title: &str) -> String {
    let version = format!(
        "{KUBECTL} get {} -o jsonpath='{{.metadata.uid}} {{.metadata.resourceVersion}}'",
        word(&title.replacen(' ', "/", 1))
    );
    format!("before=$({version}) && sleep 10 && test \"$({version})\" = \"$before\"")
}

/// Succeeds if some object changes within 20 seconds of `change`.
///
/// Some operators write a version into labels or annotations at each change, so those count only for a `field` about them.
pub(super) fn has_effect(change: &str, state: &State, field: &str) -> String {
    let own = state
        .0
        .keys()
        .map(|id| id.resource.as_str())
        .filter(|resource| !USUAL_KINDS.contains(resource.split('.').next().unwrap_or(resource)));
    let kinds = [USUAL_KINDS]
        .into_iter()
        .chain(own.collect::<std::collections::BTreeSet<_>>())
        .collect::<Vec<_>>()
        .join(",");
    let is_about_metadata = ["label", "annotation"].iter().any(|word| field.to_lowercase().contains(word));
    let metadata = if is_about_metadata { "{.metadata.labels}{.metadata.annotations}" } else { "" };
    let fields = format!("{{.metadata.name}}{metadata}{{.spec}}{{.data}}{{.rules}}{{.imagePullSecrets}}");
    let digest = if is_about_metadata && change.contains(MARKERS[0]) {
        format!("grep -o {} | wc -l", MARKERS[0])
    } else {
        "cksum".to_owned()
    };
    [
        format!(
            "objects() {{ {KUBECTL} get {} -o jsonpath='{{range .items[*]}}{fields}{{end}}' | {digest}; }}",
            word(&kinds)
        ),
        "before=$(objects)".to_owned(),
        format!("{change} || exit"),
        "for _ in $(seq 20); do test \"$(objects)\" = \"$before\" || exit 0; sleep 1; done".to_owned(),
        "echo 'nothing has changed'; exit 1".to_owned(),
    ]
    .join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_stays_one_word_and_gets_the_namespace() {
        let script = format!("printf '[%s]' {}", word("it's $(a) `b` \"c\".<namespace>.svc"));
        let said = duct::cmd!("sh", "-c", script).env("NAMESPACE", "here").read().unwrap();
        assert_eq!(said, "[it's $(a) `b` \"c\".here.svc]");
    }
}
