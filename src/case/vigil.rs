//! What fails a case from outside its own code: the operator's death, and an image that never comes.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};

use super::Context;
use crate::{event::secrets::scrub, operator::Incident};

/// What a case has declared that it does.
#[derive(Clone, Copy, Default)]
pub(crate) struct Conduct {
    pub breaks_nodes: bool,
    pub needs_operator: bool,
    pub restarts_operator: bool,
    pub allows_pull_errors: bool,
    /// The verdict is kuttl's, so what only our rules would fail is a warning.
    pub is_lenient: bool,
    /// Its objects and its namespace stay.
    pub leaves_objects: bool,
    pub shares_a_namespace: bool,
    /// Counts if it is longer than the usual one.
    pub clean_up_limit: Duration,
}

impl Context {
    /// Returns once the case cannot pass any more.
    pub(crate) async fn doom(&self) -> Error {
        let death = async {
            let operator = self.stage.operator.as_ref()?;
            operator.monitor.wait_for(|incident| self.is_hurt_by(incident)).await;
            // Its last lines may still be on their way.
            tokio::time::sleep(Duration::from_millis(300)).await;
            self.settle_incidents().err()
        };
        tokio::select! {
            Some(error) = death => error,
            cause = self.recording.stuck_on_an_image(), if !self.conduct.allows_pull_errors => anyhow!(
                "{cause}\nList the image in operator.images, or if this is meant, mark the case `allows_pull_errors()`."
            ),
            else => std::future::pending().await,
        }
    }

    /// Fails if the operator has died, by a fresh look.
    pub(crate) async fn check_operator(&self) -> Result<()> {
        if let Some(operator) = self.stage.operator.as_ref().filter(|_| self.conduct.needs_operator) {
            operator.look().await?;
        }
        self.settle_incidents()
    }

    /// Claims the deaths that concern this case, and fails for the first that it did not ask for.
    pub(crate) fn settle_incidents(&self) -> Result<()> {
        let Some(operator) = &self.stage.operator else { return Ok(()) };
        let claimed =
            operator.monitor.claim(|incident| self.is_hurt_by(incident) || self.asked_for(incident));
        let Some(incident) = claimed.iter().find(|incident| self.is_hurt_by(incident)) else { return Ok(()) };
        let (verb, advice) = match incident.is_crash {
            true => ("crashed", ""),
            false if self.conduct.is_lenient => ("was restarted", ""),
            false => ("was restarted", " If this case does that, mark it `restarts_operator()`."),
        };
        let log = operator.monitor.last_words(incident.at);
        self.object(anyhow!("the operator {verb}: {}.{advice} Its last log:{log}", incident.what))
    }

    /// An error, or for a lenient case a warning.
    pub(crate) fn object(&self, objection: Error) -> Result<()> {
        if !self.conduct.is_lenient {
            return Err(objection);
        }
        let (text, warnings) = (format!("{objection:#}"), &mut self.debts.lock().unwrap().warnings);
        if warnings.iter().all(|earlier| earlier.lines().next() != text.lines().next()) {
            self.log(format_args!("warning: {text}"));
            warnings.push(text);
        }
        Ok(())
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.debts.lock().unwrap().warnings.iter().map(|warning| scrub(warning)).collect()
    }

    fn is_hurt_by(&self, incident: &Incident) -> bool {
        self.conduct.needs_operator && incident.at >= self.log.started && !self.asked_for(incident)
    }

    fn asked_for(&self, incident: &Incident) -> bool {
        let debts = self.debts.lock().unwrap();
        let mut broken = debts.open_faults.iter().map(|(node, _)| node).chain(&debts.mended_nodes);
        incident.at >= self.log.started
            && (self.conduct.restarts_operator
                || (debts.has_killed_operator && !incident.is_crash)
                || broken.any(|node| incident.node.as_ref() == Some(node)))
    }
}
