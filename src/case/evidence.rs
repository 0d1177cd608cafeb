//! What a case saw, for its report and its bundle.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;

use super::Context;
use crate::{
    api,
    deadline::timeout,
    event::{
        Line, Moment, Source,
        secrets::{self, scrub},
        shorten,
    },
};

/// How things stood at a failure, before the clean-up changed them.
pub(crate) struct Evidence {
    /// What the console shows after the steps.
    pub digest: String,
    /// Each as its path in the bundle and its scrubbed text.
    pub files: Vec<(String, String)>,
}

impl Context {
    pub(crate) async fn evidence(&self) -> Evidence {
        let look = async {
            tokio::join!(self.recording.refresh(), api::warnings(&self.server().client, &self.home))
        };
        let looked = timeout(Duration::from_secs(10), look).await.ok();
        let stale = match &looked {
            Some((Ok(()), _)) => String::new(),
            Some((Err(error), _)) => {
                format!("# Some may be missing or stale: {:?}\n", scrub(&format!("{error:#}")))
            }
            None => "# These may be stale: the API server did not answer.\n".to_owned(),
        };
        let warnings = looked.and_then(|(_, warnings)| warnings.ok()).unwrap_or_default();
        let pod_logs = self.recording.pod_logs().await;

        let operator = self.operator_log();
        let sections = [
            ("Warning events", warnings.iter().map(|line| format!("    {}\n", shorten(line, 400))).collect()),
            ("The operator's last lines", self.log.dated(&operator[operator.len().saturating_sub(10)..])),
        ];
        let filled = sections.into_iter().filter(|(_, text): &(_, String)| !text.is_empty());
        let digest = filled.map(|(title, text)| format!("\n{title}:\n{text}")).collect();

        let mut files =
            vec![("events.txt".to_owned(), self.log.dated(&self.recording.events(self.log.started)))];
        files.extend(
            self.conduct.needs_operator.then(|| ("operator.log".to_owned(), self.log.dated(&operator))),
        );
        files.extend(pod_logs.into_iter().map(|(name, text)| (format!("pods/{name}"), text)));
        files.iter_mut().for_each(|(_, text)| *text = scrub(text));
        files.push(("objects.yaml".to_owned(), stale + &self.recording.objects_as_yaml()));
        Evidence { digest, files }
    }

    /// Learns of Secrets that the watch has not delivered yet, before anything is scrubbed.
    pub(crate) async fn learn_secrets(&self) {
        let (api, params) = (self.api::<Secret>(), Default::default());
        if let Ok(Ok(secrets)) = timeout(Duration::from_secs(5), api.list(&params)).await {
            secrets.iter().for_each(|secret| secrets::learn(&serde_json::json!(secret)));
        }
    }

    /// Everything so far in the order of time, scrubbed.
    pub(crate) fn timeline(&self, failure: Option<Line>) -> Vec<Moment> {
        let mut operator = self.operator_log();
        if let cut @ 1.. = operator.len().saturating_sub(200) {
            operator.drain(..cut - 1);
            operator[0].text = format!("[{cut} earlier lines cut]");
        }
        let sources = [
            (Source::Step, self.log.lines()),
            (Source::Change, self.recording.changes(self.log.started)),
            (Source::Event, self.recording.events(self.log.started)),
            (Source::Operator, operator),
            (Source::Failure, failure.into_iter().collect()),
        ];
        let mut lines: Vec<_> = sources
            .into_iter()
            .flat_map(|(source, lines)| lines.into_iter().map(move |line| (source, line)))
            .collect();
        lines.sort_by_key(|(_, line)| line.at);
        let moment = |(source, line): (_, Line)| Moment {
            seconds: self.log.seconds_at(line.at),
            source,
            text: scrub(&line.text),
        };
        lines.into_iter().map(moment).collect()
    }

    fn operator_log(&self) -> Vec<Line> {
        let operator = self.stage.operator.as_ref().filter(|_| self.conduct.needs_operator);
        operator.map(|operator| operator.monitor.log_since(self.log.started)).unwrap_or_default()
    }
}
