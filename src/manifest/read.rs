//! Parses YAML and JSON manifests into objects, as kubectl does.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use serde_json::Value;

use super::{
    ObjectKey, read_text,
    yaml::{self, Parsed},
};

/// An object, and the number of the line at which its document begins.
pub(crate) type Numbered = (usize, Value);

/// The documents of a YAML or JSON text, without the empty ones.
pub(crate) fn documents(text: &str) -> Result<Vec<Value>> {
    strictly(text).map(without_lines)
}

/// Reads objects as leniently as Helm and kuttl do: a name is optional, and the last duplicate key wins.
/// The error for a duplicate key is returned beside the objects, for use as a warning.
pub(crate) fn loose_objects(text: &str) -> Result<(Vec<Value>, Option<Error>)> {
    numbered_objects(text).map(|(objects, duplicate)| (without_lines(objects), duplicate))
}

/// Like [`loose_objects`], with the line of each object.
pub(crate) fn numbered_objects(text: &str) -> Result<(Vec<Numbered>, Option<Error>)> {
    let Parsed { documents, duplicate } = yaml::parse(text)?;
    Ok((spread_all(documents, false)?, duplicate))
}

fn strictly(text: &str) -> Result<Vec<Numbered>> {
    let Parsed { documents, duplicate } = yaml::parse(text)?;
    duplicate.map_or(Ok(documents), Err)
}

fn without_lines(objects: Vec<Numbered>) -> Vec<Value> {
    objects.into_iter().map(|(_, object)| object).collect()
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

/// Whether an object's kind is one of Kubernetes' own, and not a custom resource.
pub(crate) fn is_built_in(object: &Value) -> bool {
    let group = ObjectKey::of(object).group;
    // Add-ons such as the Gateway API have groups below these, as in `gateway.networking.k8s.io`.
    let own = "admissionregistration apiextensions apiregistration certificates coordination discovery events \
        flowcontrol.apiserver networking node rbac.authorization resource scheduling storage";
    !group.contains('.')
        || group.strip_suffix(".k8s.io").is_some_and(|name| own.split(' ').any(|own| own == name))
}

/// Removes what ties an object that `kubectl get` has saved to the cluster that it came from.
pub(crate) fn drop_server_metadata(object: &mut Value) {
    let keys = ["resourceVersion", "uid", "generation", "creationTimestamp", "managedFields", "selfLink"];
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Whether a path is what Emacs (`.#NAME`) or macOS (`._NAME`) leaves beside a file.
pub(crate) fn is_editor_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.', b'#' | b'_', ..]))
}

fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        let is_manifest = path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
        if is_manifest && !is_editor_file(&path) && !path.is_dir() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn objects_or_none(text: &str) -> Result<Vec<Value>> {
    let mut objects = without_lines(spread_all(strictly(text)?, true)?);
    objects.iter_mut().for_each(drop_server_metadata);
    Ok(objects)
}

fn spread_all(documents: Vec<Numbered>, needs_name: bool) -> Result<Vec<Numbered>> {
    let mut all = Vec::new();
    for (index, (line, document)) in documents.into_iter().enumerate() {
        let mut objects = Vec::new();
        spread(document, needs_name, &mut objects)
            .with_context(|| format!("line {line}, document {}", index + 1))?;
        all.extend(objects.into_iter().map(|object| (line, object)));
    }
    Ok(all)
}

fn spread(mut document: Value, needs_name: bool, objects: &mut Vec<Value>) -> Result<()> {
    for key in ["apiVersion", "kind"] {
        ensure!(document[key].is_string(), "`{key}` is missing; every Kubernetes object needs it");
    }
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    if let Some(items) = document.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list) {
        return items.drain(..).try_for_each(|item| spread(item, needs_name, objects));
    }
    // To Kubernetes, an empty namespace is the same as none.
    if let Some(metadata) = document.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, value| key != "namespace" || !(value.is_null() || value == ""));
    }
    let metadata = &document["metadata"];
    ensure!(
        !needs_name || metadata["name"].is_string() || metadata["generateName"].is_string(),
        "the {} needs `metadata.name`, as text",
        document["kind"]
    );
    // The words in a file are not public: a test's own script may hold the password that it sets.
    if document["kind"] == "Secret" {
        crate::output::secrets::learn(&document);
    }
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
    fn odd_spellings_are_read_as_kubectl_reads_them() {
        let remarks = "# a remark\n".repeat(100);
        let text = format!(
            "commit: 41e7302\nplain: 089\non: 1e3\nday: 2024-01-02\ndata:\n{remarks}  a: &a 1\nb: [{}]",
            "*a,".repeat(150)
        );
        let expected = json!({"commit": "41e7302", "plain": 89, "true": 1000, "day": "2024-01-02", "data": {"a": 1}, "b": vec![1; 150]});
        assert_eq!(documents(&text).unwrap(), [expected]);
        assert_eq!(documents("{\"a\": 1}\n{\"a\": 2}").unwrap(), [json!({"a": 1}), json!({"a": 2})]);
    }

    #[test]
    fn an_object_has_its_line_and_no_empty_namespace() {
        let text = format!("# a remark\n{POD}---\n\n{}", POD.replace("name: a", "name: a, namespace: ''"));
        let (objects, _) = numbered_objects(&text).unwrap();
        assert_eq!(objects, [(2, objects[0].1.clone()), (7, objects[0].1.clone())]);
    }

    #[test]
    fn empty_documents_vanish_and_lists_spread() {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}});
        let list = json!({"apiVersion": "v1", "kind": "List", "items": [pod, pod]});
        let text = format!("---\n# nothing\n---\n{POD}---\n---\n{list}\n");
        assert_eq!(objects(&text).unwrap(), [pod.clone(), pod.clone(), pod]);
    }

    #[test]
    fn an_editors_files_and_a_servers_metadata_are_passed_over() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(
            dir.path().join("a.yaml"),
            POD.replace("name: a", "name: a, uid: x, resourceVersion: '4'"),
        )
        .unwrap();
        std::fs::write(dir.path().join("._a.yaml"), b"\0\x05\x16\x07\xff").unwrap();
        std::os::unix::fs::symlink("me@here.42", dir.path().join(".#a.yaml")).unwrap();
        assert_eq!(read_objects(dir.path()).unwrap(), documents(POD).unwrap());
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
