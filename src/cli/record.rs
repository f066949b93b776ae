//! `emberprof record`.

use std::process::ExitCode;

use super::recording::Recording;
use super::values;
use emberprof_instrument::alloc::{self, Custom};
use emberprof_linux::sample::{self, DEFAULT_FREQUENCY, Event};

/// The highest rate of samples, in Hz.
pub const HOTTEST: u64 = 100_000;

/// Sample a program: where its CPU time, real time or allocations go
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emberprof record -- ./server --port 8080
  emberprof record -p 4242 --duration 10
  emberprof record --wall -- make
  emberprof record --wall --tasks -- python3 server.py
  emberprof record --alloc -- ./load
  emberprof record -e page-faults -c 100 -- ./load")]
pub struct Args {
    /// Samples a second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = DEFAULT_FREQUENCY)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=HOTTEST))]
    frequency: u64,
    /// Sample real time, running or blocked, instead of CPU time
    #[arg(long, group = "what")]
    wall: bool,
    /// Show each task's stack, with what awaits it, in place of its thread's; with --wall, suspended tasks too
    #[arg(long, conflicts_with = "alloc")]
    tasks: bool,
    /// Count allocations and sample their stacks by bytes, instead of CPU time
    #[arg(long, group = "what", conflicts_with_all = ["frequency", "period", "kernel", "hold_budget"])]
    alloc: bool,
    /// Mean bytes between sampled allocations, such as 64K; 1 takes all [default: 1 at first, growing to 512K]
    #[arg(long, value_name = "BYTES", requires = "alloc", conflicts_with_all = ["wall", "event"])]
    #[arg(value_parser = values::bytes)]
    alloc_interval: Option<u64>,
    /// Count this function as an allocator's too, such as 'pool_alloc(_, size)' or 'pool_free(_, ptr)'; repeatable
    #[arg(long, value_name = "FUNCTION", requires = "alloc", conflicts_with_all = ["wall", "event"])]
    allocator: Vec<Custom>,
    /// Sample an event by perf's name for it, such as page-faults or cache-misses; `doctor` lists this machine's
    #[arg(short, long, group = "what")]
    event: Option<String>,
    /// Take a sample every COUNT events, instead of at a rate; a clock's events are nanoseconds
    #[arg(short = 'c', long, visible_alias = "count", value_name = "COUNT", conflicts_with_all = ["frequency", "wall"])]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=i64::MAX as u64))]
    period: Option<u64>,
    /// Put the kernel's functions on top of each stack; needs CAP_PERFMON or perf_event_paranoid 1
    #[arg(long, conflicts_with = "wall")]
    kernel: bool,
    /// The most of a thread's time that reading it in place may take [default: 3; without perf events 8, or 3 with --wall]
    #[arg(long, value_name = "PERCENT", value_parser = values::budget)]
    hold_budget: Option<f64>,
    /// Accepted for perf's sake: stacks are always recorded
    #[arg(short = 'g', hide = true)]
    _stacks: bool,
    #[command(flatten)]
    recording: Recording,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.alloc {
        let options = alloc::Options { interval: args.alloc_interval, custom: args.allocator };
        return args.recording.run(|request| alloc::record(request, &options));
    }
    let event: Event =
        args.event.as_deref().map(str::parse).transpose().map_err(anyhow::Error::msg)?.unwrap_or_default();
    let event = Event { period: args.period.or(event.period), kernel: args.kernel || event.kernel, ..event };
    let options = sample::Options {
        frequency: args.frequency,
        event: Some(event),
        wall: args.wall,
        tasks: args.tasks,
        hold_budget: args.hold_budget,
    };
    args.recording.run(|request| sample::record(request, &options))
}
