//! Names frames in the kernel, from the symbols of the very kernel that was recorded.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::binaries::{Finder, is_same_build};
use super::records::Mapping;
use emberprof_model::mapped::open_regular;
use emberprof_model::text;
use emberprof_model::*;

const LIBRARY: &str = "[kernel]";
/// perf's name for the kernel's own code. In a mapping, the symbol at its offset follows.
const IMAGE: &str = "[kernel.kallsyms]";

#[derive(Default)]
pub struct Kernel {
    build_id: Option<String>,
    /// A symbol, and the address that it had. The kernel is at another address after each boot.
    anchor: Option<(String, u64)>,
    /// By rising address, once they have been looked for. An empty name ends the function before it.
    symbols: Option<Vec<(u64, String)>>,
    frames: FxHashMap<(u64, FrameKind), FrameId>,
}

impl Kernel {
    pub fn mapped(&mut self, mapping: &Mapping, finder: &Finder) {
        if let Some(symbol) = mapping.path.strip_prefix(IMAGE) {
            self.anchor = (mapping.offset != 0).then(|| (symbol.to_owned(), mapping.offset));
            self.build_id = mapping.build_id.clone().or_else(|| finder.header.build_ids.get(IMAGE).cloned());
        }
    }

    pub fn frame(&mut self, address: u64, kind: FrameKind, finder: &Finder, builder: &mut Builder) -> FrameId {
        if self.symbols.is_none() {
            let found = self.sources(finder).find_map(|path| self.read(&path));
            if found.is_none() {
                builder.warn(
                    "kernel frames have no names, since the recorded kernel's symbols cannot be read here; \
                     give a copy of its /proc/kallsyms, made by root, with --kallsyms",
                );
            }
            self.symbols = Some(found.unwrap_or_default());
        }
        *self.frames.entry((address, kind)).or_insert_with(|| {
            let (symbols, inside) =
                (self.symbols.as_deref().unwrap_or_default(), address.wrapping_sub((kind == FrameKind::Return).into()));
            let symbol = symbols[..symbols.partition_point(|symbol| symbol.0 <= inside)].last();
            let name = symbol
                .filter(|(start, name)| !name.is_empty() && inside - start < 1 << 20)
                .map_or(LIBRARY, |symbol| &symbol.1);
            let (library, build_id) = (LIBRARY.to_owned(), self.build_id.clone());
            let name = emberprof_symbols::demangle(name).0;
            let function = builder.function(Function { name, library: library.clone(), ..Function::default() });
            let arch = finder.arch().unwrap_or_default();
            let object = builder.object(CodeObject {
                kind: ObjectKind::Kernel,
                library,
                build_id,
                arch,
                ..CodeObject::default()
            });
            builder.named_frame(Frame { object, address, kind, places: vec![Place::in_function(function)] })
        })
    }

    fn sources(&self, finder: &Finder) -> impl Iterator<Item = PathBuf> + use<> {
        let is_running = match &self.build_id {
            Some(recorded) => running_build_id().is_some_and(|running| is_same_build(recorded, &running)),
            None => finder.is_of_this_kernel(),
        };
        let cached = self.build_id.as_ref().and_then(|id| finder.cached(id, "kallsyms"));
        [finder.options.kallsyms.clone(), is_running.then(|| "/proc/kallsyms".into()), cached].into_iter().flatten()
    }

    /// The symbols of a file like `/proc/kallsyms`, at the addresses that they had. It shows a user only zeros.
    fn read(&self, path: &Path) -> Option<Vec<(u64, String)>> {
        let mut bytes = Vec::new();
        open_regular(path).ok()?.read_to_end(&mut bytes).ok()?;
        let text = text::decode(&bytes);
        let symbols = text::lines(&text).filter_map(|line| {
            let mut words = line.split_whitespace();
            let address = u64::from_str_radix(words.next()?, 16).ok().filter(|&address| address != 0)?;
            Some((address, words.next()?, words.next()?, words.next().is_some()))
        });
        let now = |anchor: &str| symbols.clone().find(|symbol| symbol.2 == anchor).map(|symbol| symbol.0);
        let shift = self.anchor.as_ref().and_then(|(anchor, then)| Some(then.wrapping_sub(now(anchor)?))).unwrap_or(0);
        // Modules move apart from the kernel, so those of another boot are of no use.
        let usable = symbols.filter(|&(.., in_module)| shift == 0 || !in_module);
        let mut table: Vec<_> = usable
            .map(|(address, kind, name, _)| {
                (address.wrapping_add(shift), if "tTwW".contains(kind) { name } else { "" }.to_owned())
            })
            .collect();
        // Of several names for one address, the last counts: the one with the fewest leading underscores.
        table.sort_by_key(|(address, name)| (*address, !name.is_empty(), std::cmp::Reverse(name.find(|c| c != '_'))));
        (!table.is_empty()).then_some(table)
    }
}

fn running_build_id() -> Option<String> {
    // A note with a name of 4 bytes, 20 bytes of contents and the type 3, from GNU.
    const NOTE: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
    let notes = fs::read("/sys/kernel/notes").ok()?;
    notes.windows(NOTE.len() + 20).find_map(|note| note.strip_prefix(NOTE)).map(hex::encode)
}
