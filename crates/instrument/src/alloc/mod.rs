//! Records a program's allocations, as `docs/allocation.md` describes.
//!
//! The [`planner`] hooks the [`functions`] of each binary's allocators. The [`recorder`] reads what
//! the hooks sample from each thread's [`thread_state`], gives it a stack with [`stacks`] and a weight from a
//! [`byte_sampler`], and keeps it in its process's [`heap`] until it is freed.
//!
//! The heaps of language [`runtimes`] get probes of their own. Each [`process`] has a [`managed`] heap for each.

mod byte_sampler;
mod classes;
mod functions;
mod heap;
mod managed;
mod pace;
mod planner;
mod process;
mod recorder;
mod records;
mod runtimes;
mod stacks;
mod thread_state;

pub use functions::Custom;

use emberprof_linux::record::{Error, Outcome, Request};
use emberprof_model::{HeapTotals, Mode, Run, Unit};

/// The mean number of bytes between samples, once a program has allocated a good deal.
const USUAL_INTERVAL: u64 = 512 << 10;

/// How allocations are sampled, and what counts as one.
#[derive(Debug, Default)]
pub struct Options {
    /// The mean number of bytes between samples. By default it starts at 1 and grows.
    pub interval: Option<u64>,
    /// The functions of allocators that are not known by name.
    pub custom: Vec<Custom>,
}

pub fn record(request: &Request, options: &Options) -> Result<Outcome, Error> {
    let run = Run {
        mode: Mode::Alloc,
        unit: Unit::Bytes,
        period: Some(options.interval.unwrap_or(USUAL_INTERVAL)),
        method: "patched allocators".to_owned(),
        heap: Some(HeapTotals::default()),
        ..Run::default()
    };
    crate::recording::record(request, run, |session| Ok(recorder::AllocRecorder::new(session, options)))
}
