//! The usual sampler, which never stops the program. `docs/architecture.md` has the reasons for its shape.
//!
//! | Part | Job |
//! |---|---|
//! | [`open`] | opens the events, one for each of the [`tiers`] |
//! | [`records`] | decodes what they write |
//! | [`sequencer`] | puts the records of all processors in order, and hands them to the process table |
//! | [`reader`] | reads a thread in place while it is preempted, within a [`budget`] |
//! | [`proof`] | tells whether the thread stood still meanwhile |
//! | [`wall`], [`waits`], [`wakeups`] | account for real time, read blocked threads, and tell when they were woken |
//! | [`cpu_times`], [`kernel_time`] | measure each thread, and its part in the kernel |
//! | [`census`] | takes in the processes that were there before us |
//! | [`drain`] | the thread that keeps all of these going |

mod budget;
mod census;
mod cpu_times;
mod drain;
mod kernel_time;
mod open;
mod proof;
mod reader;
mod records;
mod sequencer;
mod tiers;
mod waits;
mod wakeups;
mod wall;

use std::io;
use std::os::fd::BorrowedFd;

use emberprof_pipeline::{Session, Task, Timestamp, lock};

use self::drain::Drain;
pub use self::open::stack_copy_allowed;
use self::sequencer::{ReadCounts, Sequencer, Settings};
use super::{Event, Options, Sampler};
use crate::perf::{Rate, Sampling};
use crate::record::{Program, Scope, may_trace_all, memory_warning};
use crate::{procfs, timestamp};

/// The part of a thread's time that reading it in place takes at most, unless the user says otherwise.
const USUAL_BUDGET: f64 = 0.03;

pub struct EventSampler {
    drain: Drain,
    /// The last process whose copies were not enough, and whether we may read it.
    checked: Option<(u32, bool)>,
    coverage: Option<String>,
    scope: Scope,
}

impl EventSampler {
    pub fn open(
        program: &Program,
        event: &Event,
        sampling: Sampling,
        options: &Options,
        session: &Session,
    ) -> io::Result<Self> {
        keep_freed_memory();
        let is_readable = procfs::state(program.pid, program.pid).is_ok();
        let opened = open::open(program, event, sampling, options.wall, is_readable)?;
        let period = match sampling.rate {
            Rate::Period(period) => period,
            Rate::Frequency(_) => 1,
        };
        let settings = Settings {
            period,
            is_clock: sampling.counter.is_clock(),
            budget: options.hold_budget.unwrap_or(USUAL_BUDGET),
            wall: options.wall,
            kernel: sampling.kernel,
        };
        let sequencer = Sequencer::new(opened.rings, session.shared_table(), settings);
        Ok(Self {
            drain: Drain::start(sequencer, opened.tiers, session.origin())?,
            checked: None,
            coverage: event.coverage_note(),
            scope: program.scope.clone(),
        })
    }

    /// Whether a thread can be read in place. If not, the reader is told why.
    fn is_readable(&mut self, task: Task, session: &mut Session) -> bool {
        let checked = self.checked.filter(|&(pid, _)| pid == task.pid).unwrap_or_else(|| {
            let warning = memory_warning(task.pid, session.host().has_launched());
            let is_readable = warning.is_none();
            warning.into_iter().for_each(|warning| session.builder.warn(warning));
            (task.pid, is_readable)
        });
        self.checked.insert(checked).1
    }
}

impl Sampler for EventSampler {
    fn start(&mut self, session: &mut Session) {
        for pid in if session.host().has_launched() { Vec::new() } else { self.scope.roots().to_vec() } {
            self.is_readable(Task::leader(pid), session);
        }
    }

    fn waker(&self) -> BorrowedFd<'_> {
        self.drain.waker()
    }

    fn work(&mut self, session: &mut Session) -> Timestamp {
        self.drain.acknowledge();
        session.catch_up();
        let exhausted = session.exhausted_copy.take().filter(|_| !self.scope.is_wide());
        if exhausted.is_some_and(|task| self.is_readable(task, session)) {
            lock(self.drain.sequencer()).demand.exhausted_copy = true;
        }
        Timestamp::NEVER
    }

    fn flush(&mut self, session: &mut Session, ends: bool) {
        let mut sequencer = lock(self.drain.sequencer());
        sequencer.flush(session.end.unwrap_or_else(timestamp), ends);
        let unreadable = sequencer.unreadable.take();
        let was_throttled = std::mem::take(&mut sequencer.was_throttled);
        let counts = ends.then(|| std::mem::take(&mut sequencer.counts));
        drop(sequencer);
        if let Some(task) = unreadable {
            self.is_readable(task, session);
        }
        if self.scope.is_wide() && !may_trace_all() {
            session.builder.warn("other users' processes have no names or stacks, since that takes CAP_SYS_PTRACE");
        }
        if was_throttled {
            session.builder.warn(
                "the kernel paused sampling at times because the rate was too high for it; lower -F or raise the period",
            );
        }
        if let Some(counts) = counts {
            describe_reads(counts, session);
            self.coverage.iter().for_each(|note| session.builder.note(note));
            self.checked = None;
        }
    }

    fn finish(mut self: Box<Self>, session: &mut Session) {
        self.drain.stop();
        self.flush(session, true);
        session.catch_up();
    }
}

/// Copies of stacks come and go all the time. Were their memory given back each time, a reader would have to fault it
/// in again while its thread waits.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set two limits of the allocator's.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// Says how the stacks were had, where that is not as usual.
fn describe_reads(ReadCounts { exact, late, skipped }: ReadCounts, session: &mut Session) {
    /// Fewer late reads are only counted, since any machine has some.
    const NOTABLE: u64 = 20;
    if late >= NOTABLE.max(exact / 5) {
        session.builder.note(format!(
            "{late} of {} stacks that were read in place came late, as they do when a thread is real-time, runs on a \
             processor that emberprof may not use, or is not preempted at once; their innermost machine frames are \
             the sample's own, and the rest was read just afterwards",
            late + exact
        ));
    }
    if skipped >= NOTABLE {
        session.builder.note(format!(
            "to keep within --hold-budget, {} of {} stacks were read, chosen at random, and stand for all",
            late + exact,
            late + exact + skipped
        ));
    }
}
