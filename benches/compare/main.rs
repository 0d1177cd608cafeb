//! `make bench`: the runner against its peers, a plain client, kind and kubectl.
//!
//! docs/performance.md gives the method.

mod cold;
mod control_plane;
mod explore;
mod figures;
mod floor;
mod matrix;
mod project;
mod rounds;
mod runners;
mod scale;
mod secrets;
mod suite;
mod timed;
mod waits;
mod warm;
mod workload;

use std::{path::Path, time::Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

use crate::{figures::Figures, rounds::Rounds, runners::Runner};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Suite,
    Verdicts,
    Waits,
    Scale,
    Secrets,
    Matrix,
    Warm,
    Cold,
    Explore,
}

#[derive(Parser)]
#[command(bin_name = "make bench ARGS=")]
struct Args {
    /// The comparisons to run [default: all]
    parts: Vec<Part>,
    /// How often each one runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Be the plain client, for this many cases and this many at a time
    #[arg(long, hide = true, num_args = 2)]
    floor: Vec<usize>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    control_plane::prefer_quick_handshakes();
    let args = Args::parse();
    if let [cases, parallel] = args.floor[..] {
        return floor::run(cases, parallel).await;
    }
    let [mut int, mut term, mut hup] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    // Dropping the comparison ends its child and removes its clusters.
    tokio::select! {
    compared = compare(&args) => return compared,
    _ = int.recv() => {}
    _ = term.recv() => {}
    _ = hup.recv() => {}
    }
    anyhow::bail!("interrupted")
}

async fn compare(args: &Args) -> Result<()> {
    let mut figures = Figures::start(&Path::new(project::REPOSITORY).join("target/bench.json"))?;
    let (peers, rounds) = (Runner::peers_on_path().await?, Rounds(args.rounds.into()));
    let parts = if args.parts.is_empty() { Part::value_variants() } else { &args.parts };
    let started = Instant::now();
    for part in parts {
        match part {
            Part::Suite => suite::until_all_is_gone(&peers, rounds, &mut figures).await?,
            Part::Verdicts => suite::until_the_verdicts(&peers, rounds, &mut figures).await?,
            Part::Waits => waits::compare(&peers, &mut figures).await?,
            Part::Scale => scale::compare(rounds, &mut figures).await?,
            Part::Secrets => secrets::measure(rounds, &mut figures).await?,
            Part::Matrix => matrix::compare(rounds, &mut figures).await?,
            Part::Warm => warm::compare(rounds, &mut figures).await?,
            Part::Cold => cold::compare(rounds, &mut figures).await?,
            Part::Explore => explore::measure(rounds, &mut figures).await?,
        }
        figures.save()?;
    }
    println!("\n{figures}It took {:.1} minutes.", started.elapsed().as_secs_f64() / 60.0);
    Ok(())
}
