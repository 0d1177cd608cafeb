//! What a case saw, for its report and its bundle.

use std::time::Duration;

use itertools::Itertools;
use k8s_openapi::api::core::v1::Secret;

use super::{CaseScope, operator_log::OperatorLog};
use crate::{
    api,
    deadline::timeout,
    output::{
        Line, Source, TimelineEntry,
        secrets::{self, scrub},
        shorten,
    },
};

/// The state of the cluster at a failure, captured before the clean-up changes it.
pub(crate) struct Evidence {
    /// The Warning events and the operator's last lines, which the console shows after the case's steps.
    pub digest: String,
    /// The bundle's files, each as its path and its text with Secret values scrubbed.
    pub files: Vec<(String, String)>,
}

pub(crate) async fn collect(scope: &CaseScope) -> Evidence {
    let look = async {
        tokio::join!(
            scope.recording.refresh(),
            api::warnings(&scope.home.server.client, &scope.home.namespace)
        )
    };
    let looked = timeout(Duration::from_secs(10), look).await.ok();
    let stale = match &looked {
        Some((Ok(()), _)) => String::new(),
        Some((Err(error), _)) => {
            format!("# Some may be missing or stale: {:?}\n", scrub(&format!("{error:#}")))
        }
        None => "# These may be stale: the API server did not answer.\n".to_owned(),
    };
    let mut warnings = looked.and_then(|(_, warnings)| warnings.ok()).unwrap_or_default();
    if scope.policy.records_all_namespaces {
        let events = scope.recording.events(scope.log.started).into_iter().map(|line| line.text);
        warnings = events.filter(|text| text.starts_with("Warning ")).tail(8).collect();
    }
    let pod_logs = scope.recording.pod_logs().await;

    let operator = OperatorLog::of(scope);
    let last = |lines: &[Line], count: usize| scope.log.dated(&lines[lines.len().saturating_sub(count)..]);
    let (title, count) = if operator.about_this_case.is_empty() {
        ("The operator's last lines", 10)
    } else {
        ("The operator's other last lines", 3)
    };
    let sections = [
        ("Warning events", warnings.iter().map(|line| format!("    {}\n", shorten(line, 400))).collect()),
        ("The operator's last lines about this case", last(&operator.about_this_case, 10)),
        (title, last(&operator.general, count)),
        ("The operator's last lines about other cases", last(&operator.about_other_cases, 2)),
    ];
    let filled = sections.into_iter().filter(|(_, text): &(_, String)| !text.is_empty());
    let digest = filled.map(|(title, text)| format!("\n{title}:\n{text}")).collect();

    let mut files =
        vec![("events.txt".to_owned(), scope.log.dated(&scope.recording.events(scope.log.started)))];
    files.extend(scope.watchdog.watched().map(|_| ("operator.log".to_owned(), operator.text(scope))));
    files.extend(pod_logs.into_iter().map(|(name, text)| (format!("pods/{name}"), text)));
    files.extend(scope.findings.evidence.lock().unwrap().clone());
    files.iter_mut().for_each(|(_, text)| *text = scrub(text));
    files.push(("objects.yaml".to_owned(), stale + &scope.recording.objects_as_yaml()));
    Evidence { digest, files }
}

/// Lists the case's Secrets, so that their values are scrubbed even if the watch has not delivered them yet.
pub(crate) async fn learn_secrets(scope: &CaseScope) {
    let (api, params) = (scope.home.api::<Secret>(), Default::default());
    if let Ok(Ok(secrets)) = timeout(Duration::from_secs(5), api.list(&params)).await {
        secrets.iter().for_each(|secret| secrets::learn(&serde_json::json!(secret)));
    }
}

/// The case's steps, object changes, events and operator log, sorted by time and with Secret values scrubbed.
pub(crate) fn timeline(scope: &CaseScope, failure: Option<Line>) -> Vec<TimelineEntry> {
    let mut operator = OperatorLog::of(scope).without_other_cases();
    if let cut @ 1.. = operator.len().saturating_sub(200) {
        operator.drain(..cut - 1);
        operator[0].text = format!("[{cut} earlier lines cut]");
    }
    let sources = [
        (Source::Step, scope.log.lines()),
        (Source::Change, scope.recording.changes(scope.log.started)),
        (Source::Event, scope.recording.events(scope.log.started)),
        (Source::Operator, operator),
        (Source::Failure, failure.into_iter().collect()),
    ];
    let lines =
        sources.into_iter().flat_map(|(source, lines)| lines.into_iter().map(move |line| (source, line)));
    let moment = |(source, line): (_, Line)| TimelineEntry {
        seconds: scope.log.seconds_at(line.at),
        source,
        text: scrub(&line.text),
    };
    lines.sorted_by_key(|(_, line)| line.at).map(moment).collect()
}
