//! What a calling instruction of Lua 5.4 tells of the function that it calls.

use super::functions::Caller;
use super::objects::Objects;
use crate::runtime::interpreter::Fields;

const MOVE: u32 = 0;
const GET_UPVALUE: u32 = 9;
const GET_GLOBAL: u32 = 11;
const GET_FIELD: u32 = 14;
const GET_METHOD: u32 = 20;
const JUMP: u32 = 56;
const CALL: u32 = 68;
const TAIL_CALL: u32 = 69;
const EXTRA_ARGUMENT: u32 = 82;

const PROTOTYPE_PARAMETERS: u64 = 10;
const PROTOTYPE_LOCAL_COUNT: u64 = 36;
const PROTOTYPE_CONSTANTS: u64 = 56;
const PROTOTYPE_UPVALUES: u64 = 80;
const PROTOTYPE_LOCALS: u64 = 104;

/// How many instructions may compute a call's arguments, and how many local variables are looked through.
const MAX_STEPS: usize = 1024;

#[derive(Clone, Copy)]
struct Instruction(u32);

impl Instruction {
    fn operation(self) -> u32 {
        self.0 & 0x7f
    }

    fn target(self) -> u32 {
        self.0 >> 7 & 0xff
    }

    fn has_constant(self) -> bool {
        self.0 >> 15 & 1 == 1
    }

    fn second(self) -> u64 {
        (self.0 >> 16 & 0xff).into()
    }

    fn third(self) -> u64 {
        (self.0 >> 24).into()
    }
}

pub fn called_name(objects: Objects, Caller { prototype, pc }: Caller) -> Option<String> {
    let memory = objects.memory;
    let start = *objects.code(prototype)?.start();
    let positions = (0..pc.checked_sub(start)? / 4).rev().take(MAX_STEPS);
    let mut earlier = positions.map_while(|position| Some((position, Instruction(memory.int(start, 4 * position)?))));
    let (_, call) = earlier.next().filter(|(_, call)| [CALL, TAIL_CALL].contains(&call.operation()))?;
    // Arguments go to higher registers, so the last instruction to name the function's register has set it.
    let sets =
        |load: Instruction| load.target() == call.target() && ![JUMP, EXTRA_ARGUMENT].contains(&load.operation());
    let (position, load) = earlier.find(|&(_, load)| sets(load))?;
    let constant =
        |index: u64| objects.string_at(memory.field(prototype, PROTOTYPE_CONSTANTS)?.checked_add(16 * index)?);
    match load.operation() {
        GET_GLOBAL | GET_FIELD => constant(load.third()),
        GET_METHOD if load.has_constant() => constant(load.third()),
        GET_UPVALUE => {
            objects.string(memory.pointer(memory.field(prototype, PROTOTYPE_UPVALUES)?, 16 * load.second())?)
        }
        // A parameter's name says nothing of what was passed.
        MOVE if load.second() >= memory.byte(prototype, PROTOTYPE_PARAMETERS)?.into() => {
            local_name(objects, prototype, position, load.second())
        }
        _ => None,
    }
}

/// The variables that are in scope at a position have the first registers, in order.
fn local_name(objects: Objects, prototype: u64, position: u64, register: u64) -> Option<String> {
    let memory = objects.memory;
    let locals = memory.field(prototype, PROTOTYPE_LOCALS)?;
    let all = (0..memory.int(prototype, PROTOTYPE_LOCAL_COUNT)?).take(MAX_STEPS).map(|index| 16 * u64::from(index));
    let scope = |local: u64| Some(memory.int(locals, local + 8)?..memory.int(locals, local + 12)?);
    let mut in_scope = all.filter(|&local| scope(local).is_some_and(|scope| scope.contains(&(position as u32))));
    objects.string(memory.field(locals, in_scope.nth(register as usize)?)?)
}
