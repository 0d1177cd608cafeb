//! The shell lines with which a reproducer reads and asserts. Values come from users and operators, so each is quoted.

use regex::regex;
use serde_json::{Value, json};

use crate::{
    manifest::ObjectKey,
    output::secrets::{HIDDEN, scrub},
    schema::MARKERS,
    trial::{
        ABOUT_A_NAME, Difference, Readiness,
        diff::VARIES,
        snapshot::{GENERATED, NAMESPACE, Snapshot},
    },
};

pub(super) const KUBECTL: &str = r#"kubectl -n "$NAMESPACE""#;
pub(super) const NOTE: &str = r#""${TMPDIR:-/tmp}/$NAMESPACE.sum""#;
const USUAL_KINDS: &str = "configmaps,secrets,services,serviceaccounts,persistentvolumeclaims,statefulsets,deployments,daemonsets,cronjobs,poddisruptionbudgets,ingresses,networkpolicies,roles,rolebindings";

/// One word for the shell, with the case's namespace in place of the trial's.
pub(super) fn word(text: &str) -> String {
    let quoted = |part: &str| shlex::try_quote(&part.replace('\0', "")).unwrap_or_default().into_owned();
    text.split(NAMESPACE).map(quoted).collect::<Vec<_>>().join(r#""$NAMESPACE""#)
}

/// The kind of an object as kubectl takes it, after its namespace if that is not the case's own.
pub(super) fn kind(key: &ObjectKey) -> String {
    let elsewhere = Some(&key.namespace).filter(|name| !name.is_empty() && *name != NAMESPACE);
    let name = word(format!("{}.{}", key.kind.to_lowercase(), key.group).trim_end_matches('.'));
    elsewhere.map_or(name.clone(), |namespace| format!("-n {} {name}", word(namespace)))
}

/// The resource, as kubectl takes it.
pub(super) fn target(resource: &Value) -> String {
    let (key, version) =
        (ObjectKey::of(resource), resource["apiVersion"].as_str().and_then(|it| it.rsplit('/').next()));
    word(&format!("{}.{}.{}/{}", key.kind, version.unwrap_or_default(), key.group, key.name))
}

/// Makes an assertion fail in the words of its finding.
pub(super) fn or_say(test: &str, words: &str) -> String {
    format!("{test} || {{ printf '%s\\n' {}; exit 1; }}", word(words))
}

/// Makes an assertion hold if the server has refused the resource, or if its status objects to a name.
pub(super) fn unless_turned_down(resource: &Value, test: &str) -> String {
    let query =
        "jsonpath=is there {.status.conditions[*].reason} {.status.conditions[*].message} {.status.message}";
    let get = format!("value=$({KUBECTL} get {} --ignore-not-found -o {})", target(resource), word(query));
    format!(
        "{get} && {{ test -z \"$value\" || echo \"$value\" | grep -qiE {} || {{ {test}; }}; }}",
        word(ABOUT_A_NAME)
    )
}

pub(super) fn is_observed(resource: &Value, path: &str) -> String {
    let query = format!("jsonpath={{.metadata.generation}} {{{path}}}");
    format!("set -- $({KUBECTL} get {} -o {}) && test \"$1\" = \"${{2-$1}}\"", target(resource), word(&query))
}

pub(super) fn has_noted_nothing() -> String {
    format!("test -z \"$(cat {NOTE})\"")
}

/// Sets `value` to what is at a path of an object, or of each object with a generated name.
pub(super) fn read(object: &ObjectKey, path: &str) -> String {
    // kubectl cannot look into the JSON in a Secret's value, so the whole value is read.
    let path = regex!(r"^\.data\.(\\.|[^.])+")
        .find(path)
        .filter(|_| object.kind == "Secret")
        .map_or(path, |it| it.as_str());
    let (key, name) = object
        .name
        .split_once(GENERATED)
        .map_or(("name", &*object.name), |(prefix, _)| ("generateName", prefix));
    let query =
        format!(r#"jsonpath={{range .items[?(@.metadata.{key}=="{name}")]{path}}}{{@}}{{"\n"}}{{end}}"#);
    format!("value=$({KUBECTL} get {} -o {})", kind(object), word(&query))
}

/// Compares the number of objects of this name with the one in its key, which is 1 unless the name is generated.
fn count(key: &ObjectKey, comparison: &str) -> String {
    let number = key.name.split_once(GENERATED).map_or("1", |(_, number)| number);
    format!("{} && test $(echo $value | wc -w) {comparison} {}", read(key, ".metadata.name"), word(number))
}

pub(super) fn exists(key: &ObjectKey) -> String {
    count(key, "-ge")
}

pub(super) fn is_gone(key: &ObjectKey) -> String {
    count(key, "-lt")
}

/// Succeeds if the object has the expected value. `is_as_at_first` says whether that is the one that `note` has seen.
pub(super) fn has_expected(difference: &Difference, is_as_at_first: bool) -> String {
    let (object, lines) = (&difference.object, difference.lines());
    let test = match lines.iter().max_by_key(|(_, [expected, _])| *expected > 0) {
        _ if difference.is_of_existence() => {
            return count(object, if difference.expected.is_some() { "-ge" } else { "-lt" });
        }
        _ if !needs_a_note(difference)
            && let Some(key) = key_in_json(difference) =>
        {
            let not = if difference.expected.is_none() { "! " } else { "" };
            format!("{not}echo \"$value\" | base64 -d | grep -qF {}", word(&json!(key).to_string()))
        }
        _ if difference.expected.is_none() => "test -z \"$value\"".to_owned(),
        _ if needs_a_note(difference) => {
            return format!("{}{}", if is_as_at_first { "" } else { "! " }, is_as_noted(difference));
        }
        Some((line, [expected, _])) if !difference.is_secret() => {
            let hidden = scrub(line).replace(HIDDEN, VARIES);
            let piece = hidden.split(VARIES).max_by_key(|piece| piece.len()).unwrap_or_default();
            let (whole, comparison) =
                if piece == *line { ("x", "=") } else { ("", if *expected > 0 { "-ge" } else { "=" }) };
            format!(
                "test $(printf '%s\\n' \"$value\" | grep -cF{whole} -- {}) {comparison} {expected}",
                word(piece)
            )
        }
        _ => "test -n \"$value\"".to_owned(),
    };
    format!("{} && {test}", read(object, &difference.path))
}

/// The last key of a difference that lies inside the JSON in a Secret's value.
fn key_in_json(difference: &Difference) -> Option<String> {
    let keys = regex!(r"(\\.|[^.])+").find_iter(&difference.path).skip(2);
    keys.last().filter(|_| difference.is_secret()).map(|key| key.as_str().replace('\\', ""))
}

/// A reproducer cannot hold a Secret's value, so it compares that with the first one.
pub(super) fn needs_a_note(difference: &Difference) -> bool {
    difference.is_secret() && difference.expected.is_some() && difference.seen.is_some()
}

pub(super) fn note(difference: &Difference) -> String {
    let is_there =
        Some(&difference.object).filter(|_| difference.expected.is_some()).map(|key| exists(key) + " && ");
    format!(
        "{}{} && echo \"$value\" | cksum >{NOTE}",
        is_there.unwrap_or_default(),
        read(&difference.object, &difference.path)
    )
}

pub(super) fn is_as_noted(difference: &Difference) -> String {
    format!(
        "{{ {} && test \"$(echo \"$value\" | cksum)\" = \"$(cat {NOTE})\"; }}",
        read(&difference.object, &difference.path)
    )
}

pub(super) fn is_ready(key: &ObjectKey, ready: Option<Readiness>) -> String {
    let wait = |condition: String| {
        format!("{KUBECTL} wait {} {} --timeout=1s --for={}", kind(key), word(&key.name), word(&condition))
    };
    let pods = format!("{KUBECTL} wait pods --all --for=condition=Ready --timeout=1s");
    match ready.filter(|_| !key.is_a_workload()) {
        Some(Readiness::Condition(kind)) => wait(format!("condition={kind}")),
        Some(Readiness::Status(fields)) => {
            let all = crate::trial::leaves(&json!({"of": fields}), &crate::trial::Rules::exact()).into_iter();
            all.map(|(path, value)| wait(format!("jsonpath={{.status{}}}={value}", &path[3..])))
                .collect::<Vec<_>>()
                .join(" && ")
        }
        None if matches!(&*key.kind, "StatefulSet" | "Deployment") => {
            format!(
                "{pods} && {} && wanted=$value && {} && test \"$value\" = \"$wanted\"",
                read(key, ".spec.replicas"),
                read(key, ".status.readyReplicas")
            )
        }
        None => pods,
    }
}

/// Succeeds if an object is not written for ten seconds.
pub(super) fn is_at_rest(key: &ObjectKey) -> String {
    let version = read(key, ".metadata.resourceVersion");
    format!("{version} && before=$value && sleep 10 && {version} && test \"$value\" = \"$before\"")
}

/// Succeeds if the resource has a status or a finalizer, or owns an object.
pub(super) fn is_acted_on(resource: &Value) -> String {
    let own = format!("{KUBECTL} get {} -o jsonpath='{{.status}}{{.metadata.finalizers}}'", target(resource));
    format!(
        "test -n \"$({own}; {KUBECTL} get {USUAL_KINDS} -o jsonpath='{{.items[*].metadata.ownerReferences}}')\""
    )
}

/// Succeeds if the status no longer has what `said` begins with, such as `Synced=False` or `status.phase is Error`.
pub(super) fn status_lacks(resource: &Value, said: &str) -> String {
    let all = r#"jsonpath={range .status.conditions[*]}{.type}={.status}{"\n"}{end}status.phase is {.status.phase}{"\n"}status.state is {.status.state}"#;
    let line = said.split(" (").next().unwrap_or(said);
    format!(
        "value=$({KUBECTL} get {} --ignore-not-found -o {}) && ! echo \"$value\" | grep -qFx {}",
        target(resource),
        word(all),
        word(line)
    )
}

/// Succeeds if some object changes within 20 seconds of `change`.
///
/// Some operators write a version into labels or annotations at each change, so those count only for a `field` about them.
pub(super) fn has_effect(change: &str, snapshot: &Snapshot, field: &str) -> String {
    let own =
        snapshot.created().filter(|entry| entry.key.group.contains('.') && entry.key.namespace == NAMESPACE);
    let own: std::collections::BTreeSet<_> =
        own.map(|entry| format!(",{}.{}", entry.key.kind.to_lowercase(), entry.key.group)).collect();
    let kinds = USUAL_KINDS.to_owned() + &String::from_iter(own);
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
        "end=$(($(date +%s) + 12))".to_owned(),
        r#"while test "$(date +%s)" -lt $end; do sleep 1; test "$(objects)" = "$before" || exit 0; done"#
            .to_owned(),
        "echo 'some object should differ, but nothing differs'; exit 1".to_owned(),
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
