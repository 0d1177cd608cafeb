//! Our reader against kubectl's, on generated YAML. `YAML_SEED` picks other files.
//!
//! With `YAML_FOLDER`, the YAML files in and below that folder are compared too.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

crate::trials![what_kubectl_reads_we_read_alike];

const FILES: usize = 1000;
const SCALARS: &str = "y N yes Off on TRUE tRUE null Null ~ nULL 0 -0 +1 007 0644 089 0o17 0O17 0x1F -0x1f 0b101 0b-1 \
    1_000 _1 1__ 1.0 1. .5 -.5 +.5 .5_0 1e3 1E-3 1e+30 41e7302 1e400 1e-400 1.30 1.2.3 12:30 190:20:30 2024-01-02 \
    2024-01-02T03:04:05Z 9223372036854775807 9223372036854775808 18446744073709551616 -9223372036854775809 \
    inf -inf +infinity nan .e3 0x 1e é a:b a#b -a ?a = << 100Mi 0.1 123456789.125 0.00001 3000000000.0";
const QUOTED: [&str; 12] = [
    "'it''s'",
    "'yes'",
    r#""a\tb\x41\u00e9\e\0\_""#,
    r#""\U0001F600""#,
    "!!str 1",
    "!!int '12'",
    "!!float 1",
    "!!binary aGk=",
    "!mine 12",
    "! 12",
    "!!null ~",
    "\"\"",
];

fn what_kubectl_reads_we_read_alike() {
    let (sandbox, seed) =
        (Sandbox::new(), std::env::var("YAML_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let mut random = Rng::with_seed(seed);
    let mut texts: Vec<_> =
        (0..FILES).map(|index| (format!("file {index}"), file(&mut random).into_bytes())).collect();
    if let Ok(folder) = std::env::var("YAML_FOLDER") {
        let paths =
            glob::glob(&format!("{folder}/**/*.y*ml")).unwrap().flatten().filter(|path| path.is_file());
        texts.extend(paths.map(|path| (path.display().to_string(), std::fs::read(path).unwrap())));
    }
    let files: Vec<_> = (0..texts.len()).map(|index| format!("{index}.yaml")).collect();
    files
        .iter()
        .zip(&texts)
        .for_each(|(file, (_, text))| std::fs::write(sandbox.path.join(file), text).unwrap());

    // The cluster is there only to provide a kubectl. Removing a label that is absent changes nothing.
    sandbox.run("run --provider bare gates::old --keep").exits(0);
    let script = "for f in *.yaml; do kubectl label --local -f $f absent- -o json >$f.theirs 2>/dev/null || rm $f.theirs; done";
    sandbox.run(&format!("exec -- sh -c '{script}'")).exits(0);
    sandbox
        .write("e2e.toml", &format!("[suite.reader]\nfiles = {}", json!(files)))
        .run("run --list reader")
        .exits(0);

    let (mut counts, mut different) = ([[0; 2]; 2], Vec::new());
    for (index, (file, (title, text))) in files.iter().zip(&texts).enumerate() {
        let Ok(theirs) = std::fs::read_to_string(sandbox.path.join(format!("{file}.theirs"))) else {
            continue;
        };
        let theirs: Vec<Value> =
            serde_json::Deserializer::from_str(&theirs).into_iter().map(Result::unwrap).collect();
        // A file such as a kustomization can be labelled, but not applied.
        if theirs.iter().any(|object| {
            object["metadata"]["name"].is_null() && object["metadata"]["generateName"].is_null()
        }) {
            continue;
        }
        let ours: Value = serde_json::from_str(&sandbox.read(&format!("{file}.ours"))).unwrap();
        let [taken, objects] = &mut counts[usize::from(index >= FILES)];
        (*taken, *objects) = (*taken + usize::from(!theirs.is_empty()), *objects + theirs.len());
        let (theirs, ours) = (comparable(json!(theirs), 0), comparable(ours, 0));
        if theirs != ours && theirs != json!([]) {
            let difference = if ours.is_string() { ours } else { json!(json_patch::diff(&ours, &theirs)) };
            let text = if index < FILES { String::from_utf8_lossy(text) } else { "".into() };
            different.push(format!("{title}: {difference}\n{text}"));
        }
    }
    println!(
        "seed {seed}; files that kubectl takes, and their objects: generated {:?}, real {:?}",
        counts[0], counts[1]
    );
    assert!(counts[0][0] > FILES / 2, "kubectl takes only {} files", counts[0][0]);
    assert!(
        different.is_empty(),
        "{} differ:\n{}",
        different.len(),
        different[..different.len().min(25)].join("\n")
    );
}

/// Go prints a large float with no exponent. `label` rewrites empty labels, and we drop an empty namespace.
fn comparable(value: Value, depth: usize) -> Value {
    let is_unset = |(key, field): &(String, Value)| {
        depth == 2
            && matches!(&**key, "labels" | "namespace")
            && (field.is_null() || *field == json!({}) || field == "")
    };
    match value {
        Value::Number(number) if !number.is_i64() => json!(number.as_f64()),
        Value::Array(items) => items.into_iter().map(|item| comparable(item, depth + 1)).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .filter(|field| !is_unset(field))
            .map(|(key, field)| (key, comparable(field, depth + 1)))
            .collect(),
        other => other,
    }
}

fn file(random: &mut Rng) -> String {
    let document = |index| {
        let base = format!("base: &base {{k0: {}, k1: 1}}\nother: &other {{k1: 2, k9: 3}}", scalar(random));
        format!(
            "apiVersion: v1\nkind: Thing\nmetadata: {{name: a{index}}}\n{base}\nspec:{}\n",
            node(random, 2)
        )
    };
    let documents: Vec<_> = (0..2).map(document).collect();
    let text =
        documents.join(["---\n", "--- # next\n", "---\n# nothing\n---\n", "...\n---\n"][random.usize(..4)]);
    if random.u8(..8) == 0 { text.replace('\n', "\r\n") } else { text }
}

/// What follows a key or a dash.
fn node(random: &mut Rng, indent: usize) -> String {
    let pad = format!("\n{}", " ".repeat(indent));
    match random.u8(if indent == 2 {
        0..1
    } else if indent > 4 {
        2..12
    } else {
        0..12
    }) {
        0 => {
            let (odd, merge) = (random.usize(..12), random.usize(..8));
            let mut text = format!("{pad}# remark").repeat(random.usize(..2) * random.usize(..50));
            for index in 0..random.usize(1..5) {
                text += &if index == merge {
                    format!("{pad}<<: {}", ["*base", "[*other, *base]"][random.usize(..2)])
                } else {
                    String::new()
                };
                let key = if index == odd { scalar(random) } else { format!("k{index}") };
                text += &format!("{pad}{key}:{}", node(random, indent + 2));
            }
            text
        }
        1 => (0..random.usize(1..4)).map(|_| format!("{pad}-{}", node(random, indent + 2))).collect(),
        2 => format!(" [{}, {{a: {}}},{pad}{} ]", scalar(random), scalar(random), scalar(random)),
        3 => {
            let header = ["|", "|-", "|+", ">", ">-", ">+"][random.usize(..6)];
            format!(" {header}{pad}a: 1{pad}{pad}  # deeper{pad}--- b\t{}", "\n".repeat(random.usize(..3)))
        }
        4 => [
            format!(" two{pad}lines"),
            format!(" \"a\\{pad}b{pad}{pad}c\""),
            " *base".to_owned(),
            String::new(),
        ][random.usize(..4)]
        .clone(),
        _ => format!(" {}{}", scalar(random), ["", " # remark", "\t"][random.usize(..3)]),
    }
}

fn scalar(random: &mut Rng) -> String {
    match random.u8(..6) {
        0 => QUOTED[random.usize(..QUOTED.len())].to_owned(),
        1 | 2 => (0..random.usize(2..6))
            .map(|_| random.choice("000112789+-._eExob".chars().collect::<Vec<_>>()).unwrap())
            .collect(),
        _ => random.choice(SCALARS.split_whitespace().collect::<Vec<_>>()).unwrap().to_owned(),
    }
}
