//! Names the addresses of one binary from the best source that it has.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::demangle::{demangle, is_mangled};
use super::dwarf::{DwarfNames, RawFrame};
use super::ghc;
use super::go::GoTable;
use crate::binary::{Binary, Symbol, SymbolKind};
use emberprof_model::{Builder, FrameKind, Function, Language, ObjectId, Place};

/// One function that an address lies in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// Demangled. Code that has bounds but no name is called like `libz.so.1+0x3a40`, after its start.
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub language: Language,
}

impl SourceFrame {
    /// The places that `frames` stand for, in `object`. There are none if the outermost has no name.
    pub fn places(frames: &[Self], object: ObjectId, builder: &mut Builder) -> Vec<Place> {
        let place = |frame: &Self| {
            let (name, library) =
                (frame.function.as_deref()?.to_owned(), builder.profile.objects[object].library.clone());
            let file = frame.file.as_ref().map(|file| builder.file(file));
            let function = builder.function(Function { name, library, file, language: frame.language });
            Some(Place { function, file, line: frame.line, bytecode: None })
        };
        let named = frames.last().is_some_and(|outermost| outermost.function.is_some());
        if named { frames.iter().filter_map(place).collect() } else { Vec::new() }
    }
}

type LazyDwarf<'a> = OnceCell<Option<DwarfNames<'a>>>;

self_cell::self_cell! {
    struct DebugInfo {
        owner: Arc<Binary>,
        #[not_covariant]
        dependent: LazyDwarf,
    }
}

impl DebugInfo {
    fn with<T>(&self, read: impl FnOnce(&DwarfNames) -> T) -> Option<T> {
        self.with_dependent(|binary, dwarf| dwarf.get_or_init(|| DwarfNames::new(binary)).as_ref().map(read))
    }
}

/// Reads a binary's debug information as far as the addresses that it is asked for need.
pub struct Symbolizer {
    binary: Arc<Binary>,
    debug_info: DebugInfo,
    go: Option<GoTable>,
    ghc: Option<ghc::Modules>,
    strings: Strings,
}

impl Symbolizer {
    pub fn new(binary: Arc<Binary>) -> Self {
        let ghc = ghc::built(&binary);
        Self {
            debug_info: DebugInfo::new(binary.clone(), |_| OnceCell::new()),
            go: GoTable::new(&binary),
            ghc: ghc.then(ghc::Modules::default),
            strings: Strings { ghc, ..Strings::default() },
            binary,
        }
    }

    pub fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    /// What makes the names of this binary less than whole, if anything does.
    pub fn warning(&self) -> Option<String> {
        GoTable::warning(self.go.as_ref(), &self.binary)
    }

    /// The source's name for one of this binary's symbols. Unlike [`demangle`], this knows GHC's and Go's too.
    pub fn name_of(&mut self, symbol: &Symbol) -> Arc<str> {
        match self.go.as_ref().and_then(|table| table.function_at(symbol.address)) {
            Some(function) => function.name().into(),
            None => self.strings.demangled(symbol.name).0,
        }
    }

    /// The functions at `address`, innermost first: all but the last were inlined. There is always one.
    pub fn lookup(&mut self, address: u64) -> Vec<SourceFrame> {
        if let Some(function) = self.go.as_ref().and_then(|table| table.function_at(address)) {
            return function.frames(address).into_iter().map(|frame| self.strings.verbatim(frame)).collect();
        }
        if let Some((_, frame)) = self.haskell_procedure(address) {
            return vec![frame];
        }
        let symbol = symbol_at(&self.binary, self.ghc.is_some(), address);
        let mut name = |mut frames: Vec<RawFrame>| {
            let mut outermost = frames.pop().unwrap_or_default();
            // A symbol knows a function's public alias, and its parameters where DWARF has no linkage name.
            // DWARF knows which of several functions that the linker folded into one the lines belong to.
            let better = |symbol: &Symbol| {
                outermost.name.as_ref().is_none_or(|name| !is_mangled(name) && symbol.kind != SymbolKind::Label)
            };
            if let Some(symbol) = symbol.filter(better) {
                outermost.name = Some(symbol.name.into());
            }
            frames.into_iter().chain([outermost]).map(|frame| self.strings.frame(frame)).collect::<Vec<_>>()
        };
        let mut frames = self.debug_info.with(|dwarf| name(dwarf.frames(address))).unwrap_or_else(|| name(Vec::new()));
        if let Some(outermost @ SourceFrame { function: None, .. }) = frames.last_mut()
            && let Some((range, module)) = self.nameless(address)
        {
            outermost.language = if module.is_some() { Language::Haskell } else { outermost.language };
            outermost.function =
                Some(format!("{}+{:#x}", module.unwrap_or_else(|| self.binary.name()), range.start).into());
        }
        frames
    }

    /// The address to look up for a frame: one within the call for a return address, unless GHC has a table there.
    pub fn address_of(&self, address: u64, kind: FrameKind) -> u64 {
        let follows_table = || self.ghc.is_some() && ghc::info_tables::is_return_point(&self.binary, address);
        if kind == FrameKind::Return && !follows_table() { address.wrapping_sub(1) } else { address }
    }

    /// The bounds of the function that holds `address`, or of the part of it that does.
    pub fn function_range(&mut self, address: u64) -> Option<Range<u64>> {
        let go = self.go.as_ref().and_then(|table| table.function_at(address)).map(|function| function.range);
        go.or_else(|| Some(self.haskell_procedure(address)?.0))
            .or_else(|| Some(symbol_at(&self.binary, self.ghc.is_some(), address)?.range()))
            .or_else(|| Some(self.nameless(address)?.0))
    }

    /// The name and an address of every function that has a name, in no order.
    pub fn functions(&mut self) -> Vec<(Arc<str>, u64)> {
        let binary = self.binary.clone();
        let in_go = |symbol: &Symbol| self.go.as_ref().is_some_and(|table| table.function_at(symbol.address).is_some());
        let symbols = binary.function_symbols().filter(|symbol| !in_go(symbol));
        let mut functions: Vec<_> =
            symbols.map(|symbol| (self.strings.demangled(symbol.name).0, symbol.address)).collect();
        functions.extend(
            self.go.iter().flat_map(GoTable::functions).map(|function| (function.name().into(), function.range.start)),
        );
        if self.ghc.is_some() {
            // A procedure's unwind entry starts one byte before it.
            let starts = binary.unwind_ranges().iter().map(|range| range.start.wrapping_add(1));
            functions.extend(starts.filter_map(|start| Some((self.haskell_procedure(start)?.1.function?, start))));
        }
        functions
    }

    /// The ranges within a function's code that hold data.
    pub(super) fn data_within(&self, code: Range<u64>) -> Vec<(u64, u64)> {
        if self.ghc.is_some() { ghc::info_tables::within(&self.binary, code) } else { Vec::new() }
    }

    fn haskell_procedure(&mut self, address: u64) -> Option<(Range<u64>, SourceFrame)> {
        let (modules, strings) = (self.ghc.as_mut()?, &mut self.strings);
        let described = self
            .debug_info
            .with(|dwarf| modules.find(dwarf, address).map(|(range, frame)| (range, strings.verbatim(frame))));
        described.flatten().or_else(|| {
            let (range, name) = ghc::llvm_procedure(&self.binary, address)?;
            let frame = RawFrame { name: Some(name.into()), language: Language::Haskell, ..RawFrame::default() };
            Some((range, strings.verbatim(frame)))
        })
    }

    /// The bounds of code that has no symbol, and its Haskell module if it has one.
    fn nameless(&self, address: u64) -> Option<(Range<u64>, Option<String>)> {
        let unwound = self.binary.unwind_range_at(address).map(|range| (range, None));
        unwound.or_else(|| self.ghc.as_ref().and_then(|_| ghc::local_procedure(&self.binary, address)))
    }
}

/// The symbol that holds `address`. In a Haskell program, the last one of C's start-up code states no size, and would
/// seem to reach over the local procedures that follow it.
fn symbol_at(binary: &Binary, has_haskell: bool, address: u64) -> Option<Symbol<'_>> {
    let overreaches = |symbol: &Symbol| {
        !(symbol.global || symbol.name.ends_with("_info") || binary.unwind_range_at(address).is_some())
            && ghc::info_tables::procedure(binary, address, symbol.range()).is_some()
    };
    binary.symbol_at(address).filter(|symbol| !(has_haskell && overreaches(symbol)))
}

/// Names and paths, each made once: many addresses share them, and demangling is slow.
#[derive(Default)]
struct Strings {
    ghc: bool,
    names: FxHashMap<Box<str>, (Arc<str>, Language)>,
    texts: FxHashSet<Arc<str>>,
}

impl Strings {
    fn frame(&mut self, frame: RawFrame) -> SourceFrame {
        let (function, mangler) = frame.name.map(|name| self.demangled(&name)).unzip();
        let language = mangler.filter(|&mangler| mangler != Language::Unknown).unwrap_or(frame.language);
        SourceFrame { function, file: frame.file.map(|file| self.shared(file)), line: frame.line, language }
    }

    fn verbatim(&mut self, frame: RawFrame) -> SourceFrame {
        SourceFrame {
            function: frame.name.as_ref().map(|name| self.shared(name)),
            ..self.frame(RawFrame { name: None, ..frame })
        }
    }

    fn demangled(&mut self, symbol: &str) -> (Arc<str>, Language) {
        if let Some(known) = self.names.get(symbol) {
            return known.clone();
        }
        let haskell = self.ghc.then(|| ghc::name(symbol)).flatten();
        let (name, language) = haskell.map_or_else(|| demangle(symbol), |name| (name, Language::Haskell));
        self.names.entry(symbol.into()).or_insert((name.into(), language)).clone()
    }

    fn shared(&mut self, text: &str) -> Arc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }
}
