//! Steps over V8's frames.

use super::V8;
use super::builtins::Role;
use super::code::{Reader, named_place};
use super::conventions::{Conventions, Shape};
use super::functions::position_frame;
use super::heap::Heap;
use super::links::{bytecode_of, shared_of};
use super::positions::Position;
use crate::runtime::generated::{Found, Listing, SampleTime};
use crate::{Step, Walk, Walked};
use emberprof_model::{Frame, FrameId, FrameKind, Place, StackEnd};

// Distances below the frame pointer.
/// A pointer in a function's frame, and a small number in any other.
const CONTEXT: u64 = 8;
const CLOSURE: u64 = 16;
const BYTECODE: u64 = 32;
const BYTECODE_OFFSET: u64 = 40;
/// Since V8 12.
const FEEDBACK: u64 = 48;

/// What a function is called whose closure was collected before anything else could tell its name.
const UNKNOWN_FUNCTION: &str = "[unknown JavaScript function]";
const UNNAMED_BUILTIN: &str = "[V8 built-in]";

impl V8 {
    pub(super) fn step_builtin(&mut self, walk: &mut Walk, role: Role, shape: Shape) -> Result<(), StackEnd> {
        let caller = frameless_caller(walk, shape);
        let function = match role {
            _ if caller.is_some() || slot(walk, CONTEXT).is_none_or(|context| context & 1 == 0) => None,
            Role::Interpreter => Some(self.interpreted_or_unknown(walk)),
            Role::Other if !walk.exact && shape == Shape::Framed => None,
            // The frame may be the built-in's own, or that of a caller whose return address is out of reach.
            _ => self.by_closure(walk),
        };
        if role == Role::Other {
            let frame = walk.native_frame(walk.regs.pc, walk.exact);
            walk.push(frame);
        }
        // What the interpreter calls in a stripped binary is a handler, whose time is the function's own.
        let places = |walked: &Walked| &walk.table[walked.frame].places;
        let is_unnamed = |place: &Place| walk.table[place.function].name == UNNAMED_BUILTIN;
        walk.frames.pop_if(|walked| role == Role::Interpreter && places(walked).iter().any(is_unnamed));
        function.into_iter().for_each(|frame| walk.push(frame));
        leave(walk, caller)
    }

    /// A built-in of a stripped binary, at one of that binary's own addresses.
    pub(super) fn step_unnamed(&mut self, walk: &mut Walk, address: u64, shape: Shape) -> Result<(), StackEnd> {
        // Of all built-ins, only the interpreter makes calls from the frame of a function that has a script.
        if !walk.exact && shape == Shape::Framed && self.by_closure(walk).is_some() {
            self.builtins.mark_interpreter(address);
            return self.step_builtin(walk, Role::Interpreter, shape);
        }
        let kind = if walk.exact { FrameKind::Exact } else { FrameKind::Return };
        let places = vec![named_place(UNNAMED_BUILTIN, walk.table)];
        let frame = walk.table.named_frame(Frame { object: self.object, address, kind, places });
        walk.push(frame);
        self.step_builtin(walk, Role::Unknown, shape)
    }

    pub(super) fn step_compiled(&mut self, walk: &mut Walk) -> Step {
        let (pc, exact, time, live) = (walk.regs.pc, walk.exact, SampleTime::of(walk), walk.moment.live);
        if slot(walk, CONTEXT).is_some_and(|marker| self.layout.wasm_markers.contains(&marker)) {
            return Step::NotMine;
        }
        let (heap, hints) = (Heap { layout: &self.layout, memory: live }, hints(walk, self.conventions));
        let mut reader =
            Reader { conventions: self.conventions, heap, time, functions: &mut self.functions, table: walk.table };
        let Some(code) = self.code.at(pc, time, |_, code| code.stamp(heap), || reader.read(pc, &hints)) else {
            // The code has been moved or freed since the sample, or it is not V8's.
            let Some(frame) = self.by_closure(walk) else {
                self.lacks_name = true;
                return Step::NotMine;
            };
            walk.push(frame);
            return leave(walk, None).into();
        };
        let Some((frame, shape)) = code.site(self.conventions, walk) else {
            return self.step_builtin(walk, Role::Interpreter, (self.conventions.shape_at)(pc, false, live)).into();
        };
        walk.push(frame);
        if exact
            && walk.frames.len() == 1
            && self.archive.admits(&mut code.piece)
            && let Some(listing) = Listing::read(&code.piece.range, code.lines(walk.table), walk, |_, _| None)
        {
            self.archive.keep(&mut code.piece, listing, walk.table);
        }
        let caller = frameless_caller(walk, shape);
        if caller.is_none()
            && shape != Shape::Framed
            && let Some(frame) = self.by_closure(walk)
        {
            walk.push(frame);
        }
        leave(walk, caller).into()
    }

    /// If this built-in's frame has resumed an async function, pushes that one's awaiters in place of the event loop.
    pub(super) fn end_at_resumption(&mut self, walk: &mut Walk) -> bool {
        let is_caller = !walk.exact && walk.require_hold().is_ok();
        is_caller && slot(walk, CONTEXT).and_then(|context| self.push_awaiters(context, walk)).is_some()
    }

    fn interpreted_or_unknown(&mut self, walk: &mut Walk) -> FrameId {
        let unfilled = slot(walk, BYTECODE).is_none();
        let found = if unfilled { self.by_closure(walk) } else { self.interpreted(walk) };
        self.lacks_name |= found.is_none();
        found.unwrap_or_else(|| position_frame(named_place(UNKNOWN_FUNCTION, walk.table), walk.table))
    }

    /// The frame at the frame pointer, which is an interpreted one.
    fn interpreted(&mut self, walk: &mut Walk) -> Option<FrameId> {
        let (heap, array) = (Heap { layout: &self.layout, memory: walk.moment.live }, slot(walk, BYTECODE)?);
        let bytecode =
            self.functions.bytecode(array, &hints(walk, self.conventions), SampleTime::of(walk), heap, walk.table)?;
        let is_running = walk.frames.is_empty() && walk.regs.get(self.conventions.bytecode) == Some(array);
        let saved = slot(walk, BYTECODE_OFFSET).filter(|word| word & 1 == 0).map(|word| word >> 32);
        let offsets =
            [walk.regs.get(self.conventions.bytecode_offset).filter(|_| is_running), saved].into_iter().flatten();
        // They count from the tagged pointer.
        let offset = offsets
            .map(|raw| raw.wrapping_add(1).wrapping_sub(self.layout.bytecode_start))
            .find(|&offset| offset < bytecode.length);
        Some(bytecode.frame(offset.map(|offset| offset as u32), walk.table))
    }

    /// The function of the frame at the frame pointer, where no code tells which it is.
    fn by_closure(&mut self, walk: &mut Walk) -> Option<FrameId> {
        let heap = Heap { layout: &self.layout, memory: walk.moment.live };
        slot(walk, CONTEXT).filter(|context| context & 1 == 1)?;
        let closure = slot(walk, CLOSURE)?;
        let shared = shared_of(closure, heap)?;
        if slot(walk, BYTECODE).is_some_and(|array| bytecode_of(shared, heap) == Some(array)) {
            return self.interpreted(walk);
        }
        let time = SampleTime::of(walk);
        let source = self.functions.sources.at(shared, time, heap, walk.table)?;
        let place = if !heap.is_young(closure) || self.was_closure_of(closure, shared, time) {
            source.place(Position::default(), None)
        } else {
            named_place(UNKNOWN_FUNCTION, walk.table)
        };
        Some(position_frame(place, walk.table))
    }

    /// Whether a young closure, which belongs to `shared` now, did so before the sample too.
    fn was_closure_of(&mut self, closure: u64, shared: u64, time: SampleTime) -> bool {
        let read = || {
            Some(Found { range: closure..closure + 1, stamp: shared, identity: shared, is_fleeting: true, value: () })
        };
        self.young_closures.at(closure, time, |_, _| Some(shared), read).is_some()
    }
}

/// A word of the frame at the frame pointer, if it has been pushed.
fn slot(walk: &Walk, distance: u64) -> Option<u64> {
    walk.moment.stack.u64(walk.regs.fp()?.checked_sub(distance).filter(|&address| address >= walk.regs.sp())?)
}

/// Words that may lead to the current function.
fn hints(walk: &Walk, conventions: &Conventions) -> [u64; 4] {
    [slot(walk, CLOSURE), slot(walk, FEEDBACK), slot(walk, BYTECODE_OFFSET), walk.regs.get(conventions.closure)]
        .map(Option::unwrap_or_default)
}

/// The return address and the stack pointer after it, for code that has no frame.
fn frameless_caller(walk: &Walk, shape: Shape) -> Option<(u64, u64)> {
    let Shape::Frameless(Some(depth)) = shape else { return None };
    if walk.regs.processor().link_register.is_some() {
        return Some((walk.stripped(walk.regs.link()?), walk.regs.sp())).filter(|&(pc, _)| walk.is_return_address(pc));
    }
    let slot = walk.regs.sp().wrapping_add(depth);
    let pc = walk.moment.stack.u64(slot).filter(|&pc| walk.is_return_address(pc))?;
    Some((pc, slot.wrapping_add(8)))
}

/// Moves on to the caller of frameless code, or else by the frame pointer.
///
/// Deoptimization plants return addresses that follow no call, so any address in code will do.
fn leave(walk: &mut Walk, frameless_caller: Option<(u64, u64)>) -> Result<(), StackEnd> {
    if let Some((pc, sp)) = frameless_caller {
        walk.return_to(pc, sp);
        return Ok(());
    }
    let fp = walk.regs.fp().filter(|&fp| fp >= walk.regs.sp() && fp.is_multiple_of(8)).ok_or(StackEnd::BadMemory)?;
    let (caller_fp, pc) = (walk.word(fp)?, walk.return_address_at(fp.wrapping_add(8))?);
    walk.space.find(pc).ok_or(StackEnd::BadMemory)?;
    walk.leave_frame_record(fp, caller_fp, pc);
    Ok(())
}
