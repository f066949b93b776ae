//! Perl 5.30 and later.
//!
//! Calls are contexts on a chain of stacks. A build with threads keeps those in an interpreter for each thread, to
//! which the loop that runs operations holds a pointer.

mod contexts;
mod layout;
mod names;

use rustc_hash::FxHashMap;

use self::contexts::Subs;
use self::layout::Layout;
use super::Image;
use super::interpreter::{Call, Code, Evaluation, Finder, Interpreter, Native, Reader, pair, warn_unknown};
use crate::{FrameTable, Memory, Runtime, Walk, Walked};
use emberprof_model::FrameId;

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    let binary = &image.binary;
    binary.exported_symbol("Perl_runops_standard")?;
    let exported = |name| binary.exported_symbol(name).map(|symbol| image.loaded(symbol.address));
    let perl = || {
        let minor = *binary.bytes_at(binary.exported_symbol("PL_version")?.address)?.first()?;
        let globals = exported("PL_curcop").zip(exported("PL_curstackinfo"));
        let layout = Layout::of(minor, globals.is_none())?;
        let perl = Perl {
            image: image.clone(),
            layout,
            globals,
            first_interpreter: exported("PL_curinterp"),
            run: image.range("perl_run").unwrap_or_default(),
            finder: Finder::default(),
            subs: Subs::new(layout),
            is_catcher: FxHashMap::default(),
        };
        let loops = ["Perl_runops_standard", "Perl_runops_debug"].map(|name| binary.exported_symbol(name));
        let evaluator = Code::of(image, loops.into_iter().flatten().map(|symbol| symbol.range()));
        Some(Interpreter::boxed(image, perl, evaluator, Code::default()))
    };
    perl().or_else(|| {
        warn_unknown(image, table, "Perl 5.30 or later");
        None
    })
}

struct Perl {
    image: Image,
    layout: Layout,
    /// Where a build without threads keeps the current statement and the current stack.
    globals: Option<(u64, u64)>,
    first_interpreter: Option<u64>,
    /// The function that runs a program.
    run: std::ops::Range<u64>,
    finder: Finder,
    subs: Subs,
    /// Whether each native frame that has been met may be one of those that set up an `eval`.
    is_catcher: FxHashMap<FrameId, bool>,
}

impl Perl {
    /// The addresses of the thread's `PL_curcop` and `PL_curstackinfo`.
    fn roots(&mut self, walk: &Walk, native: &Native) -> Option<(u64, u64)> {
        let memory = walk.moment.stack;
        let is_first = walk.moment.tid == walk.moment.pid;
        if self.globals.is_some() {
            return self.globals.filter(|_| is_first || !native.evaluations.is_empty());
        }
        let at = self.layout.interpreter_statement;
        let is_it = |interpreter| is_interpreter(memory, interpreter, at) == Some(true);
        let held = native.evaluations.iter().take(2).find_map(|evaluation| self.finder.find(walk, evaluation, is_it));
        let first = || memory.u64(self.first_interpreter.filter(|_| is_first)?);
        let statement = held.or_else(first)?.checked_add(at)?;
        Some((statement, statement.checked_add(16)?))
    }

    /// An `eval` in a sub that C has called starts the loop anew, to catch its exceptions. No context tells of that.
    fn only_catches(&mut self, walk: &Walk, inner: &Evaluation, outer: &Evaluation) -> bool {
        let between = &walk.frames[inner.index + 1..outer.index];
        let mut is_catcher = |walked: &Walked| {
            *self.is_catcher.entry(walked.frame).or_insert_with(|| {
                let name = self.image.binary.symbol_at(self.image.linked(walked.pc)).map(|symbol| symbol.name);
                let catchers = ["docatch", "pp_entertry", "pp_entereval", "pp_require", "require_file", "pp_dofile"];
                walk.table[walked.frame].object == self.image.object
                    && name.is_none_or(|name| catchers.iter().any(|part| name.contains(part)))
            })
        };
        between.len() <= 3 && between.iter().all(&mut is_catcher)
    }
}

/// After the statement come the stack of values and the record of that stack, which points back to it.
fn is_interpreter(memory: &dyn Memory, interpreter: u64, statement: u64) -> Option<bool> {
    let values = memory.field(interpreter, statement + 8).filter(|&values| values != 0)?;
    let info = memory.field(interpreter, statement + 16)?;
    // Its first field points into the array of that stack, whose start is three words on.
    let is_in_stack = memory.u64(interpreter)?.wrapping_sub(memory.field(values, 16)?) < 1 << 32;
    Some(is_in_stack && memory.u64(info)? == values)
}

impl Reader for Perl {
    const LANGUAGE: &str = "Perl";
    const PLUMBING: &[&str] =
        &["Perl_pp_", "Perl_runops", "Perl_call_", "Perl_eval_sv", "Perl_amagic_call", "S_docatch"];

    fn read(&mut self, walk: &mut Walk, native: &Native, calls: &mut Vec<Call>) -> Option<()> {
        let (statement, stack) = self.roots(walk, native)?;
        let memory = walk.moment.stack;
        // A thread's interpreter runs no program of its own, though it starts at the statement that made it.
        let has_program =
            walk.moment.tid == walk.moment.pid || walk.frames.iter().any(|walked| self.run.contains(&walked.pc));
        self.subs.read(memory, memory.u64(statement)?, memory.u64(stack)?, has_program, walk.table, calls)?;
        let all = &native.evaluations;
        let begins_run =
            |&index: &usize| all.get(index + 1).is_none_or(|outer| !self.only_catches(walk, &all[index], outer));
        pair(calls, (0..all.len()).filter(begins_run).map(|index| &all[index]), native.is_whole);
        Some(())
    }
}
