//! The traced functions of all binaries, and what each hook's events mean.

use std::rc::Rc;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::values::Signature;
use emberprof_model::{Builder, Frame, FrameId, FrameKind, Function, ObjectId, Place};
use emberprof_symbols::demangle;

index_vec::define_index_type! {
    /// An index into [`Catalog::functions`].
    pub struct TracedId = u32;
}

/// What the filters say of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Neutral,
    Only,
    Except,
}

pub struct Traced {
    pub object: ObjectId,
    pub address: u64,
    /// For a function of a system library, the symbol by which it is called. Its own may be another.
    pub imported_as: Option<Box<str>>,
    pub verdict: Verdict,
    pub arguments: Option<Rc<Signature>>,
    pub result: Option<Rc<Signature>>,
    /// Made at its first call, so that the profile holds only what ran.
    pub frame: Option<FrameId>,
}

impl Traced {
    /// What is recorded with an event of this function.
    pub fn signature(&self, happening: Happening) -> Option<&Rc<Signature>> {
        if happening.opens() { self.arguments.as_ref() } else { self.result.as_ref() }
    }

    pub fn frame(&mut self, builder: &mut Builder) -> FrameId {
        let (object, address, kind) = (self.object, self.address, FrameKind::Exact);
        *self.frame.get_or_insert_with(|| {
            let Some((name, language)) = self.imported_as.as_deref().map(demangle) else {
                return builder.frame(object, address, kind);
            };
            let library = builder.profile.objects[object].library.clone();
            let places = vec![Place::in_function(builder.function(Function { name, library, file: None, language }))];
            builder.named_frame(Frame { object, address, kind, places })
        })
    }
}

/// How a call begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub function: TracedId,
    /// Whether it is a call into a system library, whose own return has no hook.
    pub foreign: bool,
    pub nature: Nature,
}

/// What may happen while a function is the innermost call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Nature {
    Ordinary,
    /// It may go on with another stack.
    Switching,
    /// It calls nothing that is traced, so the next call shows that it has returned.
    Leaf,
}

/// What has happened, when a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Happening {
    /// A word of the values of the next event was recorded.
    Word,
    /// The next call is that of a signal's handler.
    Signal,
    Enter(Entry),
    /// The part that a compiler split off this function was entered. If the function called it, that is no new call.
    EnterPart(Entry, TracedId),
    /// A function jumped into a system library.
    EnterByJump(Entry),
    Return,
    /// A function left by a jump to this one, or to some function of a traced library.
    Jump(Option<TracedId>),
    /// A function left by a jump to one that is not traced.
    JumpOut,
    /// A call returned to its caller.
    Returned,
    /// An exception reached a function.
    Caught,
    GoEnter(TracedId),
    GoReturn(TracedId),
    /// Go's scheduler took the goroutine off the thread.
    GoPark,
    GoExit,
}

impl Happening {
    pub fn opens(self) -> bool {
        matches!(self, Self::Enter(_) | Self::EnterPart(..) | Self::EnterByJump(_) | Self::GoEnter(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Meaning {
    pub happening: Happening,
    /// What to add to the event's stack pointer, for the place of the return address of the call that it is about.
    pub stack_drop: u16,
    /// The function whose arguments or result come with the event.
    pub values: Option<TracedId>,
}

/// A meaning in a form that is quick to act on, for the two kinds that nearly all events are of.
#[derive(Clone, Copy)]
pub enum Shortcut {
    Enter { stack_drop: u16, function: TracedId },
    Return { stack_drop: u16 },
    None,
}

pub struct Catalog {
    pub functions: IndexVec<TracedId, Traced>,
    /// By the number that hooks record.
    pub meanings: Vec<Meaning>,
    pub shortcuts: Vec<Shortcut>,
    numbers: FxHashMap<Meaning, u32>,
}

impl Default for Catalog {
    fn default() -> Self {
        let word = Meaning { happening: Happening::Word, stack_drop: 0, values: None };
        Self {
            functions: IndexVec::new(),
            meanings: vec![word],
            shortcuts: vec![Shortcut::None],
            numbers: FxHashMap::default(),
        }
    }
}

impl Catalog {
    /// Most returns share one number, which keeps the table in the cache.
    pub fn number(&mut self, meaning: Meaning) -> u32 {
        *self.numbers.entry(meaning).or_insert_with(|| {
            let stack_drop = meaning.stack_drop;
            self.shortcuts.push(match meaning.happening {
                _ if meaning.values.is_some() => Shortcut::None,
                Happening::Enter(Entry { function, foreign: false, nature: Nature::Ordinary }) => {
                    Shortcut::Enter { stack_drop, function }
                }
                Happening::Return => Shortcut::Return { stack_drop },
                _ => Shortcut::None,
            });
            self.meanings.push(meaning);
            self.meanings.len() as u32 - 1
        })
    }
}
