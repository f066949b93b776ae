//! Finds a frame's layout by following its function from the entry, to see what has been pushed.
//!
//! That serves where the way out cannot be followed: in an endless loop, before `exit`, or before a jump
//! through a table. It also needs no register but the stack pointer, which is all that is known of a blocked thread.

use std::collections::VecDeque;
use std::ops::Range;

use gimli::X86_64;
use iced_x86::{Decoder, FlowControl, Instruction, InstructionInfoFactory};
use rustc_hash::{FxHashMap, FxHashSet};

use super::epilogue::{Path, preserved};
use crate::arch::layout::Layout;

/// How many instructions are followed before giving up.
const MAX_INSTRUCTIONS: usize = 10_000;

/// The layout at `pc`, which is a return address unless it is `exact`. A frame of varying size has none.
pub fn layout_at(
    function: Range<u64>,
    pc: u64,
    exact: bool,
    fetch: impl Fn(u64) -> Option<[u8; 16]>,
) -> Option<Layout> {
    let fetch = |at| fetch(at).filter(|_| function.contains(&at));
    let mut reached = FxHashMap::default();
    let arrived = follow(function.start, fetch, |path, instruction| {
        reached.insert(path.pc, path.clone());
        // What follows a call that never returns may have another frame.
        pc == if exact { path.pc } else { instruction.next_ip() }
    });
    // The case of a `switch` is reached only through a table, but it leads back to code that has been seen.
    let (from_entry, moved) = match &arrived {
        Some(path) => (path, 0),
        None => {
            let onward = follow(pc, fetch, |path, _| reached.contains_key(&path.pc))?;
            (&reached[&onward.pc], onward.stack_offset()?)
        }
    };
    let depth = from_entry.stack_offset()?;
    let entry = moved.checked_sub(depth).filter(|&entry| entry >= 0)?;
    let mut saved = Vec::new();
    for &((base, offset), register) in &from_entry.pushed {
        let is_first = |register: &_| saved.iter().all(|(other, _)| other != register);
        if let Some(register) = preserved(register).filter(is_first).filter(|_| base == X86_64::RSP && offset >= depth)
        {
            saved.push((register, (base, entry.wrapping_add(offset))));
        }
    }
    Some(Layout::pushed((X86_64::RSP, entry), saved))
}

/// The first path from `pc` that `arrives`, as it is before that instruction.
fn follow(
    pc: u64,
    fetch: impl Fn(u64) -> Option<[u8; 16]>,
    mut arrives: impl FnMut(&Path, &Instruction) -> bool,
) -> Option<Path> {
    let (mut paths, mut visited) = (VecDeque::from([Path::at(pc)]), FxHashSet::default());
    let mut info = InstructionInfoFactory::new();
    while let Some(mut path) = paths.pop_front().filter(|_| visited.len() < MAX_INSTRUCTIONS) {
        let Some(bytes) = fetch(path.pc).filter(|_| visited.insert(path.pc)) else { continue };
        let instruction = Decoder::with_ip(64, &bytes, path.pc, 0).decode();
        if arrives(&path, &instruction) {
            return Some(path);
        }
        path.pc = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::Next => {
                path.run(&instruction, &mut info);
                paths.push_front(path);
            }
            FlowControl::UnconditionalBranch => paths.push_front(path.branched(&instruction)),
            FlowControl::ConditionalBranch => {
                paths.push_front(path.branched(&instruction));
                paths.push_front(path);
            }
            // A call may never return, so any branch to what follows it knows better.
            FlowControl::Call | FlowControl::IndirectCall => paths.push_back(path),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offsets of the return address and of each saved register.
    fn offsets(code: &[u8], pc: u64, exact: bool) -> Option<Vec<i64>> {
        let padded = [code, &[0xcc; 32]].concat();
        let layout = layout_at(0..code.len() as u64, pc, exact, |at| padded[at as usize..].first_chunk().copied())?;
        Some([layout.caller_sp.1 - 8].into_iter().chain(layout.saved.iter().map(|(_, slot)| slot.1)).collect())
    }

    #[test]
    fn measures_a_frame_that_is_never_left() {
        // push rbp; push rbx; sub rsp, 24; again: call rax; jmp again
        let code = [0x55, 0x53, 0x48, 0x83, 0xec, 0x18, 0xff, 0xd0, 0xeb, 0xfc];
        assert_eq!(offsets(&code, 1, true), Some(vec![8, 0]));
        assert_eq!(offsets(&code, 8, false), Some(vec![40, 32, 24]));
    }

    #[test]
    fn a_case_with_pushed_arguments_is_measured_where_it_rejoins() {
        // push rbx; again: jmp rax; (a case:) push rdi; push rdi; call rcx; add rsp, 16; jmp again
        let code = [0x53, 0xff, 0xe0, 0x57, 0x57, 0xff, 0xd1, 0x48, 0x83, 0xc4, 0x10, 0xeb, 0xf4];
        assert_eq!(offsets(&code, 7, false), Some(vec![24, 16]));
    }

    #[test]
    fn a_call_that_never_returns_says_nothing_of_what_follows_it() {
        // jz out; push rax; call rcx; out: ret
        let code = [0x74, 0x03, 0x50, 0xff, 0xd1, 0xc3];
        assert_eq!([offsets(&code, 5, false), offsets(&code, 5, true)], [Some(vec![8]), Some(vec![0])]);
    }

    #[test]
    fn gives_up_on_a_frame_of_varying_size() {
        // push rbp; sub rsp, rdi; call rax
        assert_eq!(offsets(&[0x55, 0x48, 0x29, 0xfc, 0xff, 0xd0], 6, false), None);
    }
}
