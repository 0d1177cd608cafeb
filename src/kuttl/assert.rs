//! Waiting until all of a step's assertions hold at once. Objects are watched, and only commands are polled.

use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{sleep, timeout_at};

use super::{Step, StepContext, apply::query_of, command};
use crate::{
    api::{Query, WatchGroup, conditions::is_current, last_seen},
    case::Context,
    deadline,
    manifest::{Mismatch, matches_in_order},
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A step's patterns and `resourceRefs`, each with the query for the objects that it is checked against.
struct Checks<'a> {
    step: &'a Step,
    present: Vec<(Query, &'a Value)>,
    absent: Vec<(Query, &'a Value)>,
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
    let rounds = async {
        loop {
            let failed_command;
            (failed_command, output) = command::try_all(context, &step.assert.commands).await?;
            checks.watches.catch_up()?;
            let mut missing = checks.missing()?;
            missing.extend(failed_command);
            if missing.is_empty() && checks.watches.trouble().is_none() {
                return anyhow::Ok(());
            }
            unmet = Some(missing.join("\n"));
            if step.assert.commands.is_empty() {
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
        (Ok(ended), ..) => return ended.and_then(|()| checks.check_for_stale_statuses(cx)),
        (_, None, _) => anyhow!("a command of the TestAssert did not end"),
        (_, Some(unmet), Some(trouble)) => anyhow!("{unmet}\nthe watch was failing: {trouble}"),
        (_, Some(unmet), None) => Mismatch::new(unmet).into(),
    };
    Err(error.context(timed_out()))
}

impl<'a> Checks<'a> {
    async fn open(step: &'a Step, cx: &Context, limit: Duration) -> Result<Self> {
        let mut checks = Self {
            step,
            present: Vec::new(),
            absent: Vec::new(),
            variables: Vec::new(),
            watches: WatchGroup::default(),
        };
        for (patterns, queries) in [(&step.present, &mut checks.present), (&step.absent, &mut checks.absent)]
        {
            for pattern in patterns {
                let metadata = &pattern["metadata"];
                let identity =
                    [&pattern["apiVersion"], &pattern["kind"], &metadata["namespace"], &metadata["name"]];
                let labels = Deserialize::deserialize(&metadata["labels"]).unwrap_or_default();
                queries.push((
                    query_of(cx, identity.map(|text| text.as_str().unwrap_or_default()), &labels, limit)
                        .await?,
                    pattern,
                ));
            }
        }
        for to in &step.assert.resource_refs {
            let query =
                query_of(cx, [&to.api_version, &to.kind, &to.namespace, &to.name], &to.labels, limit).await?;
            checks.variables.push((query, &to.variable));
        }
        let patterns = checks.present.iter().chain(&checks.absent).map(|(query, _)| query);
        for query in patterns.chain(checks.variables.iter().map(|(query, _)| query)) {
            cx.log(format_args!("waiting for {}", subject(query)));
            checks
                .watches
                .add(&cx.cluster.server, query, limit)
                .await
                .with_context(|| format!("cannot watch {}", subject(query)))?;
        }
        Ok(checks)
    }

    /// Describes each assertion that does not hold now.
    fn missing(&self) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for (query, pattern) in &self.present {
            let objects = self.watches.objects(query);
            let differences = objects
                .iter()
                .map(|object| matches_in_order(pattern, object).err().map(|wrong| wrong.to_string()));
            let Some(differences) = differences.collect::<Option<Vec<_>>>() else { continue };
            let closest = differences.into_iter().min_by_key(|text| text.matches("; ").count());
            let nothing = if query.name.is_some() { "it does not exist" } else { "0 matched" };
            missing.push(format!(
                "{}: {}{}",
                subject(query),
                closest.as_deref().unwrap_or(nothing),
                last_seen(&objects)
            ));
        }
        for (query, pattern) in &self.absent {
            let mut objects = self.watches.objects(query);
            objects.retain(|object| matches_in_order(pattern, object).is_ok());
            if !objects.is_empty() {
                missing.push(format!("{}: it matches an errors file{}", subject(query), last_seen(&objects)));
            }
        }
        missing.extend(self.false_expressions()?);
        Ok(missing)
    }

    fn false_expressions(&self) -> Result<Vec<String>> {
        let mut variables = Vec::new();
        for (query, name) in &self.variables {
            match self.watches.objects(query).pop() {
                Some(object) => variables.push((*name, object)),
                None => return Ok(vec![format!("{}, which is `{name}`: it does not exist", subject(query))]),
            }
        }
        let [all, any] = [&self.step.assert.assert_all, &self.step.assert.assert_any].map(|expressions| {
            let checks = expressions.iter().map(|expression| expression.check(&variables));
            checks
                .filter_map(|check| check.map(|held| held.err().map(|wrong| wrong.to_string())).transpose())
                .collect::<Result<Vec<_>>>()
        });
        let (mut failed, any) = (all?, any?);
        if !any.is_empty() && any.len() == self.step.assert.assert_any.len() {
            failed.push(format!("none of assertAny holds: {}", any.join("; ")));
        }
        if let Some(last) = failed.last_mut() {
            *last += &last_seen(&variables.iter().map(|(_, object)| object).collect::<Vec<_>>());
        }
        Ok(failed)
    }

    fn check_for_stale_statuses(&self, cx: &Context) -> Result<()> {
        for (query, pattern) in self.present.iter().filter(|(_, pattern)| pattern.get("status").is_some()) {
            let objects = self.watches.objects(query);
            let matching = objects.iter().filter(|object| matches_in_order(pattern, object).is_ok());
            let stale = matching
                .map(|object| is_current(object, &object["status"]).err())
                .collect::<Option<Vec<_>>>();
            if let Some(why) = stale.and_then(|mut all| all.pop()) {
                cx.scope.fail_or_warn(
                    cx.scope.policy.stale_status,
                    anyhow!("step {}: {} matched, but {why}", self.step.title, subject(query)),
                )?;
            }
        }
        Ok(())
    }
}

fn subject(query: &Query) -> String {
    let kind = &query.kind.resource.kind;
    match (&query.name, &query.labels) {
        (Some(name), _) => format!("{kind} {name}"),
        (None, Some(labels)) => format!("any {kind} with {labels}"),
        (None, None) => format!("any {kind}"),
    }
}
