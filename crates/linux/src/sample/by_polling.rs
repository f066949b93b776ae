//! The sampler that needs no perf events: it looks at each thread through `/proc`, and holds those that run.
//!
//! It measures CPU time or real time where perf events are denied. A blocked thread is
//! not woken: `/proc` gives its instruction and stack pointers, and its stack stands still. The longer
//! it stays blocked, the less often it is looked at.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::pace::Pace;
use super::{Options, Sampler};
use crate::arch::x86_64 as context;
use crate::hold::{Caught, Held, Holder};
use crate::procfs::{self, Schedule, State};
use crate::record::{Error, Program, Session, Walker, why_untraceable};
use crate::{interrupted, now, timestamp};
use emberprof_model::{Activity, StackEnd};
use emberprof_pipeline::{Event, EventKind, SampleEvent, Snapshot, Stack, StackSource, Task, Timestamp};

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

/// The part of a thread's time that holds take, for real time and for CPU time.
const REAL_TIME_BUDGET: f64 = 0.03;
const CPU_TIME_BUDGET: f64 = 0.08;

pub struct ByPolling {
    holder: Holder,
    poller: Poller,
    /// Why this sampler is used, for each part of the recording to say.
    note: String,
}

struct Poller {
    walker: Walker,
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
    sample: Option<Unwritten>,
    /// The frame at which the walk stopped, if a hold has been asked for to get further.
    stuck_at: Option<(u64, u64)>,
    /// While that hold waits for its turn, the reading of the clock after which it would do harm.
    hold_by: Option<u64>,
}

struct Unwritten {
    task: Task,
    stack: Stack,
    start: Timestamp,
    weight: u64,
}

impl ByPolling {
    pub fn open(program: &Program, interval: u64, options: &Options, note: String) -> Result<Self, Error> {
        procfs::state(program.pid, program.pid).map_err(|_| program.denied())?;
        let lacking = "holds need /proc/PID/schedstat, which this kernel lacks; use one built with CONFIG_SCHED_INFO";
        procfs::schedule(program.pid, program.pid).ok_or_else(|| Error::Unavailable(lacking.to_owned()))?;
        let budget = options.hold_budget.unwrap_or(if options.wall { REAL_TIME_BUDGET } else { CPU_TIME_BUDGET });
        let holder =
            Holder::new(program.is_launched().then_some(program.pid)).map_err(Error::system("handle signals"))?;
        Ok(Self { holder, poller: Poller::new(program.pid, options.wall, Pace::new(interval, budget)), note })
    }
}

impl Poller {
    fn new(pid: u32, wall: bool, first_pace: Pace) -> Self {
        let processes = FxHashMap::from_iter([(pid, None)]);
        let (watched, agenda) = Default::default();
        Self {
            walker: Walker::default(),
            wall,
            first_pace,
            processes,
            watched,
            agenda,
            last_search: now(),
            next_search: 0,
        }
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
    fn look(&mut self, session: &mut Session, holder: &mut Holder, tid: u32) -> Option<u64> {
        let thread = self.watched.get_mut(&tid)?;
        let (pid, clock, wait) = (thread.pid, now(), thread.pace.next_wait());
        let (schedule, elapsed) =
            (procfs::schedule(pid, tid)?, clock - std::mem::replace(&mut thread.last_look, clock));
        if let Some(sleep) = &mut thread.sleep
            && sleep.schedule.map_or_else(|| procfs::state(pid, tid).ok() == Some(sleep.state), |then| then == schedule)
        {
            sleep.schedule = Some(schedule);
            sleep.extend(session, elapsed, MAX_SAMPLE);
            let wait = wait.max((clock - sleep.since) / BACK_OFF).min(MAX_WAIT);
            let wants_hold = sleep.hold_by.is_some_and(|deadline| clock < deadline);
            return Some(if wants_hold && !self.hold(session, holder, pid, tid) { wait.min(RETRY) } else { wait });
        }

        // It changed at some moment since the last look, so that time is shared between then and now.
        // Of one that was there before us, only the present is known.
        let before = if thread.inherited { 0 } else { elapsed / 2 };
        thread.ran = true;
        match thread.sleep.take() {
            Some(mut sleep) => sleep.extend(session, before, 0),
            None => thread.owed += before,
        }
        let wants_hold = match procfs::state(pid, tid) {
            // A first thread that has ended stays listed until its whole process is collected.
            Ok(State::Ended) => return (tid == pid).then(|| thread.linger()),
            Ok(State::Running) => {
                thread.owed += elapsed - before;
                Ok(true)
            }
            Ok(state) => Ok(self.fell_asleep(session, tid, state, schedule, elapsed - before)),
            Err(error) => Err(error),
        };
        self.watched.entry(tid).and_modify(|thread| thread.inherited = false);
        match wants_hold {
            Ok(true) if !self.hold(session, holder, pid, tid) => return Some(wait.min(RETRY)),
            Ok(_) => {}
            Err(error) => hold_failed(session, tid, &error),
        }
        Some(wait)
    }

    /// Asks for a hold, unless another thread of the process is about to have one, and tells whether it did.
    fn hold(&mut self, session: &mut Session, holder: &mut Holder, pid: u32, tid: u32) -> bool {
        let Some(thread) = self.watched.get_mut(&tid).filter(|_| holder.is_free(pid, tid)) else { return false };
        thread.sleep.iter_mut().for_each(|sleep| sleep.hold_by = None);
        if let Err(error) = holder.hold(pid, tid, |held| self.held(session, held)) {
            hold_failed(session, tid, &error);
        }
        true
    }

    /// Starts a stretch of sleep, and says whether its stack needs a hold.
    fn fell_asleep(&mut self, session: &mut Session, tid: u32, state: State, schedule: Schedule, weight: u64) -> bool {
        let (Some(thread), State::Blocked { call, pc, sp }) = (self.watched.get_mut(&tid), state) else { return false };
        let mut sleep =
            Sleep { since: now(), state, schedule: Some(schedule), sample: None, stuck_at: None, hold_by: None };
        if self.wall {
            let regs = context::registers_in_call(pc, sp, call.map(|(_, arguments)| arguments));
            let task = Task { pid: thread.pid, tid };
            let mut at = Snapshot { time: Timestamp(sleep.since), registers: regs };
            let mut stack = walk(&mut self.walker, session, &mut self.processes, task, &at);
            let unwound = &stack.unwound;
            if let Some(last) = unwound.frames.last().map(|last| (last.pc, last.sp)).filter(|_| unwound.end.is_cut()) {
                let is_timed =
                    call.is_some_and(|(number, arguments)| interrupted::restarts_timeout(number, &arguments));
                let can_hold = call.is_some_and(|(number, arguments)| interrupted::can_hide_stop(number, &arguments));
                // A hold lengthens such a timeout by the time already waited, so it is done once, and
                // only to a wait that was seen to begin. A runtime's registers are never the same twice.
                match thread.frame_pointers.get(&last).filter(|_| is_timed && !unwound.needed_hold) {
                    Some(&Some(fp)) => {
                        at.registers.set_fp(fp);
                        stack = walk(&mut self.walker, session, &mut self.processes, task, &at);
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
            sleep.sample = Some(Unwritten { task, stack, start: at.time - weight, weight });
            refresh_name(session, task);
        }
        thread.sleep.insert(sleep).stuck_at.is_some()
    }

    fn held(&mut self, session: &mut Session, held: Held) {
        let Some(thread) = self.watched.get_mut(&held.tid) else { return };
        let task = Task { pid: held.pid, tid: held.tid };
        let at = Snapshot { time: timestamp(), registers: held.regs };
        if held.caught == Caught::Waiting {
            let Some(Sleep { stuck_at: Some(stuck_at), sample: Some(sample), schedule, .. }) = &mut thread.sleep else {
                return;
            };
            let stack = thread.pace.charge(|| walk(&mut self.walker, session, &mut self.processes, task, &at));
            let unwound = &stack.unwound;
            if unwound.frames.iter().any(|walked| (walked.pc, walked.sp) == *stuck_at) || unwound.needed_hold {
                sample.stack = stack;
                *schedule = None;
                if thread.frame_pointers.len() < MAX_FRAME_POINTERS {
                    thread.frame_pointers.insert(*stuck_at, at.registers.fp());
                }
            }
            return;
        }
        let (stack, weight) = thread.pace.charge(|| {
            // Only a thread that stands still has an exact CPU time.
            let cpu_time = || procfs::schedule(task.pid, task.tid).map_or(thread.charged, |schedule| schedule.cpu_time);
            let weight =
                if self.wall { std::mem::take(&mut thread.owed) } else { cpu_time().saturating_sub(thread.charged) };
            (walk(&mut self.walker, session, &mut self.processes, task, &at), weight)
        });
        thread.charged += weight;
        thread.holds += 1;
        if thread.holds.is_power_of_two() {
            refresh_name(session, task);
        }
        if weight > 0 {
            submit(session, task, at.time, SampleEvent::new(StackSource::Walked(stack), weight));
        }
    }

    /// Writes what is left of a thread that has ended, or of any thread when the recording does.
    fn retire(&mut self, session: &mut Session, tid: u32) {
        let Some(mut thread) = self.watched.remove(&tid) else { return };
        let task = Task { pid: thread.pid, tid };
        let clock = now();
        if let Some(sleep) = &mut thread.sleep {
            let still_there = procfs::schedule(thread.pid, tid).is_some();
            sleep.extend(session, (clock - thread.last_look) / if still_there { 1 } else { 2 }, 0);
        }
        if self.wall && thread.owed > thread.pace.interval() * 2 {
            submit(session, task, Timestamp(clock), SampleEvent::new(StackSource::Unknown, thread.owed));
        }
        if session.end.is_none() {
            session.push(Event { time: Timestamp(clock), task, kind: EventKind::Exit { status: None } });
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
    fn extend(&mut self, session: &mut Session, time: u64, keep: u64) {
        let Some(sample) = &mut self.sample else { return };
        sample.weight += time;
        if sample.weight > keep {
            let event = SampleEvent::new(StackSource::Walked(sample.stack.clone()), sample.weight);
            submit(
                session,
                sample.task,
                sample.start,
                SampleEvent { span: sample.weight, activity: Activity::Blocked, ..event },
            );
            sample.start = sample.start + std::mem::take(&mut sample.weight);
        }
    }
}

fn submit(session: &mut Session, task: Task, time: Timestamp, sample: SampleEvent) {
    session.push(Event { time, task, kind: EventKind::Sample(Box::new(sample)) });
}

fn refresh_name(session: &mut Session, task: Task) {
    if let Some(name) = procfs::name(task.pid, task.tid) {
        session.push(Event { time: timestamp(), task, kind: EventKind::Rename { name } });
    }
}

/// Explains a hold that was refused. A thread that has just ended refuses one too, which needs no word.
fn hold_failed(session: &mut Session, tid: u32, error: &io::Error) {
    if error.kind() == io::ErrorKind::PermissionDenied && procfs::status::<u64>(tid, "VmSize").is_some() {
        let reason = why_untraceable(tid, session.host().has_launched());
        session.builder.warn(format!("some threads could not be held, so their time has no stacks: {reason}"));
    }
}

/// Walks a thread that stands still. Nothing reports new mappings here, so a walk that meets unknown
/// or replaced code has them read again.
fn walk(
    walker: &mut Walker,
    session: &mut Session,
    programs: &mut FxHashMap<u32, Option<PathBuf>>,
    task: Task,
    at: &Snapshot,
) -> Stack {
    let stack = walker.walk_held(session, task, at);
    let lost_track = matches!(stack.unwound.end, StackEnd::BadMemory | StackEnd::NoUnwindInfo);
    if !lost_track && walker.is_current(session, task.pid, &stack) {
        return stack;
    }
    let program = std::fs::read_link(format!("/proc/{}/exe", task.tid)).ok();
    if programs.insert(task.pid, program.clone()).flatten().is_some_and(|before| Some(before) != program) {
        let name = procfs::name(task.pid, task.pid).unwrap_or_default();
        session.push(Event { time: at.time, task, kind: EventKind::Exec { name } });
    }
    if Walker::rescan(session, task) { walker.walk_held(session, task, at) } else { stack }
}

impl Sampler for ByPolling {
    fn attach(&mut self, _: &mut Session) {
        let family: Vec<_> = self.poller.processes.keys().flat_map(|&pid| procfs::family(pid)).collect();
        self.poller.processes.extend(family.into_iter().map(|pid| (pid, None)));
        self.poller.search(true);
    }

    fn waker(&self) -> BorrowedFd<'_> {
        self.holder.as_fd()
    }

    fn work(&mut self, session: &mut Session) -> u64 {
        let Self { holder, poller, .. } = self;
        holder.serve(|held| poller.held(session, held));
        let clock = now();
        if clock >= poller.next_search {
            poller.search(false);
        }
        while let Some(&Reverse((due, tid))) = poller.agenda.peek().filter(|next| next.0.0 <= clock) {
            poller.agenda.pop();
            match poller.look(session, holder, tid) {
                Some(wait) => poller.agenda.push(Reverse((now().max(due) + wait, tid))),
                None => poller.retire(session, tid),
            }
            if holder.is_expecting() {
                holder.serve(|held| poller.held(session, held));
            }
        }
        poller.agenda.peek().map_or(u64::MAX, |next| next.0.0).min(poller.next_search)
    }

    /// A thread that is about to stop should not have to wait for the disk, but the file does not wait for ever.
    fn is_busy(&self) -> bool {
        self.holder.is_expecting() && fastrand::u8(..100) > 0
    }

    fn flush(&mut self, session: &mut Session, ends: bool) {
        session.builder.note(&self.note);
        let sleeps = self.poller.watched.values_mut().filter_map(|thread| thread.sleep.as_mut());
        sleeps.filter(|_| ends).for_each(|sleep| sleep.extend(session, 0, 0));
    }

    fn finish(self: Box<Self>, session: &mut Session) {
        let Self { holder, mut poller, note } = *self;
        drop(holder);
        session.builder.note(note);
        poller.watched.keys().copied().collect::<Vec<_>>().into_iter().for_each(|tid| poller.retire(session, tid));
    }
}
