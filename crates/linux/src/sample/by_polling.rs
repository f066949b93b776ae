//! The sampler that needs no perf events: it looks at each thread through `/proc`, and holds those that run.
//!
//! It measures CPU time where perf events are denied, and real time everywhere. A blocked thread is
//! not woken: `/proc` gives its instruction and stack pointers, and its stack stands still. The longer
//! it stays blocked, the less often it is looked at.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::pace::Pace;
use super::{Recorder, Sampler};
use crate::arch::x86_64 as context;
use crate::hold::{Caught, Held, Holder};
use crate::procfs::{self, Schedule, State};
use crate::record::Snapshot;
use crate::{interrupted, now};
use emberprof_model::{Activity, Sample, StackEnd, StackId};
use emberprof_unwind::Unwound;

/// A blocked thread is looked at again after this part of the time that it has been blocked, which bounds the error in that time.
const BACK_OFF: u64 = 32;
const MAX_WAIT: u64 = 250_000_000;
/// A long wait is written in pieces, so that a killed recorder or a range of time loses little of it.
const MAX_SAMPLE: u64 = 500_000_000;
/// Looking for new threads and processes takes at most one part in this many of our time.
const SEARCH_SHARE: u64 = 20;
const MAX_FRAME_POINTERS: usize = 256;
/// A thread whose hold had to make way for another's is looked at again this soon.
const RETRY: u64 = 1_000_000;
/// A hold that would start a timeout afresh is given up once the wait has been seen to last this long.
const MAX_RESTART: u64 = 10_000_000;
const NO_STACKS: &str = "their time has no stacks";

pub struct ByPolling {
    wall: bool,
    first_pace: Pace,
    /// The program that each process runs, by which an exec is noticed.
    processes: FxHashMap<u32, Option<PathBuf>>,
    watched: FxHashMap<u32, Watched>,
    /// When each thread is to be looked at next.
    agenda: BinaryHeap<Reverse<(u64, u32)>>,
    last_search: u64,
    next_search: u64,
}

struct Watched {
    pid: u32,
    pace: Pace,
    last_look: u64,
    /// It has run since the last search, so it may have new children.
    ran: bool,
    /// It may still be in the state that it had before we came.
    inherited: bool,
    /// Its CPU time that samples have accounted for.
    charged: u64,
    /// Real time for which it was running, and which waits for the next hold to say where.
    owed: u64,
    sleep: Option<Sleep>,
    /// The frame pointer that a hold found, by the frame at which a walk without it had stopped.
    frame_pointers: FxHashMap<(u64, u64), Option<u64>>,
    holds: u64,
}

/// A stretch in which a thread does not run.
struct Sleep {
    since: u64,
    state: State,
    /// Nothing after a hold, which makes the thread run without moving it.
    schedule: Option<Schedule>,
    /// The part that has not been written yet. Only real time has one.
    sample: Option<Sample>,
    /// The frame at which the walk stopped, if a hold has been asked for to get further.
    stuck_at: Option<(u64, u64)>,
    /// While that hold waits for its turn, the reading of the clock after which it would do harm.
    hold_by: Option<u64>,
}

impl ByPolling {
    pub fn new(pid: u32, wall: bool, first_pace: Pace) -> Self {
        let processes = FxHashMap::from_iter([(pid, None)]);
        let (watched, agenda) = Default::default();
        Self { wall, first_pace, processes, watched, agenda, last_search: now(), next_search: 0 }
    }

    /// Finds new threads and processes. Those that were there `before` we came have a past that is not ours to show.
    fn search(&mut self, before: bool) {
        let began = now();
        let ran = self
            .watched
            .iter_mut()
            .filter_map(|(&tid, thread)| std::mem::take(&mut thread.ran).then_some((thread.pid, tid)));
        for child in ran.flat_map(|(pid, tid)| procfs::children(pid, tid)) {
            self.processes.entry(child).or_default();
        }
        self.processes.retain(|&pid, _| {
            let threads = procfs::threads(pid);
            for &tid in &threads {
                self.watched.entry(tid).or_insert_with(|| {
                    self.agenda.push(Reverse((began, tid)));
                    let charged = procfs::schedule(pid, tid).filter(|_| before).map_or(0, |schedule| schedule.cpu_time);
                    let (pace, last_look, frame_pointers) =
                        (self.first_pace, self.last_search.midpoint(began), FxHashMap::default());
                    Watched {
                        pid,
                        pace,
                        last_look,
                        ran: true,
                        inherited: before,
                        charged,
                        owed: 0,
                        sleep: None,
                        frame_pointers,
                        holds: 0,
                    }
                });
            }
            !threads.is_empty()
        });
        self.last_search = began;
        self.next_search = now() + ((now() - began) * SEARCH_SHARE).max(self.first_pace.next_wait());
    }

    /// Looks at one thread, and gives the time until the next look unless it has ended.
    fn look(&mut self, recorder: &mut Recorder, holder: &mut Holder, tid: u32) -> Option<u64> {
        let thread = self.watched.get_mut(&tid)?;
        let (pid, clock, wait) = (thread.pid, now(), thread.pace.next_wait());
        let (schedule, elapsed) =
            (procfs::schedule(pid, tid)?, clock - std::mem::replace(&mut thread.last_look, clock));
        if let Some(sleep) = &mut thread.sleep
            && sleep.schedule.map_or_else(|| procfs::state(pid, tid).ok() == Some(sleep.state), |then| then == schedule)
        {
            sleep.schedule = Some(schedule);
            sleep.extend(recorder, elapsed, MAX_SAMPLE);
            let wait = wait.max((clock - sleep.since) / BACK_OFF).min(MAX_WAIT);
            let wants_hold = sleep.hold_by.is_some_and(|deadline| clock < deadline);
            return Some(if wants_hold && !self.hold(recorder, holder, pid, tid) { wait.min(RETRY) } else { wait });
        }

        // It changed at some moment since the last look, so that time is shared between then and now.
        // Of one that was there before us, only the present is known.
        let before = if thread.inherited { 0 } else { elapsed / 2 };
        thread.ran = true;
        match thread.sleep.take() {
            Some(mut sleep) => sleep.extend(recorder, before, 0),
            None => thread.owed += before,
        }
        let wants_hold = match procfs::state(pid, tid) {
            // A first thread that has ended stays listed until its whole process is collected.
            Ok(State::Ended) => return (tid == pid).then(|| thread.linger()),
            Ok(State::Running) => {
                thread.owed += elapsed - before;
                Ok(true)
            }
            Ok(state) => Ok(self.fell_asleep(recorder, tid, state, schedule, elapsed - before)),
            Err(error) => Err(error),
        };
        self.watched.entry(tid).and_modify(|thread| thread.inherited = false);
        match wants_hold {
            Ok(true) if !self.hold(recorder, holder, pid, tid) => return Some(wait.min(RETRY)),
            Ok(_) => {}
            Err(error) => recorder.hold_failed(tid, &error, NO_STACKS),
        }
        Some(wait)
    }

    /// Asks for a hold, unless another thread of the process is about to have one, and tells whether it did.
    fn hold(&mut self, recorder: &mut Recorder, holder: &mut Holder, pid: u32, tid: u32) -> bool {
        let Some(thread) = self.watched.get_mut(&tid).filter(|_| holder.is_free(pid, tid)) else { return false };
        thread.sleep.iter_mut().for_each(|sleep| sleep.hold_by = None);
        if let Err(error) = holder.hold(pid, tid, |held| self.held(recorder, held)) {
            recorder.hold_failed(tid, &error, NO_STACKS);
        }
        true
    }

    /// Starts a stretch of sleep, and says whether its stack needs a hold.
    fn fell_asleep(
        &mut self,
        recorder: &mut Recorder,
        tid: u32,
        state: State,
        schedule: Schedule,
        weight: u64,
    ) -> bool {
        let (Some(thread), State::Blocked { call, pc, sp }) = (self.watched.get_mut(&tid), state) else { return false };
        let mut sleep =
            Sleep { since: now(), state, schedule: Some(schedule), sample: None, stuck_at: None, hold_by: None };
        if self.wall {
            let regs = context::registers_in_call(pc, sp, call.map(|(_, arguments)| arguments));
            let mut at = Snapshot { pid: thread.pid, tid, time: sleep.since, regs };
            let mut unwound = walk(recorder, &mut self.processes, &at);
            if let Some(last) = unwound.frames.last().map(|last| (last.pc, last.sp)).filter(|_| unwound.end.is_cut()) {
                let is_timed =
                    call.is_some_and(|(number, arguments)| interrupted::restarts_timeout(number, &arguments));
                let can_hold = call.is_some_and(|(number, arguments)| interrupted::can_hide_stop(number, &arguments));
                // A hold lengthens such a timeout by the time already waited, so it is done once, and
                // only to a wait that was seen to begin. A runtime's registers are never the same twice.
                match thread.frame_pointers.get(&last).filter(|_| is_timed && !unwound.needed_hold) {
                    Some(&Some(fp)) => {
                        at.regs.set_fp(fp);
                        unwound = walk(recorder, &mut self.processes, &at);
                    }
                    _ if can_hold && !(is_timed && thread.inherited) => {
                        let deadline = if is_timed { sleep.since + MAX_RESTART } else { u64::MAX };
                        (sleep.stuck_at, sleep.hold_by) = (Some(last), Some(deadline));
                    }
                    _ => {}
                }
            }
            // If it has run meanwhile, the stack that we read may never have existed.
            if procfs::schedule(thread.pid, tid) != Some(schedule) {
                thread.owed += weight;
                return false;
            }
            sleep.sample = Some(Sample { activity: Activity::Blocked, ..recorder.sample(&at, &unwound, weight) });
            recorder.refresh_name(thread.pid, tid);
        }
        thread.sleep.insert(sleep).stuck_at.is_some()
    }

    fn held(&mut self, recorder: &mut Recorder, held: Held) {
        let Some(thread) = self.watched.get_mut(&held.tid) else { return };
        let at = Snapshot { pid: held.pid, tid: held.tid, time: now(), regs: held.regs };
        if held.caught == Caught::Waiting {
            let Some(Sleep { stuck_at: Some(stuck_at), sample: Some(sample), schedule, .. }) = &mut thread.sleep else {
                return;
            };
            let unwound = thread.pace.charge(|| walk(recorder, &mut self.processes, &at));
            if unwound.frames.iter().any(|walked| (walked.pc, walked.sp) == *stuck_at) || unwound.needed_hold {
                (sample.stack, sample.end, *schedule) =
                    (unwound.intern(&mut recorder.session.builder), unwound.end, None);
                if thread.frame_pointers.len() < MAX_FRAME_POINTERS {
                    thread.frame_pointers.insert(*stuck_at, at.regs.fp());
                }
            }
            return;
        }
        let (unwound, weight) = thread.pace.charge(|| {
            // Only a thread that stands still has an exact CPU time.
            let cpu_time = || procfs::schedule(at.pid, at.tid).map_or(thread.charged, |schedule| schedule.cpu_time);
            let weight =
                if self.wall { std::mem::take(&mut thread.owed) } else { cpu_time().saturating_sub(thread.charged) };
            (walk(recorder, &mut self.processes, &at), weight)
        });
        thread.charged += weight;
        thread.holds += 1;
        if thread.holds.is_power_of_two() {
            recorder.refresh_name(at.pid, at.tid);
        }
        if weight > 0 {
            let sample = recorder.sample(&at, &unwound, weight);
            recorder.session.builder.sample(sample);
        }
    }

    /// Writes what is left of a thread that has ended, or of any thread when the recording does.
    fn retire(&mut self, recorder: &mut Recorder, tid: u32) {
        let Some(mut thread) = self.watched.remove(&tid) else { return };
        let clock = now();
        if let Some(sleep) = &mut thread.sleep {
            let still_there = procfs::schedule(thread.pid, tid).is_some();
            sleep.extend(recorder, (clock - thread.last_look) / if still_there { 1 } else { 2 }, 0);
        }
        if self.wall && thread.owed > thread.pace.interval() * 2 {
            let id = recorder.threads.id(&mut recorder.session.builder, thread.pid, tid);
            let sample = Sample::new(id, recorder.session.time(clock), StackId::EMPTY, thread.owed);
            recorder.session.builder.sample(Sample { end: StackEnd::NotRecorded, ..sample });
        }
        if recorder.threads.ended(thread.pid, tid) && tid == thread.pid {
            recorder.walker.forget(&mut recorder.session.builder, thread.pid);
        }
    }
}

impl Watched {
    /// Keeps an ended thread on the list without counting its time, and gives the time until the next look.
    fn linger(&mut self) -> u64 {
        let state = State::Ended;
        self.sleep = Some(Sleep { since: now(), state, schedule: None, sample: None, stuck_at: None, hold_by: None });
        MAX_WAIT
    }
}

impl Sleep {
    /// Adds time to the sample, and writes it once it has more than `keep`.
    fn extend(&mut self, recorder: &mut Recorder, time: u64, keep: u64) {
        let Some(sample) = &mut self.sample else { return };
        sample.weight += time;
        if sample.weight > keep {
            recorder.session.builder.sample(*sample);
            (sample.time, sample.weight) = (sample.time + sample.weight, 0);
        }
    }
}

/// Walks a thread that stands still. Nothing reports new mappings here, so a walk that meets unknown
/// or replaced code has them read again.
fn walk(recorder: &mut Recorder, programs: &mut FxHashMap<u32, Option<PathBuf>>, at: &Snapshot) -> Unwound {
    let Recorder { session, walker, threads } = recorder;
    let unwound = walker.walk_held(&mut session.builder, at, &|_| ());
    let lost_track = matches!(unwound.end, StackEnd::BadMemory | StackEnd::NoUnwindInfo);
    if !lost_track && walker.is_current(at.pid, &unwound) {
        return unwound;
    }
    let program = std::fs::read_link(format!("/proc/{}/exe", at.tid)).ok();
    if programs.insert(at.pid, program.clone()).flatten().is_some_and(|before| Some(before) != program) {
        threads.forget(at.pid);
    }
    if walker.rescan(session, at.pid, at.tid) { walker.walk_held(&mut session.builder, at, &|_| ()) } else { unwound }
}

impl Sampler for ByPolling {
    fn attach(&mut self, _: &mut Recorder) {
        let family: Vec<_> = self.processes.keys().flat_map(|&pid| procfs::family(pid)).collect();
        self.processes.extend(family.into_iter().map(|pid| (pid, None)));
        self.search(true);
    }

    fn work(&mut self, recorder: &mut Recorder, holder: &mut Holder) -> u64 {
        holder.serve(|held| self.held(recorder, held));
        let clock = now();
        if clock >= self.next_search {
            self.search(false);
        }
        while let Some(&Reverse((due, tid))) = self.agenda.peek().filter(|next| next.0.0 <= clock) {
            self.agenda.pop();
            match self.look(recorder, holder, tid) {
                Some(wait) => self.agenda.push(Reverse((now().max(due) + wait, tid))),
                None => self.retire(recorder, tid),
            }
            if holder.is_expecting() {
                holder.serve(|held| self.held(recorder, held));
            }
        }
        self.agenda.peek().map_or(u64::MAX, |next| next.0.0).min(self.next_search)
    }

    fn pending(&mut self) -> Vec<&mut Sample> {
        self.watched.values_mut().filter_map(|thread| thread.sleep.as_mut()?.sample.as_mut()).collect()
    }

    fn finish(&mut self, recorder: &mut Recorder) {
        self.watched.keys().copied().collect::<Vec<_>>().into_iter().for_each(|tid| self.retire(recorder, tid));
    }
}
