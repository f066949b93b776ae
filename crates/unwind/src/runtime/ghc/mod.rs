//! GHC's native code.
//!
//! Haskell keeps its stack on the heap, so the thread must be held. Meanwhile the C stack stands
//! still in a scratch area of `StgRun`, above which the C frames go on. Nothing here needs a symbol.

mod conventions;
mod heap;
mod stack;
mod threads;

use std::sync::Arc;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use self::conventions::{Conventions, SCRATCH, conventions};
use self::heap::{CAPABILITY_REGISTERS, Heap, TYPE_THREAD};
use self::stack::{KNOWN_TYPES, Stacks};
use self::threads::ThreadLists;
use super::Image;
use super::generated::GcMarks;
use super::misreads::Misreads;
use crate::{FrameTable, Module, Runtime, Step, Suspended, Walk};
use emberprof_model::{Activity, FrameKind, ObjectId, StackEnd};
use emberprof_symbols::ghc::{self, info_tables};

/// The most words that a foreign call pushes below the scratch area.
const MAX_ARGUMENTS: u64 = 64;
/// Where in the scratch area the first spilled values are.
const SPILLS: Range<u64> = 64..128;
/// Where above that frame the scheduler has its own, if its compiler ran out of registers.
const SCHEDULER_FRAME: Range<u64> = 0..256;

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    let binary = &image.binary;
    if !ghc::built(binary) || binary.name().starts_with("libHS") && binary.exported_symbol("StgReturn").is_none() {
        return None;
    }
    // A program that links the runtime system as a library is walked by that library's plug-in.
    let text = binary.section(".dynstr").map_or(&[][..], |section| section.data);
    if binary.exported_symbol("StgReturn").is_none() && text.windows(8).any(|name| name == b"libHSrts") {
        return None;
    }
    let has_changed = |&(name, assumed): &(&str, u32)| {
        let found = binary.symbol(name).and_then(|symbol| info_tables::table(binary, symbol.address));
        found.is_some_and(|[_, _, kind]| kind != assumed)
    };
    if KNOWN_TYPES.iter().chain([&("stg_TSO_info", TYPE_THREAD)]).any(has_changed) {
        table.warn(format!("{} is from an unknown version of GHC, so only its C frames are shown", binary.name()));
        return None;
    }
    Some(Box::new(Ghc {
        object: image.object,
        conventions: conventions(binary.arch()),
        header: if binary.symbol("enterFunCCS").is_some() { 24 } else { 8 },
        stacks: Stacks::default(),
        lists: ThreadLists::find(image),
        kinds: FxHashMap::default(),
        runs: FxHashMap::default(),
        scheduler: 0..0,
        is_confirmed: false,
        misreads: Misreads::new(image, "Haskell"),
        capabilities: image.symbol("MainCapability").into_iter().collect(),
        gc: GcMarks::new(image, |name| ["GarbageCollect", "scheduleDoGC"].contains(&name)),
        gc_thread: GcMarks::new(image, |name| ["gcWorkerThread", "nonmovingConcurrentMark"].contains(&name)),
    }))
}

/// What a binary's unwind tables say of some code.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    C,
    /// Haskell code is absent from `.eh_frame`.
    Haskell,
    /// An entry of the procedure linkage table, which C calls and Haskell jumps to.
    Stub,
}

struct Ghc {
    /// The binary that holds the runtime system.
    object: ObjectId,
    conventions: &'static Conventions,
    header: u64,
    stacks: Stacks,
    lists: Option<ThreadLists>,
    kinds: FxHashMap<u64, Kind>,
    /// For each return address that has been looked at, the size of `StgRun`'s frame if it is that of a call of it.
    runs: FxHashMap<u64, Option<u64>>,
    /// The function that calls `StgRun`, once a walk has passed through it.
    scheduler: Range<u64>,
    /// Every capability that has been seen to run Haskell code.
    capabilities: FxHashSet<u64>,
    /// Whether a capability has been seen to point to its thread.
    is_confirmed: bool,
    misreads: Misreads,
    gc: GcMarks,
    gc_thread: GcMarks,
}

impl Runtime for Ghc {
    fn step(&mut self, walk: &mut Walk) -> Step {
        if self.scheduler.contains(&walk.regs.pc) {
            return self.push_served(walk).and_then(|()| walk.push_and_step_native()).into();
        }
        let loose_words = match self.kind(walk) {
            Kind::C => return Step::NotMine,
            Kind::Stub => 0,
            Kind::Haskell => MAX_ARGUMENTS,
        };
        if let Err(unheld) = walk.require_hold() {
            push_current(walk);
            return Step::End(unheld);
        }
        // Without `StgRun` above it, this is C after all.
        let step = self.run_frame(loose_words, walk).map_or(Step::NotMine, |run| self.walk_haskell(run, walk).into());
        self.misreads.step(step)
    }

    fn finish(&mut self, walk: &mut Walk, end: StackEnd) -> StackEnd {
        self.misreads.finish(walk);
        if self.gc_thread.found_in(walk) {
            walk.activity = Activity::GcThread;
        } else if self.gc.found_in(walk) {
            walk.activity = Activity::Gc;
        }
        end
    }

    fn retire(&mut self, table: &mut FrameTable) {
        self.misreads.conclude(table);
    }

    fn tasks(&mut self, walk: &mut Walk) -> Option<Vec<u64>> {
        self.all_threads(walk)
    }

    fn walk_task(&mut self, task: u64, walk: &mut Walk) -> Option<Suspended> {
        self.walk_blocked(task, walk)
    }
}

impl Ghc {
    fn kind(&mut self, walk: &mut Walk) -> Kind {
        let inside = walk.regs.pc.wrapping_sub(u64::from(!walk.exact));
        *self.kinds.entry(inside).or_insert_with(|| {
            let found = walk.binary_at(inside);
            let is_haskell = |(module, _): &(&Arc<Module>, u64)| {
                walk.table.object_of(module) == self.object || ghc::built(&module.binary)
            };
            match found.filter(is_haskell) {
                Some((module, address)) if module.binary.stub_at(address).is_some() => Kind::Stub,
                Some((module, address)) if module.binary.eh_frame_range_at(address).is_none() => Kind::Haskell,
                _ => Kind::C,
            }
        })
    }

    /// `StgRun`'s frame, which starts at the stack pointer or up to some `words` above it.
    fn run_frame(&mut self, words: u64, walk: &Walk) -> Option<Range<u64>> {
        (0..=words).map(|word| walk.regs.sp().wrapping_add(8 * word)).find_map(|frame| {
            let pc = walk.return_address_at(frame.wrapping_add(SCRATCH + self.conventions.return_address)).ok()?;
            let (module, address) = walk.binary_at(pc)?;
            let size =
                self.runs.entry(pc).or_insert_with(|| (self.conventions.run_frame_size)(&module.binary, address));
            Some(frame..frame.checked_add((*size)?)?)
        })
    }

    fn walk_haskell(&mut self, run: Range<u64>, walk: &mut Walk) -> Result<(), StackEnd> {
        let conventions = self.conventions;
        push_current(walk);
        let heap = Heap { memory: walk.moment.stack, header: self.header };
        let capability = walk.regs.get(conventions.base).map(|registers| registers.wrapping_sub(CAPABILITY_REGISTERS));
        let sp = walk.regs.get(conventions.haskell_sp);
        // Running code needs no field of its capability. But it shows where they are, which the rest relies on.
        if let Some((capability, sp)) = capability.zip(sp).filter(|_| walk.exact && !self.is_confirmed) {
            self.is_confirmed = heap.is_running(capability, sp);
            self.misreads.check(self.is_confirmed);
        }
        let running = capability.zip(sp).filter(|&(capability, sp)| walk.exact || heap.is_running(capability, sp));
        // During a safe foreign call other threads run, and their collections move this one's stack.
        // The code keeps its task for when the call returns, in a register or spilled. So does the scheduler, whose
        // registers `StgRun` has saved: they serve for a blocked thread, of which no register is known.
        let suspended = || {
            let registers = conventions.tasks.iter().filter_map(|&register| walk.regs.get(register));
            let saved = conventions.saved.iter().map(|(_, slot)| SCRATCH + slot).filter(|_| sp.is_none());
            let in_run = saved.chain(SPILLS.step_by(8)).map(|offset| run.start.wrapping_add(offset));
            let slots = in_run.chain(SCHEDULER_FRAME.step_by(8).map(|offset| run.end.wrapping_add(offset)));
            let spilled = slots.filter_map(|slot| walk.word(slot).ok());
            registers.chain(spilled).find_map(|task| heap.suspended_sp(task))
        };
        let sp = running.map(|(_, sp)| sp).or_else(suspended).or(sp).ok_or(StackEnd::NoUnwindInfo)?;
        self.stacks.push_running(sp, heap, walk)?;
        self.capabilities.extend(running.map(|(capability, _)| capability));
        if walk.shows_tasks {
            walk.names.task = running.and_then(|(capability, _)| self.name_running(capability, heap));
            return Ok(());
        }
        self.leave_run(run, walk)
    }

    /// Pushes the scheduler's frame that called `StgRun`, and moves on to its caller.
    fn leave_run(&mut self, run: Range<u64>, walk: &mut Walk) -> Result<(), StackEnd> {
        walk.regs.forget_scratch();
        for &(register, slot) in self.conventions.saved {
            walk.regs.set(register, walk.word(run.start + SCRATCH + slot)?);
        }
        let pc = walk.return_address_at(run.start + SCRATCH + self.conventions.return_address)?;
        walk.return_to(pc, run.end);
        if self.scheduler.is_empty()
            && let Some((module, address)) = walk.binary_at(pc)
            && let Some(range) = module.binary.unwind_range_at(address)
        {
            self.scheduler = pc - (address - range.start)..pc + (range.end - address);
        }
        walk.push_and_step_native()
    }

    /// Under the scheduler, pushes the Haskell thread for which it is collecting garbage or growing a stack.
    fn push_served(&mut self, walk: &mut Walk) -> Result<(), StackEnd> {
        if walk.frames.is_empty() || self.gc_thread.found_in(walk) {
            return Ok(());
        }
        walk.require_hold()?;
        let heap = Heap { memory: walk.moment.stack, header: self.header };
        let own = self.capabilities.iter().find(|&&capability| heap.is_owner(capability, walk.regs.thread_pointer));
        let Some(service) = own.and_then(|&capability| heap.service(capability)) else { return Ok(()) };
        if service.collecting {
            walk.activity = Activity::Gc;
        }
        // The collector may be in the middle of moving the stack. The C frames are whole without it.
        let inner = walk.frames.len();
        match service.sp.map(|sp| self.stacks.push(sp, heap, walk)) {
            Some(Err(StackEnd::DepthLimit)) => return Err(StackEnd::DepthLimit),
            Some(Err(_)) => walk.frames.truncate(inner),
            Some(Ok(())) | None => {}
        }
        Ok(())
    }
}

/// Pushes the current frame, without the search for an unwind rule that native code gets.
fn push_current(walk: &mut Walk) {
    if let Some((module, address)) = walk.binary_at(walk.regs.pc) {
        let (object, kind) =
            (walk.table.object_of(module), if walk.exact { FrameKind::Exact } else { FrameKind::Return });
        let frame = walk.table.frame(object, address, kind);
        walk.push(frame);
    }
}
