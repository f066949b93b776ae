//! Finds a thread's state among the interpreters, and reads its Python frames.

use std::iter::successors;

use rustc_hash::FxHashMap;

use super::code::{Codes, Objects};
use super::layout::{Calls, Running};
use crate::{DEPTH_LIMIT, FrameTable, Moment};
use emberprof_model::{FrameId, StackEnd};

/// Bounds the lists of interpreters and of threads, which other threads change while they are read.
const MAX_LIST: usize = 50_000;
/// A frame with this owner or a later one is the shim that a call from C begins with.
const OWNED_BY_C: u8 = 3;
/// The bit of `_status` that says that a thread is attached to its interpreter.
const ACTIVE: u32 = 1 << 4;
/// The fields of 3.11's `_PyCFrame`.
const C_FRAME_CURRENT: u64 = 8;
const C_FRAME_PREVIOUS: u64 = 16;
/// 3.11's `is_entry` lies just before a frame's owner.
const ENTRY_BEFORE_OWNER: u64 = 1;

/// The Python frames that one native frame of the evaluator is running.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Evaluation {
    /// An address inside that native frame, unless the walk stopped before it came to one.
    pub anchor: Option<u64>,
    /// Innermost first.
    pub frames: Vec<FrameId>,
}

/// What a held thread is doing in Python.
#[derive(Debug, Default)]
pub struct PythonStack {
    /// Innermost first.
    pub evaluations: Vec<Evaluation>,
    pub cut: Option<StackEnd>,
    pub collecting: bool,
}

pub struct Threads {
    /// The addresses of `_PyRuntime` and `PyCode_Type`.
    runtime: u64,
    code_type: u64,
    codes: Codes,
    /// Where each interpreter last had each thread's state.
    states: FxHashMap<(u64, u32), u64>,
}

impl Threads {
    pub fn new(runtime: u64, code_type: u64) -> Self {
        Self { runtime, code_type, codes: Codes::default(), states: FxHashMap::default() }
    }

    pub fn read(&mut self, objects: Objects, moment: &Moment, table: &mut FrameTable) -> PythonStack {
        let (layout, mut stack) = (objects.layout, PythonStack::default());
        self.codes.begin_walk();
        // A thread that has entered a subinterpreter has frames in more than one.
        for interpreter in
            list(objects, objects.memory.field(self.runtime, layout.runtime_interpreters), layout.interpreter_next)
        {
            let Some(state) = self.state(objects, interpreter, moment) else { continue };
            stack.cut =
                Some(self.read_frames(objects, state, &mut stack.evaluations, table).unwrap_or(StackEnd::BadMemory))
                    .filter(|end| end.is_cut());
            stack.collecting |=
                objects.small_field(interpreter, layout.interpreter_collecting).is_some_and(|on| on != 0)
                    && self.is_running(objects, state);
            if stack.cut.is_some() {
                break;
            }
        }
        stack.evaluations.retain(|evaluation| evaluation.anchor.is_some() || !evaluation.frames.is_empty());
        stack.evaluations.sort_by_key(|evaluation| evaluation.anchor.unwrap_or(u64::MAX));
        stack
    }

    fn state(&mut self, objects: Objects, interpreter: u64, moment: &Moment) -> Option<u64> {
        let layout = objects.layout;
        // The thread pointer is what `pthread_self` returns. Unlike the id, it is the same inside a container.
        let (offset, id) = moment
            .regs
            .thread_pointer
            .map_or((layout.thread_tid, moment.tid.into()), |pointer| (layout.thread_pthread, pointer));
        let is_ours = |&state: &u64| objects.memory.field(state, offset) == Some(id);
        // A state that has been freed keeps its ids, but has no frame.
        let is_in_use = |state: &u64| is_ours(state) && top_frame(objects, *state).is_some_and(|frame| frame != 0);
        let key = (interpreter, moment.tid);
        let state = self.states.remove(&key).filter(is_in_use).or_else(|| {
            list(objects, objects.memory.field(interpreter, layout.interpreter_threads), layout.thread_next)
                .find(is_ours)
        })?;
        self.states.insert(key, state);
        Some(state)
    }

    fn is_running(&self, objects: Objects, state: u64) -> bool {
        match objects.layout.running {
            Running::Current(offset) => objects.memory.field(self.runtime, offset) == Some(state),
            Running::Status(offset) => objects.small_field(state, offset).is_some_and(|status| status & ACTIVE != 0),
        }
    }

    /// Adds to `into`, which it leaves with an evaluation for the frames that no call from C has closed.
    fn read_frames(
        &mut self,
        objects: Objects,
        state: u64,
        into: &mut Vec<Evaluation>,
        table: &mut FrameTable,
    ) -> Option<StackEnd> {
        let layout = objects.layout;
        let byte = |base, offset| objects.small_field(base, offset).map(|bytes| bytes as u8);
        let (mut c_frame, mut frame) = (objects.memory.field(state, layout.thread_frame)?, top_frame(objects, state)?);
        let close = |into: &mut Vec<Evaluation>, anchor| {
            into.last_mut().into_iter().for_each(|open| open.anchor = Some(anchor));
            into.push(Evaluation::default());
        };
        into.push(Evaluation::default());
        // The frame that was reached at the last power of two, by which a loop is found.
        let mut landmark = 0;
        for depth in 1..=DEPTH_LIMIT {
            if frame == landmark || frame == 0 {
                return (frame == 0).then_some(StackEnd::Root);
            }
            if depth.is_power_of_two() {
                landmark = frame;
            }
            if byte(frame, layout.frame_owner)? >= OWNED_BY_C {
                close(into, frame);
            } else {
                into.last_mut()?.frames.extend(self.name(objects, frame, table)?);
            }
            if layout.calls == Calls::CFrames && byte(frame, layout.frame_owner - ENTRY_BEFORE_OWNER)? != 0 {
                close(into, c_frame);
                c_frame = objects.memory.field(c_frame, C_FRAME_PREVIOUS)?;
            }
            frame = objects.memory.field(frame, layout.frame_previous)?;
        }
        Some(StackEnd::DepthLimit)
    }

    /// Nothing if `frame` is not a frame, and no id if it is one that the interpreter made for its own use.
    fn name(&mut self, objects: Objects, frame: u64, table: &mut FrameTable) -> Option<Option<FrameId>> {
        let layout = objects.layout;
        // From 3.14 the low bits of the reference are tags.
        let code = objects.memory.field(frame, layout.frame_code)? & !3;
        if objects.memory.field(code, layout.object_type)? != self.code_type {
            return None;
        }
        // From 3.13 a call of `__init__` runs under a trampoline, which has no source.
        if layout.calls == Calls::Shims && objects.small_field(code, layout.code_first_line)? == 0 {
            return Some(None);
        }
        let bytecode = match layout.bytecode_copies {
            Some((index, copies)) => objects
                .memory
                .field(objects.memory.field(code, copies)?, 8 + 8 * u64::from(objects.small_field(frame, index)?))?,
            None => code.checked_add(layout.code_bytecode)?,
        };
        // A frame that has not started points just before its bytecode.
        let unit = objects.memory.field(frame, layout.frame_instruction)?.saturating_sub(bytecode) / 2;
        self.codes.frame(objects, code, unit, table).map(Some)
    }
}

fn list(objects: Objects, head: Option<u64>, next: u64) -> impl Iterator<Item = u64> {
    let rest = move |&node: &u64| objects.memory.field(node, next).filter(|&node| node != 0);
    successors(head.filter(|&node| node != 0), rest).take(MAX_LIST)
}

fn top_frame(objects: Objects, state: u64) -> Option<u64> {
    let pointer = objects.memory.field(state, objects.layout.thread_frame)?;
    match objects.layout.calls {
        Calls::CFrames => objects.memory.field(pointer, C_FRAME_CURRENT),
        Calls::ShimsBehindCFrame => objects.memory.field(pointer, 0),
        Calls::Shims => Some(pointer),
    }
}
