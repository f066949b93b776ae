//! The hooks in the heaps of language runtimes.

use std::ops::Range;

use super::code::{Code, Patch};
use super::encode::{self, ADD, B, CARRIER, CBNZ, CBZ, LINK, NOP, ORR_32, SP, SUBS};
use super::routines::Routine;
use crate::abi::allocation::{LARGE, POSITION};
use crate::abi::heaps::*;
use crate::abi::patch::{Edit, Image};
use emberprof_model::Arch;
use emberprof_unwind::arch::registers::{Register, Registers};

/// The words of a probe's record before its copy of the stack.
pub const HIT_WORDS: usize = 34;
/// The bytes of those that the hook fills in.
const HOOK_BYTES: u32 = 48;

const AREA: u32 = 16;
const ZERO: u32 = 31;
/// The registers that a hook computes in, used as a stack.
const SCRATCH: [u32; 5] = [13, 14, 15, CARRIER, LINK];

/// A conditional branch, and the conditions that it takes in its low bits.
const B_IF: u32 = 0x5400_0000;
const HS: u32 = 2;
const LO: u32 = 3;
const PL: u32 = 5;
const HI: u32 = 8;
const LS: u32 = 9;
const GE: u32 = 10;
const LT: u32 = 11;
const GT: u32 = 12;
const LE: u32 = 13;
const ALWAYS: u32 = 14;

/// Appends the hook of the probe with this number.
pub fn emit_heap_probe(probe: &HeapProbe, number: usize, code: &mut Code) {
    let [first, second, third, ..] = SCRATCH;
    code.in_frame(|code| {
        code.call(Routine::EnterAllocator);
        let mut exits = Vec::new();
        let mut leave_if = |code: &mut Code, condition| {
            exits.push(code.here());
            code.push(B_IF | condition);
        };
        for (above, below) in &probe.guards {
            compute(above, &SCRATCH, 0, code);
            compute(below, &SCRATCH[1..], 0, code);
            code.push(encode::combine(SUBS, ZERO, first, second));
            leave_if(code, LS);
        }
        compute(&probe.amount, &SCRATCH, 0, code);
        match probe.pick {
            Pick::All => {}
            Pick::Countdown => {
                code.extend(encode::constant(third, 1).chain([encode::load(second, AREA, COUNTDOWN)]));
                code.extend([encode::combine(SUBS, second, second, third), encode::store(second, AREA, COUNTDOWN)]);
                leave_if(code, PL);
            }
            Pick::Bytes => {
                let position = POSITION + HEAP_SAMPLER;
                code.push(encode::load(second, AREA, LARGE + HEAP_SAMPLER));
                code.push(encode::combine(SUBS, ZERO, first, second));
                code.skip(B_IF | HS, |code| {
                    code.push(encode::load_pair([second, third], AREA, position));
                    code.extend([encode::combine(ADD, second, second, first), encode::store(second, AREA, position)]);
                    code.push(encode::combine(SUBS, ZERO, second, third));
                    leave_if(code, LO);
                });
            }
        }
        record(probe, number, code);
        let end = code.here();
        exits.into_iter().for_each(|exit| code.aim(exit, end));
        code.extend([encode::load_pair([13, 14], SP, 16), encode::load_pair([15, 16], SP, 32)]);
    });
}

/// Writes the record of a hit, whose amount is in the first scratch register.
fn record(probe: &HeapProbe, number: usize, code: &mut Code) {
    /// What turns an `add` of a constant into a `sub`.
    const SUBTRACTS: u32 = 1 << 30;
    let [first, ..] = SCRATCH;
    code.extend([encode::add(SP, SP, HOOK_BYTES) | SUBTRACTS, encode::store(first, SP, 0)]);
    for (index, value) in [&Value::Address(probe.function)].into_iter().chain(&probe.details).enumerate() {
        compute(value, &SCRATCH, HOOK_BYTES as usize, code);
        code.push(encode::store(first, SP, 8 * (index + 1)));
    }
    code.extend(encode::constant(CARRIER, probe.kind(number)));
    code.call(Routine::Probed);
    code.push(encode::add(SP, SP, HOOK_BYTES));
    if let Some(variable) = probe.resets {
        code.skip(CBNZ | first, |code| {
            code.push(encode::load(first, AREA, SETTINGS));
            code.skip(CBZ | first, |code| {
                code.address(first, variable);
                code.extend([encode::store(ZERO, AREA, SETTINGS), encode::store(ZERO, first, 0)]);
            });
        });
    }
}

/// Puts a value into the first of the `free` registers. The hook's frame lies `depth` bytes up the stack.
fn compute(value: &Value, free: &[u32], depth: usize, code: &mut Code) {
    let to = free[0];
    let mut then = |operands: &[&Value], instruction| {
        operands.iter().enumerate().for_each(|(index, operand)| compute(operand, &free[index..], depth, code));
        code.push(instruction);
    };
    match value {
        Value::Register(held) => then(&[], encode::copy(to, register(*held))),
        Value::ReturnAddress => then(&[], encode::load(to, SP, depth + 8)),
        Value::Setting(index) => then(&[], encode::load(to, AREA, SETTINGS + 8 * index)),
        Value::Load(address) => then(&[address], encode::load(to, to, 0)),
        Value::Low(word) => then(&[word], encode::combine(ORR_32, to, ZERO, to)),
        Value::Shifted(word, bits) => then(&[word], encode::shift_left(to, *bits)),
        Value::Sum(left, right) => then(&[left, right], encode::combine(ADD, to, to, free[1])),
        Value::Difference(left, right) => then(&[left, right], encode::combine(SUBS, to, to, free[1])),
        Value::Constant(number) => code.extend(encode::constant(to, *number as u32)),
        Value::Address(address) => code.address(to, *address),
    }
}

fn register(held: Held) -> u32 {
    match held {
        Held::Argument(position) | Held::GoArgument(position) => position as u32,
        Held::Result => 0,
        Held::Goroutine => 28,
        Held::HaskellBase => 19,
        Held::HaskellHeapPointer => 21,
    }
}

/// Reads a probe's record, as `heaps.s` lists it.
pub fn hit(record: &[u64; HIT_WORDS]) -> Hit {
    let [kind, position, thread_pointer, _, sp, ref saved @ .., amount, function, first, second, third, _] = *record;
    let mut registers = Registers::new(Arch::Aarch64, function, sp);
    (19..=30).zip(saved).for_each(|(number, &value)| registers.set(Register(number), value));
    registers.thread_pointer = Some(thread_pointer).filter(|&pointer| pointer != 0);
    Hit::new(kind, position, amount, [first, second, third], registers)
}

/// Code for the address `at` that an indirect call can lead to, and that jumps to `target`. It has at most 8 bytes.
pub fn alias(at: u64, target: u64) -> Vec<u8> {
    const BTI_C: u32 = 0xd503_245f;
    [BTI_C, encode::aimed(B, target.wrapping_sub(at + 4) as i64)].into_iter().flat_map(u32::to_le_bytes).collect()
}

/// Makes each branch in `function` that asks whether a count is below `bound` go as if it were not.
pub fn exceed_bound(patch: &mut Patch, image: &Image, function: Range<u64>, bound: u64) {
    let words = image.bytes_at(function.start).as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let words: Vec<_> = words.take((function.end - function.start) as usize / 4).collect();
    for (pair, address) in words.windows(2).zip((function.start + 4..).step_by(4)) {
        let (compare, branch) = (pair[0], pair[1]);
        if compare & 0x7fc0_001f != 0x7100_001f || branch & 0xff00_0010 != B_IF {
            continue;
        }
        let replacement = match (branch & 15, bound.wrapping_sub((compare >> 10 & 0xfff).into())) {
            (GT | HI, 1) | (GE | HS, 0) => branch & !15 | ALWAYS,
            (LE | LS, 1) | (LT | LO, 0) => NOP,
            _ => continue,
        };
        patch.replacements.push(Edit { address, bytes: replacement.to_le_bytes().into() });
    }
}
