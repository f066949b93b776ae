//! The BEAM with its JIT, from OTP 25: Erlang, Elixir and their kin.
//!
//! Each Erlang process has a stack of its own. No Erlang term looks like an address in generated code, so callers are
//! found there by a scan. Where that code runs on this stack a copy holds them; otherwise the thread must be held.

mod aarch64;
mod code;
mod conventions;
mod names;
mod processes;
mod tables;
mod x86_64;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::code::{Code, Site};
use self::conventions::{Conventions, ErlangStack, NOT_PUSHED};
use self::processes::ProcessTable;
use self::tables::{Tables, is_generated};
use super::Image;
use super::generated::GcMarks;
use super::misreads::Misreads;
use crate::arch::registers::Register;
use crate::rule::Rule;
use crate::{DEPTH_LIMIT, FrameTable, Memory, Runtime, Step, Suspended, Walk};
use emberprof_model::{Activity, Arch, StackEnd};

/// In a `Process`: the top of its heap, its saved stack pointer, and where the end of its stack may be (136 in OTP 25, 200 in 29).
const PROCESS_HEAP_TOP: u64 = 80;
const PROCESS_STACK_POINTER: u64 = 88;
const PROCESS_STACK_END: Range<u64> = 96..320;
/// Generated code that has switched stacks has its stack pointer this close below its registers.
const C_STACK_REACH: u64 = 4096;
/// A frame has at most 1024 slots, so a longer stretch without a return address is not a stack.
const MAX_FRAME: u64 = 16 << 10;
/// A stack of this size fills much of its heap, so that when that grows in place the new stack overlaps the old.
const DEEP_STACK: u64 = 16 << 10;
/// How many times the tables are looked for, and how many nanoseconds apart.
const SEARCHES: u32 = 100;
const SEARCH_INTERVAL: u64 = 5_000_000;

/// Under these functions no Erlang process is running.
const BETWEEN_PROCESSES: [&str; 3] = ["erts_schedule", "erts_do_exit_process", "erts_continue_exit_process"];

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    image.binary.exported_symbol("enif_alloc")?;
    let jit = image.symbol("erts_frame_layout").or_else(|| image.symbol("beamasm_codegen"));
    let Some(normal_exit_variable) = jit.and(image.symbol("beam_normal_exit")) else {
        warn_of_version(image, table);
        return None;
    };
    let collects = |name: &str| {
        ["erts_garbage_collect", "erts_gc_after_bif_call", "erts_execute_dirty_system_task"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    Some(Box::new(Beam {
        image: image.clone(),
        conventions: match image.binary.arch() {
            Arch::X86_64 => &x86_64::CONVENTIONS,
            Arch::Aarch64 => &aarch64::CONVENTIONS,
        },
        normal_exit_variable,
        normal_exit: 0,
        code: None,
        searches: (0, 0),
        between_processes: BETWEEN_PROCESSES.into_iter().filter_map(|name| image.range(name)).collect(),
        dirty_scheduler: image.range("erts_dirty_process_main").unwrap_or_default(),
        stack_end_offset: None,
        heap_size_offset: None,
        processes: None,
        parking: FxHashMap::default(),
        stub_rules: FxHashMap::default(),
        gc: GcMarks::new(image, collects),
        misreads: Misreads::new(image, "Erlang"),
    }))
}

fn warn_of_version(image: &Image, table: &mut FrameTable) {
    let name = image.binary.name();
    table.warn(format!("{name} is not the JIT of Erlang/OTP 25 to 29, so only its native frames are shown"));
}

struct Beam {
    image: Image,
    conventions: &'static Conventions,
    normal_exit_variable: u64,
    /// The return address at the bottom of every Erlang stack.
    normal_exit: u64,
    code: Option<Code>,
    /// How often the tables have been looked for, and when next.
    searches: (u32, u64),
    between_processes: Vec<Range<u64>>,
    dirty_scheduler: Range<u64>,
    stack_end_offset: Option<u64>,
    heap_size_offset: Option<u64>,
    processes: Option<ProcessTable>,
    /// For each address at which code was met on the C stack, the register that has the Erlang stack pointer.
    parking: FxHashMap<u64, Option<Register>>,
    /// By an address in a stub, and by whether that is exact.
    stub_rules: FxHashMap<(u64, bool), Option<Rule>>,
    gc: GcMarks,
    misreads: Misreads,
}

impl Runtime for Beam {
    fn step(&mut self, walk: &mut Walk) -> Step {
        let (pc, generated) = (walk.regs.pc, is_generated(walk.space, walk.regs.pc));
        if !(generated || self.dirty_scheduler.contains(&pc)) || !self.is_ready(walk) {
            return Step::NotMine;
        }
        let idle = walk.frames.iter().any(|frame| self.between_processes.iter().any(|range| range.contains(&frame.pc)));
        let walked = match (generated, idle) {
            // The loop that calls the scheduler never returns, and keeps no way back to its callers.
            (true, true) => Ok(()),
            (true, false) => self.walk_generated(walk),
            (false, true) => return Step::NotMine,
            (false, false) => return self.walk_dirty(walk),
        };
        self.misreads.step(Step::End(walked.err().unwrap_or(StackEnd::Root)))
    }

    fn finish(&mut self, walk: &mut Walk, end: StackEnd) -> StackEnd {
        self.misreads.finish(walk);
        if self.gc.found_in(walk) {
            walk.activity = Activity::Gc;
        }
        end
    }

    fn retire(&mut self, table: &mut FrameTable) {
        self.misreads.conclude(table);
        if self.code.is_none() && self.searches.0 >= SEARCHES / 10 {
            warn_of_version(&self.image, table);
        }
    }

    fn tasks(&mut self, walk: &mut Walk) -> Option<Vec<u64>> {
        self.all_processes(walk)
    }

    fn walk_task(&mut self, task: u64, walk: &mut Walk) -> Option<Suspended> {
        self.walk_waiting(task, walk)
    }
}

impl Beam {
    fn is_ready(&mut self, walk: &mut Walk) -> bool {
        let (memory, (searches, next)) = (walk.moment.live, self.searches);
        if self.code.is_none() && searches < SEARCHES && walk.moment.time >= next {
            self.normal_exit = memory.u64(self.normal_exit_variable).unwrap_or(0);
            if self.normal_exit != 0 {
                let tables = Tables::find(&self.image, self.normal_exit, memory, walk.space);
                self.code = tables.map(|tables| Code::new(self.conventions, tables));
                self.searches = (searches + 1, super::generated::now() + SEARCH_INTERVAL);
            }
            if self.code.is_none() && self.searches.0 == SEARCHES {
                warn_of_version(&self.image, walk.table);
            }
        }
        self.code.is_some()
    }

    fn walk_generated(&mut self, walk: &mut Walk) -> Result<(), StackEnd> {
        let (pc, exact, code) = (walk.regs.pc, walk.exact, self.code.as_mut().ok_or(StackEnd::NoUnwindInfo)?);
        let site = code.site(pc, exact, walk);
        let frame = match site {
            Site::Function(frame) => Some(frame),
            Site::Stub => exact.then(|| code::stub_frame(pc, walk.table)),
            Site::NotAReturn | Site::Unknown => Some(walk.native_frame(pc, exact)),
        };
        if walk.frames.is_empty() {
            code.count_sample(pc, walk);
        }
        frame.into_iter().for_each(|frame| walk.push(frame));
        let frame_size = code.frame_size(pc, exact, walk);
        walk.regs.get(self.conventions.process).into_iter().for_each(|process| self.name_running(process, walk));
        match self.conventions.stack {
            ErlangStack::Native { registers, parking } => {
                let near_registers = |registers: u64| registers.wrapping_sub(walk.regs.sp()) < C_STACK_REACH;
                let on_c_stack = !exact || walk.regs.get(registers).is_some_and(near_registers);
                let sp = if on_c_stack { self.parked_stack_pointer(parking, walk)? } else { walk.regs.sp() };
                let process = walk.regs.get(self.conventions.process).filter(|_| walk.moment.held);
                self.scan_process(process, sp, frame_size, site == Site::Stub, walk)
            }
            ErlangStack::Apart(register) => self.walk_apart(register, site, frame_size, walk),
        }
    }

    /// The running process, and the stack that it has saved.
    fn process(&mut self, walk: &mut Walk) -> Result<(u64, Range<u64>), StackEnd> {
        walk.require_hold()?;
        let process = walk.regs.get(self.conventions.process).ok_or(StackEnd::NoUnwindInfo)?;
        let stack = self.stack_of(process, walk).filter(|stack| !self.is_being_moved(stack, walk));
        Ok((process, stack.ok_or(StackEnd::BadMemory)?))
    }

    /// Whether the collector is copying a stack over itself, as it does when a heap changes its size in place. What
    /// lies there then is a part of the old stack and a part of the new.
    fn is_being_moved(&mut self, stack: &Range<u64>, walk: &Walk) -> bool {
        let regs = &walk.moment.regs;
        let overlapping = stack.start.saturating_sub(stack.end - stack.start)..stack.end;
        let is_in_library = walk.frames.first().is_some_and(|top| walk.table[top.frame].object != self.image.object);
        let destination = regs.get(regs.processor().system_call_arguments[0]);
        is_in_library && destination.is_some_and(|to| overlapping.contains(&to)) && self.gc.found_in(walk)
    }

    fn parked_stack_pointer(
        &mut self,
        parking: fn(u64, &dyn Memory) -> Option<Register>,
        walk: &mut Walk,
    ) -> Result<u64, StackEnd> {
        let (_, stack) = self.process(walk)?;
        let pc = walk.regs.pc;
        // Modules come and go at an address, so the answer is checked too.
        match *self.parking.entry(pc).or_insert_with(|| parking(pc, walk.moment.live)) {
            Some(register) => walk.regs.get(register).filter(|&sp| sp < stack.end).ok_or(StackEnd::BadMemory),
            None => Ok(stack.start),
        }
    }

    /// Pushes the callers of code that has the Erlang stack in `register`, and may not have its return address there.
    fn walk_apart(
        &mut self,
        register: Register,
        site: Site,
        mut frame_size: Option<u64>,
        walk: &mut Walk,
    ) -> Result<(), StackEnd> {
        let (process, stack) = self.process(walk)?;
        // Once a collection has moved the stack, only the process knows where it is.
        let heap_top = walk.word(process + PROCESS_HEAP_TOP)?;
        let sp = walk.regs.get(register).filter(|sp| (heap_top..stack.end).contains(sp)).unwrap_or(stack.start);
        let mut in_stub = site == Site::Stub;
        let caller = match frame_size.take_if(|size| *size == NOT_PUSHED) {
            Some(_) => walk.regs.link(),
            None if in_stub => self.caller_of_stub(register, walk),
            None => None,
        };
        let code = self.code.as_mut().ok_or(StackEnd::NoUnwindInfo)?;
        if let Some(pc) = caller.filter(|&pc| is_generated(walk.space, pc))
            && let Site::Function(frame) = code.site(pc, false, walk)
        {
            walk.return_to(pc, sp);
            walk.push(frame);
            (frame_size, in_stub) = (code.frame_size(pc, false, walk), false);
        }
        self.scan_process(Some(process), sp, frame_size, in_stub, walk)
    }

    /// The function that a stub returns to, unless its return address is on the Erlang stack.
    fn caller_of_stub(&mut self, erlang_sp: Register, walk: &mut Walk) -> Option<u64> {
        /// One stub may call another.
        const MAX_NESTING: usize = 3;
        let (mut regs, mut exact) = (walk.regs.clone(), walk.exact);
        regs.forget(erlang_sp);
        for _ in 0..MAX_NESTING {
            let rule = self.stub_rules.entry((regs.pc, exact)).or_insert_with(|| {
                let fetch = |at| walk.moment.live.bytes(at, 16)?.try_into().ok();
                (regs.processor().layout_by_epilogue)(regs.pc, exact, &fetch).map(Rule::from)
            });
            (regs, exact) = (rule.as_ref()?.caller(&regs, walk.moment.stack).ok()?, false);
            if !is_generated(walk.space, regs.pc) || self.code.as_mut()?.site(regs.pc, false, walk) != Site::Stub {
                return Some(regs.pc);
            }
        }
        None
    }

    /// A dirty scheduler is plain C, and keeps the process that it serves in a register that calls preserve.
    fn walk_dirty(&mut self, walk: &mut Walk) -> Step {
        if let Err(end) = walk.require_hold() {
            return Step::End(end);
        }
        let mut candidates = walk.regs.processor().preserved_registers().filter_map(|register| walk.regs.get(register));
        let Some((process, stack)) = candidates.find_map(|it| Some((it, self.stack_of(it, walk)?))) else {
            return Step::NotMine;
        };
        drop(candidates);
        if self.is_being_moved(&stack, walk) {
            return Step::End(StackEnd::BadMemory);
        }
        self.name_running(process, walk);
        Step::End(self.scan_process(Some(process), stack.start, None, false, walk).err().unwrap_or(StackEnd::Root))
    }

    /// The stack that a `Process` has saved, if that is what is at `process`.
    fn stack_of(&mut self, process: u64, walk: &Walk) -> Option<Range<u64>> {
        let memory = walk.moment.stack;
        let start = memory.field(process, PROCESS_STACK_POINTER)?;
        let ends_stack = |&offset: &u64| {
            let end = memory.field(process, offset).filter(|&end| start < end && end - start < 1 << 36);
            end.is_some_and(|end| memory.u64(end.wrapping_sub(8)) == Some(self.normal_exit))
        };
        let offset =
            self.stack_end_offset.or_else(|| PROCESS_STACK_END.step_by(8).find(ends_stack)).filter(ends_stack)?;
        self.stack_end_offset = Some(offset);
        let end = memory.field(process, offset).filter(|&end| start < end)?;
        // The heap's start comes before its end, and its size soon after. A heap that grows gets its new size last.
        let words = end.wrapping_sub(memory.field(process, offset - 8)?) / 8;
        let holds_size = |&offset: &u64| memory.field(process, offset) == Some(words);
        self.heap_size_offset = self.heap_size_offset.or_else(|| (offset + 8..offset + 40).step_by(8).find(holds_size));
        let size = self.heap_size_offset.and_then(|offset| memory.field(process, offset));
        size.is_none_or(|size| size >= words).then_some(start..end)
    }

    /// Like [`Self::scan`], for a stack that must end where that of its process does. If it has been moved while it was
    /// read, it is pieces of two.
    fn scan_process(
        &mut self,
        process: Option<u64>,
        sp: u64,
        frame_size: Option<u64>,
        in_stub: bool,
        walk: &mut Walk,
    ) -> Result<(), StackEnd> {
        let inner = walk.frames.len();
        let end = process.zip(self.stack_end_offset).and_then(|(process, at)| walk.moment.stack.field(process, at));
        let found = self.scan(sp, frame_size, in_stub, walk)?;
        if end.is_some_and(|end| end != found) {
            walk.frames.truncate(inner);
            return Err(StackEnd::BadMemory);
        }
        walk.may_have_moved = found.wrapping_sub(sp) > DEEP_STACK;
        Ok(())
    }

    /// Pushes the callers on the Erlang stack at `sp`, where the innermost function has a frame of `frame_size`. Gives
    /// the stack's end.
    fn scan(
        &mut self,
        mut sp: u64,
        mut frame_size: Option<u64>,
        mut in_stub: bool,
        walk: &mut Walk,
    ) -> Result<u64, StackEnd> {
        let (code, mut last_return) = (self.code.as_mut().ok_or(StackEnd::NoUnwindInfo)?, sp);
        // A deep stack is mostly one function that calls itself.
        let mut latest = (0, Site::NotAReturn);
        while sp.wrapping_sub(last_return) < MAX_FRAME && walk.frames.len() <= DEPTH_LIMIT {
            if let Some(beyond) = frame_size.take().map(|size| sp.wrapping_add(size))
                && walk.word(beyond).is_ok_and(|word| is_generated(walk.space, word))
            {
                sp = beyond;
            }
            let word = walk.word(sp)?;
            sp = sp.wrapping_add(8);
            if word == self.normal_exit {
                return Ok(sp);
            }
            // Return addresses are aligned, which sets them apart from terms, unless no collector can see them.
            if !(word % 4 == 0 || in_stub) {
                continue;
            }
            if word != latest.0 {
                latest = (
                    word,
                    if is_generated(walk.space, word) { code.site(word, false, walk) } else { Site::NotAReturn },
                );
            }
            match latest.1 {
                Site::Function(frame) => {
                    walk.return_to(word, sp);
                    walk.push(frame);
                    frame_size = std::mem::take(&mut in_stub).then(|| code.frame_size(word, false, walk)).flatten();
                    last_return = sp;
                }
                Site::Stub => last_return = sp,
                Site::NotAReturn => {}
                Site::Unknown => return Err(StackEnd::BadMemory),
            }
        }
        Err(if walk.frames.len() > DEPTH_LIMIT { StackEnd::DepthLimit } else { StackEnd::BadMemory })
    }
}
