//! CPython 3.8 to 3.15.
//!
//! Python's frames are on the heap, so the thread must be held. The native stack is walked as usual,
//! and then each native frame of the evaluator is replaced by the Python frames that it is running.
//! From 3.11 each such run keeps a structure inside its native frame, which places it even in a stripped binary.

mod asyncio;
mod classes;
mod code;
mod evaluator;
mod frames;
mod layout;
mod lines;
mod namespaces;
mod objects;
mod threading;

use rustc_hash::FxHashMap;

use self::asyncio::{Asyncio, TaskReader};
use self::evaluator::Evaluator;
use self::frames::{Evaluation, Threads};
use self::layout::{Calls, Layout};
use self::namespaces::Namespaces;
use self::objects::Objects;
use self::threading::Threading;
use super::Image;
use super::misreads::Misreads;
use crate::{FrameTable, Lock, Memory, Runtime, StackCopy, Suspended, Walk, Walked};
use emberprof_model::{Activity, FrameId, StackEnd};

/// Parts of the names of the functions through which one Python function calls another.
const PLUMBING: [&str; 17] = [
    "VectorCall",
    "_StackRef",
    "function_code_fastcall",
    "call_function",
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

/// Versions before 3.11 do not state their number, so they are known by a function that each was the first to export.
const FIRST_EXPORTS: [(&str, u8); 3] = [("PyIter_Send", 10), ("PyFrame_GetCode", 9), ("PyConfig_InitPythonConfig", 8)];

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    let binary = &image.binary;
    // The section outlives `strip`, and marks a program that has Python linked in and exports nothing.
    if binary.exported_symbol("PyCode_Type").is_none() && !binary.has_section(".PyRuntime") {
        return None;
    }
    let python = Python::new(image);
    if python.is_none() {
        let name = binary.name();
        table.warn(format!("{name} is not CPython 3.8 to 3.15 with its symbols, so only its native frames are shown"));
    }
    Some(Box::new(python?))
}

struct Python {
    image: Image,
    minor: u8,
    layout: Layout,
    threads: Threads,
    threading: Threading,
    asyncio: Asyncio,
    evaluator: Evaluator,
    /// Whether the process agrees with the layout, once it could be asked.
    is_confirmed: Option<bool>,
    misreads: Misreads,
    /// Whether each native frame of the interpreter that has been met says something to a reader.
    telling: FxHashMap<FrameId, bool>,
}

impl Python {
    fn new(image: &Image) -> Option<Self> {
        let binary = &image.binary;
        let minor = match binary.symbol("Py_Version") {
            Some(version) => match *binary.bytes_at(version.address)? {
                [_, _, minor, 3, ..] => minor,
                _ => return None,
            },
            None => FIRST_EXPORTS.into_iter().find(|(name, _)| binary.symbol(name).is_some())?.1,
        };
        let initial_runtime = binary.bytes_at(binary.symbol("_PyRuntime")?.address).unwrap_or_default();
        Some(Self {
            image: image.clone(),
            layout: Layout::of(minor, &StackCopy { address: 0, bytes: initial_runtime }, 0)?,
            threads: Threads::new(image.symbol("_PyRuntime")?, image.symbol("PyCode_Type")?),
            evaluator: Evaluator::find(image, minor < 11)?,
            minor,
            threading: Threading::default(),
            asyncio: Asyncio::default(),
            is_confirmed: None,
            misreads: Misreads::new(image, "Python"),
            telling: FxHashMap::default(),
        })
    }

    /// Finds out whether the process lays out its objects as is assumed, which a build with other options may not.
    fn confirm(&mut self, walk: &mut Walk) {
        let verdict = self.layout.check(walk.moment.live, self.threads.code_type);
        if let Some(Err(what)) = verdict {
            let name = self.image.binary.name();
            walk.table.warn(format!(
                "{name} is a build of CPython in which {what} is not as expected, so only its native frames are shown"
            ));
        }
        self.is_confirmed = verdict.map(|verdict| verdict.is_ok());
    }

    fn task_reader<'a>(&'a mut self, memory: &'a dyn Memory) -> Option<TaskReader<'a>> {
        let python = Namespaces::new(Objects { layout: &self.layout, memory }, self.minor)?;
        let reader = TaskReader { python, asyncio: &mut self.asyncio, threads: &mut self.threads };
        (self.is_confirmed != Some(false)).then_some(reader)
    }

    fn is_interpreter(&self, table: &FrameTable, walked: &Walked) -> bool {
        table[walked.frame].object == self.image.object
    }

    /// The evaluator, its way of making calls, and code without a name are left out of a Python
    /// stack, so that their time counts for the line that spent it.
    fn is_telling(&mut self, walked: &Walked) -> bool {
        *self.telling.entry(walked.frame).or_insert_with(|| {
            let symbol = self.image.binary.symbol_at(self.image.linked(walked.pc));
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
        let evaluates = walk.frames.iter().any(|walked| self.evaluator.contains(walked.pc));
        if evaluates && self.is_confirmed.is_none() {
            self.confirm(walk);
        }
        // A complete stack that never enters the interpreter is a library's own thread.
        let enters = |walked| self.is_interpreter(walk.table, walked);
        if self.is_confirmed == Some(false) || end == StackEnd::Root && !walk.frames.iter().any(enters) {
            return end;
        }
        if let Err(unheld) = walk.require_hold() {
            return unheld;
        }
        let objects = Objects { layout: &self.layout, memory: walk.moment.stack };
        let mut stack = self.threads.read(objects, &walk.moment, evaluates, walk.table);
        if self.layout.calls == Calls::OneEach {
            self.evaluator.pair(&mut stack.evaluations, &walk.frames, end == StackEnd::Root && stack.cut.is_none());
        }
        if evaluates {
            self.misreads.check(stack.cut != Some(StackEnd::BadMemory) && !stack.evaluations.is_empty());
            self.misreads.finish(walk);
        }
        if stack.collecting {
            walk.activity = Activity::Gc;
        }
        let reach = stack.evaluations.iter().filter_map(|evaluation| evaluation.anchor).max();
        let unexplained =
            walk.frames.iter().position(|walked| Some(walked.sp) > reach && self.evaluator.contains(walked.pc));
        if unexplained.is_some() && stack.evaluations.is_empty() {
            // The thread's state was not found.
            stack.cut.get_or_insert(StackEnd::NoUnwindInfo);
        }
        if let Some(evaluator) = unexplained.filter(|_| stack.cut.is_some()) {
            // The frames outside it would seem to have called the last good Python frame directly.
            walk.frames.truncate(evaluator.max(1));
        }
        self.merge(walk, stack.evaluations);
        let Some(state) = stack.state else { return stack.cut.unwrap_or(end) };
        self.name_thread(state, walk);
        if walk.shows_tasks {
            match self.task_reader(walk.moment.stack).map(|mut reader| reader.rewrite_running(state, walk)) {
                Some(Some(())) => return StackEnd::Root,
                Some(None) => {}
                None => walk.table.note("asyncio's tasks are shown only for CPython 3.11 to 3.14 with the GIL"),
            }
        }
        stack.cut.unwrap_or(end)
    }

    fn retire(&mut self, table: &mut FrameTable) {
        self.misreads.conclude(table);
    }

    fn lock(&mut self, futex: u64, walk: &mut Walk) -> Option<Lock> {
        self.gil_at(futex, walk)
    }

    fn lock_variable(&mut self, address: u64, walk: &mut Walk) -> Option<String> {
        self.variable_of(address, walk)
    }

    fn tasks(&mut self, walk: &mut Walk) -> Option<Vec<u64>> {
        self.task_reader(walk.moment.stack)?.list(walk)
    }

    fn walk_task(&mut self, task: u64, walk: &mut Walk) -> Option<Suspended> {
        self.task_reader(walk.moment.stack)?.walk_suspended(task, walk)
    }
}
