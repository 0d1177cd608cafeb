//! From suites and filters to the list of cases to run. It has no side effects.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use crate::{
    case::{Case, Suite, SuiteHooks},
    cluster::capabilities_of,
    config::{Selection, Settings, Shard, is_plain_name},
    manifest::nearest,
    output::{MustCheck, Warning},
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
    pub must_check: MustCheck,
    /// The user has picked the cases, or has skipped one that tests the operator.
    is_narrowed: bool,
    /// The warnings about the settings and the suites. Each case has its own.
    pub warnings: Vec<Warning>,
}

impl Plan {
    pub fn new(suites: Vec<Suite>, settings: &Settings) -> Result<Self> {
        let (project, selection, mut warnings) =
            (&*settings.project, &settings.selection, settings.warnings.clone());
        let readers = suites.iter().filter(|suite| !suite.sources.is_empty());
        project.check_suite_tables(&readers.map(|suite| suite.name.as_str()).collect_vec())?;
        project.check_listed_suites(&suites.iter().map(|suite| suite.name.as_str()).collect_vec())?;

        let (mut all, mut hooks, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for mut suite in suites {
            let cases = take_cases(&mut suite, settings)?;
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
        if let Some(twice) = all.iter().duplicates_by(|case| &case.name).next() {
            bail!("two cases are named {}; rename one", twice.name);
        }

        let selected = select(&all, selection).map_err(|error| {
            let Some(first) = left_out.first() else { return error };
            let names = left_out.join(", ");
            anyhow!("{error}\n`suites` in e2e.toml leaves out {names}. A filter that begins like `{first}::` adds its suite.")
        })?;
        let shard = selection.shard.map(|shard| ShardOf { shard, selection: fingerprint(&selected) });
        let is_selected = |case: &Case| selected.binary_search(&case.name).is_ok();
        let is_of_the_operator = |case: &Case| case.gates.operator && case.gates.skips.is_empty();
        let is_narrowed = !selection.filters.is_empty()
            || selection.ignored
            || all.iter().any(|case| is_of_the_operator(case) && !is_selected(case));
        let selects_operator_cases = all.iter().any(|case| {
            is_selected(case)
                && case.gates.operator
                && (is_of_the_operator(case) || !selection.filters.is_empty())
        });
        let must_check = must_check(settings, is_narrowed && !selects_operator_cases);
        let ranked = all.iter().filter(|case| is_selected(case) && case.policy.rank.is_some());
        let dealt = ranked.sorted_by_key(|case| case.policy.rank).map(|case| case.name.clone()).collect_vec();
        let is_ours = |case: &Case| {
            let holds = |shard: Shard| match dealt.iter().position(|name| *name == case.name) {
                Some(place) => shard.is_dealt(place),
                None => shard.holds(case.sequence.as_ref().unwrap_or(&case.name)),
            };
            is_selected(case) && selection.shard.is_none_or(holds)
        };
        let (cases, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_ours);
        let refusal = |case: &Case| Some(format!("{}: {:#}", case.name, case.refusal.as_ref()?));
        let refusals = cases.iter().filter_map(refusal).join("\n");
        ensure!(
            selection.list || refusals.is_empty(),
            "{refusals}\nTo run the other cases, add --skip with these names."
        );
        let filtered_out = others.into_iter().map(|case| case.name).collect();
        let cases = cases.into_iter().map(Arc::new).collect();
        Ok(Self { cases, filtered_out, hooks, shard, must_check, is_narrowed, warnings })
    }

    /// Refuses settings under which no case can test their operator. A part of the cases is not judged.
    pub fn ensure_operator_is_tested(&self, settings: &Settings) -> Result<()> {
        let is_whole = !self.is_narrowed && self.shard.is_none();
        let Some(operator) = settings.operator.as_ref().filter(|_| is_whole) else { return Ok(()) };
        let runs = |case: &&Arc<Case>| !case.slow || settings.selection.include_ignored;
        let can_test = |runs_pods: bool| {
            self.cases.iter().filter(runs).any(|case| case.gates.can_test(operator, runs_pods))
        };
        if settings.possible_providers.iter().any(|provider| can_test(capabilities_of(*provider).runs_pods)) {
            return Ok(());
        }
        let advice = match (can_test(true), can_test(false)) {
            (true, _) if operator.local.is_none() => "on `bare`, that takes [operator.local]",
            (true, _) => "its cases need a kubelet, so use the provider `kind`",
            (false, true) => "its cases need the provider `bare`",
            (false, false) if self.cases.iter().any(|case| case.slow && case.gates.operator) => {
                "its cases are all slow, so add --include-ignored"
            }
            (false, false) => {
                "add [suite.lifecycle] with a sample, [kuttl] or [[tests]], and list it in `suites` if that key is set"
            }
        };
        bail!("no case would test the operator; {advice}")
    }

    /// The warnings about the settings, the suites and the selected cases.
    pub fn all_warnings(&self) -> impl Iterator<Item = Warning> {
        let of_case =
            |case: &Arc<Case>| case.warnings.iter().map(|it| it.clone().of(&case.name)).collect_vec();
        self.warnings.iter().cloned().chain(self.cases.iter().flat_map(of_case))
    }
}

/// Filters that pick only cases of Kubernetes itself say that the operator is not the subject.
fn must_check(settings: &Settings, leaves_operator_out: bool) -> MustCheck {
    let (selection, is_left_out_on_purpose) =
        (&settings.selection, leaves_operator_out && !settings.asks_for_strict);
    MustCheck {
        // A failure's rerun command has `--exact`, and must be able to pass.
        operator: settings.strict
            && settings.operator.is_some()
            && !selection.exact
            && !is_left_out_on_purpose,
        on_every_version: settings.asks_for_strict || settings.args.fail_if_all_skipped,
        operator_on_every_version: settings.asks_for_strict,
    }
}

fn take_cases(suite: &mut Suite, settings: &Settings) -> Result<Vec<Case>> {
    let mut cases = std::mem::take(&mut suite.cases);
    for source in suite.sources.drain(..) {
        cases.extend(source(&suite.name, settings).with_context(|| format!("[suite.{}]", suite.name))?);
    }
    ensure!(
        !cases.is_empty() || suite.may_be_empty,
        "the suite {} has no cases; add one, or leave the suite out",
        suite.name
    );
    for case in &mut cases {
        for name in [&suite.name, &case.name] {
            ensure!(
                is_plain_name(name) || case.policy.allows_any_name,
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
    let is_named = |case: &&Case| {
        selection.filters.is_empty() || selection.filters.iter().any(|filter| matches(case, filter))
    };
    let sequences: HashSet<_> =
        all.iter().filter(is_named).filter_map(|case| case.sequence.as_ref()).collect();
    let selected: Vec<_> = all
        .iter()
        .filter(|case| is_named(case) || case.sequence.as_ref().is_some_and(|name| sequences.contains(name)))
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
