//! Keeps the source in its layers. docs/architecture.md describes them.

use std::{collections::BTreeSet, path::PathBuf};

use proc_macro2::{TokenStream, TokenTree};

use crate::sandbox::REPOSITORY;

crate::trials![
    a_folder_imports_only_from_earlier_layers,
    some_names_are_known_to_their_own_folders_alone,
    every_form_of_import_is_seen,
];

/// A folder may import from those before it.
const LAYERS: [&str; 21] = [
    "version",
    "deadline",
    "output",
    "manifest",
    "config",
    "tools",
    "engine",
    "api",
    "cluster",
    "observe",
    "operator",
    "case",
    "report",
    "run",
    "schema",
    "trial",
    "checks",
    "suites",
    "kuttl",
    "frameworks",
    "cli",
];

/// The first folder must not import the second, although that is an earlier layer.
const FORBIDDEN: [(&str, &str); 15] = [
    ("api", "engine"),
    ("observe", "cluster"),
    ("report", "case"),
    ("report", "cluster"),
    ("kuttl", "run"),
    ("kuttl", "report"),
    ("kuttl", "engine"),
    ("run", "engine"),
    ("frameworks", "run"),
    ("schema", "api"),
    ("schema", "cluster"),
    ("trial", "run"),
    ("checks", "run"),
    ("checks", "api"),
    ("checks", "cluster"),
];

fn a_folder_imports_only_from_earlier_layers() {
    let mut wrong = Vec::new();
    for (folder, path, tokens) in sources() {
        let layer = LAYERS.iter().position(|name| *name == folder).expect("add the folder to LAYERS");
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        for import in imports(tokens, depth) {
            if !LAYERS[..=layer].contains(&&*import) || FORBIDDEN.contains(&(&folder, &import)) {
                wrong.push(format!("{} imports {import}", path.display()));
            }
        }
    }
    assert_eq!(wrong, Vec::<String>::new());
}

fn some_names_are_known_to_their_own_folders_alone() {
    let owners: [(&str, &[&str]); 5] = [
        ("scope", &["operator", "case", "run", "trial", "output", "api", "deadline"]),
        ("ProviderName", &["config", "cluster", "cli"]),
        ("kuttl", &["config", "kuttl", "cli"]),
        ("\"docker\"", &["engine"]),
        ("\"podman\"", &["engine"]),
    ];
    for (name, owners) in owners {
        let has_it = |tokens: &TokenStream| flat(tokens.clone()).iter().any(|token| token == name);
        let users: BTreeSet<_> =
            sources().filter(|(.., tokens)| has_it(tokens)).map(|(folder, ..)| folder).collect();
        assert!(
            !users.is_empty() && users.iter().all(|user| owners.contains(&&**user)),
            "{name} is in {users:?}"
        );
    }
}

fn every_form_of_import_is_seen() {
    let code = "use crate::{a::{x, y}, b}; pub(crate) fn f() { crate::c::g(); super::super::d::g(); super::near(); }";
    assert_eq!(imports(code.parse().unwrap(), 2), ["a", "b", "c", "d"]);
}

/// Each file in a folder of `src`: that folder, the path from `src`, and its tokens.
fn sources() -> impl Iterator<Item = (String, PathBuf, TokenStream)> {
    let root = PathBuf::from(REPOSITORY).join("src");
    let files = glob::glob(&format!("{}/*/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()))).unwrap();
    files.map(move |file| {
        let file = file.unwrap();
        let path = file.strip_prefix(&root).unwrap().to_owned();
        let folder = path.iter().next().unwrap().to_str().unwrap().to_owned();
        (folder, path, std::fs::read_to_string(&file).unwrap().parse().unwrap())
    })
}

/// The top-level modules that a file names. `depth` is how many `super`s lead from it to the crate's root.
fn imports(tokens: TokenStream, depth: usize) -> Vec<String> {
    let (tokens, mut found) = (flat(tokens), Vec::new());
    let roots = [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)];
    for (start, root) in (0..tokens.len()).flat_map(|start| roots.iter().map(move |root| (start, root))) {
        if !tokens[start..].iter().take(root.len()).eq(root) {
            continue;
        }
        let (mut nesting, rest) = (0, &tokens[start + root.len() - 1..]);
        for pair in rest.windows(2) {
            nesting += i32::from(pair[1] == "(") - i32::from(pair[1] == ")");
            let starts_a_path = nesting == 0 || (nesting == 1 && matches!(&*pair[0], "(" | ","));
            found
                .extend((starts_a_path && pair[1].starts_with(char::is_alphabetic)).then(|| pair[1].clone()));
            if nesting == 0 {
                break;
            }
        }
    }
    found
}

/// The tokens as text, with every kind of bracket as `(` and `)`.
fn flat(tokens: TokenStream) -> Vec<String> {
    let spread = |token| match token {
        TokenTree::Group(group) => {
            [vec!["(".to_owned()], flat(group.stream()), vec![")".to_owned()]].concat()
        }
        other => vec![other.to_string()],
    };
    tokens.into_iter().flat_map(spread).collect()
}
