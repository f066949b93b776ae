//! What a look or a hold shows of one thread.

use std::io;

use emberprof_model::{Label, label_key};
use emberprof_pipeline::{EventKind, SampleEvent, Snapshot, Stack, StackSource, Task, Timestamp};
use emberprof_unwind::arch::registers::Registers;
use rustc_hash::{FxHashMap, FxHashSet};

use super::births::Births;
use super::family::Family;
use super::pace::Pace;
use super::pool::Hit;
use super::sleep::{MAX_WAIT, Sleep, Wait};
use super::{submit, tell};
use crate::arch::ARCH;
use crate::hold::{Caught, Held, Holder};
use crate::interrupted::fails_when_woken;
use crate::procfs::{self, Schedule, State};
use crate::record::{Program, Session, why_untraceable};
use crate::timestamp;
use crate::waiting::{Call, Causes};

/// A thread whose hold had to make way for another's is looked at again this soon.
const RETRY: u64 = 1_000_000;
/// A thread whose wait for a processor began this near to our waking has made way for us.
const DISPLACEMENT: u64 = 200_000;
/// After so many holds in a row that found it queued, a thread is taken to share its only processor with us.
const MAX_MISSES: u32 = 48;

pub struct Watcher {
    wall: bool,
    first_pace: Pace,
    family: Family,
    causes: Causes,
    threads: FxHashMap<u32, Watched>,
    last_search: Option<Timestamp>,
}

struct Watched {
    task: Task,
    pace: Pace,
    /// Its real time has been accounted for up to this.
    last_look: Timestamp,
    /// It has run since the last search, so it may have new children.
    ran: bool,
    /// It may still be in the state that it had before we came.
    is_inherited: bool,
    /// Its CPU time before the recording, and at the last look.
    cpu_time: (u64, u64),
    /// Real time for which it was running, and which waits for the next hold to say where.
    owed: u64,
    sleep: Option<Sleep>,
    /// The scheduler's account of it when its hold was asked for, and when we had woken for that look.
    request: Option<(Schedule, Timestamp)>,
    /// When it was let go after its last hold, and the scheduler's account of it then.
    released: Option<(Timestamp, Schedule)>,
    births: Births,
    misses: u32,
    sightings: u64,
}

impl Watcher {
    pub fn new(program: &Program, wall: bool, first_pace: Pace) -> Self {
        Self {
            wall,
            first_pace,
            family: Family::new(program),
            causes: Causes::default(),
            threads: FxHashMap::default(),
            last_search: None,
        }
    }

    /// Finds new threads and processes, and gives the ids of the threads.
    pub fn search(&mut self, session: &Session) -> Vec<u32> {
        let now = timestamp();
        let is_past = self.last_search.is_none() && self.family.start(session);
        let born = self.last_search.replace(now).map_or(now, |last| Timestamp(last.0.midpoint(now.0)));
        let ran = self.threads.values_mut().filter_map(|thread| std::mem::take(&mut thread.ran).then_some(thread.task));
        let ran: Vec<_> = ran.collect();
        self.family.find_children(&ran, session);
        let active: FxHashSet<_> = ran.iter().map(|task| task.pid).collect();
        let pids = self.family.processes.keys().filter(|pid| active.contains(pid) || !self.threads.contains_key(pid));
        let mut fresh = Vec::new();
        for pid in pids.copied().collect::<Vec<_>>() {
            self.family.notice_exec(Task::leader(pid), session);
            let tids = procfs::threads(pid);
            if tids.is_empty() {
                self.end_process(pid, session);
            }
            let is_inherited = is_past && self.family.is_inherited(pid);
            for tid in tids.into_iter().filter(|tid| !self.threads.contains_key(tid)).collect::<Vec<_>>() {
                self.add(Task { pid, tid }, born, is_inherited, session);
                fresh.push(tid);
            }
        }
        fresh
    }

    fn add(&mut self, task: Task, born: Timestamp, is_inherited: bool, session: &Session) {
        let kind = match is_inherited {
            true => EventKind::Found { parent: None },
            false => EventKind::Fork { parent: Task::leader(task.pid) },
        };
        if task.tid != task.pid {
            tell(session, born, task, kind);
        }
        let before = procfs::schedule(task.pid, task.tid).filter(|_| is_inherited).map_or(0, |it| it.cpu_time);
        let thread = Watched {
            task,
            pace: self.first_pace,
            last_look: born,
            ran: true,
            is_inherited,
            cpu_time: (before, before),
            owed: 0,
            sleep: None,
            request: None,
            released: None,
            births: Births::default(),
            misses: 0,
            sightings: 0,
        };
        self.threads.insert(task.tid, thread);
    }

    /// Looks at one thread, and gives the time until the next look unless it has ended.
    pub fn look(&mut self, session: &mut Session, holder: &mut Holder, tid: u32, woke: Timestamp) -> Option<u64> {
        let thread = self.threads.get_mut(&tid)?;
        let task = thread.task;
        let schedule = procfs::schedule(task.pid, tid)?;
        let now = timestamp();
        let wait = thread.pace.next_wait();
        if let Some(sleep) = thread.sleep.as_mut().filter(|sleep| sleep.schedule == schedule) {
            sleep.follow_owner(Timestamp(thread.last_look.0.midpoint(now.0)), task, &mut self.causes, session);
            thread.last_look = now;
            return Some(sleep.next_wait(now, wait));
        }
        let used = schedule.cpu_time.saturating_sub(std::mem::replace(&mut thread.cpu_time.1, schedule.cpu_time));
        let changed = thread.end_stretch(now, session);
        let attempt = procfs::state(task.pid, tid).and_then(|state| match state {
            // A first thread that has ended stays listed until its whole process is collected.
            State::Ended => Ok((tid == task.pid).then_some(MAX_WAIT)),
            State::Running => {
                self.threads.entry(tid).and_modify(|thread| thread.owed += now.since(changed));
                if self.would_wake_another(task, now) {
                    self.pass_over(task, used, now, session);
                    return Ok(Some(wait));
                }
                self.hold(session, holder, task, woke)
                    .map(|is_asked| Some(if is_asked { wait } else { wait.min(RETRY) }))
            }
            State::Blocked { call, pc, sp } => {
                let registers = Registers::in_system_call(ARCH, pc, sp, call.map(|(_, arguments)| arguments));
                self.fell_asleep(session, task, schedule, Snapshot { time: now, registers }, call, changed);
                Ok(Some(wait))
            }
        });
        attempt.unwrap_or_else(|error| {
            explain_refusal(session, tid, &error);
            Some(wait)
        })
    }

    fn would_wake_another(&mut self, task: Task, now: Timestamp) -> bool {
        let fragile = self.family.processes.get(&task.pid).map_or(&[][..], |process| &process.fragile_threads);
        fragile.iter().any(|&other| other != task.tid && self.threads.contains_key(&other))
            && self.threads.get_mut(&task.tid).is_some_and(|thread| thread.births.expects_ignored_signal(task, now))
    }

    /// Counts the time of a running thread that is not to be held, so that no stack gets it. It has `used` so much CPU time.
    fn pass_over(&mut self, task: Task, used: u64, now: Timestamp, session: &mut Session) {
        session.builder.note(
            "a thread that kept starting children has time without a stack, since holding it could have let SIGCHLD \
             interrupt another thread's wait; perf events need no holds",
        );
        if self.wall {
            self.threads.entry(task.tid).and_modify(|thread| thread.submit_owed(None, true, now, session));
        } else if used > 0 {
            self.family.processes.entry(task.pid).and_modify(|process| process.pool.set_aside(used));
            submit(session, now, task, SampleEvent::new(StackSource::Unknown, used));
        }
    }

    /// Asks for a hold, unless the thread cannot have one just now, and tells whether it did.
    fn hold(&mut self, session: &Session, holder: &mut Holder, task: Task, woke: Timestamp) -> io::Result<bool> {
        if !holder.is_free(task.pid, task.tid) {
            return Ok(false);
        }
        let request = procfs::schedule(task.pid, task.tid).map(|schedule| (schedule, woke));
        self.threads.entry(task.tid).and_modify(|thread| thread.request = request);
        if self.family.is_tracing_itself(task) {
            return Ok(false);
        }
        holder.hold(task.pid, task.tid, |held| self.held(session, held)).map(|()| true)
    }

    fn fell_asleep(
        &mut self,
        session: &Session,
        task: Task,
        schedule: Schedule,
        at: Snapshot,
        call: Option<Call>,
        since: Timestamp,
    ) {
        let now = at.time;
        let stack = self.wall.then(|| self.family.walk(session, task, &at));
        let wait = stack.map(|stack| Wait::new(at, call, stack, task, &mut self.causes, session));
        let Some(thread) = self.threads.get_mut(&task.tid) else { return };
        // If it has run meanwhile, the stack that we read may never have existed.
        if wait.is_some() && procfs::schedule(task.pid, task.tid) != Some(schedule) {
            thread.owed += now.since(since);
            return;
        }
        if call.is_some_and(|(number, _)| fails_when_woken(number)) {
            self.family.processes.entry(task.pid).and_modify(|process| {
                process.fragile_threads.retain(|&tid| tid != task.tid);
                process.fragile_threads.truncate(1);
                process.fragile_threads.insert(0, task.tid);
            });
        }
        thread.sleep = Some(Sleep::new(schedule, since, wait));
        thread.sighted(session);
    }

    pub fn held(&mut self, session: &Session, held: Held) {
        let Some(thread) = self.threads.get_mut(&held.tid) else { return };
        let task = thread.task;
        let at = Snapshot { time: timestamp(), registers: held.regs };
        let Some(((before, woke), after)) = thread.request.take().zip(procfs::schedule(task.pid, task.tid)) else {
            return;
        };
        thread.cpu_time.1 = after.cpu_time;
        // A thread that was queued has needed another turn on a processor to come to its stop.
        let was_on_cpu = after.turns == before.turns;
        thread.misses = if was_on_cpu { 0 } else { thread.misses.saturating_add(1) };
        let queued_since = at.time - after.queued_time.saturating_sub(before.queued_time);
        // One that is found in the kernel may have been woken together with us, unless it has not slept at all.
        let has_not_slept = thread.released.replace((at.time, after)).is_some_and(|(released, then)| {
            let awake = (before.cpu_time + before.queued_time).saturating_sub(then.cpu_time + then.queued_time);
            queued_since.since(released) < awake + DISPLACEMENT
        });
        let was_at_work = held.caught == Caught::InUserCode || has_not_slept;
        let was_displaced = was_at_work && queued_since.0.abs_diff(woke.0) < DISPLACEMENT;
        let counts = self.wall || was_on_cpu || was_displaced && (thread.misses > MAX_MISSES || *SHARES_PROCESSOR);
        if held.caught == Caught::Waiting || !counts {
            return;
        }
        let stack = thread.pace.charge(|| self.family.walk(session, task, &at));
        thread.released = Some((timestamp(), after));
        thread.sighted(session);
        if self.wall {
            thread.submit_owed(Some(stack), was_on_cpu || was_displaced, at.time, session);
        } else if let Some(process) = self.family.processes.get_mut(&task.pid) {
            let target = session.table().target(task);
            let hit = Hit { target, time: at.time, stack, interval: thread.pace.interval() };
            process.pool.add(hit, procfs::cpu_time(task.pid), session);
        }
    }

    /// Writes what is left of a thread that has ended.
    pub fn retire(&mut self, session: &Session, tid: u32) {
        let Some(mut thread) = self.threads.remove(&tid) else { return };
        let task = thread.task;
        let end = thread.end_stretch(timestamp(), session);
        if self.wall {
            thread.submit_owed(None, true, end, session);
        }
        // Its holds must not outlive the table's memory of it.
        self.family.processes.entry(task.pid).and_modify(|process| process.pool.share_out(session));
        thread.charge(end, session);
        tell(session, end, task, EventKind::Exit { status: None });
        if tid == task.pid {
            self.end_process(task.pid, session);
        }
    }

    fn end_process(&mut self, pid: u32, session: &Session) {
        let left = self.threads.values().map(|thread| thread.task).filter(|task| task.pid == pid);
        left.collect::<Vec<_>>().into_iter().for_each(|task| self.retire(session, task.tid));
        self.family.processes.remove(&pid);
        session.table().remove_process(timestamp(), pid);
    }

    pub fn flush(&mut self, session: &Session, ends: bool) {
        self.family.processes.values_mut().for_each(|process| process.pool.share_out(session));
        let now = session.end.unwrap_or_else(timestamp);
        for thread in self.threads.values_mut() {
            let Task { pid, tid } = thread.task;
            let schedule = ends.then(|| procfs::schedule(pid, tid)).flatten();
            if let Some(sleep) = &mut thread.sleep {
                let until = if schedule == Some(sleep.schedule) { now } else { thread.last_look };
                sleep.write_until(until, thread.task, session);
            }
            if ends {
                thread.cpu_time.1 = schedule.map_or(thread.cpu_time.1, |schedule| schedule.cpu_time);
                thread.charge(now, session);
            }
            if ends && self.wall {
                thread.submit_owed(None, true, now, session);
            }
        }
    }
}

/// Whether we have only one processor to run on, which a program that we launch then has too.
static SHARES_PROCESSOR: std::sync::LazyLock<bool> =
    std::sync::LazyLock::new(|| rustix::thread::sched_getaffinity(None).is_ok_and(|cpus| cpus.count() == 1));

impl Watched {
    /// Ends the stretch of the last look, and gives the time at which the next began.
    ///
    /// The thread has changed at some moment since that look. Of one that was there before us, only the present is known.
    fn end_stretch(&mut self, now: Timestamp, session: &Session) -> Timestamp {
        let last = std::mem::replace(&mut self.last_look, now);
        let changed = if std::mem::take(&mut self.is_inherited) { last } else { Timestamp(last.0.midpoint(now.0)) };
        self.ran = true;
        match self.sleep.take() {
            Some(mut sleep) => sleep.write_until(changed, self.task, session),
            None => self.owed += changed.since(last),
        }
        changed
    }

    /// A thread names itself early in its life, if at all.
    fn sighted(&mut self, session: &Session) {
        self.sightings += 1;
        if let Some(name) =
            self.sightings.is_power_of_two().then(|| procfs::name(self.task.pid, self.task.tid)).flatten()
        {
            tell(session, timestamp(), self.task, EventKind::Rename { name });
        }
    }

    fn submit_owed(&mut self, stack: Option<Stack>, is_on_cpu: bool, now: Timestamp, session: &Session) {
        let weight = std::mem::take(&mut self.owed);
        if weight > 0 {
            let labels = vec![Label::new(label_key::STATE, if is_on_cpu { "on-cpu" } else { "queued" })];
            let count = stack.is_some().into();
            let sample = SampleEvent::new(stack.map_or(StackSource::Unknown, StackSource::Walked), weight);
            submit(session, now, self.task, SampleEvent { labels, count, ..sample });
        }
    }

    fn charge(&self, now: Timestamp, session: &Session) {
        tell(session, now, self.task, EventKind::CpuTime(self.cpu_time.1.saturating_sub(self.cpu_time.0)));
    }
}

/// Explains a hold that was refused. A thread that has just ended refuses one too, which needs no word.
fn explain_refusal(session: &mut Session, tid: u32, error: &io::Error) {
    if error.kind() == io::ErrorKind::PermissionDenied && procfs::status::<u64>(tid, "VmSize").is_some() {
        let reason = why_untraceable(tid, session.host().has_launched());
        session.builder.warn(format!("some threads could not be held, so their time has no stacks: {reason}"));
    }
}
