//! Finds a thread's state among the interpreters, and reads its Python frames.

use std::iter::successors;

use rustc_hash::FxHashMap;

use super::code::Codes;
use super::layout::{Calls, Collecting, Positions, Running};
use super::objects::Objects;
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
/// From 3.15 a thread's state holds a frame that ends its chain, no further than this from its start.
const BASE_FRAME_REACH: u64 = 1024;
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
    /// The thread's state in the interpreter that it entered first.
    pub state: Option<u64>,
}

pub struct Threads {
    /// The addresses of `_PyRuntime` and `PyCode_Type`.
    pub runtime: u64,
    pub code_type: u64,
    pub codes: Codes,
    /// Where each interpreter last had each thread's state.
    states: FxHashMap<(u64, u64), u64>,
    pthreads: FxHashMap<u32, u64>,
}

impl Threads {
    pub fn new(runtime: u64, code_type: u64) -> Self {
        Self {
            runtime,
            code_type,
            codes: Codes::default(),
            states: FxHashMap::default(),
            pthreads: FxHashMap::default(),
        }
    }

    /// `evaluates` says whether the thread's native stack shows that it is running Python code.
    pub fn read(&mut self, objects: Objects, moment: &Moment, evaluates: bool, table: &mut FrameTable) -> PythonStack {
        let (layout, mut stack) = (objects.layout, PythonStack::default());
        self.codes.begin_walk();
        let pthread = moment.regs.thread_pointer.or_else(|| self.pthread(objects, moment, evaluates));
        let Some(pthread) = pthread else { return stack };
        // A thread that has entered a subinterpreter has frames in more than one.
        for interpreter in self.interpreters(objects) {
            let Some(state) = self.state(objects, interpreter, pthread) else { continue };
            stack.state = Some(state);
            stack.cut =
                Some(self.read_frames(objects, state, &mut stack.evaluations, table).unwrap_or(StackEnd::BadMemory))
                    .filter(|end| end.is_cut());
            let collecting = match layout.collecting {
                Collecting::InRuntime(offset) => objects.small_field(self.runtime, offset),
                Collecting::InInterpreter(offset) => objects.small_field(interpreter, offset),
            };
            stack.collecting |= collecting.is_some_and(|on| on != 0) && self.is_running(objects, state);
            if stack.cut.is_some() {
                break;
            }
        }
        stack.evaluations.retain(|evaluation| evaluation.anchor.is_some() || !evaluation.frames.is_empty());
        stack.evaluations.sort_by_key(|evaluation| evaluation.anchor.unwrap_or(u64::MAX));
        stack
    }

    pub fn interpreters<'a>(&self, objects: Objects<'a>) -> impl Iterator<Item = u64> + use<'a> {
        let layout = objects.layout;
        list(objects, objects.memory.field(self.runtime, layout.runtime_interpreters), layout.interpreter_next)
    }

    /// The `pthread_t` of a thread whose thread pointer is not known.
    fn pthread(&mut self, objects: Objects, moment: &Moment, evaluates: bool) -> Option<u64> {
        if let Some(&known) = self.pthreads.get(&moment.tid) {
            return Some(known);
        }
        let Objects { layout, memory } = objects;
        let states = || self.interpreters(objects).flat_map(|interpreter| states(objects, interpreter));
        let pthread_of = |state| memory.field(state, layout.thread_pthread);
        let has_id = |&state: &u64| layout.thread_tid.and_then(|at| memory.field(state, at)) == Some(moment.tid.into());
        // Old versions keep no id, and inside a container ids are others.
        let by_place = || match moment.tid == moment.pid {
            _ if !evaluates => None,
            // New interpreters and states go to the front of their lists.
            true => pthread_of(states().last()?),
            // The C library keeps a thread's own structure at the top of its stack.
            false => states().filter_map(pthread_of).filter(|&pthread| pthread > moment.regs.sp()).min(),
        };
        let found = states().find(has_id).and_then(pthread_of).or_else(by_place)?;
        if self.pthreads.len() > MAX_LIST {
            self.pthreads.clear();
        }
        Some(*self.pthreads.entry(moment.tid).or_insert(found))
    }

    fn state(&mut self, objects: Objects, interpreter: u64, pthread: u64) -> Option<u64> {
        let layout = objects.layout;
        let is_ours = |&state: &u64| {
            objects.memory.field(state, layout.thread_pthread) == Some(pthread)
                && objects.memory.field(state, layout.thread_interpreter) == Some(interpreter)
        };
        // A state that has been freed keeps its ids, but has no frame.
        let is_in_use = |state: &u64| is_ours(state) && top_frame(objects, *state).is_some_and(|frame| frame != 0);
        let key = (interpreter, pthread);
        // The state of a thread that is yet to start has the ids of the thread that made it.
        let found = || states(objects, interpreter).find(is_in_use);
        let state = self.states.remove(&key).filter(is_in_use).or_else(found)?;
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
            if frame == 0 || is_base_frame(objects, state, frame) {
                return Some(StackEnd::Root);
            }
            if frame == landmark {
                return None;
            }
            if depth.is_power_of_two() {
                landmark = frame;
            }
            let Some(owner) = layout.frame_owner else {
                into.last_mut()?.frames.extend(self.name(objects, frame, table)?);
                into.push(Evaluation::default());
                frame = objects.memory.field(frame, layout.frame_previous)?;
                continue;
            };
            if byte(frame, owner)? >= OWNED_BY_C {
                close(into, frame);
            } else {
                into.last_mut()?.frames.extend(self.name(objects, frame, table)?);
            }
            if layout.calls == Calls::CFrames && byte(frame, owner - ENTRY_BEFORE_OWNER)? != 0 {
                close(into, c_frame);
                c_frame = objects.memory.field(c_frame, C_FRAME_PREVIOUS)?;
            }
            frame = objects.memory.field(frame, layout.frame_previous)?;
        }
        Some(StackEnd::DepthLimit)
    }

    /// Nothing if `frame` is not a frame, and no id if it is one that the interpreter made for its own use.
    pub fn name(&mut self, objects: Objects, frame: u64, table: &mut FrameTable) -> Option<Option<FrameId>> {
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
        self.codes.frame(objects, frame, code, unit(objects, frame, code)?, table).map(Some)
    }
}

/// The unit of bytecode that a frame is at. One that has not started is just before its first.
fn unit(objects: Objects, frame: u64, code: u64) -> Option<u64> {
    let Objects { layout, memory } = objects;
    let offset = || Some(u64::try_from(objects.small_field(frame, layout.frame_instruction)? as i32).unwrap_or(0));
    let bytecode = match (layout.positions, layout.bytecode_copies) {
        (Positions::Lnotab, _) => return Some(offset()? / 2),
        (Positions::Ranges, _) => return offset(),
        (Positions::Locations, Some((index, copies))) => {
            memory.field(memory.field(code, copies)?, 8 + 8 * u64::from(objects.small_field(frame, index)?))?
        }
        (Positions::Locations, None) => code.checked_add(layout.code_bytecode)?,
    };
    Some(memory.field(frame, layout.frame_instruction)?.saturating_sub(bytecode) / 2)
}

/// The addresses of a thread's frames, innermost first.
pub fn chain(objects: Objects, state: u64) -> impl Iterator<Item = u64> {
    list(objects, top_frame(objects, state), objects.layout.frame_previous)
}

pub fn states(objects: Objects, interpreter: u64) -> impl Iterator<Item = u64> {
    list(objects, objects.memory.field(interpreter, objects.layout.interpreter_threads), objects.layout.thread_next)
}

fn is_base_frame(objects: Objects, state: u64, frame: u64) -> bool {
    frame.wrapping_sub(state) < BASE_FRAME_REACH
        && objects.layout.calls == Calls::Shims
        && objects.memory.field(frame, objects.layout.frame_previous) == Some(0)
        && objects
            .layout
            .frame_owner
            .and_then(|owner| objects.small_field(frame, owner))
            .is_some_and(|owner| owner as u8 >= OWNED_BY_C)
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
        Calls::Shims if is_base_frame(objects, state, pointer) => Some(0),
        Calls::Shims | Calls::OneEach => Some(pointer),
    }
}
