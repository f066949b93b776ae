//! Names the addresses of one binary from the best source that it has.

use std::cell::OnceCell;
use std::sync::Arc;

use super::demangle::demangle;
use super::dwarf::DwarfNames;
use crate::binary::Binary;
use crate::model::Language;

/// One function that an address lies in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// Demangled.
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub language: Language,
}

type Sources<'a> = OnceCell<Option<DwarfNames<'a>>>;

self_cell::self_cell! {
    struct Loaded {
        owner: Arc<Binary>,
        #[not_covariant]
        dependent: Sources,
    }
}

/// Reads a binary's debug information as far as the addresses that it is asked for need.
pub struct Symbolizer {
    loaded: Loaded,
}

impl Symbolizer {
    pub fn new(binary: Arc<Binary>) -> Self {
        Self { loaded: Loaded::new(binary, |_| OnceCell::new()) }
    }

    pub fn binary(&self) -> &Arc<Binary> {
        self.loaded.borrow_owner()
    }

    /// The functions at `address`, innermost first: all but the last were inlined.
    pub fn lookup(&mut self, address: u64) -> Vec<SourceFrame> {
        self.loaded.with_dependent(|binary, sources| {
            let dwarf = sources.get_or_init(|| DwarfNames::new(binary));
            let raw = dwarf.as_ref().map(|dwarf| dwarf.frames(address)).unwrap_or_default();
            let mut frames: Vec<_> = raw
                .into_iter()
                .map(|frame| SourceFrame {
                    function: frame.name.map(|name| demangle(&String::from_utf8_lossy(name)).0.into()),
                    file: frame.file.map(Arc::from),
                    line: frame.line,
                    language: frame.language,
                })
                .collect();
            let mut outermost = frames.pop().unwrap_or_default();
            if let Some(symbol) = binary.symbol_at(address) {
                outermost.function = Some(demangle(symbol.name).0.into());
            } else if let (None, Some(range)) = (&outermost.function, binary.unwind_range_at(address)) {
                outermost.function = Some(format!("{}+{:#x}", binary.name(), range.start).into());
            }
            frames.push(outermost);
            frames
        })
    }

    /// The functions that made the call which returns to `address`.
    pub fn lookup_return(&mut self, address: u64) -> Vec<SourceFrame> {
        self.lookup(address.wrapping_sub(1))
    }
}
