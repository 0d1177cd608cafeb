//! Reads Ginkgo's JSON report: the specs of a dry run, and the verdicts of a real one.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde_json::Value;

use super::{ginkgo_source::Sources, invoke::span, outputs::bounded};
use crate::{
    case::{Status, Verdict},
    tools::{items, text},
};

pub(super) struct Spec {
    pub name: String,
    /// The text that `--skip` is matched against.
    pub text: String,
    pub is_pending: bool,
    /// The `Ordered` container that it is in.
    pub sequence: Option<String>,
}

/// The specs of a dry run, without those that the command's own filters leave out.
pub(super) fn specs(suites: &[Value]) -> Result<Vec<Spec>> {
    let mut found = Vec::new();
    for suite in suites {
        let all: Vec<_> = reports(suite).filter(|spec| spec["LeafNodeType"] == "It").collect();
        let mut sources = Sources::of_suite(text(&suite["SuitePath"]));
        if suite["SuiteHasProgrammaticFocus"] == true {
            let focused =
                all.iter().find(|spec| spec["State"] == "passed").map(|spec| &spec["LeafNodeLocation"]);
            let place = focused.map(|place| {
                format!(", such as the one at {}:{}", text(&place["FileName"]), place["LineNumber"])
            });
            bail!(
                "FIt, FDescribe or the like leaves only some specs to run{}. Ginkgo fails such a suite; `ginkgo unfocus` removes the focus",
                place.unwrap_or_default()
            );
        }
        found.extend(all.iter().filter(|spec| spec["State"] != "skipped").map(|spec| Spec {
            name: name_of(spec),
            text: format!("{} {}", text(&suite["SuiteDescription"]), full_text(spec)),
            is_pending: spec["State"] == "pending",
            sequence: ordered_container(spec, &mut sources),
        }));
    }
    Ok(found)
}

/// Why suites have failed although no spec has, as with `--fail-on-pending` or a compile error.
pub(super) fn special_failures(suites: &[Value]) -> Vec<&str> {
    let failed = suites.iter().filter(|suite| suite["SuiteSucceeded"] != true);
    failed.flat_map(|suite| items(&suite["SpecialSuiteFailureReasons"])).map(text).collect()
}

/// The texts of a spec's containers, down to the outermost one that is `Ordered`.
fn ordered_container(spec: &Value, sources: &mut Sources) -> Option<String> {
    let is_ordered = |place: &Value| {
        sources.is_ordered(text(&place["FileName"]), place["LineNumber"].as_u64().unwrap_or(1))
    };
    let depth = items(&spec["ContainerHierarchyLocations"]).position(is_ordered)?;
    Some(items(&spec["ContainerHierarchyTexts"]).take(depth + 1).map(text).join(" "))
}

/// `expected` are the names of the selected specs.
pub(super) fn verdicts(suites: &[Value], expected: &BTreeSet<String>) -> Vec<(String, Verdict)> {
    let (mut results, mut of_a_set_up) = (Vec::new(), None);
    for suite in suites {
        let (specs, nodes): (Vec<_>, Vec<_>) = reports(suite).partition(|spec| spec["LeafNodeType"] == "It");
        let has_failed_spec = specs.iter().any(|spec| has_failed(spec));
        let failed_node = nodes.iter().find(|node| has_failed(node)).filter(|_| !has_failed_spec);
        let skipped_node =
            nodes.iter().find(|node| node["State"] == "skipped" && node["Failure"].is_object());
        of_a_set_up = of_a_set_up.or(failed_node.or(skipped_node).map(|node| verdict_of_node(node)));
        for spec in specs {
            let message = text(&spec["Failure"]["Message"]);
            // `MustPassRepeatedly` makes several attempts too, and none of them has failed.
            let was_retried =
                spec["NumAttempts"].as_u64() > Some(1) && spec["MaxMustPassRepeatedly"].as_u64() < Some(2);
            let verdict = match (text(&spec["State"]), failed_node, skipped_node) {
                ("pending", ..) => Verdict::new(Status::Skipped, "the spec is pending"),
                (_, Some(node), _) => verdict_of_node(node),
                ("passed", ..) if was_retried => {
                    let first = failure_of(&spec["AdditionalFailures"][0]);
                    Verdict::new(Status::Flaky, first.replace("Failure recorded during attempt 1:\n", ""))
                }
                ("passed", ..) => Verdict::new(Status::Passed, ""),
                ("failed" | "timedout" | "panicked", ..) if spec["Failure"]["FailureNodeType"] == "It" => {
                    Verdict::new(Status::Failed, failure_of(spec))
                }
                ("skipped", ..) if message.starts_with("Spec skipped because") && has_failed_spec => {
                    Verdict::new(Status::NotReached, message)
                }
                ("skipped", ..) if spec["Failure"].is_object() => Verdict::new(Status::Skipped, message),
                ("skipped", _, Some(node)) => verdict_of_node(node),
                ("skipped", ..) if has_failed_spec => {
                    Verdict::new(Status::NotReached, "Ginkgo has stopped at an earlier failure")
                }
                ("skipped", ..) => continue,
                _ => Verdict::new(Status::Broken, failure_of(spec)),
            };
            let span = span(&spec["StartTime"], &spec["EndTime"]);
            let output = output_of(spec) + &verdict.output;
            results.push((name_of(spec), Verdict { output, span, ..verdict }));
        }
    }
    // After a BeforeSuite that has not passed, the report has no specs.
    let missing: Vec<_> =
        expected.iter().filter(|name| results.iter().all(|(other, _)| other != *name)).collect();
    results.extend(missing.into_iter().filter_map(|name| Some((name.clone(), of_a_set_up.clone()?))));
    results
}

fn reports(suite: &Value) -> impl Iterator<Item = &Value> {
    items(&suite["SpecReports"])
}

fn full_text(spec: &Value) -> String {
    let texts = items(&spec["ContainerHierarchyTexts"]).chain([&spec["LeafNodeText"]]);
    texts.map(text).filter(|text| !text.is_empty()).join(" ")
}

/// A name is one line.
fn name_of(spec: &Value) -> String {
    full_text(spec).split_whitespace().join(" ")
}

/// The verdict that a suite's set-up or teardown gives its specs, if it has failed or skipped.
fn verdict_of_node(node: &Value) -> Verdict {
    let status = if has_failed(node) { Status::Broken } else { Status::Skipped };
    Verdict { output: output_of(node), ..Verdict::new(status, failure_of(node)) }
}

fn has_failed(node: &Value) -> bool {
    !matches!(text(&node["State"]), "passed" | "skipped" | "pending")
}

fn failure_of(node: &Value) -> String {
    let (failure, kind) = (&node["Failure"], text(&node["Failure"]["FailureNodeType"]));
    let place = &failure["Location"];
    let within = if kind == "It" || kind.is_empty() { String::new() } else { format!("in {kind}: ") };
    let said = format!("{within}{} {}", text(&failure["Message"]), text(&failure["ForwardedPanic"]));
    format!("{}\nat {}:{}", bounded(&said).trim_end(), text(&place["FileName"]), place["LineNumber"])
}

fn output_of(node: &Value) -> String {
    let steps = items(&node["SpecEvents"]).filter(|event| event["SpecEventType"] == "By");
    let steps: String = steps.map(|step| format!("STEP: {}\n", text(&step["Message"]))).collect();
    bounded(&(steps + text(&node["CapturedGinkgoWriterOutput"]) + text(&node["CapturedStdOutErr"])))
}
