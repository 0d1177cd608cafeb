//! All that a suite's author sees: suites, cases, gates and the context.

mod cleanup;
mod context;
mod definition;
mod evidence;
mod gates;
mod node;
mod operator;
mod simulated;
mod stage;
mod suite;
mod symptom;
mod vigil;

pub use context::Context;
pub(crate) use definition::Body;
pub use definition::Case;
pub(crate) use evidence::Evidence;
pub(crate) use gates::{Facts, Verdict};
pub use node::{NodeFault, NodeHandle};
pub use simulated::SimulatedNode;
pub(crate) use stage::Stage;
pub use suite::Suite;
pub(crate) use symptom::is_symptom;
pub use symptom::symptom;
pub(crate) use vigil::Conduct;
