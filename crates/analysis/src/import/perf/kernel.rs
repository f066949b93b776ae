//! Names frames in the kernel, from the symbols of the very kernel that was recorded.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::binaries::{Finder, is_same_build};
use super::records::Mapping;
use emberprof_model::mapped::open_regular;
use emberprof_model::*;
use emberprof_symbols::kernel::KernelSymbols;

/// perf's name for the kernel's own code. In a mapping, the symbol at its offset follows.
const IMAGE: &str = "[kernel.kallsyms]";

#[derive(Default)]
pub struct Kernel {
    build_id: Option<String>,
    /// A symbol, and the address that it had. The kernel is at another address after each boot.
    anchor: Option<(String, u64)>,
    /// Nothing until they have been looked for.
    symbols: Option<KernelSymbols>,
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
        let symbols = self.symbols.get_or_insert_default();
        *self.frames.entry((address, kind)).or_insert_with(|| {
            let arch = finder.arch().unwrap_or_default();
            let object = CodeObject { build_id: self.build_id.clone(), arch, ..CodeObject::default() };
            symbols.frame(address, kind, object, builder)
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

    fn read(&self, path: &Path) -> Option<KernelSymbols> {
        let mut list = Vec::new();
        open_regular(path).ok()?.read_to_end(&mut list).ok()?;
        KernelSymbols::parse(&list, self.anchor.as_ref())
    }
}

fn running_build_id() -> Option<String> {
    // A note with a name of 4 bytes, 20 bytes of contents and the type 3, from GNU.
    const NOTE: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
    let notes = fs::read("/sys/kernel/notes").ok()?;
    notes.windows(NOTE.len() + 20).find_map(|note| note.strip_prefix(NOTE)).map(hex::encode)
}
