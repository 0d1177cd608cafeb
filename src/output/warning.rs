//! Warnings, and the list in which a run collects its own.

use std::{
    cell::RefCell,
    fmt::Display,
    sync::{Arc, Mutex},
};

use super::{progress, secrets::scrub};

thread_local! {
    /// The current run's list. Providers and engines have no handle that could carry it.
    static CURRENT: RefCell<Warnings> = RefCell::default();
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Warning {
    pub text: String,
    /// Something was not checked, or the operator misbehaved. That is a failure unless `strict` is off.
    pub is_serious: bool,
}

impl Warning {
    pub fn serious(text: impl Display) -> Self {
        Self { text: text.to_string(), is_serious: true }
    }

    pub fn minor(text: impl Display) -> Self {
        Self { text: text.to_string(), is_serious: false }
    }

    /// Says what the warning is about, such as a file.
    pub fn of(self, subject: impl Display) -> Self {
        Self { text: format!("{subject}: {}", self.text), ..self }
    }

    pub fn print(&self) {
        progress::labelled("warning", &self.text);
    }

    /// Prints the warning, and adds it to the reports of the current run. A repeated one is dropped.
    pub fn raise(self) {
        let (warning, list) = (Self { text: scrub(&self.text), ..self }, Warnings::current());
        let mut list = list.0.lock().unwrap();
        if !list.contains(&warning) {
            warning.print();
            list.push(warning);
        }
    }
}

/// The warnings of a run that belong to no case. The run attaches the list to each of its threads.
#[derive(Clone, Default)]
pub(crate) struct Warnings(Arc<Mutex<Vec<Warning>>>);

impl Warnings {
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    pub fn attach(&self) {
        CURRENT.set(self.clone());
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn take(&self) -> Vec<Warning> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
