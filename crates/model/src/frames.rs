//! Places in code: frames, and the functions and lines that they stand for.

use serde::{Deserialize, Serialize};

use super::ObjectId;

// The ids that are stored as JSON derive their own decoders, since those of `index_vec` panic on a large number.
index_vec::define_index_type! {
    /// An index into [`Profile::files`](super::Profile::files).
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    pub struct FileId = u32;
}
index_vec::define_index_type! {
    /// An index into [`Profile::functions`](super::Profile::functions).
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    pub struct FunctionId = u32;
}
index_vec::define_index_type! {
    /// An index into [`Profile::frames`](super::Profile::frames).
    pub struct FrameId = u32;
}

/// The language that a function was written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    C,
    Cpp,
    Rust,
    Go,
    Haskell,
    Erlang,
    Elixir,
    Java,
    JavaScript,
    Python,
    OCaml,
    Sml,
    Ruby,
    Php,
    Perl,
    Lua,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A function of the source, whether it was inlined or not.
///
/// Two entries with the same name and library are the same function to a report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Function {
    /// The demangled name. It comes from the profiled program, so it may hold any character.
    pub name: String,
    /// The [`CodeObject::library`](super::CodeObject::library) of the code that it runs in.
    pub library: String,
    /// The file that defines it, where that is known.
    pub file: Option<FileId>,
    pub language: Language,
}

/// A position in one function's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub function: FunctionId,
    pub file: Option<FileId>,
    /// Counted from 1.
    pub line: Option<u32>,
    /// The index into the function's bytecode, for runtimes that have one.
    pub bytecode: Option<u32>,
}

impl Place {
    /// Somewhere in `function`.
    pub fn in_function(function: FunctionId) -> Self {
        Self { function, file: None, line: None, bytecode: None }
    }
}

/// What a frame's address means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// The instruction that was about to run, or a traced function's entry.
    Exact,
    /// A return address: the call is the instruction before it.
    Return,
    /// No machine address: an interpreted frame, or a bare name from an import.
    Position,
}

/// One physical frame of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub object: ObjectId,
    /// In a binary, the address that its symbols use. In generated code, the address in the process.
    pub address: u64,
    pub kind: FrameKind,
    /// Innermost first: all but the last were inlined. Empty only while a profile is being built.
    pub places: Vec<Place>,
}

/// A checksum of a source file, by which a reader can tell that it has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceDigest {
    pub file: FileId,
    pub crc32: u32,
}
