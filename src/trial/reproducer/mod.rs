//! Writes a finding as a kuttl case, which fails now and passes after the fix.

mod scripts;

use serde_json::{Value, json};

use super::{Difference, Expectation, Found, Observation, Pods, Rules, Setup, Step, references::references};
use crate::{case::Files, output::secrets};

const ASSERTED_DIFFERENCES: usize = 3;
/// An operator gets this long where nothing shows that it is done.
const PAUSE: &str = "sleep 5";
/// It stands for every value of a Secret. It is valid as a name, in a URL and in a shell's word.
const PLACEHOLDER: &str = "not-a-real-secret";
/// The words of the scripts that a weak password may equal.
const SCRIPT_WORDS: &str = "secrets test default value delete create";

/// There are none for an upgrade, or for what shows only for a moment.
pub(super) fn files(setup: &Setup, found: &Found, summary: &str) -> Files {
    let (sample, expected) = (&*setup.sample, &found.expected);
    let taken = found.trace.steps.iter().zip(&found.trace.observations);
    let last_deletion = found.trace.steps.iter().rfind(|step| matches!(step, Step::DeleteOwned(_)));
    let (steps, observations): (Vec<_>, Vec<_>) = taken
        .filter(|(step, _)| {
            !matches!(step, Step::Await(_) | Step::DeleteOwned(_)) || Some(*step) == last_deletion
        })
        .map(|(step, observation)| (step.clone(), observation))
        .unzip();
    if matches!(expected, Expectation::Undisturbed) || steps.contains(&Step::Upgrade) {
        return Files::new();
    }
    let mut files = vec![("kind-e2e.toml".to_owned(), settings(setup, expected, &steps, summary))];
    let mut vocabulary = SCRIPT_WORDS.to_owned();
    sample
        .companions
        .iter()
        .chain([&sample.resource])
        .for_each(|object| add_keys_and_kinds(object, &mut vocabulary));
    // Values are replaced before they are quoted for the shell, which would change how they are spelt.
    let clean = |mut value: Value| {
        replace_secret_values(&mut value, &vocabulary);
        value
    };
    // A fix may also be that the server refuses the value.
    let may_be_refused =
        matches!(expected, Expectation::NoCrash | Expectation::Reconciled) && setup.facts.baseline.is_some();
    for (index, step) in steps.iter().enumerate() {
        let (is_last, mut objects) = (index + 1 == steps.len(), Vec::new());
        if index == 0 {
            objects.extend(sample.companions.iter().map(without_secrets).chain(references(&steps)));
        }
        let (name, script) = match (step, step.spec().cloned().map(clean)) {
            (_, Some(spec)) if index > 0 => ("change", Some(scripts::change(&sample.resource, &spec))),
            (_, Some(spec)) if may_be_refused => {
                ("create", Some(scripts::create(&clean(sample.with_spec(&spec)))))
            }
            (_, Some(spec)) => {
                objects.push(sample.with_spec(&spec));
                ("create", None)
            }
            (Step::DeleteOwned(key), _) => ("delete", Some(scripts::delete_owned(key))),
            (Step::Delete, _) => ("delete", Some(scripts::delete(&sample.resource))),
            _ => ("wait", Some(PAUSE.to_owned())),
        };
        let mut commands = Vec::from_iter(script.map(|script| match expected {
            _ if may_be_refused => scripts::or_refused(&script),
            Expectation::Effect(field) if is_last => {
                scripts::has_effect(&script, &observations[index].snapshot, field)
            }
            _ => script,
        }));
        commands.push(PAUSE.to_owned());
        let asserted = if is_last {
            symptom(setup, found)
        } else {
            precondition(expected, observations[index], index, steps.len())
        };
        // kuttl runs a step's commands before it applies the step's objects, so each part is a step of its own.
        let parts = [
            (0, name, objects),
            (1, if commands == [PAUSE] { "wait" } else { name }, commands_of("TestStep", commands)),
            (1, "assert", commands_of("TestAssert", asserted)),
        ];
        for (offset, name, documents) in parts.into_iter().filter(|(.., documents)| !documents.is_empty()) {
            let texts: Vec<_> =
                documents.into_iter().filter_map(|it| serde_saphyr::to_string(&clean(it)).ok()).collect();
            files.push((format!("{index}{offset}-{name}.yaml"), texts.join("---\n")));
        }
    }
    files
}

fn settings(setup: &Setup, expected: &Expectation, steps: &[Step], summary: &str) -> String {
    let provider = if setup.facts.pods == Pods::Real { "" } else { "--provider bare " };
    let usage = format!("Run it with: kind-e2e run {provider}--kuttl THIS_FOLDER kuttl::");
    let comment = |line: &str| {
        format!("# {}", secrets::scrub(line).replace(char::is_control, " ")).trim_end().to_owned()
    };
    let namespace = setup
        .sample
        .namespace
        .as_ref()
        .map(|name| format!("It needs `namespace: {name}` in kuttl-test.yaml."));
    let mut lines: Vec<_> =
        summary.lines().chain(["", &usage]).chain(namespace.as_deref()).map(comment).collect();
    let keys = [
        (setup.facts.pods != Pods::Absent, "simulate_pods"),
        (matches!(expected, Expectation::NoCrash), "must_not_panic"),
        (matches!(expected, Expectation::Reconciled), "must_reconcile"),
    ];
    lines.extend(keys.iter().filter(|(is_set, _)| *is_set).map(|(_, key)| format!("{key} = true")));
    // The write follows the creation of the objects, or else the step's command.
    let number = 10 * (steps.len() - 1);
    lines.extend(match steps.last() {
        Some(Step::ApplyAndKill(_, write)) => {
            let step = number
                + usize::from(
                    steps.len() > 1 || matches!(expected, Expectation::NoCrash | Expectation::Reconciled),
                );
            Some(format!(
                "kill_operator = {{ step = {step}, after = {}, occurrence = {} }}",
                toml::Value::from(&*write.write),
                write.occurrence
            ))
        }
        Some(Step::Restart) => Some(format!("kill_operator = {{ step = {} }}", number + 1)),
        _ => None,
    });
    lines.join("\n") + "\n"
}

fn commands_of(kind: &str, scripts: Vec<String>) -> Vec<Value> {
    let commands: Vec<_> = scripts.iter().map(|script| json!({"script": script})).collect();
    Vec::from_iter(
        (!commands.is_empty())
            .then(|| json!({"apiVersion": "kuttl.dev/v1beta1", "kind": kind, "commands": commands})),
    )
}

/// What shows that the operator has got as far as it did in the trial, so that the next step does not overtake it.
fn precondition(expected: &Expectation, seen: &Observation, index: usize, count: usize) -> Vec<String> {
    let holds = |difference: &Difference| {
        let object = seen
            .snapshot
            .get(&difference.object)
            .map(|entry| super::leaves(&entry.object, &Rules::default()));
        object.unwrap_or_default().get(&difference.path) == difference.expected.as_ref()
    };
    match expected {
        Expectation::NoCrash | Expectation::Reconciled => Vec::new(),
        Expectation::Unchanged(all) => {
            Vec::from_iter(all.first().filter(|_| index + 2 == count).map(scripts::note))
        }
        Expectation::Like(_, all) if index > 0 => all
            .iter()
            .take(1)
            .map(Difference::reversed)
            .filter(holds)
            .map(|it| scripts::has_expected(&it, false))
            .collect(),
        Expectation::Like(_, all) if scripts::needs_a_note(&all[0]) => vec![scripts::note(&all[0])],
        _ => seen
            .snapshot
            .created()
            // A fix may be that an object which was left behind is not made at all.
            .filter(|entry| !matches!(expected, Expectation::Gone(keys) if keys.contains(&entry.key)))
            .filter(|entry| index == 0 && !entry.runs_to_completion())
            .take(2)
            .map(|entry| scripts::exists(&entry.key))
            .collect(),
    }
}

fn symptom(setup: &Setup, found: &Found) -> Vec<String> {
    let (resource, is_as_at_first) =
        (&setup.sample.resource, found.trace.steps.iter().filter_map(Step::spec).count() > 2);
    let scripts = match &found.expected {
        Expectation::Like(_, all) => {
            let others = all.iter().skip(1).filter(|difference| !scripts::needs_a_note(difference));
            all.iter()
                .take(1)
                .chain(others)
                .take(ASSERTED_DIFFERENCES)
                .map(|it| scripts::has_expected(it, is_as_at_first))
                .collect()
        }
        Expectation::Unchanged(all) => Vec::from_iter(all.first().map(scripts::is_as_noted)),
        Expectation::AtRest(key) => vec![scripts::is_at_rest(key)],
        Expectation::Ready(key) => {
            vec![scripts::is_ready(key, setup.facts.readiness_of(&found.trace.last().resource))]
        }
        Expectation::Back(key) => vec![scripts::exists(key)],
        Expectation::Gone(keys) => keys.iter().take(ASSERTED_DIFFERENCES).map(scripts::is_gone).collect(),
        Expectation::ActedOn => vec![scripts::is_acted_on(resource)],
        Expectation::Reconciled => Vec::from_iter(
            super::status::failure(&found.trace.last().resource)
                .map(|said| scripts::status_lacks(resource, &said)),
        ),
        // The step's own command or kind-e2e.toml shows these.
        Expectation::NoCrash | Expectation::Effect(_) | Expectation::Undisturbed => Vec::new(),
    };
    scripts.iter().map(|script| scripts::or_say(script, &found.expected.to_string())).collect()
}

/// Reproducers lie among the reports, so a Secret keeps only its keys.
fn without_secrets(object: &Value) -> Value {
    let mut object = object.clone();
    if object["kind"] == "Secret" {
        // kubectl's annotation of the last applied configuration has the values too.
        object["metadata"]["annotations"]
            .as_object_mut()
            .into_iter()
            .for_each(|notes| notes.retain(|key, _| !key.starts_with("kubectl.")));
        let sections =
            ["data", "stringData"].map(|key| object.as_object_mut().and_then(|fields| fields.remove(key)));
        for key in sections.iter().flatten().filter_map(Value::as_object).flat_map(|section| section.keys()) {
            object["stringData"][key] = json!(if key == ".dockerconfigjson" { "{}" } else { PLACEHOLDER });
        }
    }
    object
}

/// A value may also stand in the resource or in a ConfigMap. One that is in `vocabulary`, as the password
/// `password` is, stays: a key shows it anyway, and the case would not work without it.
fn replace_secret_values(value: &mut Value, vocabulary: &str) {
    match value {
        Value::String(text) => {
            let is_a_word = |found| {
                vocabulary.split([' ', '/', '.']).chain(PLACEHOLDER.split('-')).any(|word| word == found)
            };
            *text = secrets::replace(text, |found| if is_a_word(found) { found } else { PLACEHOLDER });
        }
        Value::Number(number) if secrets::scrub(&number.to_string()) != number.to_string() => {
            *value = json!(1234)
        }
        Value::Array(items) => items.iter_mut().for_each(|item| replace_secret_values(item, vocabulary)),
        Value::Object(fields) => {
            let types = ["apiVersion", "kind"];
            let others = fields.iter_mut().filter(|(key, _)| !types.contains(&key.as_str()));
            others.for_each(|(_, field)| replace_secret_values(field, vocabulary))
        }
        _ => {}
    }
}

fn add_keys_and_kinds(value: &Value, vocabulary: &mut String) {
    for (key, field) in value.as_object().into_iter().flatten() {
        let kind = field.as_str().filter(|_| key == "kind" || key == "apiVersion");
        vocabulary.extend([" ", key, " ", kind.unwrap_or_default()]);
        add_keys_and_kinds(field, vocabulary);
    }
    value.as_array().into_iter().flatten().for_each(|item| add_keys_and_kinds(item, vocabulary));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secrets_value_is_replaced_wherever_it_stands() {
        let secret = json!({"kind": "Secret", "stringData": {"password": "Zq81'xW4vTn7", "pass": "password", "pin": "48291734"}});
        secrets::learn(&secret);
        let mut vocabulary = String::new();
        add_keys_and_kinds(&secret, &mut vocabulary);
        let mut spec = json!({"dsn": "postgres://app:Zq81'xW4vTn7@db", "key": "password", "pin": 48_291_734});
        replace_secret_values(&mut spec, &vocabulary);
        assert_eq!(
            spec,
            json!({"dsn": "postgres://app:not-a-real-secret@db", "key": "password", "pin": 1234})
        );
    }
}
