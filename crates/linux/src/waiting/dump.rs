//! The stack of every thread and task of a process, once.

use std::sync::Arc;
use std::time::Duration;

use emberprof_model::{Activity, Mode, Profile, Run, label_key};
use emberprof_pipeline::{Event, EventKind, SampleEvent, Session, Snapshot, StackSource, Task};
use emberprof_symbols::SymbolizerOptions;
use emberprof_unwind::arch::registers::Registers;
use rustc_hash::FxHashMap;

use super::tasks::TaskReader;
use super::{Cause, Causes, Waiter};
use crate::arch::ARCH;
use crate::hold::{Held, Holder};
use crate::memory::{Cached, Remote};
use crate::procfs::{self, State};
use crate::record::{Error, LiveHost, Program, Scope, Target, Walker};
use crate::signals::ChildSignal;
use crate::timestamp;

/// A thread that wakes each time that it is read is tried so many times, and then stopped.
const ATTEMPTS: usize = 3;
/// The longest wait for a running thread to stop.
const MAX_HOLD: u64 = 500_000_000;
/// Threads are read one after another, so a cycle counts only if it is still there this much later.
const CONFIRM_AFTER: Duration = Duration::from_millis(50);

pub struct Dump {
    /// It has a sample of weight 1 for each thread and each task.
    pub profile: Profile,
    /// Each is a cycle of threads, of which each waits for a lock that the next one holds.
    pub deadlocks: Vec<Vec<u32>>,
}

struct Dumper {
    session: Session,
    causes: Causes,
    memory: Cached,
}

pub fn dump(pid: u32, naming: SymbolizerOptions) -> Result<Dump, Error> {
    let program = Program::get(&Target::Attach(Scope::Trees(vec![pid])))?;
    let threads: Vec<_> = procfs::threads(pid).into_iter().map(|tid| Task { pid, tid }).collect();
    threads.iter().try_for_each(|task| procfs::state(pid, task.tid).map(drop)).map_err(|_| program.denied())?;
    let _blocked = ChildSignal::block();
    let now = timestamp();
    let run = Run { mode: Mode::Wall, command: procfs::command(pid), clock_origin: now.0, ..Run::default() };
    let mut session = Session::new(run, Arc::new(LiveHost::new(false)), naming, None);
    session.table().shows_tasks = true;
    threads.iter().for_each(|&task| session.push(Event { time: now, task, kind: EventKind::Found { parent: None } }));
    // A first thread that has ended shows no mappings.
    let living = threads.iter().copied().find(|&task| Walker::rescan(&session, task));
    let living =
        living.ok_or_else(|| Error::Unavailable(format!("process {pid} has ended, or is the kernel's own")))?;
    let mut dumper = Dumper { session, causes: Causes::default(), memory: Cached::new(Remote(0)) };
    let owners = dumper.read_threads(&threads)?;
    dumper.read_tasks(living);
    let deadlocks = dumper.confirm(pid, cycles(&owners));
    let mut session = dumper.session;
    session.end_part(timestamp());
    Ok(Dump { profile: session.builder.finish(), deadlocks })
}

impl Dumper {
    /// Gives the owner that each thread waits for.
    fn read_threads(&mut self, threads: &[Task]) -> Result<FxHashMap<u32, u32>, Error> {
        let mut holder = Holder::new(None).map_err(Error::system("handle signals"))?;
        let mut owners = FxHashMap::default();
        for &task in threads.iter().filter(|task| procfs::state(task.pid, task.tid).ok() != Some(State::Ended)) {
            let sample = match self.read_blocked(task) {
                Some((cause, stack)) => {
                    owners.extend(owner(&cause).map(|owner| (task.tid, owner)));
                    SampleEvent { activity: Activity::Blocked, labels: cause.labels, ..SampleEvent::new(stack, 1) }
                }
                None => SampleEvent::new(self.read_running(task, &mut holder), 1),
            };
            self.session.push(Event { time: timestamp(), task, kind: EventKind::Sample(Box::new(sample)) });
        }
        Ok(owners)
    }

    fn read_blocked(&mut self, task: Task) -> Option<(Cause, StackSource)> {
        let target = &self.session.table().target(task);
        (0..ATTEMPTS).find_map(|_| {
            let schedule = procfs::schedule(task.pid, task.tid);
            let Ok(State::Blocked { call, pc, sp }) = procfs::state(task.pid, task.tid) else { return None };
            let registers = Registers::in_system_call(ARCH, pc, sp, call.map(|(_, arguments)| arguments));
            let at = &Snapshot { time: timestamp(), registers };
            self.memory.reset(Remote(task.tid));
            let stack = target.walk_in_place(at, &self.memory, &self.memory);
            let cause = self.causes.of_thread(Waiter { target, at, stack: &stack, memory: &self.memory }, call);
            (procfs::schedule(task.pid, task.tid) == schedule).then_some((cause, StackSource::Walked(stack)))
        })
    }

    fn read_running(&mut self, task: Task, holder: &mut Holder) -> StackSource {
        let mut stack = None;
        let mut walk = |held: Held| {
            if held.tid == task.tid {
                let at = Snapshot { time: timestamp(), registers: held.regs };
                stack = Some(Walker::default().walk_held(&self.session, task, &at));
            }
        };
        let deadline = timestamp() + MAX_HOLD;
        let outcome = holder.hold(task.pid, task.tid, &mut walk);
        while outcome.is_ok() && !holder.is_free(task.pid, task.tid) && timestamp() < deadline {
            std::thread::sleep(Duration::from_micros(200));
            holder.serve(&mut walk);
        }
        if stack.is_none() {
            self.session.builder.warn("a running thread could not be stopped, so it has no stack; try again");
        }
        stack.map_or(StackSource::Unknown, StackSource::Walked)
    }

    fn read_tasks(&mut self, thread: Task) {
        let target = self.session.table().target(thread);
        let mut reader = TaskReader::default();
        for task in reader.list(&target) {
            if let Some(sample) = reader.read(&target, task, 1) {
                self.session.table().submit(target.clone(), timestamp(), Box::new(sample));
            }
        }
    }

    fn confirm(&mut self, pid: u32, mut cycles: Vec<Vec<u32>>) -> Vec<Vec<u32>> {
        if !cycles.is_empty() {
            std::thread::sleep(CONFIRM_AFTER);
        }
        cycles.retain(|cycle| {
            let mut waits = cycle.iter().zip(cycle.iter().cycle().skip(1));
            waits.all(|(&tid, &next)| self.read_blocked(Task { pid, tid }).and_then(|(it, _)| owner(&it)) == Some(next))
        });
        cycles
    }
}

fn owner(cause: &Cause) -> Option<u32> {
    cause.value(label_key::OWNER)?.parse().ok()
}

/// Each cycle once, from its lowest thread.
fn cycles(owners: &FxHashMap<u32, u32>) -> Vec<Vec<u32>> {
    let from = |&first: &u32| {
        let mut cycle = vec![first];
        while cycle.len() <= owners.len() {
            match *owners.get(cycle.last()?).filter(|&&next| next >= first)? {
                next if next == first => return Some(cycle),
                next => cycle.push(next),
            }
        }
        None
    };
    let mut cycles: Vec<_> = owners.keys().filter_map(from).collect();
    cycles.sort_unstable();
    cycles
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cycle_leaves_out_the_threads_that_only_wait_for_it() {
        let owners = [(1, 5), (5, 3), (3, 4), (4, 5), (7, 7), (8, 9)].into_iter().collect();
        assert_eq!(super::cycles(&owners), [vec![3, 4, 5], vec![7]]);
    }
}
