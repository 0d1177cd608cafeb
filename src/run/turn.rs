//! Versions that run at once take turns on standard output, so that it reads as if they had run in order.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::{Arc, Mutex},
};

use crate::output::progress;

#[derive(Clone, Default)]
pub(super) struct Turns(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    /// The number of the version that may print.
    current: usize,
    /// The output of the versions that have ended before their turn.
    ended: BTreeMap<usize, Unprinted>,
}

#[derive(Default)]
struct Unprinted {
    heading: Option<String>,
    text: Vec<u8>,
}

/// One version's output. It is kept until the turns of all earlier versions have been dropped.
pub(super) struct Turn {
    turns: Turns,
    number: usize,
    unprinted: Unprinted,
}

impl Turns {
    pub fn number(&self, number: usize) -> Turn {
        Turn { turns: self.clone(), number, unprinted: Unprinted::default() }
    }
}

impl Turn {
    /// The heading goes to standard error, before the output.
    pub fn begin_with(&mut self, heading: String) {
        self.unprinted.heading = Some(heading);
        self.print(&[]);
    }

    pub fn print(&mut self, text: &[u8]) {
        self.unprinted.text.extend(text);
        if self.turns.0.lock().unwrap().current == self.number {
            std::mem::take(&mut self.unprinted).print();
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Queue { current, ended } = &mut *self.turns.0.lock().unwrap();
        ended.insert(self.number, std::mem::take(&mut self.unprinted));
        while let Some(unprinted) = ended.remove(current) {
            unprinted.print();
            *current += 1;
        }
    }
}

impl Unprinted {
    fn print(self) {
        self.heading.into_iter().for_each(progress::verbatim);
        // A closed pipe must not end the run before its clean-up.
        let _ = io::stdout().write_all(&self.text).and_then(|()| io::stdout().flush());
    }
}
