//! The BEAM with its JIT, from OTP 25: Erlang, Elixir and their kin.
//!
//! Generated code runs on the Erlang process's own stack, so a copy from `rsp` holds its callers. No
//! Erlang term looks like an address in that code, so they are found by a scan. To call C it switches
//! to the thread's stack, and then the thread must be held.

mod code;
mod flow;
mod names;
mod tables;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::code::{Code, Site};
use self::tables::{Tables, is_generated};
use super::Image;
use super::generated::GcMarks;
use super::misreads::Misreads;
use crate::arch::registers::Register;
use crate::arch::x86_64::X86_64;
use crate::{DEPTH_LIMIT, FrameTable, Runtime, Step, Walk};
use emberprof_model::{Activity, StackEnd};

/// In a `Process`: its saved stack pointer, and where the end of its stack may be (136 in OTP 25, 200 in 29).
const PROCESS_STACK_POINTER: u64 = 88;
const PROCESS_STACK_END: Range<u64> = 96..320;
/// Generated code that has switched stacks has `rsp` this close below its registers, which are at `rbx`.
const C_STACK_REACH: u64 = 4096;
/// A frame has at most 1024 slots, so a longer stretch without a return address is not a stack.
const MAX_FRAME: u64 = 16 << 10;
/// How many times the tables are looked for, and how many nanoseconds apart.
const SEARCHES: u32 = 100;
const SEARCH_INTERVAL: u64 = 5_000_000;

/// Under these functions no Erlang process is running.
const BETWEEN_PROCESSES: [&str; 3] = ["erts_schedule", "erts_do_exit_process", "erts_continue_exit_process"];

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    image.binary.exported_symbol("enif_alloc")?;
    let Some(normal_exit_variable) = image.symbol("erts_frame_layout").and(image.symbol("beam_normal_exit")) else {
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
        normal_exit_variable,
        normal_exit: 0,
        code: None,
        searches: (0, 0),
        between_processes: BETWEEN_PROCESSES.into_iter().filter_map(|name| image.range(name)).collect(),
        dirty_scheduler: image.range("erts_dirty_process_main").unwrap_or_default(),
        stack_end_offset: None,
        parking: FxHashMap::default(),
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
    normal_exit_variable: u64,
    /// The return address at the bottom of every Erlang stack.
    normal_exit: u64,
    code: Option<Code>,
    /// How often the tables have been looked for, and when next.
    searches: (u32, u64),
    between_processes: Vec<Range<u64>>,
    dirty_scheduler: Range<u64>,
    stack_end_offset: Option<u64>,
    /// For each address at which code was met on the C stack, the register that has the Erlang stack pointer.
    parking: FxHashMap<u64, Option<Register>>,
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
        if self.code.is_none() && self.searches.0 >= SEARCHES / 10 {
            warn_of_version(&self.image, table);
        }
    }
}

impl Beam {
    fn is_ready(&mut self, walk: &mut Walk) -> bool {
        let (memory, (searches, next)) = (walk.moment.live, self.searches);
        if self.code.is_none() && searches < SEARCHES && walk.moment.time >= next {
            self.normal_exit = memory.u64(self.normal_exit_variable).unwrap_or(0);
            if self.normal_exit != 0 {
                self.code = Tables::find(&self.image, self.normal_exit, memory, walk.space).map(Code::new);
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
        let near_registers = |registers: u64| registers.wrapping_sub(walk.regs.sp()) < C_STACK_REACH;
        let on_c_stack = !exact || walk.regs.get(X86_64::RBX).is_some_and(near_registers);
        let sp = if on_c_stack { self.parked_stack_pointer(walk)? } else { walk.regs.sp() };
        self.scan(sp, frame_size, site == Site::Stub, walk)
    }

    fn parked_stack_pointer(&mut self, walk: &mut Walk) -> Result<u64, StackEnd> {
        walk.require_hold()?;
        let pc = walk.regs.pc;
        let process = walk.regs.get(X86_64::R13).ok_or(StackEnd::NoUnwindInfo)?;
        let stack = self.stack_of(process, walk).ok_or(StackEnd::BadMemory)?;
        // Modules come and go at an address, so the answer is checked too.
        match *self.parking.entry(pc).or_insert_with(|| flow::parking_register(pc, walk.moment.live)) {
            Some(register) => walk.regs.get(register).filter(|&sp| sp < stack.end).ok_or(StackEnd::BadMemory),
            None => Ok(stack.start),
        }
    }

    /// A dirty scheduler is plain C, and keeps the process that it serves in a register that calls preserve.
    fn walk_dirty(&mut self, walk: &mut Walk) -> Step {
        if let Err(end) = walk.require_hold() {
            return Step::End(end);
        }
        let registers = [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
        match registers.into_iter().find_map(|register| self.stack_of(walk.regs.get(register)?, walk)) {
            Some(stack) => Step::End(self.scan(stack.start, None, false, walk).err().unwrap_or(StackEnd::Root)),
            None => Step::NotMine,
        }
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
        Some(start..memory.field(process, offset)?)
    }

    /// Pushes the callers on the Erlang stack at `sp`, where the innermost function has a frame of `frame_size`.
    fn scan(
        &mut self,
        mut sp: u64,
        mut frame_size: Option<u64>,
        mut in_stub: bool,
        walk: &mut Walk,
    ) -> Result<(), StackEnd> {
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
            if word == self.normal_exit {
                return Ok(());
            }
            sp = sp.wrapping_add(8);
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
