//! Writes a finding as a kuttl case, which fails now and passes after the fix.

mod actions;
mod scripts;

use serde_json::{Value, json};

use super::{
    Condition, Difference, Expectation, Found, Observation, Pods, Rules, Setup, Step,
    references::{applied_in, generated, value_for},
};
use crate::{case::Files, config::FaultKind, manifest::ObjectKey, output::secrets};

const ASSERTED_DIFFERENCES: usize = 3;
/// An operator gets this long where nothing shows that it is done.
const PAUSE: &str = "sleep 5";
/// It stands for every value of a Secret. It is valid as a name, in a URL and in a shell's word.
const PLACEHOLDER: &str = "not-a-real-secret";
/// The words of the scripts that a weak password may equal.
const SCRIPT_WORDS: &str = "secrets test default value delete create";

/// There are none for an upgrade, or for what shows only for a moment.
pub(super) fn files(setup: &Setup, found: &Found, summary: &str) -> Files {
    let (mut sample, expected) = ((*setup.sample).clone(), &found.expected);
    let taken = found.trace.steps.iter().zip(&found.trace.observations);
    // A check may try one object after another, and only the last has shown the fault.
    let is_one_of_many = |step: &Step| matches!(step, Step::DeleteOwned(_) | Step::Edit(_));
    let last_of_many = found.trace.steps.iter().rfind(|step| is_one_of_many(step));
    let (steps, observations): (Vec<_>, Vec<_>) = taken
        .filter(|(step, _)| {
            !(matches!(step, Step::Await(_)) || is_one_of_many(step)) || Some(*step) == last_of_many
        })
        .map(|(step, observation)| (step.clone(), observation))
        .unzip();
    if matches!(expected, Expectation::Undisturbed | Expectation::SameWrites)
        || steps.contains(&Step::Upgrade)
    {
        return Files::new();
    }
    if let Some(Condition::Name(name)) = steps[0].condition() {
        sample = sample.named(name);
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
    let clean_text = |text: &str| clean(json!(text)).as_str().unwrap_or_default().to_owned();
    sample.companions = sample.companions.into_iter().map(|object| without_secrets(clean(object))).collect();
    let supplies = [sample.companions.clone(), generated(&steps, &setup.keys)].concat();
    sample.resource = clean(sample.resource);
    let may_be_refused = may_be_refused(setup, expected, &steps);
    for (index, step) in steps.iter().enumerate() {
        let (is_last, mut objects) = (index + 1 == steps.len(), applied_in(step, index == 0, &supplies));
        let (name, script) = match step.spec().cloned().map(clean) {
            Some(spec) if index == 0 && !may_be_refused => {
                objects.push(sample.with_spec(&spec));
                ("create", None)
            }
            Some(spec) if index == 0 || steps[..index].contains(&Step::DELETE) => {
                ("create", Some(actions::create(&sample.with_spec(&spec))))
            }
            Some(spec) => ("change", Some(actions::change(&sample.resource, &spec))),
            None if is_last && matches!(expected, Expectation::NotMadeAgain(_)) => ("delete", None),
            None => actions::of(step, &sample, &supplies),
        };
        let script = script.map(|script| match expected {
            _ if may_be_refused => actions::or_refused(&script),
            Expectation::Effect(field) if is_last => {
                scripts::has_effect(&script, &observations[index].snapshot, field)
            }
            _ => script,
        });
        let asserted = match expected {
            _ if is_last => symptom(setup, found, &sample.resource, may_be_refused),
            _ => precondition(expected, observations[index], index, &steps),
        };
        // kuttl runs a step's commands before it applies the step's objects, so each part is a step of its own.
        let mut commands = Vec::from_iter(script.into_iter().chain([PAUSE.to_owned()]));
        let mut first = objects;
        if matches!(step, Step::Delete(_)) {
            // A paused operator goes on between the deletion and the wait.
            first = commands_of("TestStep", commands.drain(..commands.len() - 1).collect());
        }
        if let Some(Expectation::NotMadeAgain(key)) = Some(expected).filter(|_| is_last) {
            commands = vec![actions::delete_while_held(&sample.resource, key)];
        }
        let parts = [
            (0, name, first),
            (
                1,
                if commands == [PAUSE] { "wait" } else { name },
                commands_of("TestStep", commands.into_iter().map(|it| clean_text(&it)).collect()),
            ),
            (1, "assert", commands_of("TestAssert", asserted.iter().map(|it| clean_text(it)).collect())),
        ];
        for (offset, name, documents) in parts.into_iter().filter(|(.., documents)| !documents.is_empty()) {
            let texts: Vec<_> = documents.iter().filter_map(|it| serde_saphyr::to_string(it).ok()).collect();
            files.push((format!("{index}{offset}-{name}.yaml"), texts.join("---\n")));
        }
    }
    files
}

/// Whether a fix may also be that the server refuses the value or the name.
fn may_be_refused(setup: &Setup, expected: &Expectation, steps: &[Step]) -> bool {
    let is_of_a_name = matches!(steps[0].condition(), Some(Condition::Name(_) | Condition::Renamed(..)));
    is_of_a_name
        || (matches!(expected, Expectation::NoCrash | Expectation::Reconciled)
            && setup.facts.baseline.is_some())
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
    let line = |(index, step): (usize, &Step)| {
        // The write follows the creation of the objects, or else the step's command.
        let number = 10 * index + usize::from(index > 0 || may_be_refused(setup, expected, steps));
        let Some(fault) = step.fault() else {
            return (*step == Step::Restart).then(|| format!("kill_operator = {{ step = {number} }}"));
        };
        let (write, occurrence) = (toml::Value::from(&*fault.write.write), fault.write.occurrence);
        let until = if fault.kind == FaultKind::Pause {
            format!(", until = {}", 10 * index + 11)
        } else {
            String::new()
        };
        Some(match fault.kind {
            FaultKind::Kill => {
                format!("kill_operator = {{ step = {number}, after = {write}, occurrence = {occurrence} }}")
            }
            kind => format!(
                "disturb_operator = {{ step = {number}, fault = {}, write = {write}, occurrence = {occurrence}{until} }}",
                json!(kind)
            ),
        })
    };
    lines.extend(steps.iter().enumerate().find_map(line));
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
fn precondition(expected: &Expectation, seen: &Observation, index: usize, steps: &[Step]) -> Vec<String> {
    let holds = |difference: &Difference| {
        let object = seen
            .snapshot
            .get(&difference.object)
            .map(|entry| super::leaves(&entry.object, &Rules::default()));
        object.unwrap_or_default().get(&difference.path) == difference.expected.as_ref()
    };
    match expected {
        Expectation::NoCrash | Expectation::Reconciled => Vec::new(),
        // After the fix, an object that two resources have shared has another name.
        Expectation::Unchanged(all) if index == 0 && matches!(steps[1], Step::AddNeighbour(_)) => {
            vec![scripts::note(&Difference { expected: None, ..all[0].widened() })]
        }
        _ if matches!(steps[1], Step::AddNeighbour(_)) => Vec::new(),
        Expectation::Unchanged(all) => {
            Vec::from_iter(all.first().filter(|_| index == 0).map(|it| scripts::note(&it.widened())))
        }
        Expectation::Like(_, all) if follows_a_reference(steps) => match &all[0] {
            first if first.is_of_existence() || index + 2 < steps.len() => Vec::new(),
            first => vec![scripts::note(&first.reversed())],
        },
        _ if steps[0].provokes_errors() => Vec::new(),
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

/// What follows from a Secret's value is another in a reproducer, which has only a placeholder for that.
fn follows_a_reference(steps: &[Step]) -> bool {
    matches!(steps.last(), Some(Step::CreateReference(_) | Step::ChangeReference(_)))
}

fn symptom(setup: &Setup, found: &Found, resource: &Value, may_be_refused: bool) -> Vec<String> {
    let steps = &found.trace.steps;
    let is_as_at_first = steps.iter().filter_map(Step::spec).count() != 2;
    let ready = setup.facts.readiness_of(&found.trace.last().resource);
    let scripts = match &found.expected {
        Expectation::Like(_, all) if follows_a_reference(steps) && !all[0].is_of_existence() => {
            vec![format!("! {}", scripts::is_as_noted(&all[0]))]
        }
        Expectation::Like(_, all) => {
            let others = all.iter().skip(1).filter(|difference| !scripts::needs_a_note(difference));
            all.iter()
                .take(1)
                .chain(others)
                .take(ASSERTED_DIFFERENCES)
                .map(|it| scripts::has_expected(it, is_as_at_first))
                .collect()
        }
        Expectation::Unchanged(all) => {
            Vec::from_iter(all.first().map(|it| scripts::is_as_noted(&it.widened())))
        }
        Expectation::AtRest(key) => vec![scripts::is_at_rest(key)],
        Expectation::Ready(key) => vec![scripts::is_ready(key, ready)],
        Expectation::NotReady => vec![format!(
            "! {{ {}; }}",
            scripts::is_ready(&ObjectKey::of(&found.trace.last().resource), ready)
        )],
        Expectation::Observed(path) => vec![scripts::is_observed(resource, path)],
        Expectation::NotMadeAgain(_) => vec![scripts::has_noted_nothing()],
        Expectation::Back(key) => vec![scripts::exists(key)],
        Expectation::Gone(keys) => keys.iter().take(ASSERTED_DIFFERENCES).map(scripts::is_gone).collect(),
        Expectation::ActedOn => vec![scripts::is_acted_on(resource)],
        Expectation::Reconciled => Vec::from_iter(
            super::status::failure(&found.trace.last().resource)
                .map(|said| scripts::status_lacks(resource, &said)),
        ),
        // The step's own command or kind-e2e.toml shows these.
        Expectation::NoCrash
        | Expectation::Effect(_)
        | Expectation::NoRollout(_)
        | Expectation::Compatible
        | Expectation::Undisturbed
        | Expectation::SameWrites => Vec::new(),
    };
    let words = secrets::scrub(&format!("{}, but {}", found.expected, found.all_seen()));
    let judged = |script: String| match &found.expected {
        Expectation::Ready(_) | Expectation::ActedOn if may_be_refused => {
            scripts::unless_turned_down(resource, &script)
        }
        _ => script,
    };
    scripts.into_iter().map(|script| scripts::or_say(&judged(script), &words)).collect()
}

/// Reproducers lie among the reports, so a Secret keeps only its keys.
fn without_secrets(mut object: Value) -> Value {
    if object["kind"] == "Secret" {
        // kubectl's annotation of the last applied configuration has the values too.
        object["metadata"]["annotations"]
            .as_object_mut()
            .into_iter()
            .for_each(|notes| notes.retain(|key, _| !key.starts_with("kubectl.")));
        let sections =
            ["data", "stringData"].map(|key| object.as_object_mut().and_then(|fields| fields.remove(key)));
        for key in sections.iter().flatten().filter_map(Value::as_object).flat_map(|section| section.keys()) {
            object["stringData"][key] = json!(value_for(key).unwrap_or(PLACEHOLDER));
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
