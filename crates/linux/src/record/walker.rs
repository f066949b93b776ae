//! Walks the stacks of living processes, keeping track of the code and the runtimes in each.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Session;
use super::binaries::{Binaries, is_loaded};
use crate::maps::{self, Mapping};
use crate::memory::{Cached, Remote};
use emberprof_model::Builder;
use emberprof_symbols::binary::Binary;
use emberprof_unwind::arch::registers::Registers;
use emberprof_unwind::runtime::{self, Image};
use emberprof_unwind::{
    self as unwind, Memory, Module, ModuleId, Modules, Moment, Region, Runtime, Space, Unwound, Walk,
};

/// A thread's registers at one instant.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub pid: u32,
    pub tid: u32,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub regs: Registers,
}

pub struct Walker {
    launched: bool,
    pub binaries: Binaries,
    modules: Modules,
    /// By the address of the module's `Binary`, which `binaries` keeps alive.
    module_ids: FxHashMap<usize, ModuleId>,
    /// Modules that are known to hold no runtime.
    plain: FxHashSet<ModuleId>,
    processes: FxHashMap<u32, Process>,
    memory: Cached,
}

#[derive(Default)]
struct Process {
    space: Space,
    /// The perf map's plug-in comes last.
    runtimes: Vec<Box<dyn Runtime>>,
    /// The module and bias that each runtime but the last was found in.
    homes: Vec<(ModuleId, u64)>,
    /// Whether `runtimes` agrees with `space`. It is brought up to date only for a walk, since most
    /// short processes are never sampled.
    examined: bool,
    /// The first thread has ended, so the process's id no longer leads to its memory.
    leaderless: bool,
}

impl Walker {
    /// `launched` says whether we started the processes.
    pub fn new(launched: bool) -> Self {
        Self {
            launched,
            binaries: Binaries::default(),
            modules: Modules::new(),
            module_ids: FxHashMap::default(),
            plain: FxHashSet::default(),
            processes: FxHashMap::default(),
            memory: Cached::new(Remote(0)),
        }
    }

    /// Takes in a new executable mapping.
    pub fn mapped(&mut self, session: &mut Session, pid: u32, mapping: &Mapping) {
        let region = self.region(session, pid, mapping);
        let process = self.processes.entry(pid).or_default();
        process.examined &= region.module.is_none();
        process.space.map(region);
    }

    /// Reads a process's mappings afresh through one of its threads, and says whether they have changed.
    pub fn rescan(&mut self, session: &mut Session, pid: u32, tid: u32) -> bool {
        let mut space = Space::default();
        for mapping in maps::read(tid).unwrap_or_default().iter().filter(|mapping| mapping.executable) {
            space.map(self.region(session, tid, mapping));
        }
        let process = self.processes.entry(pid).or_default();
        let changed = !space.regions().is_empty() && space.regions() != process.space.regions();
        if changed {
            (process.space, process.examined) = (space, false);
        }
        changed
    }

    pub fn forked(&mut self, parent: u32, child: u32) {
        let space = self.processes.get(&parent).map(|parent| parent.space.clone()).unwrap_or_default();
        self.processes.insert(child, Process { space, ..Process::default() });
    }

    /// Forgets a process that has ended, or has replaced its program.
    pub fn forget(&mut self, builder: &mut Builder, pid: u32) {
        let runtimes = self.processes.remove(&pid).into_iter().flat_map(|process| process.runtimes);
        runtimes.for_each(|mut runtime| runtime.retire(builder));
    }

    /// Gives the runtimes of the processes that are left their last word.
    pub fn finish(self, builder: &mut Builder) {
        let runtimes = self.processes.into_values().flat_map(|process| process.runtimes);
        runtimes.for_each(|mut runtime| runtime.retire(builder));
    }

    /// Notes that a process's first thread has ended while others go on.
    pub fn leader_ended(&mut self, pid: u32) {
        self.processes.entry(pid).or_default().leaderless = true;
    }

    /// Whether a process has loaded a language runtime.
    pub fn has_runtime(&mut self, builder: &mut Builder, pid: u32) -> bool {
        let process = self.processes.entry(pid).or_default();
        if !process.examined {
            process.examine(pid, &self.modules, &mut self.plain, builder);
        }
        !process.homes.is_empty()
    }

    /// Walks a stack of which only `copy` was kept.
    pub fn walk_copy(&mut self, builder: &mut Builder, at: &Snapshot, copy: &dyn Memory) -> Unwound {
        let leaderless = self.processes.get(&at.pid).is_some_and(|process| process.leaderless);
        self.memory.reset(Remote(if leaderless { at.tid } else { at.pid }));
        self.walk(builder, at, Some(copy), &|_| ())
    }

    /// Walks the stack of a thread that stands still. `observe` is told each address that is read as the thread's own.
    pub fn walk_held(&mut self, builder: &mut Builder, at: &Snapshot, observe: &dyn Fn(u64)) -> Unwound {
        self.memory.reset(Remote(at.tid));
        self.walk(builder, at, None, observe)
    }

    /// A number that is the same wherever in one function a thread is. Code without symbols goes by small blocks.
    pub fn function_at(&self, at: &Snapshot) -> u64 {
        const BLOCK: u64 = 256;
        let start = || {
            let region = self.processes.get(&at.pid)?.space.find(at.regs.pc)?;
            let symbol = self.modules[region.module?].binary.symbol_at(at.regs.pc.wrapping_sub(region.bias))?;
            Some(symbol.address.wrapping_add(region.bias))
        };
        start().unwrap_or(at.regs.pc / BLOCK * BLOCK)
    }

    /// Whether the code that the last walk went through is still what we take it for.
    ///
    /// Where nothing reports new mappings, a library can have been replaced by another at the same address.
    pub fn is_current(&self, pid: u32, stack: &Unwound) -> bool {
        let Some(process) = self.processes.get(&pid).filter(|_| !stack.left_known_code) else { return false };
        let mut checked: Vec<&Region> = Vec::new();
        stack.frames.iter().all(|walked| {
            checked.iter().any(|region| (region.start..region.end).contains(&walked.pc))
                || process.space.find(walked.pc).is_some_and(|region| {
                    checked.push(region);
                    region
                        .module
                        .is_none_or(|module| is_loaded(&self.modules[module].binary, region.bias, &self.memory))
                })
        })
    }

    fn walk(
        &mut self,
        builder: &mut Builder,
        at: &Snapshot,
        copy: Option<&dyn Memory>,
        observe: &dyn Fn(u64),
    ) -> Unwound {
        let process = self.processes.entry(at.pid).or_default();
        if !process.examined {
            process.examine(at.pid, &self.modules, &mut self.plain, builder);
        }
        let observed = Observed { memory: &self.memory, observe };
        let moment = Moment {
            pid: at.pid,
            tid: at.tid,
            time: at.time,
            regs: at.regs.clone(),
            stack: copy.unwrap_or(&observed),
            live: &self.memory,
            held: copy.is_none(),
            launched: self.launched,
        };
        unwind::unwind(Walk::new(moment, &process.space, &mut self.modules, builder), &mut process.runtimes)
    }

    fn region(&mut self, session: &mut Session, pid: u32, mapping: &Mapping) -> Region {
        let loaded = self.binaries.locate(pid, mapping);
        let (bias, module) = loaded.map_or((0, None), |(binary, bias)| (bias, Some(self.module(session, binary))));
        Region { start: mapping.start, end: mapping.end, name: mapping.name.to_string_lossy().into(), module, bias }
    }

    fn module(&mut self, session: &mut Session, binary: Arc<Binary>) -> ModuleId {
        *self.module_ids.entry(Arc::as_ptr(&binary).addr()).or_insert_with(|| {
            let module = Module::new(Arc::clone(&binary), &mut session.builder);
            session.symbolizer.add_binary(module.object, binary);
            self.modules.push(module)
        })
    }
}

impl Process {
    /// Drops the runtimes whose binaries have gone, and finds those of new ones.
    fn examine(&mut self, pid: u32, modules: &Modules, plain: &mut FxHashSet<ModuleId>, builder: &mut Builder) {
        let loaded = self.space.regions().iter().filter_map(|region| Some((region.module?, region.bias)));
        let loaded: Vec<_> = loaded.filter(|(module, _)| !plain.contains(module)).collect();
        let perf_map = self.runtimes.pop().unwrap_or_else(|| runtime::perf_map::follow(pid));
        let found = std::mem::take(&mut self.homes).into_iter().zip(std::mem::take(&mut self.runtimes));
        (self.homes, self.runtimes) = found.filter(|(home, _)| loaded.contains(home)).unzip();
        for (id, bias) in loaded {
            if self.homes.contains(&(id, bias)) {
                continue;
            }
            let image = Image { binary: Arc::clone(&modules[id].binary), object: modules[id].object, bias };
            let runtimes = runtime::detect(&image, builder);
            if runtimes.is_empty() {
                plain.insert(id);
            }
            self.homes.extend(runtimes.iter().map(|_| (id, bias)));
            self.runtimes.extend(runtimes);
        }
        self.runtimes.push(perf_map);
        self.examined = true;
    }
}

struct Observed<'a> {
    memory: &'a Cached,
    observe: &'a dyn Fn(u64),
}

impl Memory for Observed<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        (self.observe)(address);
        self.memory.read(address, into)
    }
}
