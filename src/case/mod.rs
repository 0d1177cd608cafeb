//! All that a suite's author sees: suites, cases, gates and the context.

mod cleanup;
mod context;
mod definition;
mod gates;
mod node;
mod simulated;
mod stage;
mod suite;
mod symptom;

pub use context::Context;
pub(crate) use definition::Body;
pub use definition::Case;
pub(crate) use gates::{Facts, Verdict};
pub use node::{NodeFault, NodeHandle};
pub use simulated::SimulatedNode;
pub(crate) use stage::Stage;
pub use suite::Suite;
pub(crate) use symptom::is_symptom;
pub use symptom::symptom;
