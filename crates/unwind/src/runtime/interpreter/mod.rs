//! What Ruby, PHP, Perl, Lua and LuaJIT have in common.
//!
//! Each keeps its frames off the C stack, so the thread must be held. The native stack is walked as usual, and the
//! frames of the evaluator are noted with their registers, which lead to the interpreter's state without any symbol.
//! Each such frame is then replaced by the run of calls that it is executing.

mod code;
mod fields;
mod merge;
mod sources;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use self::code::{Code, callees, function_at};
pub use self::fields::Fields;
use self::merge::Merger;
pub use self::merge::{Call, Entry, pair};
pub use self::sources::{Cache, Source};
use super::Image;
use super::misreads::Misreads;
use crate::arch::registers::{Register, Registers};
use crate::{FrameTable, Runtime, Step, Walk};
use emberprof_model::{Activity, StackEnd};

/// Reads the calls of one language.
pub trait Reader: Send + 'static {
    const LANGUAGE: &str;
    /// How the names of the functions begin through which one of its functions calls another.
    const PLUMBING: &[&str];

    /// Moves on to the caller if the frame is one that the binary's unwind tables do not describe.
    fn step(&mut self, _walk: &mut Walk, _native: &mut Native) -> Step {
        Step::NotMine
    }

    /// Lists a held thread's calls, innermost first, and pairs them with the evaluator's frames. It gives nothing
    /// where it finds no way on, and leaves the calls that came before.
    fn read(&mut self, walk: &mut Walk, native: &Native, calls: &mut Vec<Call>) -> Option<()>;
}

/// A native frame of the evaluator.
pub struct Evaluation {
    pub regs: Registers,
    /// Where it is among the walk's frames.
    pub index: usize,
}

/// What the native stack shows of an interpreter.
#[derive(Default)]
pub struct Native {
    /// Innermost first.
    pub evaluations: Vec<Evaluation>,
    /// The stack pointers of the frames of its JIT, innermost first.
    compiled: Vec<u64>,
    /// Whether the native stack goes all the way to its root.
    pub is_whole: bool,
}

impl Native {
    pub fn add_evaluation(&mut self, regs: Registers) {
        self.evaluations.push(Evaluation { regs, index: 0 });
    }

    /// Pushes a frame of the JIT's code that had the registers `regs`.
    pub fn push_compiled(&mut self, walk: &mut Walk, regs: &Registers, exact: bool) {
        let frame = walk.native_frame(regs.pc, exact);
        walk.frames.push(crate::Walked { frame, pc: regs.pc, sp: regs.sp() });
        self.compiled.push(regs.sp());
    }

    /// Whether the innermost call runs as compiled code.
    pub fn is_compiled(&self) -> bool {
        let evaluation = self.evaluations.first().map_or(u64::MAX, |innermost| innermost.regs.sp());
        self.compiled.first().is_some_and(|&sp| sp <= evaluation)
    }

    /// Another runtime may have added and removed frames since the evaluations were noted.
    fn locate(&mut self, walk: &Walk) {
        let mut frames = walk.frames.iter().enumerate();
        self.evaluations.retain_mut(|Evaluation { regs, index }| {
            let found = frames.find(|(_, walked)| (walked.pc, walked.sp) == (regs.pc, regs.sp()));
            found.map(|(at, _)| *index = at).is_some()
        });
    }
}

/// Finds a pointer that the evaluator keeps in some register or slot, and remembers which.
#[derive(Default)]
pub struct Finder {
    latest: u16,
}

impl Finder {
    const REGISTERS: u16 = 32;
    const MAX_SLOTS: u64 = 96;

    pub fn find(&mut self, walk: &Walk, evaluation: &Evaluation, is_it: impl Fn(u64) -> bool) -> Option<u64> {
        let regs = &evaluation.regs;
        let end = walk.frames.get(evaluation.index + 1).map_or(u64::MAX, |caller| caller.sp);
        let slots = (end.saturating_sub(regs.sp()) / 8).min(Self::MAX_SLOTS) as u16;
        let value = |place: u16| match place.checked_sub(Self::REGISTERS) {
            None => regs.get(Register(place)),
            Some(slot) => walk.moment.stack.field(regs.sp(), 8 * u64::from(slot)).filter(|_| slot < slots),
        };
        let preserved = regs.processor().preserved_registers().map(|register| register.0);
        let all = (Self::REGISTERS..Self::REGISTERS + slots).chain(0..Self::REGISTERS);
        let mut places = [self.latest].into_iter().chain(preserved).chain(all);
        let (place, found) =
            places.find_map(|place| Some((place, value(place).filter(|&word| is_pointer(word) && is_it(word))?)))?;
        self.latest = place;
        Some(found)
    }
}

/// Whether a word may be the address of a structure. A read that fails costs a system call.
pub fn is_pointer(word: u64) -> bool {
    word.is_multiple_of(8) && (1 << 16..1 << 52).contains(&word)
}

/// The addresses in the process of a function and of the parts that the compiler has split off it.
pub fn exported_code(image: &Image, name: &str) -> Option<Code> {
    Some(Code::with_cold_parts(image, image.binary.exported_symbol(name)?.range()))
}

/// The functions of a binary that an exported one calls or jumps to.
pub fn callees_of(image: &Image, name: &str) -> Vec<Range<u64>> {
    image.binary.exported_symbol(name).map(|symbol| callees(&image.binary, symbol.range())).unwrap_or_default()
}

/// Warns that a binary holds an interpreter that cannot be read.
pub fn warn_unknown(image: &Image, table: &mut FrameTable, known: &str) {
    table.warn(format!("{} is not {known}, so only its native frames are shown", image.binary.name()));
}

/// An interpreter in one process.
pub struct Interpreter<R> {
    reader: R,
    evaluator: Code,
    /// The functions through which the collector is entered.
    collector: Code,
    native: Native,
    merger: Merger,
    misreads: Misreads,
}

impl<R: Reader> Interpreter<R> {
    pub fn boxed(image: &Image, reader: R, evaluator: Code, collector: Code) -> Box<dyn Runtime> {
        Box::new(Self {
            reader,
            evaluator,
            collector,
            native: Native::default(),
            merger: Merger::new(image, R::PLUMBING),
            misreads: Misreads::new(image, R::LANGUAGE),
        })
    }
}

impl<R: Reader> Runtime for Interpreter<R> {
    fn begin(&mut self, _: &mut Walk) {
        self.native.evaluations.clear();
        self.native.compiled.clear();
    }

    fn step(&mut self, walk: &mut Walk) -> Step {
        let step = self.reader.step(walk, &mut self.native);
        if step == Step::NotMine && self.evaluator.contains(walk.regs.pc.wrapping_sub(u64::from(!walk.exact))) {
            self.native.add_evaluation(walk.regs.clone());
        }
        step
    }

    fn finish(&mut self, walk: &mut Walk, end: StackEnd) -> StackEnd {
        self.native.locate(walk);
        self.native.is_whole = end == StackEnd::Root;
        let evaluates = !self.native.evaluations.is_empty();
        if !evaluates && self.native.is_whole {
            return end;
        }
        if let Err(unheld) = walk.require_hold() {
            return unheld;
        }
        let mut calls = Vec::new();
        let is_read = self.reader.read(walk, &self.native, &mut calls).is_some();
        if evaluates {
            self.misreads.check(is_read);
            self.misreads.finish(walk);
        }
        if walk.frames.iter().any(|walked| self.collector.contains(walked.pc)) {
            walk.activity = Activity::Gc;
        }
        let is_cut = !is_read && (evaluates || !calls.is_empty());
        if is_cut {
            // The frames further out would seem to have called the last good one directly.
            let runs = calls.iter().filter(|call| call.entry == Entry::Evaluator).count();
            let evaluations = &self.native.evaluations;
            calls.iter_mut().for_each(|call| call.place = None);
            pair(&mut calls, &evaluations[..runs.min(evaluations.len())], false);
            if let Some(unexplained) = evaluations.get(runs).or(evaluations.last()) {
                walk.frames.truncate(unexplained.index + 1);
            }
        }
        self.merger.merge(walk, &calls, &self.native);
        if is_cut { StackEnd::BadMemory } else { end }
    }

    fn retire(&mut self, table: &mut FrameTable) {
        self.misreads.conclude(table);
    }
}
