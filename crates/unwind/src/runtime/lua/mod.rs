//! Lua 5.4.
//!
//! There is no global root. Each coroutine has a state with a list of calls, and the evaluator's frames point to it.

mod bytecode;
pub(super) mod functions;
mod objects;

use std::ops::Range;

use self::functions::{Callee, Caller, Functions};
use self::objects::Objects;
use super::Image;
use super::interpreter::{Call, Code, Evaluation, Fields, Finder, Interpreter, Native, Reader};
use super::interpreter::{callees, callees_of, pair, warn_unknown};
use crate::arch::registers::{Register, Registers};
use crate::{DEPTH_LIMIT, FrameTable, Memory, Runtime, Walk};

const THREAD: u8 = 8;
const STATE_STATUS: u64 = 10;
const STATE_GLOBAL: u64 = 24;
const STATE_CALL: u64 = 32;
const GLOBAL_MAIN_STATE: u64 = 264;

const CALL_FUNCTION: u64 = 0;
const CALL_PREVIOUS: u64 = 16;
const CALL_SAVED_PC: u64 = 32;
const CALL_STATUS: u64 = 62;
const IS_C: u16 = 1 << 1;
const FROM_C: u16 = 1 << 2;
/// A hook or a tail call, of which the caller's instruction says nothing.
const INDIRECT: u16 = 1 << 3 | 1 << 5;

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    let binary = &image.binary;
    let version = binary.exported_symbol("lua_ident")?;
    let is_known = binary.bytes_at(version.address).is_some_and(|text| text.starts_with(b"$LuaVersion: Lua 5.4."));
    let Some(evaluator) = evaluator(image).filter(|_| is_known) else {
        warn_unknown(image, table, "Lua 5.4 or LuaJIT 2.1");
        return None;
    };
    let lua = Lua { finder: Finder::default(), functions: Functions::default() };
    Some(Interpreter::boxed(image, lua, Code::with_cold_parts(image, evaluator), collector(image)))
}

/// `luaV_execute`, which is by far the largest function that is within three calls of `lua_callk`.
fn evaluator(image: &Image) -> Option<Range<u64>> {
    const MIN_SIZE: u64 = 6000;
    let mut level = callees_of(image, "lua_callk");
    for _ in 0..3 {
        let largest = level.iter().max_by_key(|function| function.end - function.start)?;
        if largest.end - largest.start >= MIN_SIZE {
            return Some(largest.clone());
        }
        level = level.into_iter().flat_map(|function| callees(&image.binary, function)).collect();
    }
    None
}

/// `luaC_step`, which is all that making a table and making a string share, with what it may jump to, and `lua_gc`.
fn collector(image: &Image) -> Code {
    let [tables, strings, formats] =
        ["lua_createtable", "lua_pushlstring", "lua_concat"].map(|name| callees_of(image, name));
    let steps = tables.into_iter().filter(|callee| strings.contains(callee) && formats.contains(callee));
    let whole = image.binary.exported_symbol("lua_gc").map(|symbol| symbol.range());
    Code::of(image, steps.flat_map(|step| callees(&image.binary, step.clone()).into_iter().chain([step])).chain(whole))
}

struct Lua {
    finder: Finder,
    functions: Functions,
}

/// Whether `state` is that of a coroutine that runs or has resumed another.
fn is_active(memory: &dyn Memory, state: u64) -> Option<bool> {
    (memory.byte(state, 8)? == THREAD && memory.byte(state, STATE_STATUS)? == 0).then_some(())?;
    let global = memory.pointer(state, STATE_GLOBAL)?;
    let is_state = memory.field(memory.field(global, GLOBAL_MAIN_STATE)?, STATE_GLOBAL)? == global;
    Some(is_state && memory.field(memory.field(state, STATE_CALL)?, CALL_PREVIOUS)? != 0)
}

impl Lua {
    /// `regs` are those of the evaluator's frame that runs the innermost call.
    fn read_state(&mut self, walk: &mut Walk, state: u64, regs: &Registers, calls: &mut Vec<Call>) -> Option<()> {
        let memory = walk.moment.stack;
        let objects = Objects { memory, global: memory.field(state, STATE_GLOBAL)? };
        let top = memory.field(state, STATE_CALL)?;
        let mut call = top;
        while calls.len() <= DEPTH_LIMIT {
            // The first record stands for the host.
            let previous = memory.field(call, CALL_PREVIOUS)?;
            if previous == 0 {
                break;
            }
            let status = memory.short(call, CALL_STATUS)?;
            let caller = || match callee(objects, previous).filter(|_| status & INDIRECT == 0)? {
                Callee::Lua { prototype, pc } => Some(Caller { prototype, pc: pc? }),
                Callee::C { .. } => None,
            };
            let called =
                callee(objects, call).map(|called| if call == top { refined(objects, called, regs) } else { called });
            match called.and_then(|called| self.functions.call(&objects, walk, called, caller, status & FROM_C != 0)) {
                Some(named) => calls.push(named),
                // The innermost may have put its results in its own place.
                None if call == top => calls.push(Call::interpreted(None, status & FROM_C != 0)),
                None => return None,
            }
            call = previous;
        }
        Some(())
    }
}

fn callee(objects: Objects, call: u64) -> Option<Callee> {
    let memory = objects.memory;
    let is_c = memory.short(call, CALL_STATUS)? & IS_C != 0;
    match objects.function(memory.field(call, CALL_FUNCTION)?)? {
        Callee::Lua { prototype, .. } if !is_c => {
            let pc = memory.field(call, CALL_SAVED_PC)?;
            objects.code(prototype)?.contains(&pc).then_some(Callee::Lua { prototype, pc: Some(pc) })
        }
        Callee::Lua { .. } => None,
        builtin => is_c.then_some(builtin),
    }
}

/// The evaluator saves its counter only before what may fail, and has the true one in some register.
fn refined(objects: Objects, called: Callee, regs: &Registers) -> Callee {
    let Callee::Lua { prototype, pc } = called else { return called };
    let Some(code) = objects.code(prototype) else { return called };
    let registers = regs.processor().preserved_registers().chain((0..32).map(Register));
    let mut values = registers.filter_map(|register| regs.get(register));
    let held = values.find(|value| code.contains(value) && value != code.start() && value.is_multiple_of(4));
    Callee::Lua { prototype, pc: held.or(pc) }
}

impl Reader for Lua {
    const LANGUAGE: &str = "Lua";
    const PLUMBING: &[&str] =
        &["lua_call", "lua_pcall", "lua_resume", "luaD_", "luaV_execute", "precallC", "f_call", "ccall"];

    fn read(&mut self, walk: &mut Walk, native: &Native, calls: &mut Vec<Call>) -> Option<()> {
        let memory = walk.moment.stack;
        self.functions.begin_walk();
        let mut states: Vec<(u64, Vec<&Evaluation>)> = Vec::new();
        for evaluation in &native.evaluations {
            let state = self.finder.find(walk, evaluation, |state| is_active(memory, state) == Some(true));
            // A frame whose registers are lost, or that is on its way out, adds no calls of its own.
            let may_skip = states.is_empty() && native.evaluations.len() > 1;
            match state.map(|state| (state, states.iter_mut().find(|(known, _)| *known == state))) {
                Some((_, Some((_, evaluations)))) => evaluations.push(evaluation),
                Some((state, None)) => states.push((state, vec![evaluation])),
                None if may_skip => {}
                None => return None,
            }
        }
        states.first()?;
        for (state, evaluations) in states {
            let first = calls.len();
            self.read_state(walk, state, &evaluations[0].regs, calls)?;
            // A coroutine that has yielded has lost the native frames that it had.
            let runs = calls[first..].iter().filter(|call| call.entry == super::interpreter::Entry::Evaluator).count();
            let is_whole = native.is_whole && runs <= evaluations.len();
            pair(&mut calls[first..], evaluations, is_whole);
        }
        Some(())
    }
}
