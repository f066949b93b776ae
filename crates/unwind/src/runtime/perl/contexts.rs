//! Walks Perl's contexts. That of a call has the sub, and the statement that the caller is at.

use super::layout::Layout;
use super::names::{STATEMENT_LINE, Values};
use crate::runtime::interpreter::{Cache, Call, Entry, Fields, Source};
use crate::{DEPTH_LIMIT, FrameTable, Memory};
use emberprof_model::{FrameId, Language};

const STACK_CONTEXTS: u64 = 8;
const STACK_PREVIOUS: u64 = 16;
const STACK_TOP: u64 = 32;
const STACK_CAPACITY: u64 = 36;

const CONTEXT_STATEMENT: u64 = 16;
/// The operation to go on with, which is null if that is C.
const CONTEXT_RETURN: u64 = 48;
/// The kinds of context.
const SORT_BLOCK: u8 = 0;
const SUB: u8 = 9;
const EVAL: u8 = 11;
/// An `eval` context with one of these flags is a block, which is no call.
const BLOCK: u8 = 0x40;
const TRY: u8 = 0x80;
/// A sub that is on the stack a second time, for a block of a regular expression.
const REPEATED: u8 = 0x80;

/// Loops and blocks have contexts too.
const MAX_CONTEXTS: usize = 4 * DEPTH_LIMIT;

/// What a statement is a part of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Unit {
    Sub(u64),
    /// A program, a file or a string, by what it is called.
    Text(&'static str),
}

pub struct Subs {
    layout: Layout,
    /// By the unit and the statement. The identity is the name and the path.
    known: Cache<(Unit, u64), (String, String), Source>,
}

impl Subs {
    pub fn new(layout: Layout) -> Self {
        Self { layout, known: Cache::default() }
    }

    pub fn read(
        &mut self,
        memory: &dyn Memory,
        mut statement: u64,
        mut stack: u64,
        has_program: bool,
        table: &mut FrameTable,
        calls: &mut Vec<Call>,
    ) -> Option<()> {
        self.known.begin_walk();
        let mut budget = 0..MAX_CONTEXTS;
        let mut is_innermost = true;
        while stack != 0 {
            budget.next()?;
            let contexts = memory.field(stack, STACK_CONTEXTS)?;
            let count = memory.int(stack, STACK_TOP)?.wrapping_add(1);
            // The array grows just after the index has.
            (count <= memory.int(stack, STACK_CAPACITY)?.checked_add(1)?).then_some(())?;
            for index in (0..u64::from(count)).rev() {
                budget.next()?;
                let context = contexts.checked_add(index * self.layout.context_size)?;
                let is_innermost = std::mem::take(&mut is_innermost);
                let kind = memory.u8(context)?;
                let unit = match kind & 0xf {
                    SUB if kind & REPEATED == 0 => Unit::Sub(memory.field(context, self.layout.context_sub)?),
                    EVAL if kind & (BLOCK | TRY) == 0 => match memory.field(context, self.layout.context_required)? {
                        0 => Unit::Text("(eval)"),
                        _ => Unit::Text("(require)"),
                    },
                    SUB | SORT_BLOCK => {
                        calls.push(Call::new(None, Entry::Evaluator));
                        continue;
                    }
                    _ => continue,
                };
                let caller = memory.field(context, CONTEXT_STATEMENT)?;
                // Until a call has reached its first statement, its context may still hold an earlier call's sub.
                let has_begun = !is_innermost || caller != statement || self.is_recursion(memory, context, index);
                let frame = has_begun.then(|| self.frame(memory, unit, statement, table)).flatten();
                if frame.is_none() && !is_innermost {
                    return None;
                }
                calls.push(Call::interpreted(frame, memory.field(context, CONTEXT_RETURN)? == 0));
                statement = caller;
            }
            stack = memory.field(stack, STACK_PREVIOUS)?;
        }
        let is_program = has_program && memory.int(statement, STATEMENT_LINE)? != 0;
        let frame = is_program.then(|| self.frame(memory, Unit::Text("(main)"), statement, table)).flatten();
        calls.push(Call::interpreted(frame, true));
        Some(())
    }

    /// Whether the call at `context` is of the same sub as the call that made it.
    fn is_recursion(&self, memory: &dyn Memory, context: u64, index: u64) -> bool {
        let Layout { context_size, context_sub, .. } = self.layout;
        let mut outer = (1..=index).map(|steps| context - steps * context_size);
        let caller = outer.find(|&outer| memory.u8(outer).is_some_and(|kind| kind & 0xf == SUB));
        caller.is_some_and(|caller| memory.field(caller, context_sub) == memory.field(context, context_sub))
    }

    fn frame(&mut self, memory: &dyn Memory, unit: Unit, statement: u64, table: &mut FrameTable) -> Option<FrameId> {
        let values = Values { layout: self.layout, memory };
        let identify = || {
            let path = values.path(statement)?;
            let name = match unit {
                Unit::Sub(sub) => values.sub(sub, statement, &path)?,
                Unit::Text(name) => name.to_owned(),
            };
            Some((name, path))
        };
        let read = |(name, path): &(String, String)| Some(Source::new(table, Language::Perl, name.clone(), path));
        let (_, source) = self.known.get((unit, statement), identify, read)?;
        Some(source.frame(table, memory.int(statement, STATEMENT_LINE)))
    }
}
