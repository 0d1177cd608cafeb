//! Waiting until all of a step's assertions hold at once. Objects are watched, and only commands are polled.

use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow};
use itertools::Itertools;
use serde::Deserialize;
use tokio::time::{sleep, timeout_at};

use super::{Step, StepContext, apply::query_of, command, expression::Expression, step::Written};
use crate::{
    api::{Query, WatchGroup, conditions::is_status_current, last_seen},
    case::Context,
    deadline,
    manifest::{Mismatch, matches_in_order},
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A step's patterns and `resourceRefs`, each with the query for the objects that it is checked against.
#[derive(Default)]
struct Checks<'a> {
    present: Vec<(Query, Written)>,
    absent: Vec<(Query, Written)>,
    variables: Vec<(Query, &'a str)>,
    watches: WatchGroup,
}

pub(super) async fn wait(step: &Step, context: &StepContext, limit: Duration) -> Result<()> {
    if !step.asserts_something() {
        return Ok(());
    }
    let (cx, deadline) = (&context.cx, deadline::after(limit));
    let timed_out = || format!("timed out after {}", deadline::shown(limit));
    // The extra second lets "this kind is not served" be reported instead of a plain timeout.
    let opening = timeout_at(deadline + Duration::from_secs(1), Checks::open(step, cx, limit));
    let mut checks =
        opening.await.unwrap_or_else(|_| Err(anyhow!("the server did not answer").context(timed_out())))?;

    let (mut unmet, mut pause, mut output) = (None, FIRST_PAUSE, String::new());
    let (has_commands, at_the_assert) =
        (!step.assert.commands.is_empty(), at(step.assert_place.as_deref().unwrap_or_default()));
    let rounds = async {
        loop {
            // As in kuttl, the assert files are checked first, then the commands, and then the rest.
            if has_commands && unmet.is_some() {
                checks.watches.list_again(&queries(&checks.present)).await?;
            }
            checks.watches.catch_up()?;
            let (mut missing, stale) = (checks.unmatched(), checks.stale_statuses());
            missing.extend(stale.iter().filter(|_| cx.fails_on(cx.policy().stale_status)).cloned());
            let failed_command;
            (failed_command, output) = command::try_all(context, &step.assert.commands).await?;
            missing.extend(failed_command.map(|failure| failure + &at_the_assert));
            // One watch may lag behind another, so what is read last is listed afresh before it counts as a
            // pass.
            if has_commands || (missing.is_empty() && unmet.is_some()) {
                let later = [queries(&checks.absent), queries(&checks.variables)].concat();
                checks.watches.list_again(&later).await?;
            }
            missing
                .extend(checks.false_expressions(step)?.into_iter().map(|failure| failure + &at_the_assert));
            missing.extend(checks.forbidden());
            if missing.is_empty() && checks.watches.trouble().is_none() {
                return anyhow::Ok(stale);
            }
            unmet = Some(missing.join("\n"));
            if !has_commands {
                checks.watches.changed().await?;
            } else {
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    };
    let ended = timeout_at(deadline, rounds).await;
    if !output.is_empty() {
        cx.log(output);
    }
    let error: Error = match (ended, unmet, checks.watches.trouble()) {
        (Ok(ended), ..) => {
            let warn =
                |stale| cx.fail_or_warn(cx.policy().stale_status, anyhow!("step {}: {stale}", step.title));
            return ended?.into_iter().try_for_each(warn);
        }
        (_, None, _) => anyhow!("a command of the TestAssert did not end{at_the_assert}"),
        (_, Some(unmet), Some(trouble)) => anyhow!("{unmet}\nthe watch was failing: {trouble}"),
        (_, Some(unmet), None) => Mismatch::new(unmet).into(),
    };
    Err(error.context(timed_out()))
}

impl<'a> Checks<'a> {
    async fn open(step: &'a Step, cx: &Context, limit: Duration) -> Result<Self> {
        let mut checks = Self::default();
        for (patterns, queries) in [(&step.present, &mut checks.present), (&step.absent, &mut checks.absent)]
        {
            for Written { object: pattern, place } in patterns {
                let metadata = &pattern["metadata"];
                let identity =
                    [&pattern["apiVersion"], &pattern["kind"], &metadata["namespace"], &metadata["name"]];
                let labels = Deserialize::deserialize(&metadata["labels"]).unwrap_or_default();
                let identity = identity.map(|text| text.as_str().unwrap_or_default());
                let query = query_of(cx, identity, &labels, limit).await;
                let query = query.inspect_err(|error| cx.note_error(error, place))?;
                // With its kind in lower case, a pattern would match nothing, and an errors file could
                // never fail.
                let mut object = pattern.clone();
                object["kind"] = query.kind.resource.kind.as_str().into();
                queries.push((query, Written { object, place: place.clone() }));
            }
        }
        for to in &step.assert.resource_refs {
            let query =
                query_of(cx, [&to.api_version, &to.kind, &to.namespace, &to.name], &to.labels, limit).await?;
            checks.variables.push((query, &to.variable));
        }
        for query in [queries(&checks.present), queries(&checks.absent), queries(&checks.variables)].concat()
        {
            cx.log(format_args!("waiting for {}", subject(query)));
            let added = checks.watches.add(&cx.cluster.server, query, limit).await;
            added.with_context(|| format!("cannot watch {}", subject(query)))?;
        }
        Ok(checks)
    }

    /// Describes each pattern of an assert file that no object matches now.
    fn unmatched(&self) -> Vec<String> {
        let mut missing = Vec::new();
        for (query, Written { object: pattern, place }) in &self.present {
            let objects = self.watches.objects(query);
            let differences = objects
                .iter()
                .map(|object| matches_in_order(pattern, object).err().map(|wrong| wrong.to_string()));
            let Some(differences) = differences.collect::<Option<Vec<_>>>() else { continue };
            let closest = differences.into_iter().min_by_key(|text| text.matches("; ").count());
            let nothing = if query.name.is_some() { "it does not exist" } else { "0 matched" };
            let why = closest.as_deref().unwrap_or(nothing);
            missing.push(format!("{}: {why}{}{}", subject(query), at(place), last_seen(&objects)));
        }
        missing
    }

    /// Describes each pattern of an errors file that some object matches now.
    fn forbidden(&self) -> Vec<String> {
        let mut missing = Vec::new();
        for (query, Written { object: pattern, place }) in &self.absent {
            let mut objects = self.watches.objects(query);
            objects.retain(|object| matches_in_order(pattern, object).is_ok());
            if !objects.is_empty() {
                let seen = last_seen(&objects);
                missing.push(format!("{}: it matches an errors file{}{seen}", subject(query), at(place)));
            }
        }
        missing
    }

    fn false_expressions(&self, step: &Step) -> Result<Vec<String>> {
        let mut variables = Vec::new();
        for (query, name) in &self.variables {
            match self.watches.objects(query).pop() {
                Some(object) => variables.push((*name, object)),
                None => return Ok(vec![format!("{}, which is `{name}`: it does not exist", subject(query))]),
            }
        }
        let false_among = |expressions: &[Expression]| {
            let checks = expressions.iter().map(|expression| expression.check(&variables));
            checks.filter_map_ok(|check| Some(check.err()?.to_string())).collect::<Result<Vec<_>>>()
        };
        let mut failed = false_among(&step.assert.assert_all)?;
        let any = false_among(&step.assert.assert_any)?;
        if !any.is_empty() && any.len() == step.assert.assert_any.len() {
            failed.push(format!("none of assertAny holds: {}", any.join("; ")));
        }
        if let Some(last) = failed.last_mut() {
            *last += &last_seen(&variables.iter().map(|(_, object)| object).collect::<Vec<_>>());
        }
        Ok(failed)
    }

    /// Describes each pattern that only objects with a stale status match.
    fn stale_statuses(&self) -> Vec<String> {
        let with_status = self.present.iter().filter(|(_, pattern)| pattern.object.get("status").is_some());
        let describe = |(query, Written { object: pattern, place }): &(Query, Written)| {
            let objects = self.watches.objects(query);
            let matching = objects.iter().filter(|object| matches_in_order(pattern, object).is_ok());
            let why = matching.map(|object| is_status_current(pattern, object)).reduce(Result::or)?.err()?;
            Some(format!("{} matched, but {why}{}", subject(query), at(place)))
        };
        with_status.filter_map(describe).collect()
    }
}

fn queries<T>(checks: &[(Query, T)]) -> Vec<&Query> {
    checks.iter().map(|(query, _)| query).collect()
}

fn at(place: &str) -> String {
    format!("\nat {place}")
}

fn subject(query: &Query) -> String {
    let kind = &query.kind.resource.kind;
    match (&query.name, &query.labels) {
        (Some(name), _) => format!("{kind} {name}"),
        (None, Some(labels)) => format!("any {kind} with {labels}"),
        (None, None) => format!("any {kind}"),
    }
}
