//! CPython 3.11 to 3.14.
//!
//! Python's frames are on the heap, so the thread must be held. The native stack is walked as usual,
//! and then each native frame of the evaluator is replaced by the Python frames that it is running.
//! Each such run keeps a structure inside its native frame, which places it even in a stripped binary.

mod code;
mod frames;
mod layout;
mod lines;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::code::Objects;
use self::frames::{Evaluation, Threads};
use self::layout::Layout;
use super::Image;
use crate::{FrameTable, Runtime, StackCopy, Walk, Walked};
use emberprof_model::{Activity, FrameId, StackEnd};

/// Parts of the names of the functions through which one Python function calls another.
const PLUMBING: [&str; 13] = [
    "_PyEval_",
    "PyEval_EvalCode",
    "_TAIL_CALL_",
    "ectorcall",
    "PyObject_Call",
    "PyObject_FastCall",
    "MakeTpCall",
    "cfunction_call",
    "slot_tp_",
    "type_call",
    "PyIter_Send",
    "gen_send",
    "gen_iternext",
];

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    let binary = &image.binary;
    // The section outlives `strip`, and marks a program that has Python linked in and exports nothing.
    if binary.exported_symbol("PyCode_Type").is_none() && !binary.has_section(".PyRuntime") {
        return None;
    }
    let python = Python::new(image);
    if python.is_none() {
        let name = binary.name();
        table.warn(format!("{name} is not CPython 3.11 to 3.14 with its symbols, so only its native frames are shown"));
    }
    Some(Box::new(python?))
}

struct Python {
    image: Image,
    layout: Layout,
    threads: Threads,
    /// The code of `_PyEval_EvalFrameDefault`.
    evaluator: Range<u64>,
    /// Whether each native frame of the interpreter that has been met says something to a reader.
    telling: FxHashMap<FrameId, bool>,
}

impl Python {
    fn new(image: &Image) -> Option<Self> {
        let binary = &image.binary;
        let &[_, _, minor, 3, ..] = binary.bytes_at(binary.symbol("Py_Version")?.address)? else { return None };
        let initial_runtime = binary.bytes_at(binary.symbol("_PyRuntime")?.address).unwrap_or_default();
        Some(Self {
            image: image.clone(),
            layout: Layout::of(minor, &StackCopy { address: 0, bytes: initial_runtime }, 0)?,
            threads: Threads::new(image.symbol("_PyRuntime")?, image.symbol("PyCode_Type")?),
            evaluator: image.range("_PyEval_EvalFrameDefault")?,
            telling: FxHashMap::default(),
        })
    }

    fn is_interpreter(&self, table: &FrameTable, walked: &Walked) -> bool {
        table[walked.frame].object == self.image.object
    }

    /// The evaluator, its way of making calls, and code without a name are left out of a Python
    /// stack, so that their time counts for the line that spent it.
    fn is_telling(&mut self, walked: &Walked) -> bool {
        *self.telling.entry(walked.frame).or_insert_with(|| {
            let symbol = self.image.binary.symbol_at(walked.pc.wrapping_sub(self.image.bias));
            symbol.is_some_and(|symbol| !PLUMBING.iter().any(|part| symbol.name.contains(part)))
        })
    }

    fn merge(&mut self, walk: &mut Walk, evaluations: Vec<Evaluation>) {
        let native = std::mem::take(&mut walk.frames);
        let mut evaluations = evaluations.into_iter().filter(|evaluation| !evaluation.frames.is_empty()).peekable();
        let in_python = evaluations.peek().is_some();
        for (index, walked) in native.iter().enumerate() {
            if !in_python || !self.is_interpreter(walk.table, walked) {
                walk.frames.push(*walked);
                continue;
            }
            let end = native.get(index + 1).map_or(u64::MAX, |caller| caller.sp);
            match evaluations.next_if(|evaluation| evaluation.anchor.is_some_and(|anchor| anchor < end)) {
                Some(evaluation) => {
                    walk.frames.extend(evaluation.frames.iter().map(|&frame| Walked { frame, ..*walked }))
                }
                None if self.is_telling(walked) => walk.frames.push(*walked),
                None => {}
            }
        }
        // Where native unwinding gave up, the Python callers are still known.
        evaluations.flat_map(|evaluation| evaluation.frames).for_each(|frame| walk.push(frame));
    }
}

impl Runtime for Python {
    fn finish(&mut self, walk: &mut Walk, end: StackEnd) -> StackEnd {
        // A complete stack that never enters the interpreter is a library's own thread.
        let enters = |walked| self.is_interpreter(walk.table, walked);
        if end == StackEnd::Root && !walk.frames.iter().any(enters) {
            return end;
        }
        if let Err(unheld) = walk.require_hold() {
            return unheld;
        }
        let objects = Objects { layout: &self.layout, memory: walk.moment.stack };
        let mut stack = self.threads.read(objects, &walk.moment, walk.table);
        if stack.collecting {
            walk.activity = Activity::Gc;
        }
        let reach = stack.evaluations.iter().filter_map(|evaluation| evaluation.anchor).max();
        let unexplained =
            walk.frames.iter().position(|walked| Some(walked.sp) > reach && self.evaluator.contains(&walked.pc));
        if unexplained.is_some() && stack.evaluations.is_empty() {
            // The thread's state was not found. One that is asleep has to be stopped to show its thread pointer.
            stack.cut.get_or_insert(StackEnd::NoUnwindInfo);
        }
        if let Some(evaluator) = unexplained.filter(|_| stack.cut.is_some()) {
            // The frames outside it would seem to have called the last good Python frame directly.
            walk.frames.truncate(evaluator.max(1));
        }
        self.merge(walk, stack.evaluations);
        stack.cut.unwrap_or(end)
    }
}
