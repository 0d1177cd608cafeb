//! The results: target/bench.json, and the table at the end.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::{Map, Value, json};

use self::Reach::{AtLeast, AtMost};

#[derive(Clone, Copy)]
enum Reach {
    AtLeast(f64),
    AtMost(f64),
}

const KEYS: [(&str, Option<Reach>); 13] = [
    ("suite_vs_best_peer", Some(AtLeast(2.0))),
    ("suite_vs_best_peer_existing", Some(AtLeast(1.0))),
    ("verdicts_vs_fastest_peer", Some(AtLeast(1.5))),
    ("verdicts_vs_floor", Some(AtMost(1.3))),
    ("wait_requests_vs_chainsaw", Some(AtLeast(50.0))),
    ("warm_exit_vs_kubectl", Some(AtMost(0.25))),
    ("cold_vs_kind", Some(AtMost(0.65))),
    ("cold_vs_kind_same_config", None),
    ("matrix_vs_serial", Some(AtMost(0.6))),
    ("time_1000_vs_100", Some(AtMost(11.0))),
    ("peak_mb_1000", Some(AtMost(100.0))),
    ("peak_mb_secrets", Some(AtMost(200.0))),
    ("explore_seconds", None),
];

/// One value for each round, by what was measured.
pub type Samples = BTreeMap<String, Vec<f64>>;

enum Figure {
    Measured { values: Vec<f64>, from: Samples },
    Missing(&'static str),
}

pub struct Figures {
    file: PathBuf,
    by_key: BTreeMap<&'static str, Figure>,
}

impl Figures {
    /// Writes the file at once, so that no earlier figure passes for this run's.
    pub fn start(file: &Path) -> Result<Self> {
        let by_key = KEYS.into_iter().map(|(key, _)| (key, Figure::Missing("it did not run"))).collect();
        let figures = Self { file: file.to_owned(), by_key };
        figures.save().map(|()| figures)
    }

    pub fn set(&mut self, key: &'static str, values: Vec<f64>, from: Samples) {
        self.by_key.insert(key, Figure::Measured { values, from });
    }

    pub fn set_missing(&mut self, key: &'static str, why: &'static str) {
        self.by_key.insert(key, Figure::Missing(why));
    }

    /// Divides in each round the least of `over` by `under`. All the samples are kept beside the ratio.
    pub fn set_ratio(&mut self, key: &'static str, samples: &Samples, over: &[&str], under: &str) {
        if over.is_empty() {
            return self.set_missing(key, "neither chainsaw nor kubectl-kuttl is on PATH");
        }
        let least =
            |round: usize| over.iter().map(|name| samples[*name][round]).fold(f64::INFINITY, f64::min);
        let ratios = samples[under].iter().enumerate().map(|(round, value)| least(round) / value).collect();
        self.set(key, ratios, samples.clone());
    }

    pub fn save(&self) -> Result<()> {
        let entry = |figure: &Figure| match figure {
            Figure::Measured { values, from } => {
                let [median, min, max] = spread(values);
                json!({"median": median, "min": min, "max": max, "rounds": values, "from": from})
            }
            Figure::Missing(why) => json!({"median": null, "min": null, "max": null, "not_measured": why}),
        };
        let all: Map<_, _> =
            self.by_key.iter().map(|(key, figure)| ((*key).to_owned(), entry(figure))).collect();
        std::fs::create_dir_all(self.file.with_file_name(""))?;
        Ok(std::fs::write(&self.file, format!("{:#}\n", Value::Object(all)))?)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, reach) in KEYS {
            let values = match &self.by_key[key] {
                Figure::Measured { values, .. } => values,
                Figure::Missing(why) => {
                    writeln!(f, "{key:28} not measured: {why}")?;
                    continue;
                }
            };
            let [median, ..] = spread(values);
            let verdict = |is_reached| if is_reached { "reached" } else { "MISSED" };
            let goal = match reach {
                Some(AtLeast(bound)) => format!("; at least {bound}: {}", verdict(median >= bound)),
                Some(AtMost(bound)) => format!("; at most {bound}: {}", verdict(median <= bound)),
                None => String::new(),
            };
            writeln!(f, "{key:28} {}{goal}", shown(values))?;
        }
        writeln!(f, "Written to {}", self.file.display())
    }
}

pub fn shown(values: &[f64]) -> String {
    let [median, min, max] = spread(values);
    format!("{median:.2} ({min:.2} to {max:.2})")
}

/// The median, the least and the greatest.
fn spread(values: &[f64]) -> [f64; 3] {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    [f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)]), sorted[0], sorted[last]]
}
