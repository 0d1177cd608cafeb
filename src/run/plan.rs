//! From suites and filters to the list of cases to run. It has no side effects.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::{
    case::{Case, Suite, SuiteHooks},
    config::{Project, Selection, Settings},
    manifest::nearest,
    output::Warning,
    report::ShardOf,
    tools::cache::fingerprint,
};

pub(super) struct Plan {
    /// The selected cases, sorted by name. Each name has the form `suite::case`.
    pub cases: Vec<Arc<Case>>,
    pub filtered_out: Vec<String>,
    /// The suites that have a set-up, fixtures or a teardown, each with its name.
    pub hooks: Vec<(String, SuiteHooks)>,
    pub shard: Option<ShardOf>,
    /// The warnings about the settings and the suites. Each case has its own.
    pub warnings: Vec<Warning>,
}

impl Plan {
    pub fn new(suites: Vec<Suite>, settings: &Settings) -> Result<Self> {
        let (project, selection, mut warnings) =
            (&*settings.project, &settings.selection, settings.warnings.clone());
        let readers = suites.iter().filter(|suite| !suite.sources.is_empty());
        project.check_suite_tables(&readers.map(|suite| suite.name.as_str()).collect::<Vec<_>>())?;

        project.check_listed_suites(&suites.iter().map(|suite| suite.name.as_str()).collect::<Vec<_>>())?;
        let (mut all, mut hooks, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for mut suite in suites {
            let cases = take_cases(&mut suite, project)?;
            if !settings.includes(&suite.name) {
                left_out.push(suite.name);
                continue;
            }
            all.extend(cases);
            warnings.append(&mut suite.warnings);
            if !suite.hooks.is_empty() {
                hooks.push((suite.name, suite.hooks));
            }
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        let mut seen = HashSet::new();
        if let Some(twice) = all.iter().find(|case| !seen.insert(&case.name)) {
            bail!("two cases are named {}; rename one", twice.name);
        }

        let selected = select(&all, selection).map_err(|error| match &left_out[..] {
[] => error,
[first, ..] => anyhow!("{error}\n`suites` in e2e.toml leaves out {}. A filter that begins like `{first}::` adds its suite.", left_out.join(", ")),
})?;
        let shard = selection.shard.map(|shard| ShardOf { shard, selection: fingerprint(&selected) });
        let is_ours = |case: &Case| {
            selected.binary_search(&case.name).is_ok()
                && selection.shard.is_none_or(|shard| shard.holds(&case.name))
        };
        let (cases, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_ours);
        let refusals =
            cases.iter().filter_map(|case| Some(format!("{}: {:#}", case.name, case.refusal.as_ref()?)));
        let refusals = refusals.collect::<Vec<_>>().join("\n");
        ensure!(
            selection.list || refusals.is_empty(),
            "{refusals}\nTo run the other cases, add --skip with these names."
        );
        let filtered_out = others.into_iter().map(|case| case.name).collect();
        Ok(Self { cases: cases.into_iter().map(Arc::new).collect(), filtered_out, hooks, shard, warnings })
    }

    /// The warnings about the settings, the suites and the selected cases.
    pub fn all_warnings(&self) -> impl Iterator<Item = Warning> {
        let of_cases = self
            .cases
            .iter()
            .flat_map(|case| case.warnings.iter().map(|warning| warning.clone().of(&case.name)));
        self.warnings.iter().cloned().chain(of_cases)
    }
}

fn take_cases(suite: &mut Suite, project: &Project) -> Result<Vec<Case>> {
    let mut cases = std::mem::take(&mut suite.cases);
    for source in suite.sources.drain(..) {
        cases.extend(source(&suite.name, project).with_context(|| format!("[suite.{}]", suite.name))?);
    }
    ensure!(
        !cases.is_empty() || suite.may_be_empty,
        "the suite {} has no cases; add one, or leave the suite out",
        suite.name
    );
    for case in &mut cases {
        for name in [&suite.name, &case.name] {
            let is_plain =
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            ensure!(
                is_plain || case.policy.allows_any_name,
                "the name {name:?} must consist of letters, digits, `_`, `-` and `.`"
            );
        }
        case.name = format!("{}::{}", suite.name, case.name);
        if let Some(mistake) = case.mistakes.pop() {
            return Err(mistake.context(case.name.clone()));
        }
    }
    Ok(cases)
}

fn select(all: &[Case], selection: &Selection) -> Result<Vec<String>> {
    let matches = |case: &Case, filter: &String| {
        if selection.exact { case.name == *filter } else { case.name.contains(filter) }
    };
    // Each filter must match a case, or a misspelt one among several would go unnoticed.
    if let Some(filter) =
        selection.filters.iter().find(|filter| !all.iter().any(|case| matches(case, filter)))
    {
        let names = nearest(filter, all.iter().map(|case| case.name.as_str()), 3);
        bail!("the filter {filter:?} matches no case. The nearest names:\n    {}", names.join("\n    "));
    }
    let selected: Vec<_> = all
        .iter()
        .filter(|case| {
            selection.filters.is_empty() || selection.filters.iter().any(|filter| matches(case, filter))
        })
        .filter(|case| !selection.skip.iter().any(|filter| matches(case, filter)))
        .filter(|case| case.slow || !selection.ignored)
        .map(|case| case.name.clone())
        .collect();
    ensure!(
        selection.list || !selected.is_empty(),
        "no case is left to run; check --skip and --ignored against --list"
    );
    Ok(selected)
}
