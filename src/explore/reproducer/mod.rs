//! Writes a finding as a kuttl case, which fails now and passes after the fix.

mod scripts;

use serde_json::{Value, json};

use super::{
    alarm::{Alarm, Seen},
    plan::Subject,
    trial::{Action, Difference, Step, references},
};
use crate::{
    case::Files,
    output::{Finding, secrets},
};

const ASSERTED_DIFFERENCES: usize = 3;
/// An operator gets this long where nothing shows that it is done.
const PAUSE: &str = "sleep 5";
/// It stands for every value of a Secret. It is valid as a name, in a URL and in a shell's word.
const PLACEHOLDER: &str = "not-a-real-secret";
/// The words of the scripts that a weak password may equal.
const SCRIPT_WORDS: &str = "secrets test default value delete create";

pub(super) fn files(subject: &Subject, alarm: &Alarm, finding: &Finding) -> Files {
    let mut files = vec![("kind-e2e.toml".to_owned(), settings(alarm, finding))];
    let crashes = matches!(alarm.seen, Seen::Crash(_));
    let mut vocabulary = SCRIPT_WORDS.to_owned();
    subject
        .companions
        .iter()
        .chain([&subject.resource])
        .for_each(|object| add_keys_and_kinds(object, &mut vocabulary));
    for (index, step) in alarm.steps.iter().enumerate() {
        let is_last = index + 1 == alarm.steps.len();
        let mut objects = Vec::new();
        if index == 0 {
            objects.extend(subject.companions.iter().map(without_secrets));
            objects.extend(references(alarm.steps.iter().map(|step| &step.action)));
        }
        let (name, script) = match &step.action {
            Action::Set(spec) | Action::SetAndKill(spec, _) if index > 0 => {
                ("change", Some(scripts::change(subject, spec)))
            }
            Action::Set(spec) | Action::SetAndKill(spec, _) if crashes => {
                ("create", Some(scripts::create(&subject.with_spec(spec))))
            }
            Action::Set(spec) | Action::SetAndKill(spec, _) => {
                objects.push(subject.with_spec(spec));
                ("create", None)
            }
            Action::Restart | Action::Delete => ("delete", Some(scripts::delete(subject))),
        };
        let mut commands = Vec::from_iter(script.map(|script| match &alarm.seen {
            Seen::Crash(_) => scripts::or_refused(&script),
            Seen::NoChange => scripts::has_effect(&script, &step.state, &finding.field),
            _ => script,
        }));
        // kuttl runs a step's commands before it applies the step's objects, so each part is a step of its own.
        let mut add = |offset: usize, name: &str, mut documents: Vec<Value>| {
            documents.iter_mut().for_each(|document| replace_secret_values(document, &vocabulary));
            let texts: Vec<_> =
                documents.iter().filter_map(|document| serde_saphyr::to_string(document).ok()).collect();
            files.extend(
                (!texts.is_empty()).then(|| (format!("{index}{offset}-{name}.yaml"), texts.join("---\n"))),
            );
        };
        add(0, name, objects);
        commands.extend(
            (!is_last || !matches!(alarm.seen, Seen::Stays | Seen::NoChange)).then(|| PAUSE.to_owned()),
        );
        add(1, if commands == [PAUSE] { "wait" } else { name }, commands_of("TestStep", commands));
        add(
            1,
            "assert",
            commands_of(
                "TestAssert",
                if is_last { symptom(subject, alarm) } else { precondition(alarm, step, index) },
            ),
        );
    }
    files
}

fn settings(alarm: &Alarm, finding: &Finding) -> String {
    let comments = finding
        .summary
        .lines()
        .chain(["", "Run it with: kind-e2e run --provider bare --kuttl THIS_FOLDER kuttl::"]);
    let mut text: String = comments
        .map(|line| {
            format!("# {}", secrets::scrub(line).replace(char::is_control, " ")).trim_end().to_owned() + "\n"
        })
        .collect();
    text += "simulate_pods = true\n";
    if matches!(alarm.seen, Seen::Crash(_)) {
        text += "must_not_panic = true\n";
    }
    if let Some(Action::SetAndKill(_, write)) = alarm.steps.last().map(|step| &step.action) {
        // The write follows the creation of the objects, or else the step's command.
        let is_applied = alarm.steps.len() == 1 && !matches!(alarm.seen, Seen::Crash(_));
        let step = 10 * (alarm.steps.len() - 1) + usize::from(!is_applied);
        text += &format!(
            "kill_operator = {{ step = {step}, after = {}, occurrence = {} }}\n",
            toml::Value::from(&*write.write),
            write.occurrence
        );
    }
    text
}

fn commands_of(kind: &str, scripts: Vec<String>) -> Vec<Value> {
    let commands: Vec<_> = scripts.iter().map(|script| json!({"script": script})).collect();
    Vec::from_iter(
        (!commands.is_empty())
            .then(|| json!({"apiVersion": "kuttl.dev/v1beta1", "kind": kind, "commands": commands})),
    )
}

/// What shows that the operator has got as far as it did in the trial, so that the next step does not overtake it.
fn precondition(alarm: &Alarm, step: &Step, index: usize) -> Vec<String> {
    let holds = |difference: &Difference| {
        step.state.0.get(&difference.object).and_then(|leaves| leaves.get(&difference.path))
            == difference.expected.as_ref()
    };
    match &alarm.seen {
        Seen::Crash(_) => Vec::new(),
        Seen::Differences(all) if index > 0 => all
            .iter()
            .take(1)
            .map(Difference::reversed)
            .filter(holds)
            .map(|difference| scripts::has_expected(&difference, false))
            .collect(),
        Seen::Differences(all) if scripts::needs_a_note(&all[0]) => vec![scripts::note(&all[0])],
        _ => step.state.0.keys().rev().filter(|_| index == 0).take(2).map(scripts::exists).collect(),
    }
}

fn symptom(subject: &Subject, alarm: &Alarm) -> Vec<String> {
    match &alarm.seen {
        Seen::Differences(all) => {
            let others = all.iter().skip(1).filter(|difference| !scripts::needs_a_note(difference));
            let asserted = all.iter().take(1).chain(others).take(ASSERTED_DIFFERENCES);
            asserted.map(|difference| scripts::has_expected(difference, alarm.steps.len() > 2)).collect()
        }
        Seen::Loop(found) => vec![scripts::is_at_rest(&found.title)],
        Seen::Trouble(trouble) => vec![scripts::is_healthy(subject, trouble)],
        // The step's own command shows these.
        Seen::Crash(_) | Seen::Stays | Seen::NoChange => Vec::new(),
    }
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
        let secret =
            json!({"kind": "Secret", "stringData": {"password": "Zq81'xW4vTn7", "pass": "password"}});
        secrets::learn(&secret);
        let mut vocabulary = String::new();
        add_keys_and_kinds(&secret, &mut vocabulary);
        let spec = json!({"dsn": "postgres://app:Zq81'xW4vTn7@db", "key": "password"});
        let mut documents = json!([spec, scripts::create(&spec)]);
        replace_secret_values(&mut documents, &vocabulary);
        let clean = json!({"dsn": "postgres://app:not-a-real-secret@db", "key": "password"});
        assert_eq!(documents, json!([clean, scripts::create(&clean)]));
    }
}
