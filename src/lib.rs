//! An end-to-end test runner for Kubernetes operators.
//!
//! A test binary hands its suites to [`main`], which provisions a cluster, deploys the operator
//! that e2e.toml describes, runs the cases that the server's version allows, and cleans up.
//!
//! ```no_run
//! use std::process::ExitCode;
//!
//! use kind_e2e::{Case, Context, Suite, conditions::rolled_out, k8s_openapi::api::apps::v1::StatefulSet};
//!
//! fn main() -> ExitCode {
//!     let starts = Case::new("starts", starts).needs_operator().needs_version(">=1.25").needs_workers(3);
//!     kind_e2e::main([kind_e2e::suites::host_network(), Suite::new("cluster").case(starts)])
//! }
//!
//! async fn starts(cx: Context) -> anyhow::Result<()> {
//!     cx.apply_file("samples/cluster.yaml").await?;
//!     cx.wait::<StatefulSet>("demo-member").until(rolled_out()).await?;
//!     Ok(())
//! }
//! ```

#![warn(missing_docs)]

// The shipped suites name this crate as any user's suite would.
extern crate self as kind_e2e;

mod api;
mod case;
mod checks;
mod cli;
mod cluster;
mod config;
mod deadline;
mod engine;
mod frameworks;
mod kuttl;
mod manifest;
mod observe;
mod operator;
mod output;
mod report;
mod run;
mod schema;
#[path = "../suites/mod.rs"]
pub mod suites;
mod tools;
mod trial;
mod version;

pub use api::{ExecOutput, Object, PodHandle, PortForward, Wait, WaitAll, conditions};
pub use case::{Case, Command, Context, NodeFault, NodeHandle, SimulatedNode, Suite, symptom};
pub use cli::{command, main};
pub use config::Project;
pub use k8s_openapi;
pub use kube;
pub use manifest::Mismatch;
pub use serde_json::{Value, json};
pub use version::ServerVersion;
