//! Walks the frames in a coroutine's stack of values. Below each frame's base are its function and a link to its caller.

use super::conventions::conventions;
use super::objects::{Objects, STATE_BASE, STATE_STACK, STATE_STACK_END};
use crate::arch::registers::Registers;
use crate::runtime::interpreter::{Call, Entry};
use crate::runtime::lua::functions::{Callee, Caller, Functions};
use crate::{DEPTH_LIMIT, Walk};

/// The low bits of a link that is a distance. Any other is the caller's counter.
const FROM_C: u64 = 1;
const METAMETHOD: u64 = 2;
const VARIADIC: u64 = 3;
const PROTECTED_FROM_C: u64 = 5;

/// Where a coroutine is.
pub struct Top {
    pub base: u64,
    /// The counter of the function at `base`.
    pub pc: Option<u64>,
    /// In a trace, the calls that it has made without frames, innermost first, and last the function at `base`.
    pub inlined: Vec<Caller>,
}

impl Top {
    pub fn saved(base: u64) -> Self {
        Self { base, pc: None, inlined: Vec::new() }
    }

    /// The interpreter keeps the base and the counter in registers. Around a call one has moved on before the other.
    pub fn interpreted(objects: Objects, state: u64, regs: &Registers) -> Option<Self> {
        let memory = objects.memory;
        let conventions = conventions(regs.arch);
        let pc = regs.get(conventions.pc)?;
        let stack = memory.field(state, STATE_STACK)?..memory.field(state, STATE_STACK_END)?;
        let held = conventions.bases.iter().filter_map(|&register| regs.get(register));
        let mut bases = held.chain(memory.field(state, STATE_BASE)).filter(|base| stack.contains(base));
        let runs = |base| matches!(objects.function_of(base), Some(Callee::Lua { prototype, .. }) if objects.is_in(prototype, pc));
        let at = |base| Self { base, pc: Some(pc), inlined: Vec::new() };
        bases.find_map(|base| {
            let is_linked = memory.u64(base.wrapping_sub(8)) == Some(pc);
            let is_builtin = matches!(objects.function_of(base), Some(Callee::C { .. }));
            let caller = || base_of_caller(objects, base, pc).filter(|&caller| runs(caller));
            match runs(base) {
                true => Some(at(base)),
                false if is_builtin && (is_linked || caller().is_none()) => Some(Self::saved(base)),
                false => caller().map(at).or_else(|| objects.function_of(base).map(|_| Self::saved(base))),
            }
        })
    }
}

/// A call instruction names the slot of the function that it calls.
fn base_of_caller(objects: Objects, base: u64, pc: u64) -> Option<u64> {
    pc.is_multiple_of(4).then_some(())?;
    base.checked_sub(8 * (2 + u64::from(objects.memory.u8(pc.checked_sub(3)?)?)))
}

/// The frame that has called the one at `base`, its counter, and whether C lies between them.
fn caller_of(objects: Objects, mut base: u64) -> Option<(u64, Option<u64>, bool)> {
    let memory = objects.memory;
    let mut link = memory.u64(base.checked_sub(8)?)?;
    // A variadic function has copied itself to above its arguments.
    if link & 7 == VARIADIC {
        base = base.checked_sub(link & !7)?;
        link = memory.u64(base.checked_sub(8)?)?;
    }
    if link & 3 == 0 {
        return Some((base_of_caller(objects, base, link)?, Some(link), false));
    }
    let pc = if link & 7 == METAMETHOD { memory.u64(base.checked_sub(24)?) } else { None };
    // The frame of a callback from foreign code has 1 where a metamethod's has the code that goes on after it.
    let is_callback = link & 7 == METAMETHOD && memory.u64(base.checked_sub(32)?)? == 1;
    let caller = base.checked_sub(link & !7).filter(|&caller| caller < base)?;
    Some((caller, pc, is_callback || [FROM_C, PROTECTED_FROM_C].contains(&(link & 7))))
}

pub fn read(
    objects: Objects,
    state: u64,
    Top { mut base, mut pc, mut inlined }: Top,
    functions: &mut Functions,
    walk: &mut Walk,
    calls: &mut Vec<Call>,
) -> Option<()> {
    // The first frame stands for the host.
    let bottom = objects.memory.field(state, STATE_STACK)?.checked_add(16)?;
    let lua = |caller: Caller| Callee::Lua { prototype: caller.prototype, pc: Some(caller.pc) };
    for (index, &position) in inlined.iter().enumerate().take(inlined.len().saturating_sub(1)) {
        calls.push(functions.call(&objects, walk, lua(position), || inlined.get(index + 1).copied(), false)?);
    }
    let mut known = inlined.pop().map(lua);
    let top = base;
    while base > bottom && calls.len() <= DEPTH_LIMIT {
        let (caller_base, caller_pc, is_from_c) = caller_of(objects, base)?;
        let called = known.take().or_else(|| placed(objects, base, pc));
        let caller = || match placed(objects, caller_base, caller_pc)? {
            Callee::Lua { prototype, pc } => Some(Caller { prototype, pc: pc? }),
            Callee::C { .. } => None,
        };
        match called.and_then(|called| functions.call(&objects, walk, called, caller, is_from_c)) {
            // A C function that C has called has a frame of the interpreter too.
            Some(call) if is_from_c && call.entry != Entry::Evaluator => {
                calls.extend([call, Call::interpreted(None, true)])
            }
            Some(call) => calls.push(call),
            // The innermost may have put its results in its own place, and an error leaves a frame without a function.
            None if base == top || pc.is_none() => calls.push(Call::interpreted(None, is_from_c)),
            None => return None,
        }
        (base, pc) = (caller_base, caller_pc);
    }
    (base >= bottom).then_some(())
}

/// The function at `base`, unless `pc` shows that the link which led there was stale.
fn placed(objects: Objects, base: u64, pc: Option<u64>) -> Option<Callee> {
    match objects.function_of(base)? {
        Callee::Lua { prototype, .. } => {
            pc.is_none_or(|pc| objects.is_in(prototype, pc)).then_some(Callee::Lua { prototype, pc })
        }
        builtin => Some(builtin),
    }
}
