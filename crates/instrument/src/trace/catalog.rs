//! The traced functions of all binaries, and what each hook's events mean.

use std::rc::Rc;
use std::sync::Arc;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::gate::Switch;
use super::paths::Histograms;
use super::values::Signature;
use emberprof_model::{
    Builder, Coverage, Frame, FrameId, FrameKind, Function, ObjectId, Place, TracedSymbol, Untraced,
};
use emberprof_symbols::binary::Binary;
use emberprof_symbols::demangle;

index_vec::define_index_type! {
    /// An index into [`Catalog::functions`].
    pub struct TracedId = u32;
}

index_vec::define_index_type! {
    /// A binary that has traced functions.
    pub struct BinaryId = u32;
}

struct TracedBinary {
    binary: Arc<Binary>,
    /// How many of its functions have hooks, and those that cannot have any. A system library has neither.
    coverage: Option<(u64, Vec<Untraced>)>,
    /// Made when it is first needed in each part of the profile.
    object: Option<ObjectId>,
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
    pub binary: BinaryId,
    pub address: u64,
    /// For a function of a system library, the symbol by which it is called. Its own may be another.
    pub imported_as: Option<Box<str>>,
    pub verdict: Verdict,
    /// What each call of it does to the recording.
    pub switch: Option<Switch>,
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
}

/// How a call begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub function: TracedId,
    /// Whether it is a call into a system library, whose own return has no hook.
    pub foreign: bool,
    pub nature: Nature,
    /// Whether the C library calls it as the program begins or ends: `main`, a constructor or a destructor.
    pub is_stage: bool,
    /// Whether it may be the first call on a stack that ends at the very place of an open call. That takes a processor
    /// whose calls push nothing, and a function whose address is taken.
    pub may_share_place: bool,
}

impl Entry {
    pub fn plain(function: TracedId) -> Self {
        Self { function, foreign: false, nature: Nature::Ordinary, is_stage: false, may_share_place: false }
    }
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
    JumpOut(Nature),
    /// A function is about to call the address that was recorded before, or to jump to it. It is in another binary.
    CallThroughPointer {
        jumps: bool,
        /// Whether it counts only if `patch` names its target, since the function itself is not traced.
        if_named: bool,
    },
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
    binaries: IndexVec<BinaryId, TracedBinary>,
    /// The binaries that have entered the profile, and that the symbolizer has yet to be given.
    pub entered: Vec<(ObjectId, Arc<Binary>)>,
    /// By the number that hooks record.
    pub meanings: Vec<Meaning>,
    pub shortcuts: Vec<Shortcut>,
    numbers: FxHashMap<Meaning, u32>,
    /// There is one for each frame that has been made.
    pub histograms: Histograms,
    /// The file and line of the function at each address, where they were asked for.
    pub declarations: FxHashMap<(BinaryId, u64), (String, u32)>,
}

impl Default for Catalog {
    fn default() -> Self {
        let word = Meaning { happening: Happening::Word, stack_drop: 0, values: None };
        Self {
            functions: IndexVec::new(),
            binaries: IndexVec::new(),
            entered: Vec::new(),
            meanings: vec![word],
            shortcuts: vec![Shortcut::None],
            numbers: FxHashMap::default(),
            histograms: Histograms::new(),
            declarations: FxHashMap::default(),
        }
    }
}

impl Catalog {
    pub fn binary(&mut self, binary: &Arc<Binary>) -> BinaryId {
        let known = self.binaries.position(|known| Arc::ptr_eq(&known.binary, binary));
        known.unwrap_or_else(|| {
            self.binaries.push(TracedBinary { binary: Arc::clone(binary), coverage: None, object: None })
        })
    }

    /// Puts a binary that has been planned into the profile.
    pub fn cover(&mut self, id: BinaryId, patched: u64, untraced: Vec<Untraced>, builder: &mut Builder) {
        self.binaries[id].coverage = Some((patched, untraced));
        self.binaries[id].object = None;
        self.object(id, builder);
    }

    fn object(&mut self, id: BinaryId, builder: &mut Builder) -> ObjectId {
        let TracedBinary { binary, coverage, object } = &mut self.binaries[id];
        *object.get_or_insert_with(|| {
            let object = builder.object(binary.code_object());
            self.entered.push((object, Arc::clone(binary)));
            let coverage = coverage.clone().map(|(patched, untraced)| Coverage { object, patched, untraced });
            builder.profile.trace.coverage.extend(coverage);
            object
        })
    }

    pub fn frame(&mut self, function: TracedId, builder: &mut Builder) -> FrameId {
        if let Some(frame) = self.functions[function].frame {
            return frame;
        }
        let frame = self.add_frame(function, builder);
        builder.profile.trace.symbols.push(self.symbol(function, frame));
        self.histograms.resize(builder.profile.frames.len(), Default::default());
        *self.functions[function].frame.insert(frame)
    }

    fn symbol(&self, function: TracedId, frame: FrameId) -> TracedSymbol {
        const STUB_SIZE: u64 = 16;
        let Traced { binary: id, address, ref imported_as, .. } = self.functions[function];
        let binary = &self.binaries[id].binary;
        let own = binary.symbol_at(address).filter(|symbol| symbol.address == address);
        let name = imported_as.as_deref().or(own.map(|symbol| symbol.name));
        let unwound = || binary.unwind_range_at(address).map_or(0, |range| range.end.saturating_sub(address));
        TracedSymbol {
            frame: frame.index(),
            mangled: name.filter(|name| name.starts_with("_Z") || name.starts_with("_R")).map(str::to_owned),
            offset: offset_in(binary, address),
            size: if imported_as.is_some() { STUB_SIZE } else { own.map_or_else(unwound, |symbol| symbol.size) },
            declaration: self.declarations.get(&(id, address)).cloned(),
        }
    }

    fn add_frame(&mut self, function: TracedId, builder: &mut Builder) -> FrameId {
        let object = self.object(self.functions[function].binary, builder);
        let Traced { address, ref imported_as, .. } = self.functions[function];
        let kind = FrameKind::Exact;
        let Some((name, language)) = imported_as.as_deref().map(demangle) else {
            return builder.frame(object, address, kind);
        };
        let library = builder.profile.objects[object].library.clone();
        let places = vec![Place::in_function(builder.function(Function { name, library, file: None, language }))];
        builder.named_frame(Frame { object, address, kind, places })
    }

    /// Gives the builder the histograms, and begins empty ones.
    pub fn hand_over_durations(&mut self, builder: &mut Builder) {
        let taken = self.histograms.iter_mut_enumerated().map(|(frame, histogram)| (frame, std::mem::take(histogram)));
        builder.profile.trace.add_histograms(taken);
    }

    /// Forgets the ids of a builder that has ended.
    pub fn end_part(&mut self) {
        self.functions.iter_mut().for_each(|function| function.frame = None);
        self.binaries.iter_mut().for_each(|binary| binary.object = None);
        self.entered.clear();
    }

    /// Most returns share one number, which keeps the table in the cache.
    pub fn number(&mut self, meaning: Meaning) -> u32 {
        *self.numbers.entry(meaning).or_insert_with(|| {
            let stack_drop = meaning.stack_drop;
            self.shortcuts.push(match meaning.happening {
                _ if meaning.values.is_some() => Shortcut::None,
                Happening::Enter(Entry {
                    function, foreign: false, nature: Nature::Ordinary, is_stage: false, ..
                }) => Shortcut::Enter { stack_drop, function },
                Happening::Return => Shortcut::Return { stack_drop },
                _ => Shortcut::None,
            });
            self.meanings.push(meaning);
            self.meanings.len() as u32 - 1
        })
    }
}

/// How far an address is from the binary's first byte in memory.
pub fn offset_in(binary: &Binary, address: u64) -> u64 {
    address.wrapping_sub(binary.segments().first().map_or(0, |first| first.address.wrapping_sub(first.file_offset)))
}
