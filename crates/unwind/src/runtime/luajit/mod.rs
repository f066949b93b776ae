//! LuaJIT 2.1 with 64-bit references.
//!
//! The interpreter is one function in assembly, whose frame holds the coroutine's state. Compiled traces and the
//! helpers that they call go on in that frame, with a lower stack pointer than the unwind table says.

mod conventions;
mod frames;
mod objects;
mod traces;

use std::ops::Range;

use self::frames::Top;
use self::objects::{Objects, STATE_BASE, STATE_C_FRAME, STATE_GLOBAL, THREAD};
use self::traces::Traces;
use super::Image;
use super::interpreter::{Call, Code, Entry, Evaluation, Fields, Interpreter, Native, Reader};
use super::interpreter::{callees_of, is_pointer, pair, warn_unknown};
use super::lua::functions::Functions;
use crate::{FrameTable, Memory, Runtime, Step, Walk};
use emberprof_model::Activity;
use emberprof_symbols::disassemble::{Usage, disassemble};

/// Where the interpreter's frame has the state.
const C_FRAME_STATE: u64 = 16;
/// The most that a trace spills, or its exit saves.
const MAX_SPILL: u64 = 2048;

const GLOBAL_VM_STATE: u64 = 184;
const GLOBAL_TRACE_BASE: u64 = 376;
/// The state of the VM is the number of the trace that runs, or one of these.
const INTERPRETING: i32 = -1;
const COLLECTING: i32 = -3;

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    image.binary.exported_symbol("luaJIT_setmode")?;
    let Some((machine, body)) = machine(image) else {
        warn_unknown(image, table, "LuaJIT 2.1 with its unwind tables");
        return None;
    };
    let machine = Code::of(image, [machine]);
    let luajit = LuaJit {
        machine: machine.clone(),
        body: image.loaded(body),
        functions: Functions::default(),
        traces: Traces::default(),
        c_frame: None,
    };
    Some(Interpreter::boxed(image, luajit, machine, Code::default()))
}

/// The interpreter, which `lua_call` and `lua_pcall` both enter, and a return address in it.
fn machine(image: &Image) -> Option<(Range<u64>, u64)> {
    let others = callees_of(image, "lua_pcall");
    let shared = callees_of(image, "lua_call").into_iter().filter(|callee| others.contains(callee));
    let machine = shared.max_by_key(|callee| callee.end - callee.start)?;
    let mut code =
        disassemble(image.binary.arch(), None, super::interpreter::function_at(&image.binary, machine.clone()));
    let call = code.find(|instruction| instruction.reference.is_some_and(|target| target.usage == Usage::Call))?;
    Some((machine, call.address + call.length as u64))
}

struct LuaJit {
    machine: Code,
    body: u64,
    functions: Functions,
    traces: Traces,
    /// The start of the innermost frame of the interpreter in this walk.
    c_frame: Option<u64>,
}

/// The state that the interpreter's frame at `c_frame` runs.
fn state_at(memory: &dyn Memory, c_frame: u64) -> Option<u64> {
    memory.field(c_frame, C_FRAME_STATE).filter(|&state| is_pointer(state) && memory.byte(state, 9) == Some(THREAD))
}

/// The first frame of the interpreter from `sp` up that is its state's innermost.
fn find_c_frame(memory: &dyn Memory, sp: u64) -> Option<(u64, u64)> {
    let innermost = |c_frame| {
        let state = state_at(memory, c_frame)?;
        // The low bits are flags.
        (memory.field(state, STATE_C_FRAME)? & !3 == c_frame).then_some((c_frame, state))
    };
    (0..MAX_SPILL).step_by(8).find_map(|spill| innermost(sp.checked_add(spill)?))
}

impl LuaJit {
    /// Finds the innermost frame of the state that `evaluation` runs, which is the thread's innermost.
    fn top(&mut self, walk: &mut Walk, objects: Objects, state: u64, evaluation: &Evaluation) -> Option<Top> {
        let memory = objects.memory;
        let saved = Top::saved(memory.field(state, STATE_BASE)?);
        let trace_base = memory.field(objects.global, GLOBAL_TRACE_BASE)?;
        let vm_state = memory.int(objects.global, GLOBAL_VM_STATE)? as i32;
        if vm_state == COLLECTING {
            walk.activity = Activity::Gc;
        }
        let regs = &evaluation.regs;
        if trace_base != 0 && (vm_state >= 0 || !self.machine.contains(regs.pc)) {
            let inlined = self.traces.positions(objects, vm_state, regs, trace_base).unwrap_or_default();
            return Some(Top { base: trace_base, inlined, pc: None });
        }
        let interpreted = (vm_state == INTERPRETING).then(|| Top::interpreted(objects, state, regs)).flatten();
        Some(interpreted.unwrap_or(saved))
    }
}

impl Reader for LuaJit {
    const LANGUAGE: &str = "LuaJIT";
    const PLUMBING: &[&str] =
        &["lua_call", "lua_pcall", "lua_cpcall", "lua_resume", "lj_vm_", "lj_BC_", "lj_ff_", "lj_cont_"];

    fn step(&mut self, walk: &mut Walk, native: &mut Native) -> Step {
        if !native.evaluations.is_empty() {
            return Step::NotMine;
        }
        self.c_frame = None;
        let (regs, exact) = (walk.regs.clone(), walk.exact);
        let is_machine = self.machine.contains(regs.pc);
        if !is_machine && walk.space.find(regs.pc).is_none_or(|region| region.module.is_some()) || !walk.moment.held {
            return Step::NotMine;
        }
        let memory = walk.moment.stack;
        let Some((c_frame, state)) = find_c_frame(memory, regs.sp()) else { return Step::NotMine };
        // Other libraries generate code too.
        let mut is_trace = || {
            let global = memory.field(state, STATE_GLOBAL)?;
            let code = self.traces.code(Objects { memory, global }, memory.int(global, GLOBAL_VM_STATE)? as i32);
            let is_near = |code: u64| code.abs_diff(regs.pc) < 1 << 31;
            Some(code.map_or(c_frame - regs.sp() < 64 || memory.field(global, GLOBAL_TRACE_BASE)? != 0, is_near))
        };
        if !is_machine && is_trace() != Some(true) {
            return Step::NotMine;
        }
        // A helper of a trace returns to it, and the trace says more.
        let caller = regs.link().or_else(|| memory.u64(regs.sp())).filter(|&pc| {
            is_machine && exact && c_frame != regs.sp() && walk.binary_at(pc).is_none() && walk.is_return_address(pc)
        });
        walk.return_to(self.body, c_frame);
        if !walk.step_by_rule() {
            (walk.regs, walk.exact) = (regs, exact);
            return Step::NotMine;
        }
        let mut regs = regs;
        regs.pc = caller.unwrap_or(regs.pc);
        native.push_compiled(walk, &regs, exact && caller.is_none());
        native.add_evaluation(regs);
        self.c_frame = Some(c_frame);
        Step::Next
    }

    fn read(&mut self, walk: &mut Walk, native: &Native, calls: &mut Vec<Call>) -> Option<()> {
        let memory = walk.moment.stack;
        self.functions.begin_walk();
        let mut states: Vec<(u64, Vec<&Evaluation>)> = Vec::new();
        for (index, evaluation) in native.evaluations.iter().enumerate() {
            let c_frame = self.c_frame.filter(|_| index == 0).unwrap_or(evaluation.regs.sp());
            let state = state_at(memory, c_frame)?;
            match states.iter_mut().find(|(known, _)| *known == state) {
                Some((_, evaluations)) => evaluations.push(evaluation),
                None => states.push((state, vec![evaluation])),
            }
        }
        states.first()?;
        for (index, (state, evaluations)) in states.into_iter().enumerate() {
            let objects = Objects { memory, global: memory.field(state, STATE_GLOBAL)? };
            let top = match index {
                0 => self.top(walk, objects, state, evaluations[0])?,
                _ => Top::saved(memory.field(state, STATE_BASE)?),
            };
            let first = calls.len();
            frames::read(objects, state, top, &mut self.functions, walk, calls)?;
            let runs = calls[first..].iter().filter(|call| call.entry == Entry::Evaluator).count();
            let is_whole = native.is_whole && runs <= evaluations.len();
            pair(&mut calls[first..], evaluations, is_whole);
        }
        Some(())
    }
}
