//! Finds a frame's layout from the code, for linker stubs, the vDSO, assembly and whatever else has no CFI.

use std::collections::VecDeque;
use std::ops::Range;

use gimli::{AArch64, Register};
use rustc_hash::FxHashSet;

use super::instruction::{LENGTH, Op};
use super::path::{PRESERVED, Path, Value};
use crate::arch::layout::{Fetch, Layout, ReturnAddress, Slot};

/// How many instructions are followed before giving up, towards a return and from an entry.
const MAX_TO_RETURN: usize = 2000;
const MAX_FROM_ENTRY: usize = 10_000;

pub fn ends_in_call(before: &[u8; 8]) -> bool {
    matches!(Op::first(&before[4..], 0), Some(Op::Call(_)))
}

pub fn ends_in_clone(before: &[u8; 8]) -> bool {
    const SVC: [u8; 4] = [0x01, 0, 0, 0xd4];
    before.ends_with(&SVC) && matches!(Op::first(before, 0), Some(Op::Constant { to: AArch64::X8, value: 220 | 435 }))
}

pub fn starts_thread(before: &[u8; 24]) -> bool {
    // svc 0; cbz x0, child; ret
    const PARENT_LEAVES: [u32; 3] = [0xd400_0001, 0xb400_0040, 0xd65f_03c0];
    let words: Vec<_> = before.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let is_clone = |word| matches!(Op::decode(word, 0), Op::Constant { to: AArch64::X8, value: 220 });
    words.windows(4).any(|code| is_clone(code[0]) && code[1..] == PARENT_LEAVES)
        || words.starts_with(&PARENT_LEAVES) && ends_in_call(before.last_chunk().unwrap_or(&[0; 8]))
}

/// A call that never returns needs no care here. It spoils `x30`, so the function after it leads to no return address.
pub fn layout_by_epilogue(pc: u64, exact: bool, fetch: Fetch) -> Option<Layout> {
    let mut paths = vec![Path::new(pc, exact)];
    let mut visited = FxHashSet::default();
    while let Some(mut path) = paths.pop() {
        while visited.len() < MAX_TO_RETURN && visited.insert(path.pc) {
            let Some(op) = fetch(path.pc).and_then(|bytes| Op::first(&bytes, path.pc)) else { break };
            path.run(op);
            let link = match op {
                Op::Return(link) => link,
                // Linkers' stubs and calls in tail position go through these two. Any other is a `switch`.
                Op::JumpTo(AArch64::X16 | AArch64::X17 | AArch64::X30) => AArch64::X30,
                Op::JumpTo(_) | Op::Trap => break,
                Op::Jump(target) => {
                    path.pc = target;
                    continue;
                }
                Op::Branch(target) => {
                    paths.push(path.branched(target));
                    continue;
                }
                _ => continue,
            };
            match path.leaving(link) {
                None => break,
                layout => return layout,
            }
        }
    }
    None
}

pub fn layout_by_prologue(function: Range<u64>, pc: u64, exact: bool, fetch: Fetch) -> Option<Layout> {
    let goal = if exact { pc } else { pc.wrapping_sub(LENGTH) };
    let mut paths = VecDeque::from([Path::new(function.start, true)]);
    let mut visited = FxHashSet::default();
    let mut at_switch = None;
    while let Some(mut path) = paths.pop_front().filter(|_| visited.len() < MAX_FROM_ENTRY) {
        if path.pc == goal {
            return built_frame(&path, exact);
        }
        let is_new = function.contains(&path.pc) && visited.insert(path.pc);
        let Some(op) = fetch(path.pc).filter(|_| is_new).and_then(|bytes| Op::first(&bytes, path.pc)) else { continue };
        path.run(op);
        match op {
            Op::Jump(target) => paths.push_front(path.branched(target)),
            Op::Branch(target) => {
                paths.push_front(path.branched(target));
                paths.push_front(path);
            }
            // A call may never return, so any branch to what follows it knows better.
            Op::Call(_) => paths.push_back(path),
            Op::JumpTo(_) if path.rise_of(AArch64::SP) != Some(0) => at_switch = Some(path),
            Op::JumpTo(_) | Op::Return(_) | Op::Trap => {}
            _ => paths.push_front(path),
        }
    }
    // A case is reached only through a table. Arguments are not pushed, so its calls have the frame of its `switch`.
    built_frame(&at_switch.filter(|_| !exact)?, false)
}

/// The layout at the end of a path from a function's entry.
fn built_frame(path: &Path, exact: bool) -> Option<Layout> {
    let anchor = |register| Some((register, path.value(register).slot().filter(|slot| slot.0 == AArch64::SP)?.1));
    let (base, depth) = anchor(AArch64::SP).or_else(|| anchor(AArch64::X29))?;
    let from_here = |(origin, offset): Slot| (origin == AArch64::SP).then(|| (base, offset.wrapping_sub(depth)));
    let is_intact = |register| path.rise_of(register) == Some(0);
    let home = |register| from_here(path.home_of(register)?).filter(|&(base, at)| base != AArch64::SP || at >= 0);
    let return_address = match exact && is_intact(AArch64::X30) {
        true => ReturnAddress::In(AArch64::X30),
        false => ReturnAddress::Stored(home(AArch64::X30)?),
    };
    let preserved = (0..32).filter(|number| PRESERVED >> number & 1 == 1).map(Register);
    let saved = preserved.filter_map(|register| Some((register, home(register)?))).collect();
    Some(Layout { caller_sp: from_here((AArch64::SP, 0))?, return_address, saved })
}

pub fn addresses_in(code: &[u8], address: u64) -> Vec<u64> {
    numbers(code, address, |_| true)
}

/// `adr` is left out, since it gives the first case of a `switch`.
pub fn functions_used(code: &[u8], address: u64, _: bool) -> Vec<u64> {
    numbers(code, address, |op| matches!(op, Op::Call(_) | Op::Add { .. }))
}

/// An address takes several instructions to make, so they are run in the order in which they lie.
fn numbers(code: &[u8], address: u64, is_wanted: impl Fn(Op) -> bool) -> Vec<u64> {
    let mut path = Path::new(address, true);
    let number = |word: &[u8; 4]| {
        let op = Op::decode(u32::from_le_bytes(*word), path.pc);
        let before = match op {
            Op::Jump(target) | Op::Branch(target) | Op::Call(Some(target)) => Value::Constant(target),
            Op::Load(transfer) | Op::Store(transfer) => path.value(transfer.base).plus(transfer.offset),
            _ => Value::Unknown,
        };
        path.run(op);
        let value = match op {
            Op::Add { to, .. } | Op::Constant { to, .. } | Op::Insert { to, .. } => path.value(to),
            _ => before,
        };
        match value {
            Value::Constant(number) if is_wanted(op) => Some(number),
            _ => None,
        }
    };
    code.as_chunks().0.iter().filter_map(number).collect()
}
