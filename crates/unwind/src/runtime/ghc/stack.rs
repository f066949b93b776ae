//! The frames of a Haskell stack, which are sized by the info tables before their return addresses.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::heap::Heap;
use crate::{DEPTH_LIMIT, Module, Walk, Walked};
use emberprof_model::{FrameId, FrameKind, StackEnd};
use emberprof_symbols::ghc::info_tables;

/// The types of frames, from `ClosureTypes.h`.
const RET_BCO: u32 = 29;
const RET_BIG: u32 = 31;
const RET_FUN: u32 = 32;
const UPDATE_FRAME: u32 = 33;
const UNDERFLOW_FRAME: u32 = 35;
const STOP_FRAME: u32 = 36;
/// Frames of the runtime system, by which those numbers are checked.
pub const KNOWN_TYPES: [(&str, u32); 4] = [
    ("stg_gc_fun_info", RET_FUN),
    ("stg_upd_frame_info", UPDATE_FRAME),
    ("stg_stack_underflow_frame_info", UNDERFLOW_FRAME),
    ("stg_stop_thread_info", STOP_FRAME),
];

/// How many words of arguments and of a half-built frame can lie on top of the first whole one.
const MAX_LOOSE_WORDS: u64 = 256;
/// A start that leads through this many frames was the right one, whatever comes after them.
const CONVINCING_FRAMES: usize = 16;
/// Addresses further apart than this are not searched for the bounds of a procedure.
const MAX_PROCEDURE: u64 = 16 << 10;

/// Where the next frame is.
#[derive(Clone, Copy)]
enum Next {
    Words(u64),
    /// After the arguments of an interrupted function, whose number the frame states.
    Arguments,
    /// After the one closure that will be entered again, as a thunk is whose heap check has failed.
    Entered,
    /// After the slots of the interpreted code that the frame points to.
    Interpreted,
    Chunk,
    Nowhere,
}

#[derive(Clone, Copy)]
struct ReturnPoint {
    next: Next,
    /// Nothing for the frames that only keep the stack's own books, or update a thunk.
    frame: Option<FrameId>,
}

#[derive(Default)]
pub struct Stacks {
    points: FxHashMap<u64, ReturnPoint>,
}

impl Stacks {
    /// Pushes the frames of running code, which may have anything on top of them.
    pub fn push_running(&mut self, sp: u64, heap: Heap, walk: &mut Walk) -> Result<(), StackEnd> {
        let inner = walk.frames.len();
        for start in (0..MAX_LOOSE_WORDS).map(|word| sp.wrapping_add(8 * word)) {
            let walked = self.push(start, heap, walk);
            if walked.is_ok() || walk.frames.len() > inner + CONVINCING_FRAMES {
                // Code starts at a return point with that point's frame still on the stack, and
                // builds its next one before it leaves. Either would look like a call from itself.
                if walk.frames.get(inner).is_some_and(|first| first.sp == start && is_same_procedure(first.pc, walk)) {
                    walk.frames.remove(inner);
                }
                return walked;
            }
            walk.frames.truncate(inner);
        }
        Err(StackEnd::BadMemory)
    }

    /// Pushes the frames from `sp` to the end of the stack.
    pub fn push(&mut self, mut sp: u64, heap: Heap, walk: &mut Walk) -> Result<(), StackEnd> {
        // Frames that are not shown count too, so that a loop of them ends.
        for _ in 0..2 * DEPTH_LIMIT {
            let pc = walk.word(sp)?;
            let point = self.point(pc, walk).ok_or(StackEnd::BadMemory)?;
            let interrupted = match point.next {
                Next::Arguments => interrupted(sp.wrapping_add(16), heap, walk),
                Next::Entered => interrupted(sp.wrapping_add(8), heap, walk),
                _ => None,
            };
            let shown = interrupted.or(point.frame.map(|frame| (frame, pc)));
            walk.frames.extend(shown.map(|(frame, pc)| Walked { frame, pc, sp }));
            let second = || walk.word(sp.wrapping_add(8));
            let after = |words: u64| sp.wrapping_add(words.wrapping_mul(8));
            sp = match point.next {
                Next::Words(words) => after(words),
                Next::Entered => after(2),
                Next::Arguments => after(second()?.wrapping_add(3)),
                Next::Interpreted => after(heap.bytecode_slots(second()?).ok_or(StackEnd::BadMemory)? + 2),
                Next::Chunk => heap.saved_sp(second()?).ok_or(StackEnd::BadMemory)?,
                Next::Nowhere => return Ok(()),
            };
        }
        Err(StackEnd::DepthLimit)
    }

    fn point(&mut self, pc: u64, walk: &mut Walk) -> Option<ReturnPoint> {
        if let Some(&point) = self.points.get(&pc) {
            return Some(point);
        }
        let (module, address) = walk.binary_at(pc)?;
        let (binary, object) = (&module.binary, walk.table.object_of(module));
        let [layout, _, kind] =
            info_tables::table(binary, address).filter(|_| info_tables::is_return_point(binary, address))?;
        let next = match kind {
            RET_BCO => Next::Interpreted,
            RET_BIG => {
                let bitmap = binary.bytes_at(address.wrapping_add_signed((layout as i32).into()))?;
                Next::Words(u64::from(u32::from_le_bytes(*bitmap.first_chunk()?)) + 1)
            }
            RET_FUN => Next::Arguments,
            UNDERFLOW_FRAME => Next::Chunk,
            STOP_FRAME => Next::Nowhere,
            _ if binary.symbol_at(address).is_some_and(|symbol| symbol.name == "stg_enter_info") => Next::Entered,
            _ => Next::Words(u64::from(layout & 63) + 1),
        };
        let shown = ![UPDATE_FRAME, UNDERFLOW_FRAME, STOP_FRAME].contains(&kind);
        let frame = shown.then(|| walk.table.frame(object, address, FrameKind::Return));
        Some(*self.points.entry(pc).or_insert(ReturnPoint { next, frame }))
    }
}

/// The entry of the closure in a frame's `slot`, which will run again once the scheduler has made room for it.
fn interrupted(slot: u64, heap: Heap, walk: &mut Walk) -> Option<(FrameId, u64)> {
    let entry = heap.entry(walk.word(slot).ok()?)?;
    let (module, address) = walk.binary_at(entry)?;
    let object = walk.table.object_of(module);
    Some((walk.table.frame(object, address, FrameKind::Exact), entry))
}

/// Whether the return point `pc` lies in the procedure that is running.
fn is_same_procedure(pc: u64, walk: &Walk) -> bool {
    let running = walk.regs.pc;
    let holds = |(module, address): (&Arc<Module>, u64)| {
        let procedure = info_tables::procedure(&module.binary, address, 0..u64::MAX);
        procedure.is_some_and(|range| range.contains(&address.wrapping_add(pc.wrapping_sub(running))))
    };
    pc.abs_diff(running) < MAX_PROCEDURE && walk.binary_at(running).is_some_and(holds)
}
