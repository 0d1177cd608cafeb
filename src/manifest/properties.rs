//! Seeded property tests of the reader and the matchers.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{documents, loose_objects, matches, matches_in_order, objects, read_text};

/// Generates random strings, and strings that YAML would misread without quotes.
fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        prop::sample::select(
            &["yes", "No", "0644", "1.30", "null", "~", "", "a\n---\nb\n", "é: #", "<<"][..]
        )
        .prop_map(str::to_owned),
        "[ -~é]{0,12}",
    ]
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 1..4).prop_map(Value::from),
            prop::collection::btree_map("k[a-z]{0,3}", inner, 1..4).prop_map(|fields| json!(fields)),
        ]
    })
}

fn object() -> impl Strategy<Value = Value> {
    value().prop_map(
        |spec| json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": spec}),
    )
}

/// Block YAML as a person might write it, with the spellings of YAML 1.1.
fn by_hand(value: &Value, indent: usize) -> String {
    let pad = " ".repeat(indent);
    match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| format!("\n{pad}{key}: {}", by_hand(field, indent + 2)))
            .collect(),
        Value::Array(items) => {
            items.iter().map(|item| format!("\n{pad}- {}", by_hand(item, indent + 2))).collect()
        }
        Value::Bool(is) => (if *is { "yes" } else { "off # a remark" }).to_owned(),
        Value::Number(number) => {
            number.as_u64().map_or(format!("{number}.0"), |number| format!("0{number:o}"))
        }
        Value::String(text) if text.ends_with('\n') => {
            text.lines().fold("|".to_owned(), |block, line| format!("{block}\n{pad}{line}"))
        }
        other => other.to_string(),
    }
}

/// Copies `value`, keeping the first key of each map and the other keys that `keep` picks.
fn thinned(value: &Value, keep: &mut impl FnMut() -> bool) -> Value {
    match value {
        Value::Object(fields) => {
            let kept: Vec<_> = fields.iter().enumerate().filter(|(index, _)| *index == 0 || keep()).collect();
            kept.into_iter().map(|(_, (key, field))| (key.clone(), thinned(field, keep))).collect()
        }
        Value::Array(items) => items.iter().map(|item| thinned(item, keep)).collect(),
        leaf => leaf.clone(),
    }
}

fn spoil_first_leaf(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().take(1).for_each(spoil_first_leaf),
        Value::Array(items) => spoil_first_leaf(&mut items[0]),
        leaf => *leaf = json!("in no generated value"),
    }
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_way_to_save_objects_reads_the_same(all in prop::collection::vec(object(), 1..3), form in 0..4, mark: bool, crlf: bool) {
        let each = |write: fn(&Value) -> String| all.iter().map(|object| format!("---\n# remark\n---\n{}\n", write(object))).collect::<String>();
        let mut text = match form {
            0 => each(|object| by_hand(object, 0)),
            1 => each(|object| format!("{object:#}")),
            2 => by_hand(&json!({"apiVersion": "v1", "kind": "List", "items": all}), 0) + "\n",
            _ => each(|object| format!("<<: &base {object}\nspec: {}", object["spec"])),
        };
        if crlf {
            text = text.replace('\n', "\r\n");
        }
        let file = tempfile::Builder::new().prefix("mon dépôt ").tempfile().unwrap();
        std::fs::write(&file, format!("{}{text}", if mark { "\u{feff}" } else { "" })).unwrap();
        let read = read_text(file.path()).unwrap();
        prop_assert_eq!(&objects(&read).unwrap(), &all);
        prop_assert_eq!(&loose_objects(&read).unwrap().0, &all);
    }

    #[test]
    fn any_text_is_read_or_refused(text in "[-a&*:<|>!%'\"\\[\\]{},# \n\t]{0,40}") {
        // The strict reader accepts exactly the texts that the loose one reads without a warning.
        let strict = objects(&text).ok();
        let loose = loose_objects(&text).ok().filter(|(objects, complaint)| !objects.is_empty() && complaint.is_none());
        prop_assert_eq!(strict, loose.map(|(objects, _)| objects));
    }

    #[test]
    fn a_part_matches_until_one_leaf_is_wrong(actual in value(), picks in prop::collection::vec(any::<bool>(), 8)) {
        let mut picks = picks.into_iter().cycle();
        let mut pattern = thinned(&actual, &mut || picks.next().unwrap());
        prop_assert_eq!((matches(&pattern, &actual), matches_in_order(&pattern, &actual)), (Ok(()), Ok(())));
        spoil_first_leaf(&mut pattern);
        prop_assert!(matches(&pattern, &actual).is_err());
        prop_assert!(matches_in_order(&pattern, &actual).unwrap_err().to_string().contains("in no generated value"));
    }

    #[test]
    fn only_kuttls_rules_mind_a_lists_order_and_length(items in prop::collection::btree_set(any::<i32>(), 2..5)) {
        let (actual, reversed) = (json!(items), json!(items.iter().rev().collect::<Vec<_>>()));
        for pattern in [reversed, json!([items.first()])] {
            prop_assert!(matches(&pattern, &actual).is_ok() && matches_in_order(&pattern, &actual).is_err());
        }
    }
}

#[test]
fn past_a_limit_comes_a_refusal() {
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (text, limit) in [
        (format!("a0: &a0 x\n{bomb}"), "more than 1,000,000 nodes"),
        ("[".repeat(200) + &"]".repeat(200), "more than 128 levels"),
        ("[".repeat(100_000), "line 1"),
        ("---\na: 1\n".repeat(10_001), "more than 10,000 documents"),
    ] {
        for error in [documents(&text).unwrap_err(), loose_objects(&text).unwrap_err()] {
            assert!(format!("{error:#}").contains(limit), "{error:#}");
        }
    }
    let endless = format!("{:#}", read_text("/dev/zero".as_ref()).unwrap_err());
    assert!(endless.contains("/dev/zero: it is a device") && endless.contains("32 MiB"), "{endless}");
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(33 << 20).unwrap();
    assert!(format!("{:#}", read_text(file.path()).unwrap_err()).contains("larger than 32 MiB"));
}
