//! Measures emberprof beside its peers, in one run on one machine.
//!
//! `cargo bench` runs every area and prints Markdown tables; `cargo bench -- sampling tracing` runs some.
//! `docs/figures.md` has the method and the last results.

mod figure;
mod harness;
#[path = "../../tests/it/support.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod support;

mod agent;
mod alloc;
mod annotate;
mod heaps;
mod perf_data;
mod queries;
mod runtimes;
mod sampling;
mod scale;
mod tracing;
mod viewer;
mod waiting;

use std::process::ExitCode;

use harness::Bench;

type Area = fn(&Bench);

const AREAS: [(&str, Area); 12] = [
    ("sampling", sampling::run),
    ("runtimes", runtimes::run),
    ("waiting", waiting::run),
    ("agent", agent::run),
    ("tracing", tracing::run),
    ("alloc", alloc::run),
    ("heaps", heaps::run),
    ("annotate", annotate::run),
    ("perf-data", perf_data::run),
    ("queries", queries::run),
    ("viewer", viewer::run),
    ("scale", scale::run),
];

fn main() -> ExitCode {
    let (flags, wanted): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    if let Some(unknown) = wanted.iter().find(|word| AREAS.iter().all(|(name, _)| name != word)) {
        eprintln!("there is no area `{unknown}`; choose from {}", AREAS.map(|(name, _)| name).join(", "));
        return ExitCode::from(2);
    }
    let rounds = flags.iter().any(|flag| flag == "--once").then_some(1);
    let mut status = ExitCode::SUCCESS;
    for (name, run) in AREAS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("\n### {name}\n\n| Measure | emberprof | Peer | Ratio or difference |\n|---|---|---|---|");
        // A peer that is not installed fails its own area with a message, and the others still run.
        if std::panic::catch_unwind(|| run(&Bench::new(rounds))).is_err() {
            status = ExitCode::FAILURE;
        }
    }
    status
}
