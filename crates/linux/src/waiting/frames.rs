//! The names of a waiter's innermost frames, which are needed before the symbolizer gets to them.

use emberprof_model::{FrameKind, Language};
use emberprof_pipeline::Stack;

/// No way of taking a lock is deeper than this.
const MAX_FRAMES: usize = 24;

pub struct NamedFrame {
    /// Mangled, or empty for machine code that has no symbol.
    pub name: String,
    pub library: String,
    /// Nothing for machine code.
    pub language: Option<Language>,
}

/// Innermost first.
pub fn innermost(stack: &Stack) -> Vec<NamedFrame> {
    stack.with_table(|table| {
        let mut named = Vec::new();
        for frame in stack.unwound.frames.iter().take(MAX_FRAMES).map(|walked| &table[walked.frame]) {
            named.extend(frame.places.iter().map(|place| &table[place.function]).map(|function| NamedFrame {
                name: function.name.clone(),
                library: function.library.clone(),
                language: Some(function.language),
            }));
            if frame.places.is_empty() {
                let inside = frame.address.wrapping_sub((frame.kind == FrameKind::Return).into());
                let symbol = table.module(frame.object).and_then(|module| module.binary.symbol_at(inside));
                let name = symbol.map(|symbol| symbol.name.to_owned()).unwrap_or_default();
                named.push(NamedFrame { name, library: table[frame.object].library.clone(), language: None });
            }
        }
        named
    })
}

impl NamedFrame {
    pub fn has_any(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.name.contains(part))
    }

    pub fn is_in_c_library(&self) -> bool {
        ["libc.so", "libc-", "libpthread", "ld-musl"].iter().any(|start| self.library.starts_with(start))
    }
}
