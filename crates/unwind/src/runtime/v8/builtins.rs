//! The code that V8 generated when it was built: the interpreter, and the built-in functions.
//!
//! It is part of the binary, but has no unwind information.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::conventions::{Conventions, Shape};
use crate::StackCopy;
use emberprof_symbols::binary::Binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Makes and runs the frame of an interpreted function.
    Interpreter,
    /// Carries out one bytecode. Its time is that of the function.
    Handler,
    Other,
    /// The binary is stripped, so only the frame can tell.
    Unknown,
}

pub struct Builtins {
    binary: Arc<Binary>,
    conventions: &'static Conventions,
    have_names: bool,
    known: FxHashMap<u64, Option<(Role, Shape)>>,
}

impl Builtins {
    pub fn new(binary: Arc<Binary>, conventions: &'static Conventions) -> Self {
        Self {
            have_names: binary.symbol("Builtins_JSEntry").is_some(),
            binary,
            conventions,
            known: FxHashMap::default(),
        }
    }

    /// Takes in what a frame has shown of a stripped binary.
    pub fn mark_interpreter(&mut self, address: u64) {
        self.known.insert(address, Some((Role::Interpreter, Shape::Framed)));
    }

    /// What is at one of the binary's own addresses, unless that is ordinary code.
    pub fn at(&mut self, address: u64) -> Option<(Role, Shape)> {
        *self.known.entry(address).or_insert_with(|| {
            let binary = &self.binary;
            let role = if self.have_names {
                match binary.symbol_at(address)?.name.strip_prefix("Builtins_")? {
                    name if name.starts_with("InterpreterEnt") => Role::Interpreter,
                    name if name.ends_with("Handler") => Role::Handler,
                    _ => Role::Other,
                }
            } else if binary
                .unwind_range_at(address)
                .or_else(|| binary.unwind_range_at(address.wrapping_sub(1)))
                .is_none()
            {
                Role::Unknown
            } else {
                return None;
            };
            let segment =
                binary.segments().iter().find(|segment| address.wrapping_sub(segment.address) < segment.file_size)?;
            let code = StackCopy { address: segment.address, bytes: binary.bytes_at(segment.address)? };
            Some((role, (self.conventions.shape_at)(address, true, &code)))
        })
    }
}
