//! The JIT's aarch64 code, which has the Erlang stack in `x20` and pushes `x30` there.

use std::collections::VecDeque;

use gimli::{AArch64, Register};
use rustc_hash::FxHashMap;

use super::conventions::{Conventions, ErlangStack, NOT_PUSHED};
use crate::arch::aarch64::instruction::{LENGTH, Op};

const STACK: Register = AArch64::X20;

pub static CONVENTIONS: Conventions =
    Conventions { process: AArch64::X21, stack: ErlangStack::Apart(STACK), frame_sizes, skipped: |_| None };

fn frame_sizes(code: &[u8], entry: u64) -> FxHashMap<u64, u64> {
    let mut sizes = FxHashMap::default();
    let mut pending = VecDeque::from([(entry, NOT_PUSHED)]);
    while let Some((pc, size)) = pending.pop_front() {
        let rest = code.get(pc.wrapping_sub(entry) as usize..).filter(|_| !sizes.contains_key(&pc));
        let Some(op) = rest.and_then(|rest| Op::first(rest, pc)) else { continue };
        sizes.insert(pc, size);
        let next = pc.wrapping_add(LENGTH);
        let risen = |amount: i64| (next, size.wrapping_sub(amount as u64));
        match op {
            Op::Jump(target) => pending.push_front((target, size)),
            Op::Branch(target) => [target, next].into_iter().for_each(|pc| pending.push_front((pc, size))),
            // A call that raises an error does not come back, so any branch to what follows it knows better.
            Op::Call(_) => pending.push_back((next, size)),
            Op::Add { to: STACK, from: STACK, amount } => pending.push_front(risen(amount)),
            Op::Load(transfer) | Op::Store(transfer) if transfer.base == STACK => {
                pending.push_front(risen(transfer.step));
            }
            Op::JumpTo(_) | Op::Return(_) | Op::Trap => {}
            _ => pending.push_front((next, size)),
        }
    }
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_return_address_is_on_the_stack_only_between_its_push_and_its_pop() {
        let code: [u32; 6] = [
            0xf81f_8e9e, // str x30, [x20, -8]!
            0xd100_4294, // sub x20, x20, 16
            0x9400_0100, // bl
            0x9100_4294, // add x20, x20, 16
            0xf840_869e, // ldr x30, [x20], 8
            0xd65f_03c0, // ret
        ];
        let sizes = frame_sizes(code.map(u32::to_le_bytes).as_flattened(), 0);
        assert_eq!([0, 4, 8, 12, 16, 20].map(|pc| sizes[&pc]), [NOT_PUSHED, 0, 16, 16, 0, NOT_PUSHED]);
    }
}
