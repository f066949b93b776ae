//! The hook by which the supervisor hears of libraries.

use iced_x86::{Code as Opcode, Instruction, Register};

use super::code::{Code, in_binary};
use super::routines::offset;
use crate::abi::patch::{Point, Site};
use crate::arch::Hooks;

/// The hook for the function that a loader calls around each change to its list of libraries.
pub struct LoaderHook {
    /// The address of the loader's `r_state`, which is 0 when the change is complete.
    pub state: Option<u64>,
}

impl Hooks for LoaderHook {
    fn wants(&self, _: usize, point: Point) -> bool {
        point == Point::Entry
    }

    fn emit(&mut self, _: Site, code: &mut Code) {
        code.push_register(Register::RCX);
        match self.state {
            Some(state) => code.reach(Instruction::with2(Opcode::Mov_r32_rm32, Register::ECX, in_binary()), state),
            None => code.emit(Instruction::with2(Opcode::Mov_r32_imm32, Register::ECX, 0)),
        }
        code.call(offset!(emberprof_loaded));
        code.pop_register(Register::RCX);
    }
}
