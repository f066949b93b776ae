//! Code objects, and the machine code that a profile keeps of them.

use serde::{Deserialize, Serialize};

use super::Place;

index_vec::define_index_type! {
    /// An index into [`Profile::objects`](super::Profile::objects).
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    pub struct ObjectId = u32;
}

/// A processor's instruction set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    #[default]
    X86_64,
    Aarch64,
}

/// Where a piece of code came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectKind {
    /// An executable, a shared library or the vDSO.
    Binary,
    Kernel,
    /// One compilation of one function or module by a JIT.
    Jit,
    /// Glue that a runtime generated.
    Stub,
    /// Interpreted code, or a generated interpreter.
    Interpreter,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A binary, or one piece of generated code. Code that reuses an address is a new object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CodeObject {
    pub kind: ObjectKind,
    /// The short name that reports group by: `libc.so.6`, or `[java]` for a runtime's own code.
    pub library: String,
    /// Where the binary was when it was recorded.
    pub path: Option<String>,
    /// Lower-case hexadecimal.
    pub build_id: Option<String>,
    pub arch: Arch,
    /// The compiler that generated it, such as `C2, level 4`.
    pub tier: Option<String>,
    /// Tells the versions of one generated function apart.
    pub compile_id: Option<u64>,
}

/// The [`CodeObject::library`] of the binary at `path`.
pub fn library_name(path: &str) -> String {
    // No file's name is longer, and every function of the object gets a copy.
    path.rsplit('/').next().unwrap_or(path).chars().take(255).collect()
}

/// The machine code of one function, or of one contiguous part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    pub object: ObjectId,
    /// The first byte's address, in the terms of [`Frame::address`](super::Frame::address).
    pub address: u64,
    /// The store keeps these beside the other fields.
    #[serde(skip)]
    pub bytes: Vec<u8>,
    /// By rising address. Each entry holds up to the next one's address.
    #[serde(default)]
    pub lines: Vec<CodeLine>,
    /// Names of the addresses that the code calls or refers to.
    #[serde(default)]
    pub labels: Vec<(u64, String)>,
    /// Address ranges, each a start and an end, that hold data and not instructions.
    #[serde(default)]
    pub data: Vec<(u64, u64)>,
}

/// The source of the instructions from one address on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeLine {
    pub address: u64,
    /// Innermost first.
    pub places: Vec<Place>,
}
