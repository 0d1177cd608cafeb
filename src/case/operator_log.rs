//! The operator's log during a case, sorted by the case whose namespace each line names.

use super::CaseScope;
use crate::output::Line;

#[derive(Default)]
pub(super) struct OperatorLog {
    pub about_this_case: Vec<Line>,
    /// The lines that name no case's namespace.
    pub general: Vec<Line>,
    pub about_other_cases: Vec<Line>,
}

impl OperatorLog {
    pub fn of(scope: &CaseScope) -> Self {
        let (lines, mut log) = (scope.watchdog.operator_log(), Self::default());
        let namespaces = scope.environment.namespaces.lock().unwrap();
        for line in lines {
            let mut names = line.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
            if names.clone().any(|name| name == &*scope.home.namespace) {
                log.about_this_case.push(line);
            } else if names.any(|name| namespaces.contains(name)) {
                log.about_other_cases.push(line);
            } else {
                log.general.push(line);
            }
        }
        log
    }

    /// The lines that may bear on this case, by time.
    pub fn without_other_cases(&self) -> Vec<Line> {
        let mut lines = [&self.about_this_case[..], &self.general].concat();
        lines.sort_by_key(|line| line.at);
        lines
    }

    pub fn text(&self, scope: &CaseScope) -> String {
        let heading = if self.about_other_cases.is_empty() { "" } else { "\nAbout other cases:\n" };
        scope.log.dated(&self.without_other_cases()) + heading + &scope.log.dated(&self.about_other_cases)
    }
}
