//! The sampler for machines that deny perf events: it looks at each thread through `/proc`, and holds those that run.
//!
//! Looks come at random moments of real time. For CPU time, a hold counts only if its thread was on a processor at
//! that moment, and those that count share their process's measured time alike. A blocked thread is never held.

mod births;
mod family;
mod pace;
mod pool;
mod sleep;
mod watch;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::{AsFd, BorrowedFd};

use emberprof_pipeline::{Event, EventKind, SampleEvent, Task, Timestamp};

use self::pace::Pace;
use self::watch::Watcher;
use super::{Options, Sampler};
use crate::hold::Holder;
use crate::record::{Error, Program, Session};
use crate::{procfs, scheduler, timestamp};

/// The part of a thread's time that holds take, for real time and for CPU time.
const REAL_TIME_BUDGET: f64 = 0.03;
const CPU_TIME_BUDGET: f64 = 0.08;
/// Looking for new threads and processes takes at most one part in this many of our time.
const SEARCH_SHARE: u64 = 12;
/// A thread that is about to stop should not have to wait for the disk, but the file waits only for so many rounds.
const MAX_POSTPONEMENTS: u32 = 100;

pub struct PollingSampler {
    holder: Holder,
    watcher: Watcher,
    pace: Pace,
    /// When each thread is to be looked at next.
    agenda: BinaryHeap<Reverse<(Timestamp, u32)>>,
    next_search: Timestamp,
    postponements: u32,
    /// Why this sampler is used, for each part of the recording to say.
    note: String,
}

impl PollingSampler {
    pub fn open(program: &Program, interval: u64, options: &Options, note: String) -> Result<Self, Error> {
        procfs::state(program.pid, program.pid).map_err(|_| program.denied())?;
        let lacking = "holds need /proc/PID/schedstat, which this kernel lacks; use one built with CONFIG_SCHED_INFO";
        procfs::schedule(program.pid, program.pid).ok_or_else(|| Error::Unavailable(lacking.to_owned()))?;
        let budget = options.hold_budget.unwrap_or(if options.wall { REAL_TIME_BUDGET } else { CPU_TIME_BUDGET });
        let pace = Pace::new(interval, budget);
        let child = program.is_launched().then_some(program.pid);
        Ok(Self {
            holder: Holder::new(child).map_err(Error::system("handle signals"))?,
            watcher: Watcher::new(program, options.wall, pace),
            pace,
            agenda: BinaryHeap::new(),
            next_search: Timestamp(0),
            postponements: 0,
            note,
        })
    }

    fn search(&mut self, session: &mut Session) {
        let began = timestamp();
        self.agenda.extend(self.watcher.search(session).into_iter().map(|tid| Reverse((began, tid))));
        let now = timestamp();
        self.next_search =
            now + (now.since(began) * SEARCH_SHARE).min(self.pace.interval() * 20).max(self.pace.next_wait());
    }

    fn serve(&mut self, session: &mut Session) {
        self.holder.serve(|held| self.watcher.held(session, held));
    }
}

impl Sampler for PollingSampler {
    fn start(&mut self, session: &mut Session) {
        scheduler::ask_for_short_slices();
        self.search(session);
    }

    fn adopts_orphans(&self) -> bool {
        true
    }

    fn waker(&self) -> BorrowedFd<'_> {
        self.holder.as_fd()
    }

    fn work(&mut self, session: &mut Session) -> Timestamp {
        let woke = timestamp();
        self.serve(session);
        if woke >= self.next_search {
            self.search(session);
        }
        let now = timestamp();
        while let Some(&Reverse((_, tid))) = self.agenda.peek().filter(|next| next.0.0 <= now) {
            self.agenda.pop();
            match self.watcher.look(session, &mut self.holder, tid, woke) {
                Some(wait) => self.agenda.push(Reverse((timestamp() + wait, tid))),
                None => self.watcher.retire(session, tid),
            }
            if self.holder.is_expecting() {
                self.serve(session);
            }
        }
        session.catch_up();
        self.postponements = if self.is_busy() { self.postponements + 1 } else { 0 };
        self.agenda.peek().map_or(Timestamp::NEVER, |next| next.0.0).min(self.next_search)
    }

    fn is_busy(&self) -> bool {
        self.holder.is_expecting() && self.postponements < MAX_POSTPONEMENTS
    }

    fn flush(&mut self, session: &mut Session, ends: bool) {
        session.builder.note(&self.note);
        self.watcher.flush(session, ends);
    }

    fn finish(self: Box<Self>, session: &mut Session) {
        let Self { holder, mut watcher, note, .. } = *self;
        drop(holder);
        session.builder.note(note);
        watcher.flush(session, true);
    }
}

/// Tells the process table. The session catches up later, since a thread may be standing still just now.
fn tell(session: &Session, time: Timestamp, task: Task, kind: EventKind) {
    session.table().apply(Event { time, task, kind });
}

fn submit(session: &Session, time: Timestamp, task: Task, sample: SampleEvent) {
    tell(session, time, task, EventKind::Sample(Box::new(sample)));
}
