//! The usual sampler: perf events copy the top of the stack, and a thread is held only while that is not enough.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};

use rustc_hash::{FxHashMap, FxHashSet};

use super::deep::DeepThread;
use super::drain::{Record, Sampled};
use super::pace::Pace;
use super::rings::Events;
use super::{Recorder, Sampler};
use crate::hold::{Caught, Held, Holder};
use crate::now;
use crate::procfs::{self, State};
use crate::record::Snapshot;
use emberprof_model::{Builder, CodeObject, FrameKind, ObjectKind, Sample, StackEnd};
use emberprof_unwind::{StackCopy, Unwound};

/// A recording's first holds come several times as often as the budget allows, so that a short run has some.
const EARLY_HOLDS: u64 = 32;
const EARLY_HASTE: u64 = 4;
/// Records are taken to have been handled once they are this old.
const MAX_LAG: u64 = 2_000_000_000;
/// A function may keep this much below its stack pointer.
const RED_ZONE: u64 = 128;

pub struct ByEvents {
    events: Events,
    /// The weight of a sample that does not bring its own.
    period: u64,
    kernel: bool,
    /// The pace of a thread's first holds. There is none for an event that holds cannot stand in for.
    first_pace: Option<Pace>,
    /// By thread id.
    deep: FxHashMap<u32, DeepThread>,
    /// The deep stacks that holds have found, which go to their ledgers once the threads run again.
    found: Vec<(Snapshot, Unwound, Caught)>,
    /// Processes whose mappings may have been among lost records.
    stale: FxHashSet<u32>,
    /// All records up to this reading of the clock have been handled.
    known: u64,
    replaced: u64,
    /// How many holds have been made, and how many of those found a deep stack.
    made: u64,
    holds: u64,
}

impl ByEvents {
    pub fn new(events: Events, period: u64, kernel: bool, first_pace: Option<Pace>) -> Self {
        let (deep, found, stale) = Default::default();
        Self { events, period, kernel, first_pace, deep, found, stale, known: 0, replaced: 0, made: 0, holds: 0 }
    }

    fn read_rounds(&mut self, recorder: &mut Recorder, until: u64) {
        while let Some(round) = self.events.drain.next() {
            round.records.into_iter().for_each(|record| self.handle(recorder, record));
            self.known = round.until;
            if now() > until {
                break;
            }
        }
    }

    fn handle(&mut self, recorder: &mut Recorder, record: Record) {
        let Recorder { session, walker, threads } = recorder;
        match record {
            Record::Sample(sampled) => self.sampled(recorder, &sampled),
            Record::Mapped { pid, mapping } => walker.mapped(session, pid, &mapping),
            Record::Named { pid, tid, name, exec } => {
                if exec {
                    walker.forget(&mut session.builder, pid);
                    threads.forget(pid);
                }
                threads.named(&mut session.builder, pid, tid, name);
                if exec {
                    self.retire(recorder, tid);
                }
            }
            Record::Started { pid, tid, parent_pid, parent_tid } => {
                if pid != parent_pid {
                    walker.forked(parent_pid, pid);
                }
                threads.started((pid, tid), (parent_pid, parent_tid));
            }
            Record::Ended { pid, tid } => {
                if threads.ended(pid, tid) {
                    walker.forget(&mut session.builder, pid);
                } else if tid == pid {
                    walker.leader_ended(pid);
                }
                self.retire(recorder, tid);
            }
            Record::Lost(count) => {
                session.builder.profile.run.lost += count;
                self.stale.extend(threads.processes());
            }
            Record::Dropped => session.builder.profile.run.lost += 1,
            Record::Throttled => session.builder.warn(
                "the kernel paused sampling at times because the rate was too high for it; lower -F or raise the period",
            ),
        }
    }

    fn sampled(&mut self, recorder: &mut Recorder, sampled: &Sampled) {
        let Sampled { at, stack, period, in_kernel } = sampled;
        if self.stale.remove(&at.pid) {
            recorder.walker.rescan(&mut recorder.session, at.pid, at.tid);
        }
        let copy = StackCopy { address: at.regs.sp(), bytes: stack };
        let unwound = recorder.walker.walk_copy(&mut recorder.session.builder, at, &copy);
        let mut sample = recorder.sample(at, &unwound, period.unwrap_or(self.period));
        if *in_kernel {
            enter_kernel(&mut recorder.session.builder, &mut sample);
        }
        self.deep.entry(at.tid).and_modify(|thread| thread.sampled(at.time));
        match self.first_pace {
            Some(pace) if sample.end == StackEnd::CopyExhausted => {
                let thread = self.deep.entry(at.tid).or_insert_with(|| DeepThread::new(at.pid, pace, at.time));
                thread.ledger.add_cut(sample, recorder.walker.function_at(at));
                thread.last_cut = now();
            }
            _ => _ = recorder.session.builder.sample(sample),
        }
    }

    fn held(&mut self, recorder: &mut Recorder, held: Held) {
        self.made += 1;
        // A hold must see only what the events could have seen.
        let comparable = held.caught == Caught::InUserCode || self.kernel && held.caught == Caught::InKernel;
        let Some(thread) = self.deep.get_mut(&held.tid).filter(|_| comparable) else { return };
        let at = Snapshot { pid: held.pid, tid: held.tid, time: now(), regs: held.regs };
        let copied = at.regs.sp().saturating_sub(RED_ZONE)..at.regs.sp().saturating_add(self.events.stack_copy);
        let left_copy = Cell::new(false);
        let (unwound, current) = thread.pace.charge(|| {
            let observe = |address| left_copy.set(left_copy.get() || !copied.contains(&address));
            let unwound = recorder.walker.walk_held(&mut recorder.session.builder, &at, &observe);
            let current = recorder.walker.is_current(at.pid, &unwound);
            (unwound, current)
        });
        // The record of a new mapping or an exec may still be on its way.
        if current && (left_copy.get() || unwound.needed_hold) {
            self.found.push((at, unwound, held.caught));
        }
    }

    fn enter_found(&mut self, recorder: &mut Recorder) {
        for (at, unwound, caught) in self.found.drain(..) {
            let Some(thread) = self.deep.get_mut(&at.tid) else { continue };
            let mut sample = recorder.sample(&at, &unwound, 0);
            if caught == Caught::InKernel {
                enter_kernel(&mut recorder.session.builder, &mut sample);
            }
            thread.ledger.add_hold(sample, recorder.walker.function_at(&at));
            self.holds += 1;
        }
    }

    /// Holds the threads whose turn it is, at moments that are random in their running time.
    fn hold_due(&mut self, recorder: &mut Recorder, holder: &mut Holder) {
        let clock = now();
        let due = self.deep.iter().filter(|(_, thread)| thread.wants_holds(clock) && thread.next_hold <= clock);
        let mut due: Vec<_> = due.map(|(&tid, thread)| (thread.next_hold, thread.pid, tid)).collect();
        due.sort_unstable();
        for (_, pid, tid) in due {
            if !holder.is_free(pid, tid) {
                continue;
            }
            let haste = if self.made < EARLY_HOLDS { EARLY_HASTE } else { 1 };
            self.deep.entry(tid).and_modify(|thread| thread.next_hold = now() + thread.pace.next_wait() / haste);
            let attempt = procfs::state(pid, tid).and_then(|state| match state {
                State::Running => holder.hold(pid, tid, |held| self.held(recorder, held)),
                _ => Ok(()),
            });
            if let Err(error) = attempt {
                recorder.hold_failed(tid, &error, "deep stacks are cut");
            }
            self.enter_found(recorder);
        }
    }

    fn settle(&mut self, recorder: &mut Recorder) {
        // A quiet ring sends no round, so time passes without one too.
        let known = recorder.session.time(self.known.max(now().saturating_sub(MAX_LAG)));
        for thread in self.deep.values_mut().filter(|thread| !thread.ledger.is_empty()) {
            let reach = thread.reach();
            self.replaced += thread.ledger.settle(known, reach, |sample| _ = recorder.session.builder.sample(sample));
        }
    }

    fn retire(&mut self, recorder: &mut Recorder, tid: u32) {
        if let Some(mut thread) = self.deep.remove(&tid) {
            let reach = thread.reach();
            self.replaced +=
                thread.ledger.settle(u64::MAX, reach, |sample| _ = recorder.session.builder.sample(sample));
        }
    }
}

impl Sampler for ByEvents {
    fn attach(&mut self, recorder: &mut Recorder) {
        let mut scanned = FxHashSet::default();
        for &(pid, tid) in &self.events.followed {
            recorder.threads.named(&mut recorder.session.builder, pid, tid, procfs::name(pid, tid).unwrap_or_default());
            if scanned.insert(pid) {
                recorder.walker.rescan(&mut recorder.session, pid, tid);
            }
        }
    }

    fn bell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.events.drain.as_fd())
    }

    fn work(&mut self, recorder: &mut Recorder, holder: &mut Holder) -> u64 {
        holder.serve(|held| self.held(recorder, held));
        self.enter_found(recorder);
        // Under a flood of samples, holds and the file must still get their turn.
        self.read_rounds(recorder, now() + 2_000_000);
        self.hold_due(recorder, holder);
        self.settle(recorder);
        let clock = now();
        let holding =
            self.deep.iter().filter(|&(&tid, thread)| thread.wants_holds(clock) && holder.is_free(thread.pid, tid));
        holding.map(|(_, thread)| thread.next_hold).min().unwrap_or(u64::MAX)
    }

    fn pending(&mut self) -> Vec<&mut Sample> {
        self.deep.values_mut().flat_map(|thread| thread.ledger.pending()).collect()
    }

    fn finish(&mut self, recorder: &mut Recorder) {
        self.events.descriptors.clear();
        self.events.drain.stop();
        self.read_rounds(recorder, u64::MAX);
        self.deep.keys().copied().collect::<Vec<_>>().into_iter().for_each(|tid| self.retire(recorder, tid));
        if self.replaced > 0 {
            recorder.session.builder.profile.run.method = "perf events and holds".to_owned();
            recorder.session.builder.note(format!(
                "{} samples needed more than a copy of the stack; {} holds show where their time went",
                self.replaced, self.holds
            ));
        }
    }
}

/// Puts one frame for the whole kernel on top of a sample's stack.
fn enter_kernel(builder: &mut Builder, sample: &mut Sample) {
    let kernel = CodeObject { kind: ObjectKind::Kernel, library: "[kernel]".to_owned(), ..CodeObject::default() };
    let frame = builder.placeholder(kernel, 0, FrameKind::Position);
    sample.stack = builder.push(sample.stack, frame);
}
