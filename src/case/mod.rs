//! Suites, cases and gates, and all that surrounds a case while it runs.

mod cleanup;
mod command;
mod context;
mod definition;
mod environment;
pub(crate) mod evidence;
mod findings;
mod front_end;
mod gates;
mod node;
mod operator;
mod operator_log;
mod policy;
mod scope;
mod shared;
mod simulated;
mod skip;
mod suite;
mod symptom;
mod watchdog;
mod writer;

pub use self::{
    command::Command,
    context::Context,
    definition::Case,
    node::{NodeFault, NodeHandle},
    simulated::SimulatedNode,
    suite::Suite,
    symptom::symptom,
};
pub(crate) use self::{
    definition::Body,
    environment::Environment,
    findings::{Files, Findings},
    gates::{ClusterFacts, GateDecision, Gates},
    policy::{CasePolicy, Severity},
    scope::CaseScope,
    shared::{SharedBody, Status, Verdict, Verdicts},
    skip::Skip,
    suite::{FrontEnd, SuiteHooks},
    symptom::is_symptom,
};
