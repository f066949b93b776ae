//! How traced functions and their values are written.

use std::fmt;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use emberprof_model::pattern::simple_name;
use emberprof_model::text::printable;
use emberprof_model::{FrameId, Place, Profile, Value};

/// Where a traced function begins, leaving aside what was inlined at its first instruction.
pub fn entry_place(profile: &Profile, frame: FrameId) -> Place {
    *profile.frames[frame].places.last().expect("every frame has a place")
}

/// The printable name of each frame.
pub struct Names {
    /// Each name, and the first frame that has it.
    frames: IndexVec<FrameId, (String, FrameId)>,
}

impl Names {
    /// Unless `full`, the names have no parameters or template arguments.
    pub fn new(profile: &Profile, full: bool) -> Self {
        let mut first = FxHashMap::default();
        let name = |frame| {
            let name = &profile.functions[entry_place(profile, frame).function].name;
            let name =
                printable(&if full || super::is_pause(profile, frame) { name.into() } else { simple_name(name) })
                    .into_owned();
            (name.clone(), *first.entry(name).or_insert(frame))
        };
        Self { frames: profile.frames.indices().map(name).collect() }
    }

    pub fn of(&self, frame: FrameId) -> &str {
        &self.frames[frame].0
    }

    /// One frame that stands for all with the same name.
    pub fn representative(&self, frame: FrameId) -> FrameId {
        self.frames[frame].1
    }
}

/// Arguments or a result as C would spell them, with commas between.
pub struct ValueList<'a>(pub &'a [Value]);

impl fmt::Display for ValueList<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, value) in self.0.iter().enumerate() {
            out.write_str(if position == 0 { "" } else { ", " })?;
            match value {
                Value::Signed(number) => write!(out, "{number}"),
                Value::Unsigned(number) => write!(out, "{number}"),
                Value::Hex(0) | Value::Pointer(0) => out.write_str("0"),
                Value::Hex(number) | Value::Pointer(number) => write!(out, "{number:#x}"),
                Value::Float(number) => write!(out, "{number:.6}"),
                Value::Char(0) => out.write_str("'\\0'"),
                Value::Char(byte) => write!(out, "'{}'", byte.escape_ascii()),
                Value::Text(text) => write!(out, "\"{}\"", printable(text)),
                Value::Word(word) | Value::Named(_, word) => out.write_str(&printable(word)),
            }?;
        }
        Ok(())
    }
}
