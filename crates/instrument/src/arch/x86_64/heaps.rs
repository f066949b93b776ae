//! The hooks in the heaps of language runtimes.

use std::ops::Range;

use gimli::X86_64;
use iced_x86::{Code as Opcode, ConditionCode, Instruction, MemoryOperand, Register};

use super::alloc::{ARGUMENT_REGISTERS, field};
use super::code::{Code, Patch, Stage, encode, in_binary, on_stack};
use super::instruction::decoder;
use super::routines::offset;
use crate::abi::allocation::{LARGE, NEXT, POSITION};
use crate::abi::heaps::*;
use crate::abi::patch::Image;
use emberprof_model::Arch;
use emberprof_unwind::arch::registers::Registers;

/// The words of a probe's record before its copy of the stack.
pub const HIT_WORDS: usize = 25;

/// Appends the hook of the probe with this number.
pub fn emit_heap_probe(probe: &HeapProbe, number: usize, code: &mut Code) {
    let mut hook = Hook { code, depth: 0, exits: Vec::new() };
    hook.push(Register::RAX);
    hook.push(Register::RCX);
    for (above, below) in &probe.guards {
        hook.combine(above, below, Opcode::Cmp_r64_rm64);
        hook.leave_if(Opcode::Jbe_rel32_64);
    }
    hook.compute(&probe.amount);
    hook.pick(probe.pick);
    hook.push(Register::RAX);
    for value in probe.details.iter().rev().chain([&Value::Address(probe.function)]) {
        hook.compute(value);
        hook.push(Register::RAX);
    }
    let Hook { code, exits, .. } = hook;
    code.emit(Instruction::with2(Opcode::Mov_r32_imm32, Register::EAX, probe.kind(number)));
    code.call(offset!(emberprof_probed));
    code.move_stack(8 * 5);
    if let Some(variable) = probe.resets {
        code.emit(Instruction::with2(Opcode::Test_rm32_r32, Register::ECX, Register::ECX));
        code.skip(Opcode::Jne_rel8_64, |code| {
            code.emit(Instruction::with2(Opcode::Cmp_rm64_imm8, field(SETTINGS), 0));
            code.skip(Opcode::Je_rel8_64, |code| {
                code.emit(Instruction::with2(Opcode::Mov_rm64_r64, field(SETTINGS), Register::RCX));
                code.reach(Instruction::with2(Opcode::Mov_rm64_r64, in_binary(), Register::RCX), variable);
            });
        });
    }
    let end = code.here();
    exits.into_iter().for_each(|exit| code.aim(exit, end));
    code.pop_register(Register::RCX);
    code.pop_register(Register::RAX);
}

/// A probe's hook under construction. It computes in `rax` and `rcx`, which it has pushed first.
struct Hook<'a> {
    code: &'a mut Code,
    /// How many bytes it has pushed.
    depth: i32,
    /// The ends of the branches to its end.
    exits: Vec<usize>,
}

impl Hook<'_> {
    fn push(&mut self, register: Register) {
        self.code.push_register(register);
        self.depth += 8;
    }

    fn leave_if(&mut self, condition: Opcode) {
        self.code.branch(condition, 0);
        self.exits.push(self.code.here());
    }

    fn load(&mut self, into: Register, from: MemoryOperand) {
        self.code.emit(Instruction::with2(Opcode::Mov_r64_rm64, into, from));
    }

    /// Leaves unless the hit, whose amount is in `rax`, is to become a record.
    fn pick(&mut self, pick: Pick) {
        let sampler = |offset| field(offset + HEAP_SAMPLER);
        match pick {
            Pick::All => {}
            Pick::Countdown => {
                self.code.emit(Instruction::with1(Opcode::Dec_rm64, field(COUNTDOWN)));
                self.leave_if(Opcode::Jns_rel32_64);
            }
            Pick::Bytes => {
                self.code.emit(Instruction::with2(Opcode::Cmp_r64_rm64, Register::RAX, sampler(LARGE)));
                self.code.branch(Opcode::Jae_rel32_64, 0);
                let if_large = self.code.here();
                self.code.emit(Instruction::with2(Opcode::Add_rm64_r64, sampler(POSITION), Register::RAX));
                self.load(Register::RCX, sampler(POSITION));
                self.code.emit(Instruction::with2(Opcode::Cmp_r64_rm64, Register::RCX, sampler(NEXT)));
                self.leave_if(Opcode::Jb_rel32_64);
                self.code.aim(if_large, self.code.here());
            }
        }
    }

    /// Puts a value into `rax`.
    fn compute(&mut self, value: &Value) {
        let rax = Register::RAX;
        match value {
            Value::Constant(number) => self.code.emit(Instruction::with2(Opcode::Mov_rm64_imm32, rax, *number)),
            Value::Register(held) => match register(*held) {
                Register::RAX => self.load(rax, on_stack(self.depth - 8)),
                Register::RCX => self.load(rax, on_stack(self.depth - 16)),
                other => self.code.emit(Instruction::with2(Opcode::Mov_r64_rm64, rax, other)),
            },
            Value::ReturnAddress => self.load(rax, on_stack(self.depth)),
            Value::Address(address) => {
                self.code.reach(Instruction::with2(Opcode::Lea_r64_m, rax, in_binary()), *address);
            }
            Value::Setting(index) => self.load(rax, field(SETTINGS + 8 * index)),
            Value::Load(address) => {
                self.compute(address);
                self.load(rax, MemoryOperand::with_base(rax));
            }
            Value::Low(word) => {
                self.compute(word);
                self.code.emit(Instruction::with2(Opcode::Mov_r32_rm32, Register::EAX, Register::EAX));
            }
            Value::Sum(left, right) => self.combine(left, right, Opcode::Add_r64_rm64),
            Value::Difference(left, right) => self.combine(left, right, Opcode::Sub_r64_rm64),
            Value::Shifted(word, bits) => {
                self.compute(word);
                self.code.emit(Instruction::with2(Opcode::Shl_rm64_imm8, rax, *bits));
            }
        }
    }

    /// Runs an instruction on `left` in `rax` and `right` in `rcx`.
    fn combine(&mut self, left: &Value, right: &Value, opcode: Opcode) {
        if let Value::Constant(number) = *right {
            self.compute(left);
            self.code.emit(Instruction::with2(Opcode::Mov_rm64_imm32, Register::RCX, number));
        } else {
            self.compute(right);
            self.push(Register::RAX);
            self.compute(left);
            self.code.pop_register(Register::RCX);
            self.depth -= 8;
        }
        self.code.emit(Instruction::with2(opcode, Register::RAX, Register::RCX));
    }
}

fn register(held: Held) -> Register {
    match held {
        Held::Argument(position) => ARGUMENT_REGISTERS[position],
        Held::GoArgument(position) => [Register::RAX, Register::RBX, Register::RCX, Register::RDI][position],
        Held::Result => Register::RAX,
        Held::Goroutine => Register::R14,
        Held::HaskellBase => Register::R13,
        Held::HaskellHeapPointer => Register::R12,
    }
}

/// Reads a probe's record, as `heaps.s` lists it.
pub fn hit(record: &[u64; HIT_WORDS]) -> Hit {
    use X86_64 as R;
    let [kind, position, sp, thread_pointer, ref saved @ .., _, function, first, second, third, amount, rcx, rax] =
        *record;
    let mut registers = Registers::new(Arch::X86_64, function, sp);
    let names = [R::RDX, R::RBX, R::RSI, R::RDI, R::RBP, R::R8, R::R9, R::R10, R::R11, R::R12, R::R13, R::R14, R::R15];
    let all = names.into_iter().zip(*saved).chain([(R::RCX, rcx), (R::RAX, rax)]);
    all.for_each(|(register, value)| registers.set(register, value));
    registers.thread_pointer = Some(thread_pointer).filter(|&pointer| pointer != 0);
    Hit::new(kind, position, amount, [first, second, third], registers)
}

/// Code for the address `at` that an indirect call can lead to, and that jumps to `target`. It has at most 8 bytes.
pub fn alias(at: u64, target: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(Instruction::with_branch(Opcode::Jmp_rel32_64, target), at, &mut bytes);
    bytes
}

/// Makes each branch in `function` that asks whether a count is below `bound` go as if it were not.
pub fn exceed_bound(patch: &mut Patch, image: &Image, function: Range<u64>, bound: u64) {
    use ConditionCode::{a, ae, b, be, g, ge, l, le};
    let steps: Vec<_> = decoder(image, function).into_iter().collect();
    for pair in steps.windows(2) {
        let (compare, branch) = (&pair[0], &pair[1]);
        let is_comparison = compare.mnemonic() == iced_x86::Mnemonic::Cmp;
        let Some(limit) = compare.try_immediate(1).ok().filter(|_| is_comparison && branch.is_jcc_short_or_near())
        else {
            continue;
        };
        let is_taken = match (branch.condition_code(), bound.wrapping_sub(limit)) {
            (g | a, 1) | (ge | ae, 0) => true,
            (le | be, 1) | (l | b, 0) => false,
            _ => continue,
        };
        // Each is one instruction of the branch's length, which keeps its displacement.
        let start: &[u8] = match (is_taken, branch.is_jcc_short()) {
            (true, true) => &[0xeb],
            (true, false) => &[0x2e, 0xe9],
            (false, true) => &[0x66, 0x90],
            (false, false) => &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        };
        if branch.len() == if branch.is_jcc_short() { 2 } else { 6 } {
            patch.edit(Stage::Plain, branch.ip(), start.to_vec(), None);
        }
    }
}
