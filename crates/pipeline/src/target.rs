//! A thread at one point of the event stream, with all that it takes to walk its stack on any of our threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use emberprof_model::{Activity, FrameId, FrameKind, Label, StackEnd};
use emberprof_symbols::Bias;
use emberprof_unwind::arch::registers::Registers;
use emberprof_unwind::runtime::{self, Image};
use emberprof_unwind::{FrameTable, Memory, Module, Moment, Runtime, Space, Unwound, Walk, Walked};
use rustc_hash::FxHashMap;

use crate::entries::ThreadKey;
use crate::intern::Translation;
use crate::{Host, Task, Timestamp, lock};

/// A thread's registers at one instant.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub time: Timestamp,
    pub registers: Registers,
}

/// A thread, and the code that its process had mapped when this was taken from the table.
#[derive(Clone)]
pub struct Target {
    pub task: Task,
    pub space: Arc<Space>,
    pub(crate) memory_id: u32,
    pub(crate) thread: ThreadKey,
    pub(crate) labels: Arc<[Label]>,
    /// Rises with each binary that the process maps.
    pub(crate) generation: u64,
    pub(crate) unwinder: Arc<Unwinder>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) shows_tasks: bool,
}

/// A stack that has been walked, and is yet to be put into a profile.
#[derive(Clone)]
pub struct Stack {
    pub unwound: Unwound,
    pub(crate) unwinder: Arc<Unwinder>,
}

/// All that walks have learnt of one process. It is only a cache, so the table may replace it at any time.
#[derive(Default)]
pub(crate) struct Unwinder {
    state: Mutex<UnwinderState>,
    is_large: AtomicBool,
}

#[derive(Default)]
pub(crate) struct UnwinderState {
    pub table: FrameTable,
    pub translation: Translation,
    /// The perf map's plug-in comes last.
    pub runtimes: Vec<Box<dyn Runtime>>,
    /// The module and bias that each runtime but the last was found in.
    homes: Vec<(Arc<Module>, Bias)>,
    /// The generation that `runtimes` agrees with. It is brought up to date only for a walk, since most short
    /// processes are never sampled.
    examined: Option<u64>,
    thread_pointers: FxHashMap<ThreadKey, u64>,
}

impl Unwinder {
    /// Past these, most of what a table holds is code that has been unloaded.
    const MAX_FRAMES: usize = 500_000;
    const MAX_MODULES: usize = 2048;
    /// Past this, most of the threads that it knows have ended.
    const MAX_THREADS: usize = 16_384;

    pub fn lock(&self) -> MutexGuard<'_, UnwinderState> {
        lock(&self.state)
    }

    pub fn is_large(&self) -> bool {
        self.is_large.load(Ordering::Relaxed)
    }
}

impl Stack {
    /// The addresses in the process of frames that are all of machine code, innermost first.
    pub fn addresses(&self) -> Vec<(u64, FrameKind)> {
        let table = &self.unwinder.lock().table;
        self.unwound.frames.iter().map(|walked| (walked.pc, table[walked.frame].kind)).collect()
    }

    /// Takes as many frames off its top as `count` says.
    pub fn drop_innermost(&mut self, count: impl FnOnce(&[Walked], &FrameTable) -> usize) {
        let count = count(&self.unwound.frames, &self.unwinder.lock().table);
        self.unwound.frames.drain(..count);
    }

    /// Whether it is worth having although it was read late: the walk went as far as any could, on a stack that stays put.
    pub fn serves_if_late(&self) -> bool {
        matches!(self.unwound.end, StackEnd::Root | StackEnd::DepthLimit) && !self.unwound.may_have_moved
    }
}

impl Target {
    /// Walks a stack from a copy. `live` is the process as it is now, which serves for names and code.
    pub fn walk_copy(&self, at: &Snapshot, copy: &dyn Memory, live: &dyn Memory) -> Stack {
        self.walk(self.moment(at, copy, live, false))
    }

    /// Walks the stack of a thread that stands still, so that all of `memory` that is its own is true of the instant.
    pub fn walk_in_place(&self, at: &Snapshot, memory: &dyn Memory, live: &dyn Memory) -> Stack {
        self.walk(self.moment(at, memory, live, true))
    }

    /// A stack of frames that the source makes itself, innermost first, as from a list of addresses.
    pub fn stack_of(&self, end: StackEnd, frames: impl FnOnce(&mut FrameTable) -> Vec<FrameId>) -> Stack {
        let frames = frames(&mut self.unwinder.lock().table);
        let frames = frames.into_iter().map(|frame| Walked { frame, pc: 0, sp: 0 }).collect();
        let names = Default::default();
        let unwound = Unwound {
            frames,
            end,
            activity: Activity::Running,
            needed_hold: false,
            left_known_code: false,
            may_have_moved: false,
            names,
        };
        Stack { unwound, unwinder: Arc::clone(&self.unwinder) }
    }

    /// Whether the process has loaded a language runtime.
    pub fn has_runtime(&self) -> bool {
        let mut state = self.unwinder.lock();
        self.examine(&mut state);
        !state.homes.is_empty()
    }

    /// The id through which the process's memory can be read, also after the thread itself has ended.
    pub fn memory_id(&self) -> u32 {
        self.memory_id
    }

    /// A number that changes when the process maps another binary, or runs another program.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn moment<'a>(
        &self,
        at: &Snapshot,
        stack: &'a dyn Memory,
        live: &'a dyn Memory,
        held: bool,
    ) -> Moment<'a> {
        let Task { pid, tid } = self.task;
        let launched = self.host.has_launched();
        Moment { pid, tid, time: at.time.0, regs: at.registers.clone(), stack, live, held, launched }
    }

    fn walk(&self, mut moment: Moment) -> Stack {
        let mut state = self.unwinder.lock();
        self.examine(&mut state);
        if moment.held && !state.homes.is_empty() {
            moment.regs.thread_pointer = moment.regs.thread_pointer.or_else(|| self.thread_pointer(&mut state));
        }
        let UnwinderState { table, runtimes, .. } = &mut *state;
        let mut walk = Walk::new(moment, &self.space, table);
        walk.shows_tasks = self.shows_tasks;
        let unwound = emberprof_unwind::unwind(walk, runtimes);
        let is_large = table.frame_count() > Unwinder::MAX_FRAMES || table.module_count() > Unwinder::MAX_MODULES;
        self.unwinder.is_large.store(is_large, Ordering::Relaxed);
        Stack { unwound, unwinder: Arc::clone(&self.unwinder) }
    }

    fn thread_pointer(&self, state: &mut UnwinderState) -> Option<u64> {
        if let Some(&known) = state.thread_pointers.get(&self.thread) {
            return Some(known);
        }
        if state.thread_pointers.len() >= Unwinder::MAX_THREADS {
            state.thread_pointers.clear();
        }
        self.host.thread_pointer(self.task).inspect(|&pointer| _ = state.thread_pointers.insert(self.thread, pointer))
    }

    /// Drops the runtimes whose binaries have gone, and finds those of new ones.
    pub(crate) fn examine(&self, state: &mut UnwinderState) {
        if state.examined >= Some(self.generation) || !self.host.is_live() {
            return;
        }
        state.examined = Some(self.generation);
        let regions = self.space.regions().iter();
        let loaded: Vec<_> = regions.filter_map(|region| Some((region.module.clone()?, region.bias))).collect();
        let perf_map = state.runtimes.pop().unwrap_or_else(|| runtime::perf_map::follow(self.task.pid));
        let found = std::mem::take(&mut state.homes).into_iter().zip(std::mem::take(&mut state.runtimes));
        (state.homes, state.runtimes) = found.filter(|(home, _)| loaded.contains(home)).unzip();
        for home in loaded {
            let (module, bias) = &home;
            if module.is_plain() || state.homes.contains(&home) {
                continue;
            }
            let image =
                Image { binary: Arc::clone(&module.binary), object: state.table.object_of(module), bias: *bias };
            let runtimes = runtime::detect(&image, &mut state.table);
            if runtimes.is_empty() {
                module.mark_plain();
            }
            state.homes.extend(runtimes.iter().map(|_| home.clone()));
            state.runtimes.extend(runtimes);
        }
        state.runtimes.push(perf_map);
    }
}
