//! Parses YAML and JSON manifests into objects, as kubectl does.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

use super::read_text;

/// The documents of a YAML or JSON text, without the empty ones.
pub(crate) fn documents(text: &str) -> Result<Vec<Value>> {
    parse(text, DuplicateKeyPolicy::Error)
}

/// Reads objects as leniently as Helm and kuttl do: a name is optional, and the last duplicate key wins.
/// The error for a duplicate key is returned beside the objects, for use as a warning.
pub(crate) fn loose_objects(text: &str) -> Result<(Vec<Value>, Option<Error>)> {
    match documents(text) {
        Ok(documents) => Ok((spread_all(documents, false)?, None)),
        Err(complaint) => {
            Ok((spread_all(parse(text, DuplicateKeyPolicy::LastWins)?, false)?, Some(complaint)))
        }
    }
}

/// Runs `work` on a 64 MiB stack, because deeply nested YAML overflows the default one in a debug build.
///
/// Each outermost call starts a thread, so wrap the reading of many files in one call.
pub(crate) fn with_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread_local!(static IS_DEEP: Cell<bool> = const { Cell::new(false) });
    if IS_DEEP.get() {
        return work();
    }
    let secrets = crate::output::secrets::Secrets::current();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, || {
            IS_DEEP.set(true);
            secrets.attach();
            work()
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Value>> {
    with_large_stack(|| parse_here(text, duplicate_keys))
}

fn parse_here(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        // kubectl reads YAML 1.1, where `defaultMode: 0644` is octal.
        legacy_octal_numbers: true,
        duplicate_keys: duplicate_keys,
        // A snippet in the error could show a Secret value that is not yet registered for redaction.
        with_snippet: !text.contains("Secret"),
        budget: serde_saphyr::budget! { max_depth: 128, max_documents: 10_000, max_nodes: 1_000_000 },
    };
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| anyhow!("{error}"))?;
    documents.retain(|document| !document.is_null());
    documents.iter_mut().for_each(make_whole_numbers);
    Ok(documents)
}

/// Turns floats such as `1.0` and `1e3` into integers, because kubectl sends them that way.
fn make_whole_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().and_then(|float| float.to_string().parse::<i64>().ok()) {
                *number = whole.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(make_whole_numbers),
        _ => {}
    }
}

/// The Kubernetes objects in a text, with each `List` expanded. A text with no object is an error.
pub(crate) fn objects(text: &str) -> Result<Vec<Value>> {
    let objects = objects_or_none(text)?;
    ensure!(!objects.is_empty(), "it holds no Kubernetes object");
    Ok(objects)
}

/// The objects in a file, or in the YAML and JSON files of a folder in name order.
pub(crate) fn read_objects(path: &Path) -> Result<Vec<Value>> {
    let files = if path.is_dir() { manifests_in(path)? } else { vec![path.to_owned()] };
    let mut objects = Vec::new();
    for file in files {
        ensure!(
            file.file_stem().is_none_or(|stem| stem != "kustomization"),
            "{} is for kustomize; name its folder in operator.kustomize",
            file.display()
        );
        let text = read_text(&file)?;
        let advice = if text.contains("{{") { " (a chart belongs in operator.helm)" } else { "" };
        objects.extend(objects_or_none(&text).with_context(|| format!("in {}{advice}", file.display()))?);
    }
    ensure!(!objects.is_empty(), "{} holds no Kubernetes object", path.display());
    Ok(objects)
}

/// Names an object for messages, as in `Pod web`.
pub(crate) fn describe(object: &Value) -> String {
    let name = object["metadata"]["name"].as_str().or(object["metadata"]["generateName"].as_str());
    format!("{} {}", object["kind"].as_str().unwrap_or("object"), name.unwrap_or("without a name"))
}

fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn objects_or_none(text: &str) -> Result<Vec<Value>> {
    spread_all(documents(text)?, true)
}

fn spread_all(documents: Vec<Value>, needs_name: bool) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (index, document) in documents.into_iter().enumerate() {
        spread(document, needs_name, &mut objects).with_context(|| format!("document {}", index + 1))?;
    }
    Ok(objects)
}

fn spread(mut document: Value, needs_name: bool, objects: &mut Vec<Value>) -> Result<()> {
    for key in ["apiVersion", "kind"] {
        ensure!(document[key].is_string(), "`{key}` is missing; every Kubernetes object needs it");
    }
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    if let Some(items) = document.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list) {
        return items.drain(..).try_for_each(|item| spread(item, needs_name, objects));
    }
    let metadata = &document["metadata"];
    ensure!(
        !needs_name || metadata["name"].is_string() || metadata["generateName"].is_string(),
        "the {} needs `metadata.name`, as text",
        document["kind"]
    );
    crate::output::secrets::learn(&document);
    objects.push(document);
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n";

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let text = "base: &b {mode: 0644}\nuse: {<<: *b, net: yes, word: 'yes'}\ntext: |\n  a\n  ---\n  b\n";
        let document = &documents(text).unwrap()[0];
        assert_eq!(document["use"], json!({"mode": 420, "net": true, "word": "yes"}));
        assert_eq!(document["text"], "a\n---\nb\n");
    }

    #[test]
    fn empty_documents_vanish_and_lists_spread() {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}});
        let list = json!({"apiVersion": "v1", "kind": "List", "items": [pod, pod]});
        let text = format!("---\n# nothing\n---\n{POD}---\n---\n{list}\n");
        assert_eq!(objects(&text).unwrap(), [pod.clone(), pod.clone(), pod]);
    }

    #[test]
    fn a_mistake_in_a_secret_shows_no_value() {
        let error =
            objects("kind: Secret\nstringData:\n  a: hunter2\n  a: hunter3\n").unwrap_err().to_string();
        assert!(error.contains("line 4") && !error.contains("hunter"), "{error}");
    }

    #[test]
    fn bad_manifests_name_the_cause() {
        for (text, cause) in [
            ("# nothing\n".to_owned(), "no Kubernetes object"),
            (format!("{POD}---\nkind: Pod\n"), "document 2: `apiVersion` is missing"),
            (format!("{POD}kind: Pod\n"), "line 4"),
            ("apiVersion: v1\nkind: Pod\n".to_owned(), "metadata.name"),
            ("just text".to_owned(), "`apiVersion` is missing"),
        ] {
            let error = format!("{:#}", objects(&text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
