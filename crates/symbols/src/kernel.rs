//! Names frames in the kernel and its modules, from a list like `/proc/kallsyms`.

use emberprof_model::{Builder, CodeObject, Frame, FrameId, FrameKind, Function, ObjectKind, Place, text};

use crate::demangle;

/// The library of all kernel code, and the name of a frame in it that has no other.
pub const KERNEL: &str = "[kernel]";
/// An address that is further than this from the symbol before it lies in code that is not listed.
const MAX_FUNCTION: u64 = 1 << 20;

#[derive(Default)]
pub struct KernelSymbols {
    /// By rising address. An empty name ends the function before it.
    symbols: Vec<(u64, Box<str>)>,
}

impl KernelSymbols {
    /// Nothing if the list has only zeros, as it does for a user who may not see the addresses.
    ///
    /// The kernel is at another address after each boot. An `anchor` is a symbol with the address that it had in the
    /// boot that matters.
    pub fn parse(list: &[u8], anchor: Option<&(String, u64)>) -> Option<Self> {
        let list = text::decode(list);
        let symbols = text::lines(&list).filter_map(|line| {
            let mut words = line.split_whitespace();
            let address = u64::from_str_radix(words.next()?, 16).ok().filter(|&address| address != 0)?;
            Some((address, words.next()?, words.next()?, words.next().is_some()))
        });
        let now = |anchor: &str| symbols.clone().find(|symbol| symbol.2 == anchor).map(|symbol| symbol.0);
        let shift = anchor.and_then(|(anchor, then)| Some(then.wrapping_sub(now(anchor)?))).unwrap_or(0);
        // Modules move apart from the kernel, so those of another boot are of no use.
        let usable = symbols.filter(|&(.., in_module)| shift == 0 || !in_module);
        let mut symbols: Vec<(u64, Box<str>)> = usable
            .map(|(address, kind, name, _)| {
                (address.wrapping_add(shift), if "tTwW".contains(kind) { name } else { "" }.into())
            })
            .collect();
        // Of several names for one address, the last counts: the one with the fewest leading underscores.
        symbols.sort_by_key(|(address, name)| (*address, !name.is_empty(), std::cmp::Reverse(name.find(|c| c != '_'))));
        (!symbols.is_empty()).then_some(Self { symbols })
    }

    /// The frame at an address. Of `object`, give the build id and the processor.
    pub fn frame(&self, address: u64, kind: FrameKind, object: CodeObject, builder: &mut Builder) -> FrameId {
        let inside = address.wrapping_sub((kind == FrameKind::Return).into());
        let symbol = self.symbols[..self.symbols.partition_point(|symbol| symbol.0 <= inside)].last();
        let symbol = symbol.filter(|(start, name)| !name.is_empty() && inside - start < MAX_FUNCTION);
        let name = demangle(symbol.map_or(KERNEL, |symbol| &symbol.1)).0;
        let function = builder.function(Function { name, library: KERNEL.to_owned(), ..Function::default() });
        let object = builder.object(CodeObject { kind: ObjectKind::Kernel, library: KERNEL.to_owned(), ..object });
        builder.named_frame(Frame { object, address, kind, places: vec![Place::in_function(function)] })
    }
}
