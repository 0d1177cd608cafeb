//! The ways in which the program ends, and their exit codes.

use std::process::ExitCode;

use crate::{output::progress, report::Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    CaseFailed,
    BadInput,
    Environment,
    Signal(u8),
    /// The code of the command that `exec` ran.
    Child(u8),
}

impl Exit {
    pub fn of(report: &Report, fail_if_all_skipped: bool) -> Self {
        let nothing_ran = report.runs.iter().any(|run| run.skipped_everything());
        if report.runs.iter().any(|run| run.error.is_some()) {
            Self::Environment
        } else if report.has_failure() || (fail_if_all_skipped && nothing_ran) {
            Self::CaseFailed
        } else {
            Self::Success
        }
    }

    /// Prints the error that leads to this exit.
    pub fn because(self, error: &anyhow::Error) -> Self {
        progress::labelled("error", format_args!("{error:#}{}", crate::deadline::advice(error)));
        self
    }

    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::CaseFailed => 101,
            Self::BadInput => 2,
            Self::Environment => 3,
            Self::Signal(number) => 128 + number,
            Self::Child(code) => code,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.code().into()
    }
}
