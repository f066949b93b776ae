//! A decoded instruction of any processor. The JVM's plug-in includes this file, so it imports nothing.

/// The two ways to write x86 assembly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Intel,
    Att,
}

/// How much data an instruction works on at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// One value, even if it is held in a vector register.
    Scalar,
    Vector128,
    Vector256,
    Vector512,
    /// SVE, whose vectors are as long as the processor makes them.
    Scalable,
}

/// An address that an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    pub address: u64,
    pub usage: Usage,
}

/// What an instruction does with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// It jumps there, always or on a condition. The address ends the instruction's text.
    Jump,
    /// The address ends the instruction's text.
    Call,
    /// It computes the address.
    Pointer,
    /// It holds a number that is large enough to be an address.
    Immediate,
    /// It reads or writes `count` values of `size` bytes.
    Memory { size: usize, count: usize, float: bool },
}

/// Code that only jumps to the address that a slot of data holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stub {
    pub address: u64,
    pub slot: u64,
}

/// Gives the instruction that some bytes at an address start with, or data. There must be a byte at least.
pub type Decode = Box<dyn FnMut(&[u8], u64) -> Instruction>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub length: usize,
    pub text: String,
    pub reference: Option<Reference>,
    /// None for bytes that are data, or that do not decode.
    pub width: Option<Width>,
}

impl Instruction {
    /// Stands for bytes that are no instruction.
    pub fn data(address: u64, bytes: &[u8]) -> Self {
        let values: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
        let text = format!(".byte   {}", values.join(", "));
        Self { address, length: bytes.len(), text, reference: None, width: None }
    }
}
